"""Public libraries give PyTorch's losses under the launcher. `tools/run libraries` has them."""

import json
from pathlib import Path

import numpy as np
import pytest

PROBLEMS = "burgers", "kovasznay", "inverse", "deeponet", "forward_mode"
RUNS = [
    *(("deepxde", problem) for problem in PROBLEMS),
    ("torchdiffeq", "odeint"),
    ("torchdiffeq", "odeint_adjoint"),
    ("higher",),
    ("normflows",),
]


@pytest.mark.libraries
@pytest.mark.parametrize("run", RUNS, ids="-".join)
def test_first_losses_match(python, run):
    program = str(Path(__file__).parent / "programs" / f"use_{run[0]}.py")
    found, expected = (
        json.loads(python(*launcher, program, *run[1:]).stdout.splitlines()[-1])["losses"]
        for launcher in (("-m", "retape", "run"), ())
    )
    assert expected[-1] < expected[0]
    np.testing.assert_allclose(found, expected, rtol=2e-3)
