"""Complex numbers and Fourier transforms, on the inputs that PyTorch tests itself with."""

import re

import pytest
import torch

import retape
from tests.api.test_opinfo import (
    _NUMBER_FOR_TENSOR,
    DIFFERENCES,
    disagreement,
    find,
    is_in_scope,
    outcome,
    records,
    samples_of,
)

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]

COMPLEX = torch.complex64, torch.complex128, complex
TRANSFORMS = [
    f"fft.{kind}fft{rank}" for kind in ("", "i", "r", "ir", "h", "ih") for rank in ("", "2", "n")
]
NEW = """
    angle complex conj conj_physical imag isreal polar real resolve_conj sgn view_as_complex
    view_as_real stft istft fft.fftshift fft.ifftshift linalg.eigvals
""".split()  # noqa: SIM905
EXTENDED = """
    abs acos acosh add addcdiv addcmul addmm all allclose any asin asinh atan atanh baddbmm bmm cat
    clone cos cosh cov cumprod cumsum diag diag_embed diagonal diff dist div dot einsum eq exp exp2
    expm1 flip full_like gather index_add index_put index_select inner isclose isfinite isinf isnan
    kron lerp linalg.cross linalg.inv linalg.solve linalg.vecdot linalg.vector_norm log log10 log1p
    log2 masked_fill masked_select matmul mean mm mul mv ne neg nn.functional.linear
    nn.functional.pad outer pow prod reciprocal repeat roll rsqrt scatter scatter_add sigmoid sin
    sinh sqrt square stack std sub sum tan tanh tensordot trace trapezoid tril triu var
    var_mean vdot where
""".split()  # noqa: SIM905
UNSET = "empty", "new_empty", "empty_like"
DRAWN = re.compile(r"rand|normal|uniform|dropout|bernoulli|exponential|multinomial")
NOT_UNIQUE = ("linalg.eig",)  # which tests/plugins/linalg has


def path_of(name):
    name = "Tensor.where" if name == "where" else name  # as its samples are
    return name if find(torch, name) and find(retape, name) else f"Tensor.{name}"


def complex_samples(name):
    chosen = [r for r in records() if r.name == name]
    for record in (r for r in chosen if torch.complex128 in r.supported_dtypes("cpu")):
        wanted = record.supports_autograd
        samples = list(record.sample_inputs("cpu", torch.complex128, requires_grad=wanted))
        for sample in samples:  # or PyTorch sums the weights of `cov` in float32
            if (weights := sample.kwargs.get("aweights")) is not None:
                sample.kwargs["aweights"] = weights.double()
        yield from samples[:: len(samples) // 25 + 1]


def gives_a_result(name):
    return lambda x: is_in_scope(x, *COMPLEX) and type(outcome(retape, path_of(name), x)) is list


def problems(name, samples):
    found = {
        problem: sample.summary()
        for sample in samples
        if is_in_scope(sample, *COMPLEX) and (problem := disagreement(path_of(name), sample))
    }
    deliberate = "|".join([_NUMBER_FOR_TENSOR, *DIFFERENCES.get(name, ())[:1]])
    return [f"{p}\n    for {s}" for p, s in found.items() if not re.search(deliberate, p)]


@pytest.mark.parametrize("name", [*TRANSFORMS, *NEW, *EXTENDED])
def test_samples_agree(name):
    samples = list(complex_samples(name))
    if name not in EXTENDED:
        samples += [s for r in records() if r.name == name for s in samples_of(r)]
    assert any(map(gives_a_result(name), samples))
    assert not (found := problems(name, samples)), "\n".join(found[:4])


def test_any_other_function_agrees_or_refuses():
    names = {r.name for r in records()} - {*TRANSFORMS, *NEW, *EXTENDED, *UNSET, *NOT_UNIQUE}
    ours = [x for x in sorted(names) if callable(find(retape, path_of(x))) and not DRAWN.search(x)]
    ours = [x for x in ours if any(map(gives_a_result(x), complex_samples(x)))]
    wrong = [
        f"{name}: {problem}"
        for name in ours
        for problem in problems(name, complex_samples(name))[:1]
        if problem.startswith("result") or "results, not" in problem
    ]
    assert len(ours) > 50 and not wrong, "\n".join(wrong)
