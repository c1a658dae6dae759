"""The listed functions against PyTorch, on the inputs that PyTorch tests itself with."""

import contextlib
import functools
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import retape
import retape_testing
from retape_testing._reach import reach

LINES = Path(__file__).with_name("operators.txt").read_text().splitlines()
LISTED = [name for line in LINES if not line.startswith("#") for name in line.split()]
NAMES = [name.replace("F.", "nn.functional.") for name in LISTED]
ALSO = ["eye", "linalg.norm", "norm"]
DTYPES = [torch.float64, torch.int64, torch.bool]

_NUMBER_FOR_TENSOR = r"expected TypeError.*(must be Tensor, not int|got \(int, )"  # we take it
_FLOATS = "floating-point tensors of one dtype, got int64", "as in PyTorch on CUDA"
DIFFERENCES = {
    **{name: _FLOATS for name in NAMES if re.search(r"\.(conv|avg_pool|max_pool[23])", name)},
    "nn.functional.batch_norm": (r"got \[0\]", "an empty input needs a channel dimension too"),
    "linalg.norm": (r"2 differs: .0. 0. 0.., not .nan", "there is no NaN curvature at 0"),
    **dict.fromkeys(
        ["argsort", "mode", "sort", "topk"],
        ("indices differ among ties", "ties keep their order, which PyTorch leaves open"),
    ),
    "gather": ("got uint8", "an index needs an index's dtype even when it is empty"),
    "narrow": ("start must be an 0-dim", "a start is whatever Python takes as an integer"),
}
"""What `disagreement` says about a deliberate difference, and the reason for it."""


def find(framework, path):
    return functools.reduce(lambda x, name: getattr(x, name, None), path.split("."), framework)


@pytest.mark.parametrize("name", NAMES)
def test_a_name_exists_wherever_pytorch_has_it(name):
    paths = [
        path
        for path in (name, f"{name}_", f"Tensor.{name}", f"Tensor.{name}_")
        if find(torch, path)
    ]
    assert paths
    assert [path for path in paths if not find(retape, path)] == []


def test_every_name_has_a_sample_in_the_conformance_kit():
    checked = [case for case in retape_testing.cases() if case.check.__name__ == "values"]
    assert set(LISTED) <= {str(case.sample.function).removeprefix("Tensor.") for case in checked}


@functools.cache
def records():
    from torch.testing._internal.common_methods_invocations import op_db

    return op_db


