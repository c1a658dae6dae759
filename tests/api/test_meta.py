"""The meta device, `with device(...)`, views as another dtype, and `assert_close`."""

import numpy as np
import pytest
import torch
from retape.testing import assert_close

import retape
from retape import nn


def test_a_model_on_the_meta_device_has_shapes_and_takes_no_memory():
    with retape.device("meta"):
        model = nn.Sequential(
            nn.Conv2d(3, 1 << 20, 3),
            nn.BatchNorm2d(1 << 20),
            nn.Flatten(),
            nn.Linear(1 << 22, 1 << 20),
        )
        with retape.device("cpu"):
            assert retape.ones(1).is_cpu
        x = retape.randn(2, 3, 4, 4)
    assert retape.ones(1).is_cpu
    optimizer = retape.optim.Adam(model.parameters())
    for _ in range(40):  # a loop that would get hot
        (y := model(x)).sum().backward()
        optimizer.step()
    assert model[3].weight.grad.shape == (1 << 20, 1 << 22)
    assert repr(y.detach()) == "tensor(..., device='meta', size=(2, 1048576))"
    for read in y.tolist, y.cpu, y.sum().item:
        with pytest.raises(NotImplementedError, match="meta device has no values"):
            read()


def test_a_meta_model_gets_its_values_later(device):
    source = nn.Linear(2, 2, device=device)
    assigned, copied = nn.Linear(2, 2, device="meta"), nn.Linear(2, 2).to("meta")
    assigned.load_state_dict(source.state_dict(), assign=True)
    copied.to_empty(device=device).load_state_dict(source.state_dict())
    x = retape.ones(2, device=device)
    assert assigned(x).tolist() == copied(x).tolist() == source(x).tolist()


@pytest.mark.parametrize("name", ["uint8", "int32", "int64", "complex64"])
def test_a_view_as_another_dtype(name, device):
    def viewed(fw, device):
        x = (fw.arange(16.0, device=device) * 1.5).view(4, 4)[1::2]
        return x.view(getattr(fw, name))

    found, expected = viewed(retape, device), viewed(torch, "cpu")
    assert (found.tolist(), found.stride()) == (expected.tolist(), expected.stride())


@pytest.mark.parametrize("compile", [lambda f: f, retape.compile])
def test_writes_through_another_dtype_are_seen(compile):
    @compile
    def absolute(x):
        (y := x * 2).view(retape.int32).bitwise_and_(0x7FFFFFFF)
        return y + 1

    for n in range(1, 40):
        assert absolute(retape.tensor([-n, 0.5])).tolist() == [2 * n + 1, 2]
    with pytest.raises(RuntimeError, match="whole elements of float64"):
        retape.ones(2, 3).view(retape.float64)


def test_assert_close():
    x = retape.tensor([[1.0, 2.0], [np.nan, 4.0]])
    assert_close({"a": [x + 1e-6, 2]}, {"a": [x, 2.0]}, equal_nan=True)
    assert_close(x[0].double(), x[0], check_dtype=False)
    for actual, expected, message in [
        (x, x, "1 of 4 elements"),
        (
            {"a": [x[0]]},
            {"a": [x[0] + retape.tensor([0, 1e-3])]},
            r"at \['a'\]\[0\].* is at \(1,\)",
        ),
        (x[0].double(), x[0], "dtypes .*float64 and .*float32"),
        (x, x[0], r"shapes \[2, 2\] and \[2\]"),
        ([1], [1, 2], r"only one side has the items \[1\]"),
        (retape.tensor(2**60), retape.tensor(2**60 + 1), "1 of 1"),
    ]:
        with pytest.raises(AssertionError, match=message):
            assert_close(actual, expected)


def test_sparse_initial_weights_and_membership():
    weight = nn.init.sparse_(retape.empty(10, 4), 0.25)
    assert (weight == 0).sum(0).tolist() == [3] * 4
    assert 0 in weight and 7 not in weight
