"""Inputs for the conformance kit."""

from retape.plugin import Sample, Values

_WHOLE = Values(4, 4, low=-9, high=9, dtype="int64")


def _matmul(a: tuple[int, ...], b: tuple[int, ...]) -> Sample:
    return Sample("matmul", Values(*a, low=-1, high=1), Values(*b, low=-1, high=1))


SAMPLES = [
    _matmul((13, 9), (9, 21)),
    _matmul((2, 1, 3, 4), (3, 4, 5)),
    _matmul((3, 5, 4), (4,)),
    _matmul((2, 5, 4), (2, 4, 3)).full_only(),
    _matmul((8, 5, 2), (8, 2, 4)),
    _matmul((3, 3, 3, 7), (3, 3, 7, 7)).full_only(),
    _matmul((2, 3, 4), (4, 5)).full_only(),
    _matmul((4,), (2, 4, 3)).full_only(),
    _matmul((7,), (7,)).full_only(),
    _matmul((5, 1), (1, 6)).full_only(),
    _matmul((70, 45), (45, 150)).full_only(),
    _matmul((3, 1500), (1500, 5)).full_only(),
    Sample("matmul", _WHOLE, _WHOLE),
    Sample("mm", Values(3, 4), Values(4, 2)).full_only(),
    Sample("bmm", Values(2, 3, 4), Values(2, 4, 5)).full_only(),
    Sample("mv", Values(3, 4), Values(4)).full_only(),
    Sample("dot", Values(4), Values(4)).full_only(),
    Sample("outer", Values(3), Values(4)).full_only(),
    Sample("F.linear", Values(2, 7, 5), Values(6, 5), Values(6)),
    Sample("F.linear", Values(7, 5), Values(1, 5), Values(1)).full_only(),
    Sample("F.linear", Values(5), Values(6, 5)).full_only(),
    Sample("addmm", Values(2), Values(3, 4), Values(4, 2), beta=0.5, alpha=-2).full_only(),
    Sample("baddbmm", Values(3, 1), Values(2, 3, 4), Values(2, 4, 5), beta=0).full_only(),
    Sample("einsum", "bij,bkj->bki", Values(2, 3, 4), Values(2, 5, 4)).full_only(),
    Sample("einsum", "...ii,ij,k", Values(2, 3, 3), Values(3, 4), Values(5)).full_only(),
    Sample("tensordot", Values(3, 4, 2), Values(2, 5, 3), ([0, 2], [2, 0])).full_only(),
    Sample("einsum", "ij,j", Values(2, 3), Values(4)).raises(RuntimeError, "for subscript j"),
    Sample("einsum", "ij->k", Values(2, 3)).raises(RuntimeError, "output 'k' must appear"),
    _matmul((2, 3), (4, 5)).raises(RuntimeError, r"\[2, 3\] and \[4, 5\] cannot be multiplied"),
    _matmul((2, 2, 3), (3, 3, 5)).raises(RuntimeError, "matmul: .* do not broadcast"),
    _matmul((), (3,)).raises(RuntimeError, "matmul: expected a tensor of at least 1"),
    Sample("matmul", Values(4, 4), _WHOLE).raises(RuntimeError, "got float32 and int64"),
    Sample("bmm", Values(1, 3, 4), Values(2, 4, 5)).raises(RuntimeError, "batch sizes 1 and 2"),
    Sample("F.linear", Values(2, 5), Values(6, 5), Values(4)).raises(RuntimeError, "linear: "),
]
