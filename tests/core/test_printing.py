"""Tensors print as PyTorch's do."""

import numpy as np
import pytest
import torch

import retape

RNG = np.random.default_rng(0)
SHAPES = [(), (0,), (2, 0, 3), (5,), (30,), (3, 4), (2, 2, 13), (2000,), (40, 40), (7, 2, 9, 10)]


def assert_prints_alike(values, **options):
    ours, theirs = (repr(fw.tensor(values, **options)) for fw in (retape, torch))
    assert ours.replace("retape.", "torch.").split() == theirs.split()
    if "dtype=" not in theirs:  # whose longer name may move a line break
        assert ours == theirs


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float32", "float64"])
def test_shapes_and_dtypes(dtype):
    for shape in SHAPES:
        assert_prints_alike(np.asarray(RNG.uniform(0.1, 90, shape)).astype(dtype))


@pytest.mark.parametrize(
    "values",
    [
        [1.0, -20.0, 0.0, -0.0],
        [1.0, 2000.0],
        [1e9, 2e9],
        [1e-5, 2e-5],
        [0.001, 5.5],
        [1.0, np.nan, np.inf, -np.inf],
        [0.5, np.nan, -np.inf],
        [np.nan],
        [0.0, 0.0],
    ],
    ids=str,
)
def test_number_formats(values):
    assert_prints_alike(values)
    assert_prints_alike(values * 7, requires_grad=True)


def test_history_and_device_are_shown():
    x = retape.tensor([1.0], device="cuda", requires_grad=True)
    assert repr(x * 2) == "tensor([2.], device='cuda:0', grad_fn=<MulBackward0>)"
    assert repr(x.shape) == "retape.Size([1])"
