"""A compiled function follows any Python state, and has the side effects of the original."""

import collections
import dataclasses
import inspect
import random
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import retape
from retape import autograd, nn, optim
from tests.trace.scenarios import (
    CALLS,
    agree,
    data,
    eager,
    graph_count,
    like_eager,
    network,
    pure,
    weights_and_grads,
)

SCALE = 1


def scaled_by_global(x):
    return x * SCALE


class Settings:
    scale = 1

    @property
    def twice(self):
        return 2 * self.scale

    def __getitem__(self, key):
        return self.hidden


class Fixed:
    __slots__ = ("scale",)


class Inheriting(Fixed):
    __slots__ = ()


def attribute(make, read=lambda thing: thing.scale, name="scale"):
    return make, read, lambda thing, value: setattr(thing, name, value)


def item(make, key=0):
    return make, lambda thing: thing[key], lambda thing, value: thing.__setitem__(key, value)


HOLDERS = {
    "module": attribute(nn.Identity),
    "namespace": attribute(types.SimpleNamespace),
    "class": attribute(lambda: type("Own", (), {})),
    "Python module": attribute(lambda: types.ModuleType("own")),
    "property": attribute(Settings, lambda thing: thing.twice),
    "__getitem__": attribute(Settings, lambda thing: thing[0], "hidden"),
    "__slots__": attribute(Inheriting),
    "tensor": attribute(data),
    "function": attribute(lambda: lambda: None),
    "list": item(lambda: [0]),
    "dict": item(dict),
    "UserDict": item(collections.UserDict),
    "array": item(lambda: np.zeros(1)),
    "set": (set, max, set.add),
    "parameter group": item(lambda: optim.SGD([data()]).param_groups[0], "lr"),
    "defaults": (
        lambda: optim.SGD([data()]),
        lambda thing: thing.defaults["lr"],
        lambda thing, value: thing.defaults.update(lr=value),
    ),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_changed_number_is_noticed(holder):
    make, read, write = HOLDERS[holder]

    def scenario(jit):
        thing = make()
        captured, passed = jit(lambda x: x * read(thing)), jit(lambda x, given: x * read(given))
        for i in CALLS:
            write(thing, 1000.0 + i // 4)
            yield captured(data()) - 1000, passed(data(), thing)
        assert jit is eager or graph_count(captured) == graph_count(passed) == 1

    agree(scenario)


def test_closures_and_globals(monkeypatch):
    shift = 0
    compiled = retape.compile(lambda x: scaled_by_global(x) + shift)
    for scale, shift in [(1, 0), (2, 0), (2, 1), (1, 0)]:
        monkeypatch.setitem(globals(), "SCALE", scale)
        assert compiled(retape.ones(1)).item() == scale + shift


def test_a_module_that_is_imported_inside(monkeypatch):
    monkeypatch.setitem(sys.modules, "own_settings", settings := types.ModuleType("own_settings"))

    @retape.compile
    def scale(x):
        from own_settings import factor

        return x * factor

    for settings.factor in (2, 3):
        assert scale(retape.ones(1)).item() == settings.factor


def test_nn_graph_follows_the_globals_of_an_optimizer(monkeypatch):
    class Counting(optim.Optimizer):
        def step(self):
            self.param_groups[0]["params"][0].add_(SCALE)

    class Empty(nn.Graph):
        def build(self):
            pass

    total, graph = retape.zeros(1), Empty()
    graph.add_optimizer(Counting([total], {}))
    for scale in (1, 10):
        monkeypatch.setitem(globals(), "SCALE", scale)
        graph()
    assert total.item() == 11


@like_eager
def test_a_recorded_write_to_overlapping_arguments(jit):
    shift = data(3, requires_grad=True)
    add = jit(lambda a, b: a.add_(shift) + b)
    for _ in range(3):
        x = data()
        yield (y := add(x, x[1])), x, autograd.grad(y.square().sum(), shift)


@like_eager
def test_an_attribute_that_appears_later(jit):
    settings = Settings()
    scale = jit(lambda x: x * settings.scale + getattr(settings, "shift", 0))
    yield scale(data())
    settings.scale = 2
    yield scale(data())
    settings.shift = 1
    yield scale(data())


@like_eager
def test_modules_are_edited(jit):
    model = network(nn.Dropout(0.5))
    forward = jit(lambda x: model(x))
    edits = [
        lambda: setattr(model[1], "p", 0.1),
        model.eval,
        lambda: model.__setitem__(2, nn.Sigmoid()),
        lambda: model.append(nn.ReLU()),
        lambda: setattr(model[0], "weight", nn.Parameter(data(3, 3))),
        lambda: setattr(model[0], "bias", None),
        lambda: model[0].register_forward_pre_hook(lambda module, args: args[0] * 2),
        model.train,
    ]
    for edit in edits:
        yield forward(data()), forward(data())
        edit()
    yield forward(data())


@like_eager
def test_modes_that_are_switched_inside(jit):
    model = network(nn.Dropout(0.5))
    evaluate = jit(lambda x: model.eval()(x))
    for i in CALLS:
        model.train(i % 2 == 0)
        yield evaluate(data()), model[1].training
    stop = jit(lambda: retape.set_grad_enabled(False) and None)
    for _ in range(3):
        with retape.enable_grad():
            stop()
            enabled = retape.is_grad_enabled()
        yield enabled


@like_eager
def test_state_that_is_made_lazily(jit):
    options, model = {"scale": 1}, nn.Module()

    @jit
    def scale(x):
        if "table" not in options:
            options["table"] = np.arange(3, dtype=np.float32)
        if not hasattr(model, "layer"):
            model.layer, model.total = nn.Linear(3, 3), retape.zeros(3)
        model.total += x[0]
        return model.layer(x) * options["scale"] + retape.tensor(options["table"])

    for i in CALLS:
        options["scale"] = 1 + i // 6
        scale(data()).sum().backward()
        yield model.total, weights_and_grads(model)


@like_eager
def test_a_dict_that_gains_a_key_is_still_watched(jit):
    options = {"scale": 1}
    scale = jit(lambda x: x * options["scale"] + options.setdefault("shift", 0))
    for i in CALLS:
        options["scale"] = 1 + i // 4
        yield scale(data())


@like_eager
def test_tensors_are_assigned_to_variables_and_by_hooks(jit):
    total, features, model = retape.zeros(3), {}, network()
    model[0].register_forward_hook(lambda module, args, y: features.update(first=y))
    recent = collections.deque([retape.zeros(3)] * 2, maxlen=2)

    @jit
    def add(x):
        nonlocal total
        total = total + model(x).detach()[0]
        recent.append(total)

    for _ in CALLS:
        add(data())
        yield total, features, list(recent)


@dataclasses.dataclass
class Boxed:
    value: retape.Tensor


def changing_state():
    log, counts, batches = [], {"calls": 0}, iter([data() for _ in CALLS])
    generator = np.random.default_rng(0)

    def count(x):
        counts["calls"] += 1
        return x * counts["calls"]

    return {
        "log": lambda x: log.append(x * 2) or log[-1],
        "log of arguments": lambda x: log.append(x) or log[0],
        "log that is read": lambda x: log.append(None) or x * len(log),
        "counts": count,
        "batches": lambda x: x + next(batches),
        "generator": lambda x: x + generator.random(),
        "Boxed": lambda x: Boxed(x),
        "Boxed result": lambda x: Boxed(x * 2),
    }


@pytest.mark.parametrize("case", changing_state())
def test_state_that_changes_on_every_call(case):
    def scenario(jit):
        function = jit(changing_state()[case])
        for _ in CALLS:
            result = function(data())
            yield getattr(result, "value", result)

    agree(scenario)


@pytest.mark.parametrize("case", ["log that is read", "counts", "batches", "generator"])
def test_changing_state_is_found_out_in_a_pure_function(case):
    function = pure(changing_state()[case])
    with pytest.raises(RuntimeError, match=r"called pure, but .*; pass what changes as a tensor"):
        for _ in CALLS:
            function(data())


def test_a_changing_argument_becomes_an_input_of_the_graph():
    scale = retape.compile(lambda x, by: x * by)
    assert [scale(retape.ones(1), by).item() for by in range(2, 50)] == list(range(2, 50))
    assert graph_count(scale) == 1


@like_eager
def test_numbers_that_are_special(jit):
    @jit
    def use(x, n):
        return x * n, x + n, x**n, (x / n).tanh(), x.clamp(min=n), retape.full((2,), n)

    for n in (2.0, 2.0, 0.5, -1.0, np.nan, np.inf, 0.0, -0.0, 1.0, 3.0, 2):
        yield use(retape.tensor([-1.5, 0.0, 2.0]), n)


READS = [
    lambda x: x.sum().item() > 0,
    lambda x: x if x.sum() > 0 else -x,
    lambda x: x.tolist(),
    lambda x: str(x),
    lambda x: retape.tensor(x.numpy()),
    lambda x: x[x > 0],
    lambda x: x.nonzero(),
    lambda x: x[x[0].argmax()],
]
each_read = pytest.mark.parametrize("read", READS, ids=lambda f: inspect.getsource(f)[14:-2])


@each_read
def test_a_value_is_read_inside(read):
    def scenario(jit):
        function = jit(lambda x: read(x * 2))
        for _ in range(4):
            yield function(data())

    agree(scenario)


@each_read
def test_a_pure_function_refuses_a_read_and_names_its_line(read):
    with pytest.raises(RuntimeError, match=r"^compile: .+; .+") as refusal:
        pure(read)(data())
    assert f"{__file__}:{read.__code__.co_firstlineno} " in str(refusal.value)


@like_eager
def test_the_generators_of_python_and_numpy(jit):
    random.seed(0), np.random.seed(0)
    scale = jit(lambda x: x * np.random.rand() + random.random())
    for _ in CALLS:
        yield scale(data())


@like_eager
def test_a_history_from_outside_is_differentiated_inside(jit):
    leaf = data(3, requires_grad=True)
    computed = leaf.sin()
    accumulate = jit(lambda x: (x * computed).sum().backward(retain_graph=True))
    for _ in range(3):
        yield accumulate(data()), leaf.grad


@like_eager
def test_an_argument_comes_to_depend_on_another(jit):
    slope = jit(lambda x, y: autograd.grad((x * y).sum(), x)[0])
    x, other = data(requires_grad=True), data(requires_grad=True)
    yield slope(x, other * 2), slope(x, x * 2)


@pytest.mark.parametrize("steps_before", [0, 3])
@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_failed_call_has_done_all_that_came_before_the_error(steps_before, error):
    def scenario(jit):
        model, x = network(nn.BatchNorm1d(3), nn.Dropout()), data()
        optimizer = optim.SGD(model.parameters(), 0.1, 0.9)

        @jit
        def step(fails):
            model(x).square().sum().backward()
            optimizer.step()
            model[0].weight.data = model[0].weight / 2
            if fails:
                model.extra = x.add_(1) * 2
                raise error
            optimizer.zero_grad()

        for _ in range(steps_before):
            step(False)
        with pytest.raises(error):
            step(True)
        yield x, model.extra, weights_and_grads(model), optimizer.state_dict(), retape.rand(3)
        yield step(False), weights_and_grads(model)

    agree(scenario)


def test_a_tensor_leaves_a_failed_call_in_the_exception():
    def fail(x):
        raise ValueError(x * 2)

    with pytest.raises(ValueError) as caught:
        retape.compile(fail)(retape.ones(2))
    assert caught.value.args[0].tolist() == [2, 2]


@like_eager
def test_another_thread_reads_and_writes_the_tensors_of_a_call(jit):
    @jit
    def share(x):
        y = x * 2
        read = pool.submit(abs, y).result()
        z = x + y
        pool.submit(x[1:].zero_).result()
        return read, z, x + y

    with ThreadPoolExecutor(1) as pool:
        for _ in range(3):
            yield share(data())
