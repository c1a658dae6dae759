"""Special functions, calculus, grids and searches, on the inputs that PyTorch tests itself with."""

import re

import pytest
import torch

import retape
from tests.api.test_opinfo import (
    _NUMBER_FOR_TENSOR,
    disagreement,
    find,
    is_in_scope,
    outcome,
    records,
    samples_of,
)

NAMES = """
    acosh asinh atanh copysign digamma erfc erfinv exp2 fmod frac hypot i0 lgamma logaddexp
    logcumsumexp logit nextafter polygamma sinc xlogy
    special.erfcx special.hermite_polynomial_h special.i0e special.i1 special.i1e special.log_ndtr
    special.ndtr special.ndtri special.xlog1py
    diff gradient trapezoid cumulative_trapezoid
    unfold atleast_1d atleast_2d atleast_3d broadcast_tensors bucketize cartesian_prod column_stack
    combinations dstack hstack vstack index_copy scatter_reduce searchsorted take_along_dim
    tril_indices triu_indices unique unique_consecutive nn.functional.grid_sample
""".split()  # noqa: SIM905


@pytest.mark.parametrize("name", NAMES)
def test_a_name_exists_wherever_pytorch_has_it(name):
    places = name, f"{name}_", f"Tensor.{name}", f"Tensor.{name}_", f"special.{name}"
    paths = [path for path in places if find(torch, path)]
    assert paths
    assert [path for path in paths if not find(retape, path)] == []


@pytest.mark.full
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*NAMES, "as_strided"])
def test_samples_and_errors_agree(name):
    plain = f"Tensor.{name}" if name in ("polygamma", "unfold") else name  # as their samples are
    paths = [path for path in (plain, f"Tensor.{name}_") if find(torch, path)]
    if name in ("acosh", "asinh", "atanh"):  # PyTorch has no derivative of their in-place forms
        del paths[1:]
    paths = [name] if name == "as_strided" else paths  # and we have no in-place form of this
    samples = [s for r in records() if r.name == name for s in samples_of(r) if is_in_scope(s)]
    samples = samples[:: len(samples) // 150 + 1]
    assert any(isinstance(outcome(retape, plain, sample), list) for sample in samples)
    found = {
        f"{path}: {problem}": sample.summary()
        for sample in samples
        for path in paths
        if (problem := disagreement(path, sample)) and not re.match(_NUMBER_FOR_TENSOR, problem)
    }
    assert not found, "\n".join([f"{p}\n    for {sample}" for p, sample in found.items()][:4])