def copied(x, framework, leaves=None):
    """Arguments for either framework, with their strides. Floating tensors join `leaves`."""
    if isinstance(x, torch.Tensor):
        x = x.resolve_conj().resolve_neg()
        memory = x.detach().as_strided([x.untyped_storage().nbytes() // x.element_size()], [1], 0)
        steps = [step * x.element_size() for step in x.stride()]
        start = memory.numpy().copy()[x.storage_offset() :]
        tensor = framework.from_numpy(np.lib.stride_tricks.as_strided(start, x.shape, steps))
        if leaves is not None and x.requires_grad:
            leaves.append(tensor.requires_grad_())
        return tensor
    if isinstance(x, torch.dtype | torch.memory_format):
        return getattr(framework, str(x).removeprefix("torch."))
    if isinstance(x, dict):
        return {key: copied(value, framework, leaves) for key, value in x.items()}
    if isinstance(x, list | tuple):
        return (list if isinstance(x, list) else tuple)(copied(v, framework, leaves) for v in x)
    return str(x) if isinstance(x, torch.device) else x


def prepared(framework, path, sample):
    """A function that gives the sample's results, and the leaves among its arguments."""
    leaves = []
    args, kwargs = copied([[sample.input, *sample.args], sample.kwargs], framework, leaves)
    if path.endswith(
        ("embedding", "embedding_bag", "einsum")
    ):  # their samples lead with the second argument
        args[:2] = args[1::-1]

    def run():
        in_place = path.endswith("_") and not path.endswith("__")
        first = [framework.as_tensor(args[0]).clone()] if in_place else args[:1]
        result = find(framework, path)(*first, *args[1:], **kwargs)
        results = list(result) if isinstance(result, tuple | list) else [result]
        return [framework.as_tensor(y) for y in results]

    return run, leaves


def outcome(framework, path, sample, orders=2):
    """The results and the first derivatives as arrays, or the exception."""
    run, leaves = prepared(framework, path, sample)
    try:
        latest = results = run()
    except Exception as error:
        return error
    for _ in range(orders):
        weighted = [(y * weights(framework, y)).real.sum() for y in latest if y.requires_grad]
        if not leaves:
            break
        if weighted:
            latest = framework.autograd.grad(
                sum(weighted), leaves, create_graph=True, materialize_grads=True
            )
        else:
            latest = [framework.zeros_like(x) for x in leaves]
        results = [*results, *latest]
    return [y.detach().resolve_conj().resolve_neg().clone().numpy() for y in results]


def weights(framework, like):
    real, imag = np.random.default_rng(0).uniform(0.5, 1, (2, *like.shape))
    return framework.tensor(np.array(real + 1j * imag if like.is_complex() else real))


def picks_the_same(sample, ours, theirs):
    """Whether two arrays of indices find equal elements in the input, along some dimension."""
    if ours.dtype != np.int64 or not isinstance(sample.input, torch.Tensor):
        return False
    x = sample.input.detach().numpy()
    for dim in range(x.ndim):
        with contextlib.suppress(IndexError, ValueError):
            pair = (i if i.ndim == x.ndim else np.expand_dims(i, dim) for i in (ours, theirs))
            if np.array_equal(*(np.take_along_axis(x, i, dim) for i in pair)):
                return True
    return False


def disagreement(path, sample, orders=2):
    with sdpa_kernel(SDPBackend.MATH):  # the only one with a second derivative
        expected, found = (outcome(fw, path, sample, orders) for fw in (torch, retape))
    if isinstance(expected, Exception):
        kind = RuntimeError if type(expected) is NotImplementedError else type(expected)
        got = repr(found) if isinstance(found, Exception) else "a result"
        return None if isinstance(found, kind) else f"expected {expected!r}, got {got}"
    if isinstance(found, Exception):
        return f"raised {found!r}"
    if len(found) != len(expected):
        return f"{len(found)} results, not {len(expected)}"
    for index, (ours, theirs) in enumerate(zip(found, expected)):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return f"result {index} is {ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}"
        tolerance = 1e-9 if ours.real.dtype == np.float64 else 1e-5
        close = (
            np.isclose(ours, theirs, tolerance, tolerance, equal_nan=True)
            if ours.dtype.kind in "fc"
            else ours == theirs
        )
        if not close.all() and index == len(found) - 1 and picks_the_same(sample, ours, theirs):
            return "indices differ among ties"
        if not close.all():
            return f"result {index} differs: {ours[~close][:3]}, not {theirs[~close][:3]}"
    return None


def kinds(x):
    if isinstance(x, dict | list | tuple):
        return set().union(*map(kinds, x.values() if isinstance(x, dict) else x))
    if isinstance(x, torch.Tensor):
        return {x.dtype}
    return {x} if isinstance(x, torch.dtype) else {complex} if isinstance(x, complex) else set()


def is_in_scope(sample, *more_kinds):
    """retape has no `out=` and computes in six dtypes, and NumPy holds at most 32 dimensions."""
    if getattr(sample.input, "ndim", 0) > 32 or 'device="meta"' in sample.summary():
        return False
    supported = {*DTYPES, torch.float32, torch.int32, torch.uint8, *more_kinds}
    return (
        "out" not in sample.kwargs
        and not sample.kwargs.get("dropout_p")  # which draws other numbers
        and kinds([sample.input, sample.args, sample.kwargs]) <= supported
    )


def samples_of(record):
    for dtype in DTYPES:
        if dtype in record.supported_dtypes("cpu"):
            differentiable = dtype.is_floating_point and record.supports_autograd
            yield from record.sample_inputs("cpu", dtype, requires_grad=differentiable)
    if record.error_inputs_func:
        yield from (error.sample_input for error in record.error_inputs("cpu"))


@pytest.mark.full
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*NAMES, *ALSO])
def test_samples_and_errors_agree(name):
    plain = name if find(torch, name) else f"Tensor.{name}"
    paths = [path for path in (plain, f"Tensor.{name}_") if find(torch, path)]
    samples = [s for r in records() if r.name == name for s in samples_of(r) if is_in_scope(s)]
    assert any(isinstance(outcome(retape, plain, sample), list) for sample in samples)
    found = {
        f"{path}: {problem}": sample.summary()
        for sample in samples
        for path in paths
        if (problem := disagreement(path, sample)) and not re.match(_NUMBER_FOR_TENSOR, problem)
    }
    deliberate = [p for p in found if name in DIFFERENCES and re.search(DIFFERENCES[name][0], p)]
    others = [f"{p}\n    for {sample}" for p, sample in found.items() if p not in deliberate]
    assert not others, "\n".join(others[:4])
    assert deliberate or name not in DIFFERENCES, "the recorded difference is gone; remove it"


def lacking_derivatives(path, sample):
    """Of those that PyTorch gives. Under a trace no kernel has to be compiled for them."""
    (theirs, their_leaves), (ours, leaves) = (prepared(x, path, sample) for x in (torch, retape))
    try:
        with sdpa_kernel(SDPBackend.MATH):
            expected = reach(torch, theirs(), their_leaves)
        found = set(retape.compile(lambda: reach(retape, ours(), leaves))())
    except (IndexError, RuntimeError, TypeError, ValueError):  # the test above compares refusals
        return None
    return [phrase for phrase in expected if phrase not in found]


@pytest.mark.full
@pytest.mark.filterwarnings("ignore")
def test_every_derivative_of_pytorch_exists():
    compared, lacking = 0, {}
    for name in [*NAMES, *ALSO]:
        plain = name if find(torch, name) else f"Tensor.{name}"
        samples = [s for r in records() if r.name == name for s in samples_of(r) if is_in_scope(s)]
        samples = [s for s in samples if prepared(torch, plain, s)[1]]
        for path in (path for path in (plain, f"Tensor.{name}_") if find(torch, path)):
            for sample in samples[:: len(samples) // 40 + 1]:
                found = lacking_derivatives(path, sample)
                compared += found is not None
                if found:
                    lacking[f"{path}: {found[0]}"] = sample.summary()
    assert not lacking, "\n".join(f"{key}\n    for {sample}" for key, sample in lacking.items())
    assert compared > 500
