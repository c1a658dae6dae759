"""The ResNets: their published sizes, their names, and their results beside PyTorch's."""

import numpy as np
import pytest
import torch

import retape
from benchmarks.workloads import resnet50_model
from retape_vision import models
from retape_vision.ops import FrozenBatchNorm2d


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        ("resnet18", {}, 11_689_512),
        ("resnet34", {}, 21_797_672),
        ("resnet50", {}, 25_557_032),
        ("resnet101", {}, 44_549_160),
        ("resnet152", {}, 60_192_808),
        ("resnet50", {"groups": 32, "width_per_group": 4}, 25_028_904),  # ResNeXt-50
    ],
)
def test_parameter_counts_are_the_published_ones(name, options, count):
    model = getattr(models, name)(**options)
    assert sum(parameter.numel() for parameter in model.parameters()) == count


def test_resnet50_has_torchs_state_and_logits():
    retape.manual_seed(0)
    ours, theirs = models.resnet50().double(), resnet50_model(torch).double()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    theirs.load_state_dict({name: torch.tensor(x.numpy()) for name, x in ours.state_dict().items()})
    images = np.random.default_rng(0).normal(size=(2, 3, 40, 36))
    for training in True, False:
        found = ours.train(training)(retape.tensor(images)).detach().numpy()
        expected = theirs.train(training)(torch.tensor(images)).detach().numpy()
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("block", [models.BasicBlock, models.Bottleneck])
def test_zero_init_residual_makes_a_block_its_shortcut(block):
    model = models.ResNet(block, [2, 1, 1, 1], num_classes=3, zero_init_residual=True)
    x = retape.randn(2, 64 * block.expansion, 4, 4)
    assert model.layer1[1](x).tolist() == x.relu().tolist()
    assert model(retape.randn(2, 3, 28, 28)).shape == (2, 3)


def test_what_is_unsupported_is_refused():
    with pytest.raises(NotImplementedError, match="load_state_dict"):
        models.resnet18(weights="DEFAULT")
    with pytest.raises(ValueError, match="groups=2"):
        models.resnet18(groups=2)
    with pytest.raises(ValueError, match="four positive"):
        models.ResNet(models.BasicBlock, [1, 1])


def test_frozen_batch_norm_loads_and_keeps_a_batch_norms_state():
    norm, frozen, x = retape.nn.BatchNorm2d(2), FrozenBatchNorm2d(2), retape.randn(3, 2, 2, 2)
    norm(3 * x + 1)
    frozen.load_state_dict(norm.state_dict())
    assert frozen(x).tolist() == norm.eval()(x).tolist()
    assert not [*frozen.parameters()]
