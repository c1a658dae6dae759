"""The shortcuts of a repeated call miss no change, and reuse memory."""

import types

import pytest

import retape
from graph.scenarios import data, graph_count, like_eager, like_eager_on_each_device
from retape import nn, optim


@like_eager
def test_tuples_are_compared_by_their_items(jit):
    held, inner = types.SimpleNamespace(), [5]
    scale = jit(lambda x: (x * held.sizes[0][1] + held.sizes[1][0]).long())
    for sizes, graphs in [
        (((1, 2), (3,)), 1),
        (tuple([(1, 2), (3,)]), 1),  # noqa: C409, since a literal could be the same object
        (((1, 4), (3,)), 2),
        (((1, 4), (3, 0)), 3),
        (((1, 4), inner), 4),
    ]:
        held.sizes = sizes
        yield scale(retape.ones(2))
        assert jit is not retape.compile or graph_count(scale) == graphs
    inner[0] = 7
    yield scale(retape.ones(2))


def read_only():
    array = data().numpy().copy()
    array.flags.writeable = False
    return retape.from_numpy(array)


def retaining():
    x = data(requires_grad=True) * 1
    x.retain_grad()
    return x


def test_each_trait_of_a_tensor_is_guarded():
    held = types.SimpleNamespace(a=data(), b=data())
    count = retape.compile(lambda x: [y is not None and y + 1 for y in (x, held.a, held.b)])
    x, computed = data(), data(requires_grad=True) * 1
    others = [x, held.a, held.b, data(2), data(requires_grad=True), computed, retaining()]
    for graphs, argument in enumerate([*others, read_only()], 1):
        count(argument), count(argument)
        assert graph_count(count) == graphs
    held.b = None
    assert count(x)[2] is False


def test_a_view_is_seen_to_follow_its_base_onto_the_tape():
    base, double = data(), retape.compile(lambda x: 2 * x)
    view = base[:]
    assert not double(view).requires_grad
    base += data(requires_grad=True)
    assert double(view).requires_grad


@like_eager_on_each_device
def test_results_on_one_memory_are_different_objects(jit, device):
    @jit
    def parts(x):
        y = x + 1
        return y.detach(), y.detach().requires_grad_(), y[1:, 1:].t()[1].detach(), x[1:].detach()

    for _ in range(3):
        results = parts(data().to(device))
        yield results, [(x.storage_offset(), (x * 2).tolist()) for x in results]
        results[0].zero_()
        yield results


@pytest.mark.parametrize("cleared", ["inside", "outside"])
def test_gradients_keep_their_addresses(device, cleared):
    """Otherwise a CUDA graph has to be updated for each call."""
    model = nn.ParameterList([data(4, 8) for _ in range(4)]).to(device)
    optimizer = optim.SGD(model.parameters(), 0.1)

    @retape.compile
    def step():
        if cleared == "inside":
            optimizer.zero_grad()
        sum(weight.square() for weight in model).sum().backward()
        optimizer.step()

    addresses = []
    for _ in range(4):
        if cleared == "outside":
            optimizer.zero_grad()
        step()
        addresses.append([weight.grad.data_ptr() for weight in model])
    assert addresses[1] == addresses[2] == addresses[3]


def test_a_gradient_that_is_added_to_outlasts_a_failed_call():
    weight = data(requires_grad=True)
    accumulate = retape.compile(lambda rows: weight[rows].sum().backward())
    for _ in range(3):
        accumulate(retape.tensor([0]))
    with pytest.raises(IndexError):
        accumulate(retape.tensor([9]))
    assert weight.grad[:, 0].tolist() == [3, 0, 0, 0]
