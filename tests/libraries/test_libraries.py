"""Public libraries give PyTorch's losses under the launcher. `tools/run libraries` has them."""

import json
from pathlib import Path

import numpy as np
import pytest

PROBLEMS = "burgers", "kovasznay", "inverse", "deeponet", "forward_mode"
TIMM_MODELS = "resnet18.a1_in1k", "vit_tiny_patch16_224", "convnext_atto", "mobilenetv3_small_050"
# DeepXDE takes any GPU, and transformers would ask for a package of compiled kernels.
ENVIRONMENT = {"RETAPE_CUDA": "", "USE_HUB_KERNELS": "0"}
RUNS = [
    *(("deepxde", problem) for problem in PROBLEMS),
    ("torchdiffeq", "odeint"),
    ("torchdiffeq", "odeint_adjoint"),
    ("higher",),
    ("normflows",),
    *(("neuraloperator", weights) for weights in ("dense", "tucker")),
    *(("torchsde", solver) for solver in ("sdeint", "sdeint_adjoint")),
    *(("zuko", flow) for flow in ("NSF", "NAF", "CNF")),
    *(("torchmin", method) for method in ("bfgs", "newton-cg", "newton-exact", "trust-exact")),
    ("neurodiffeq",),
    ("torchcde",),
    ("kan",),
    *(("transformers", task) for task in ("generate", "pipeline")),
    *(("timm", model) for model in TIMM_MODELS),
    *((name,) for name in ("lightning", "pina", "skorch", "opt_einsum")),
    *((name,) for name in ("accelerate", "peft", "kornia", "torchinfo")),
]


@pytest.mark.libraries
@pytest.mark.parametrize("run", RUNS, ids="-".join)
def test_first_losses_match(python, run):
    program = str(Path(__file__).parent / "programs" / f"use_{run[0]}.py")

    def losses(*launcher):
        finished = python(*launcher, program, *run[1:], **ENVIRONMENT)
        return json.loads(finished.stdout.splitlines()[-1])["losses"]

    found, expected = losses("-m", "retape", "run"), losses()
    assert expected[-1] < expected[0]
    np.testing.assert_allclose(found, expected, rtol=2e-3)
