"""Arguments, results, and compiled functions as Python objects."""

import collections
import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import retape
from retape import autograd, nn, optim
from retape._trace import tree
from tests.trace.scenarios import (
    CALLS,
    agree,
    data,
    graph_count,
    like_eager,
    like_eager_even_if_pure,
    like_eager_on_each_device,
    network,
)

Pair = collections.namedtuple("Pair", "left right")


@like_eager_even_if_pure
def test_arguments_and_results_nest(jit):
    @jit
    def swap(batch, *, by):
        left, right = batch["pair"]
        return {"pair": Pair(right[0] * by, [left + 1, None]), "shape": left.shape, "by": by}

    for _ in CALLS:
        yield swap({"pair": Pair(data(), [data()])}, by=2)


@like_eager_even_if_pure
def test_each_kind_of_argument_gets_its_own_graph(jit):
    scale = jit(lambda x, by=1: (x.flatten() * by, x.requires_grad, retape.ones(1)))
    x, whole = data(), retape.arange(3)
    calls = [(x,), (data(2),), (x.t(),), (x.double(),), (x[1:],), (x.clone().requires_grad_(),)]
    calls += [(whole, by) for by in (1, 1.0, True, np.float64(2), np.int64(2))]
    for arguments in calls:
        for _ in range(2):
            yield scale(*arguments)
            with retape.no_grad():
                yield scale(*arguments)


@like_eager_even_if_pure
def test_signed_zeros_and_arrays_are_told_apart(jit):
    inverse, shift = jit(lambda x, by: 1 / (x * by) > 0), jit(lambda x, by: x + retape.tensor(by))
    array = np.zeros(1, np.float32)
    for zero in (0.0, -0.0, 0.0):
        array += 1
        yield inverse(retape.ones(1), zero), shift(retape.ones(1), array)


@like_eager_even_if_pure
def test_overlapping_arguments(jit):
    @jit
    def mix(a, b):
        before = b * 1
        a.mul_(2)
        b.add_(1)
        return before, a + b

    for first, second in [(0, 4), (0, 1), (1, 0), (0, 0), (0, 3), (4, 0)]:
        for _ in range(2):
            memory = data(8)
            yield mix(memory[first : first + 4], memory[second : second + 4]), memory
    square = data(4, 4)
    yield mix(square[0], square[:, 1]), square


@like_eager_even_if_pure
def test_returned_views_share_memory(jit):
    @jit
    def views(x):
        y = x * 2
        return x, x[1], x.t().detach(), y, y[:, 1], y, x * 2, x.clone()

    for _ in CALLS:
        results = views(x := data())
        yield results[0] is x, results[3] is results[5]
        for at, result in enumerate(results):
            result += at
            yield x, results


@like_eager_even_if_pure
def test_writes_to_arguments_and_results_are_differentiated(jit):
    @jit
    def scale(x, by):
        x[1:].mul_(by.sin())
        y = x + 1
        return y, y[0], x[2]

    for _ in range(3):
        leaf, by = data(requires_grad=True), data(3, requires_grad=True)
        base = leaf * 1
        y, row, _ = scale(base[1:], by)
        row.mul_(3)
        yield base, y, autograd.grad((base.square().sum() + y.square().sum()), [leaf, by])


@like_eager_even_if_pure
def test_a_gradient_inside_is_taken_by_an_argument_with_a_history(jit):
    @jit
    def slope(x):
        return autograd.grad(x.sin().sum(), x, create_graph=True)[0]

    for _ in range(3):
        leaf = data(requires_grad=True)
        yield autograd.grad(slope(leaf * 2).square().sum(), leaf)


@like_eager_even_if_pure
def test_writes_are_noticed_by_the_tape_outside(jit):
    bump, square = jit(lambda x: x.add_(1)), jit(lambda x: x.square())
    for _ in range(3):
        x = data(requires_grad=True)
        y = square(x)
        with retape.no_grad():
            yield bump(x)
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            y.sum().backward()


@like_eager_even_if_pure
def test_a_view_of_a_leaf_is_never_written(jit):
    bump = jit(lambda x: x.add_(1))
    leaf = data(requires_grad=True)
    yield bump((leaf * 1)[0])
    with pytest.raises(RuntimeError, match="a view of a leaf"):
        bump(leaf[0])


