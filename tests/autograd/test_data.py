"""`Tensor.data` shares a tensor's memory, but neither its history nor its version."""

import numpy as np
import pytest

import retape
from autograd.oracle import data, eagerly, fail_alike, like_pytorch


def scale_unseen(x):
    x.data.mul_(2)


def scale_a_row_unseen(x):
    x.data.t()[0].detach().mul_(2)


def subtract_unseen(x):
    x.data -= 0.5


def scale_through_a_view(x):
    x[1].data.mul_(2)


@pytest.mark.parametrize("jit", [eagerly, retape.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    "write", [scale_unseen, scale_a_row_unseen, subtract_unseen, scale_through_a_view]
)
def test_backward_sees_the_new_values_and_no_new_version(write, jit):
    step = jit(write)
    for seed in range(3):
        x = data(retape, 2, 2, seed=seed)
        before, loss = x.tolist(), (x * x).sum()
        step(x)
        loss.backward()
        assert x.tolist() != before
        assert x.grad.tolist() == (2 * x).tolist()


@like_pytorch
def test_a_write_between_the_passes(t, jit):
    def forward(x, w):
        hidden = x * w
        y = (hidden * hidden * w).sum()
        hidden.data[0] = 7
        w.data.add_(1)
        return y

    def both(x, w):
        return t.autograd.grad(forward(x, w), (x, w))

    only_forward, both = jit(forward), jit(both)
    for seed in range(3):
        x, w = data(t, seed=seed), data(t, seed=9)
        yield both(x, w), t.autograd.grad(only_forward(x, w), (x, w)), w


@like_pytorch
def test_a_write_between_two_gradients_of_one_result(t, jit):
    @jit
    def twice(x, w):
        y = (x * w).sum()
        (first,) = t.autograd.grad(y, x, create_graph=True)
        w.data.mul_(3)
        return first, t.autograd.grad(y, x, create_graph=True)

    for seed in range(2):
        yield twice(data(t, seed=seed), data(t, seed=9))


@like_pytorch
def test_a_result_or_an_argument_may_be_data(t, jit):
    look, bump = jit(lambda x: x.data), jit(lambda x, alias: alias.add_(1) * x)
    for seed in range(3):
        x = data(t, seed=seed)
        loss = (x * x).sum()
        look(x).mul_(2)
        yield bump(x, x.data), t.autograd.grad(loss, x)


@like_pytorch
def test_assignment_shares_memory_but_not_the_version(t, jit):
    @jit
    def assign(x, y):
        x.data = y

    for seed in range(3):
        x, y = data(t), data(t, seed=seed, grad=False)
        assign(x, y)
        loss = (x * x).sum()
        y.mul_(2)
        yield x, t.autograd.grad(loss, x)


def write_after_an_update_of_data(t):
    x = data(t)
    loss = (x * x).sum()
    x.data -= 1
    x.detach().add_(1)
    loss.backward()


def write_to_saved_data(t):
    x, saved = data(t), data(t, seed=1).data
    loss = (x * saved).sum()
    saved[0] = 1
    loss.backward()


def write_to_what_a_parameter_was_made_of(t):
    values = data(t, grad=False)
    loss = t.nn.Parameter(values).square().sum()
    values.add_(1)
    loss.backward()


@pytest.mark.parametrize(
    "program",
    [write_after_an_update_of_data, write_to_saved_data, write_to_what_a_parameter_was_made_of],
)
def test_other_writes_are_still_noticed(program):
    fail_alike(program, "modified by an inplace operation")


def test_results_that_come_from_one_data_share_a_version():
    both = retape.compile(lambda x: (alias := x.data, alias.detach()))
    for _ in range(2):
        saved, written = both(retape.ones(3))
        loss = (saved * retape.ones(3, requires_grad=True)).sum()
        written.add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_an_overlap_with_data_is_still_noticed():
    x = retape.arange(6.0)
    with pytest.raises(RuntimeError, match="single memory location"):
        x[1:].add_(x.data[:-1])


def test_data_keeps_its_memory_alive():
    kept = retape.full((100,), 3.0).data.data
    others = [retape.zeros(100) for _ in range(4)]
    assert kept.data_ptr() not in [x.data_ptr() for x in others]
    np.testing.assert_array_equal(kept, np.full(100, 3))


def test_a_gradient_that_is_data_of_another_tensor_is_copied():
    x, other = retape.zeros(3, requires_grad=True), retape.ones(3)
    x.register_hook(lambda grad: other.data)
    x.sum().backward()
    x.grad.zero_()
    assert other.tolist() == [1, 1, 1]


@pytest.mark.parametrize(("shape", "dtype"), [(5, "float32"), ((2, 3), "float32"), (3, "float64")])
def test_a_leaf_that_has_changed_its_kind_gets_no_gradient(shape, dtype):
    x = retape.ones(3, requires_grad=True)
    y = (x * 2).sum()
    x.data = retape.ones(shape, dtype=getattr(retape, dtype))
    with pytest.raises(RuntimeError, match=r"backward: a tensor that was used as float32\[3\]"):
        y.backward()
    assert x.grad is None
