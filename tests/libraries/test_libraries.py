"""Public libraries give PyTorch's losses under the launcher. `tools/run libraries` has them."""

import numpy as np
import pytest

from tests.libraries.runs import PROGRAMS, expected_losses, last_report, run

PROBLEMS = "burgers", "kovasznay", "inverse", "deeponet", "forward_mode"
TIMM_MODELS = "resnet18.a1_in1k", "vit_tiny_patch16_224", "convnext_atto", "mobilenetv3_small_050"
TORCHVISION_MODELS = "efficientnet_b0", "shufflenet_v2_x0_5", "swin_t"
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
    *(("torchvision", model) for model in TORCHVISION_MODELS),
    *(("lightning", precision) for precision in ("32", "bf16-mixed")),
    *((name,) for name in ("pina", "skorch", "opt_einsum")),
    *(
        (name,)
        for name in ("accelerate", "peft", "kornia", "torchinfo", "diffusers", "stable_baselines3")
    ),
]


@pytest.mark.libraries
@pytest.mark.parametrize("program", RUNS, ids="-".join)
def test_first_losses_match(request, program):
    def losses(launched):
        return last_report(run([PROGRAMS / f"use_{program[0]}.py", *program[1:]], launched))

    found, expected = losses(launched=True), expected_losses(request, losses)
    assert expected[-1] < expected[0]
    np.testing.assert_allclose(found, expected, rtol=2e-3)