@like_eager_even_if_pure
def test_constants_and_new_leaves_are_fresh_each_call(jit):
    @jit
    def make():
        leaf = retape.ones(2, requires_grad=True)
        return (
            retape.tensor([1.0, 2.0]).add_(1),
            retape.tensor([3.0]),
            retape.zeros(0),
            leaf * 3,
            leaf,
        )

    for _ in CALLS:
        yield (made := make())
        made[0].zero_(), made[1].zero_(), made[3].sum().backward()
        yield made[4].grad


@like_eager_on_each_device
def test_random_ops_follow_seeds(jit, device):
    own = retape.Generator(device)
    draw = jit(lambda: [retape.rand(5, device=device, generator=x) for x in (None, None, own)])
    for i in range(6):
        if i % 3 == 2:
            retape.manual_seed(i), own.manual_seed(i + 1)
        yield draw(), retape.rand(5, device=device)


@like_eager
def test_seeding_inside(jit):
    @jit
    def draw(seed):
        retape.manual_seed(seed)
        return retape.rand(3), retape.rand(3, generator=retape.Generator().manual_seed(seed + 1))

    for i in CALLS:
        yield draw(i % 2), retape.rand(3)


@pytest.mark.parametrize("fails", [False, True])
def test_the_default_generator_is_first_needed_inside_a_trace(monkeypatch, fails):
    def scenario(jit):
        monkeypatch.setattr("retape_random.generators._defaults", {})
        if fails:
            with pytest.raises(ZeroDivisionError):
                jit(lambda: (retape.rand(1), 1 / 0))()
        draw = jit(lambda: retape.rand(3))
        for _ in CALLS:
            yield draw(), retape.rand(3)

    agree(scenario)


@like_eager
def test_methods(jit):
    class Scaled(nn.Module):
        def __init__(self, by):
            super().__init__()
            self.by, self.layer = by, nn.Linear(3, 3)

        @jit
        def forward(self, x):
            return self.layer(x) * self.by

        def twice(self, x):
            return self(self(x))

    first, second = Scaled(2), Scaled(3)
    twice = jit(second.twice)
    for i in CALLS:
        second.by = 3 + i // 6
        yield first(data()), second(data()), twice(data())


@like_eager
def test_a_compiled_module_is_still_its_module(jit):
    model = network()
    compiled, x = jit(model), data()
    yield isinstance(compiled, nn.Sequential), repr(compiled), compiled.state_dict(), compiled(x)
    yield compiled[:1](x), jit(compiled)(x), nn.Sequential(compiled).state_dict()
    compiled.eval().register_forward_hook(lambda module, args, output: output + 1)
    yield model.training, compiled(x)
    yield compiled.double()(x.double())


@retape.compile
def doubled(x):
    """Twice x."""
    return x * 2


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies(duplicate):
    compiled, x = retape.compile(network()), data()
    expected = compiled(x).tolist()
    twin = duplicate(compiled)
    nn.init.zeros_(compiled[0].weight)
    assert twin(x).tolist() == expected != compiled(x).tolist()
    assert graph_count(twin) == 1
    assert duplicate(doubled)(retape.ones(1)).item() == 2
    assert duplicate(retape.compile(abs))(-retape.ones(1)).item() == 1
    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Twice x.")


def test_only_callables_compile():
    with pytest.raises(TypeError, match="function or a module, got int"):
        retape.compile(3)


def test_threads_share_a_compiled_module():
    model = network()
    compiled = retape.compile(model)

    def slopes(function, x):
        x = x.clone().requires_grad_()
        return autograd.grad(function(x).square().sum(), x)[0].numpy()

    batches = [data(2 + i % 3, 3) for i in range(200)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: slopes(compiled, x), batches))
    for ours, x in zip(found, batches):
        np.testing.assert_allclose(ours, slopes(model, x), atol=1e-5)


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(tree, "_MOST_GRAPHS", 3)
    double = retape.compile(lambda x: x * 2)
    for size in range(2, 8):
        for _ in range(60):
            assert double(retape.ones(size)).tolist() == [2] * size
    assert graph_count(double) == 3


