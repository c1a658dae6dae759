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

    def losses(*launcher):
        finished = python(*launcher, program, *run[1:], RETAPE_CUDA="")  # DeepXDE takes any GPU
        return json.loads(finished.stdout.splitlines()[-1])["losses"]

    found, expected = losses("-m", "retape", "run"), losses()
    assert expected[-1] < expected[0]
    np.testing.assert_allclose(found, expected, rtol=2e-3)
