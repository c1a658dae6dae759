"""A node is described only to a trace's first pass over it. What happens after must still count."""

import threading

import numpy as np
import pytest

import retape
from retape import autograd
from retape._trace.tape_keys import NumberedTape
from tests.trace.scenarios import agree, data, graph_count


def slope(y, x):
    return autograd.grad(y.sum(), x, retain_graph=True)[0]


def overwrite(x, y, weight, array):
    with retape.no_grad():
        weight.mul_(2)


def overwrite_on_a_thread(*state):
    (thread := threading.Thread(target=overwrite, args=state)).start()
    thread.join()


def free_op_by_op(x, y, weight, array):
    with autograd.detect_anomaly():
        y.sum().backward()


CHANGES = {
    "nothing": lambda x, y, weight, array: None,
    "a write": overwrite,
    "a write on a thread": overwrite_on_a_thread,
    "a write through data": lambda x, y, weight, array: weight.data.mul_(2),
    "a write through NumPy": lambda x, y, weight, array: array.fill(3),
    "a version alone": lambda x, y, weight, array: setattr(weight._storage, "version", 9),
    "a hook on a node": lambda x, y, weight, array: y.register_hook(lambda grad: grad * 3),
    "a hook on a leaf": lambda x, y, weight, array: x.register_hook(lambda grad: grad * 3),
    "a pass that frees": lambda x, y, weight, array: y.sum().backward(),
    "a pass that frees op by op": free_op_by_op,
    "a release alone": lambda x, y, weight, array: y.grad_fn.release(),
    "a pass elsewhere": lambda x, y, weight, array: slope(weight.cos(), weight),
}


@pytest.mark.filterwarnings("ignore:Anomaly")
@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize("shared", [False, True])
def test_a_change_between_two_passes_is_seen(name, shared):
    def function(change):
        x, weight = data(3, requires_grad=True), data(3, requires_grad=True)
        array = np.ones(3, np.float32)
        y = (x * weight * (retape.from_numpy(array) if shared else 2)).sin()
        first = slope(y, x)
        change(x, y, weight, array)
        try:
            return first, slope(y.square(), x)
        except RuntimeError as error:
            return first, str(error)

    def scenario(jit):
        compiled = jit(function)
        for change in "nothing", name, name, "nothing":
            yield compiled(CHANGES[change])

    agree(scenario)


def test_a_later_pass_gets_the_numbers_that_an_earlier_one_saved():
    def function(x, a, b):
        y = (x * a).sin() * b
        (first,) = autograd.grad(y.sum(), x, create_graph=True)
        return first.detach(), slope(first * y, x)

    def scenario(jit):
        compiled, x = jit(function), data(3, requires_grad=True)
        for a, b in (2.0, 2.0), (2.0, 2.0), (3.0, 2.0), (3.0, 5.0), (7.0, 7.0):
            yield compiled(x, a, b)

    agree(scenario)


def test_passes_that_differ_only_in_an_old_node_are_told_apart():
    def function(x, start, goal):
        values = x.sin(), x.cos(), x.exp()
        slope(values[0] * values[1] * values[2], x)
        product = values[start] * values[(start + 1) % 3].square()
        return autograd.grad(product.sum(), (x, values[goal]), allow_unused=True)

    def scenario(jit):
        compiled = jit(function)
        for start, goal in 2 * [*np.ndindex(3, 3)]:
            yield compiled(data(3, requires_grad=True), start, goal)

    agree(scenario)


@pytest.fixture
def tapes(monkeypatch):
    """For each pass, how many nodes its tape had before and after it was described."""
    sizes, describe = [], NumberedTape.describe

    def counting(tape, *arguments):
        before, described = len(tape.nodes), describe(tape, *arguments)
        sizes.append((before, len(tape.nodes)))
        return described

    monkeypatch.setattr(NumberedTape, "describe", counting)
    return sizes


def test_each_node_is_described_once(tapes):
    @retape.compile
    def function(x):
        y = x.sin().tanh()
        for _ in range(4):
            (y,) = autograd.grad(y.sum(), x, create_graph=True)
        return y.detach()

    function(data(3, requires_grad=True))
    assert tapes == [(0, 3), (3, 5), (5, 7), (7, 9)]
    assert graph_count(function) == 1


def test_unrelated_passes_do_not_pile_up(tapes):
    function = retape.compile(lambda xs: [slope(x.sin(), x) for x in xs])
    function([data(3, requires_grad=True) for _ in range(30)])
    assert len(tapes) == 30
    assert max(after for _, after in tapes) <= 3 * tapes[0][1]
