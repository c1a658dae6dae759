"""The listed functions in half precision and under autocast, on PyTorch's own samples."""

import pytest
import torch

import retape
from tests.api import test_opinfo as opinfo
from tests.api import test_opinfo_special
from tests.plugins import test_composites

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]
NAMES = [*opinfo.NAMES, *test_opinfo_special.NAMES, *test_composites.NAMES]
TIED = "argsort", "kthvalue", "mode", "nanmedian", "sort", "topk"  # either index is right
EMPTY_DIFFERS = "batch_norm", "gather"  # see `opinfo.DIFFERENCES`
# PyTorch widens some values that these only move, and makes a single sum of products by `dot`.
OTHER_DTYPES = "pad", "max_pool3d", "adaptive_max_pool3d", "tensordot"
_SAMPLES = 4  # of each function, since every layout needs kernels of its own


def converted(x, framework, change, leaves):
    """Arguments for a framework. `change` gives the dtype for each floating-point one."""
    if isinstance(x, torch.Tensor) and x.is_floating_point():
        tensor = opinfo.copied(x.detach().double(), framework)
        tensor = tensor.to(opinfo.copied(change(x.dtype), framework))
        leaves += [tensor.requires_grad_()] if x.requires_grad else []
        return tensor
    if isinstance(x, torch.dtype):
        return opinfo.copied(change(x), framework)
    if isinstance(x, dict):
        return {key: converted(value, framework, change, leaves) for key, value in x.items()}
    if type(x) in (list, tuple):
        return type(x)(converted(value, framework, change, leaves) for value in x)
    return opinfo.copied(x, framework)


def outcome(framework, path, sample, change=lambda kind: kind, *, grads=True):
    """The dtype's name and the values, of each result and then of each gradient."""
    given, leaves = [[sample.input, *sample.args], sample.kwargs], []
    args, kwargs = converted(given, framework, change, leaves)
    if path.endswith(("embedding", "embedding_bag", "einsum", "where", "polygamma")):
        args[:2] = args[1::-1]
    result = opinfo.find(framework, path)(*args, **kwargs)
    results = [*map(framework.as_tensor, result if isinstance(result, tuple | list) else [result])]
    if grads and (ends := [y for y in results if y.requires_grad and not y.is_complex()]):
        seeds = [(opinfo.weights(framework, y) * 64).round() / 64 for y in ends]
        seeds = [seed.to(y.dtype) for seed, y in zip(seeds, ends)]
        results += framework.autograd.grad(ends, leaves, seeds, materialize_grads=True)
    return [
        (str(y.dtype).split(".")[1], torch.tensor(y.tolist(), dtype=torch.complex128))
        for y in results
    ]


def tensors(sample):
    return [x for x in (sample.input, *sample.args) if isinstance(x, torch.Tensor)]


def cases(name, dtype):
    """The path, and some of the samples that PyTorch can compute."""
    path, found = name if opinfo.find(torch, name) else f"Tensor.{name}", []
    for record in opinfo.records():
        if record.name == name and dtype in record.supported_dtypes("cpu"):
            grads = record.supports_autograd and dtype in record.supported_backward_dtypes("cpu")
            samples = record.sample_inputs("cpu", dtype, requires_grad=grads)
            found += [x for x in samples if opinfo.is_in_scope(x, dtype)]
    found = (
        [x for x in found if all(map(torch.numel, tensors(x)))]
        if name.endswith(EMPTY_DIFFERS)
        else found
    )
    return path, found[:: len(found) // _SAMPLES + 1]


def error_of(found, exact):
    same = (found == exact) | (found.isnan() & exact.isnan())
    return (found - exact).abs().nan_to_num(torch.inf).masked_fill(same, 0).flatten()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_results_and_gradients_are_as_close_to_the_truth_as_pytorchs(name, dtype):
    """Allowing for two roundings of the largest element, as PyTorch may have had more luck."""
    path, samples = cases(name, dtype)
    for sample in samples:
        theirs, ours = (outcome(framework, path, sample) for framework in (torch, retape))
        truth = outcome(torch, path, sample, lambda kind: torch.float64 if kind is dtype else kind)
        assert [kind for kind, _ in ours] == [kind for kind, _ in theirs], sample.summary()
        ours = ours[: name != "argsort"] if name in TIED else ours
        for (kind, found), (_, expected), (_, exact) in zip(ours, theirs, truth):
            sizes = exact.abs()[exact.isfinite()].tolist()
            slack = 2 * torch.finfo(dtype).eps * max(sizes, default=0) * (kind != "int64")
            limit = max(error_of(expected, exact).tolist(), default=0) + slack
            errors = error_of(found, exact).minimum(error_of(found, expected))
            if name.endswith("poisson_nll_loss"):  # PyTorch's slope at a count of 0 is NaN
                errors = errors[~exact.isnan().flatten()]
            floor = max(torch.finfo(dtype).tiny, torch.finfo(torch.float64).eps)  # of the truth
            assert (errors <= limit + floor).all(), sample.summary()


@pytest.mark.parametrize("given", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", [x for x in NAMES if x.split(".")[-1] not in OTHER_DTYPES])
def test_autocast_gives_pytorchs_dtypes_and_leaves_other_results_alone(name, given):
    def as_given(kind):
        return given if kind is torch.float32 else kind

    path, samples = cases(name, torch.float32)
    for sample in samples:
        try:
            with torch.autocast("cpu"):
                theirs = outcome(torch, path, sample, as_given, grads=False)
        except RuntimeError:  # it has no such kernel
            continue
        with retape.autocast("cpu"):
            ours = outcome(retape, path, sample, as_given, grads=False)
        assert [kind for kind, _ in ours] == [kind for kind, _ in theirs], sample.summary()
        if given is torch.float32 and all(kind != "bfloat16" for kind, _ in ours):
            for (_, found), (_, plain) in zip(ours, outcome(retape, path, sample, grads=False)):
                assert not error_of(found, plain).any(), sample.summary()
