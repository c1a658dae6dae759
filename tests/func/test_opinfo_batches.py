"""Each listed function under `vmap` against a loop, on the inputs that PyTorch tests with."""

import numpy as np
import pytest
import torch

import retape
from api import test_opinfo, test_opinfo_special
from api.test_opinfo import copied, find, is_in_scope, records, samples_of
from retape._trace import pytree

LINALG = sorted(f"linalg.{name}" for name in dir(retape.linalg) if name[0].islower())
READ_VALUES = """
    allclose equal masked_select nonzero repeat_interleave unique unique_consecutive where
    __getitem__ index_put narrow linalg.lstsq nn.functional.one_hot special.hermite_polynomial_h
""".split()  # noqa: SIM905


def disagreement(path, sample):
    """Every tensor is mapped, and the second example's floating-point values are scaled."""
    arguments = copied([[sample.input, *sample.args], sample.kwargs], retape)
    if path.endswith(("embedding", "einsum")):  # their samples lead with the second argument
        arguments[0][:2] = arguments[0][1::-1]
    structure = pytree.flatten(arguments, leaves := [])
    places = [at for at, x in enumerate(leaves) if retape.is_tensor(x)]

    def function(*tensors):
        given = dict(zip(places, tensors))
        args, kwargs = pytree.unflatten(structure, (given.get(*x) for x in enumerate(leaves)))
        return [
            y for y in pytree.leaves(find(retape, path)(*args, **kwargs)) if retape.is_tensor(y)
        ]

    def examples():
        tensors = [leaves[at] for at in places]
        return [retape.stack([x, x * 0.5 if x.is_floating_point() else x]) for x in tensors]

    try:
        rows = [function(*row) for row in zip(*examples(), strict=True)]
    except Exception:
        return None
    try:
        found = retape.vmap(function)(*examples()) if rows else []
    except Exception as error:
        return repr(error)
    for ours, theirs in zip(found, map(retape.stack, zip(*rows)), strict=True):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return f"{ours.shape} of {ours.dtype}, not {theirs.shape} of {theirs.dtype}"
        tolerance = 1e-9 if ours.dtype is retape.float64 else 1e-5
        if not np.allclose(ours.numpy(), theirs.numpy(), tolerance, tolerance, equal_nan=True):
            return "the values differ"
    return None


@pytest.mark.full
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*test_opinfo.NAMES, *test_opinfo_special.NAMES, *LINALG])
def test_a_batch_gives_what_a_loop_gives(name):
    path = name if find(torch, name) and name != "polygamma" else f"Tensor.{name}"
    samples = [s for r in records() if r.name == name for s in samples_of(r) if is_in_scope(s)]
    problems = {
        problem: sample.summary()
        for sample in samples[:: len(samples) // 25 + 1]
        if (problem := disagreement(path, sample))
        and not (name in READ_VALUES and "cannot be read" in problem)
    }
    assert not problems