@pytest.mark.parametrize("history", [False, True])
def test_no_call_keeps_its_tensors_alive(history):
    model = network()
    model.last = (data(),)

    @retape.compile
    def forward(x):
        y = model(x) + model.last[0]
        model.last = (y.detach(),)
        return y

    watched = []
    for _ in range(3):
        leaf = data(requires_grad=history)
        x = leaf.sin()
        watched += map(weakref.ref, (leaf, x, model.last[0], y := forward(x)))
    del leaf, x, y
    assert [ref() for ref in watched] == [None] * len(watched)


def test_a_loss_that_was_differentiated_inside_holds_no_batch():
    model = network()

    @retape.compile
    def step(x):
        loss = model(x).square().sum()
        loss.backward()
        return loss

    arrays = [np.ones((4, 3), np.float32) for _ in range(4)]
    watched = list(map(weakref.ref, arrays))
    losses = [step(retape.from_numpy(arrays.pop())) for _ in range(4)]
    gc.collect()
    assert losses[-1].requires_grad and all(ref() is None for ref in watched)


def test_memory_stays_flat():
    model = retape.compile(network(nn.BatchNorm1d(3)))
    optimizer = optim.Adam(model.parameters())
    update = retape.compile(optimizer.step)

    def objects_after(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            x = data(requires_grad=True)
            autograd.grad(model(x).sum(), x, create_graph=True)[0].square().sum().backward()
            update()
        return len(gc.get_objects())

    objects_after(100)  # until the code between the compiled calls is hot too
    gc.collect()
    gc.disable()  # so that cycles show too
    try:
        before = objects_after(5)
        assert objects_after(100) <= before + 10
    finally:
        gc.enable()


@like_eager
def test_deep_programs_need_no_recursion(jit):
    @jit
    def deep(x):
        for _ in range(1200):
            x = (x * 0.999).t()
        for _ in range(1200):
            x = x.t()
        return x

    x = data(requires_grad=True)
    yield (y := deep(x)), autograd.grad(y.sum(), x)


def test_pytorchs_arguments_are_taken():
    options = {"mode": "reduce-overhead", "fullgraph": True, "dynamic": False, "backend": "eager"}
    double = retape.compile(**options)(lambda x: x + x)
    assert double(retape.ones(1)).tolist() == [2] and graph_count(double) == 1
    assert retape.compile(print, disable=True) is print
    with pytest.raises(TypeError, match="no mode 'fastest'"):
        retape.compile(print, mode="fastest")


def test_a_compiled_module_knows_its_original():
    model = network()
    compiled = retape.compile(model)
    assert compiled._orig_mod is model and list(compiled.state_dict()) == list(model.state_dict())


def test_a_module_is_compiled_in_place():
    model, x = network(), data()
    expected = model(x).detach().numpy()
    assert model.compile(mode="default") is None
    np.testing.assert_allclose(model(x).detach().numpy(), expected, atol=1e-6)
    assert graph_count(model) == 1
    twin = copy.deepcopy(model)
    nn.init.zeros_(model[0].weight)
    np.testing.assert_allclose(twin(x).detach().numpy(), expected, atol=1e-6)


def test_a_disabled_function_is_in_no_graph():
    compiling = []

    @retape.compiler.disable
    def middle(x):
        compiling.append(retape.compiler.is_compiling())
        return x.cos()

    @retape.compile
    def whole(x):
        compiling.append(retape.compiler.is_compiling())
        return middle(x.sin()).exp()

    assert whole(retape.zeros(1)).item() == pytest.approx(np.e)
    assert compiling == [True, False] and not retape.compiler.is_compiling()
    texts = "".join(map(str, retape.compiler.graphs(whole)))
    assert "sin" in texts and "exp" in texts and "cos" not in texts


@like_eager_even_if_pure
def test_an_expanded_argument_is_filled(jit):
    clear = jit(lambda x: x.zero_() + 1)
    for _ in CALLS:
        row = data(4)
        yield clear(row.expand(2, 4)), row


@like_eager
def test_gradients_that_are_slices_or_repeats_are_laid_out_alike(jit):
    @jit
    def slopes(x, y):
        sliced = autograd.grad(retape.cat([x, y], 1).square().sum(), x)
        return sliced, autograd.grad(y.sum(), y), autograd.grad(x.sum(0).square().sum(), x)

    yield slopes(data(requires_grad=True), data(3, 4).T.requires_grad_())
