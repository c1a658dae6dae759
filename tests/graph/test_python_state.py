"""Python state is watched, repeated or refused. A graph never goes stale on it."""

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
from graph.scenarios import (
    CALLS,
    agree,
    assert_same,
    data,
    graph_count,
    like_eager,
    network,
    snapshot,
    weights_and_grads,
)
from retape import autograd, nn, optim
from retape._core import origins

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
        assert jit is not retape.compile or graph_count(captured) == graph_count(passed) == 3

    agree(scenario)


@pytest.mark.parametrize("installed", [False, True])
def test_closures_and_globals(monkeypatch, installed):
    if installed:
        monkeypatch.setattr(origins, "_LIBRARY_FOLDERS", (__file__,))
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


def test_nn_graph_watches_the_globals_of_an_optimizer(monkeypatch):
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


def test_a_recorded_write_to_overlapping_arguments_is_refused():
    x = data()
    with pytest.raises(RuntimeError, match=r"py:\d+ calls .* argument 0 or argument 1.*clone"):
        retape.compile(lambda a, b: a.add_(outside) + b)(x, x[1])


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
def test_state_that_never_settles_is_right_until_it_is_refused(case):
    def results(jit):
        retape.manual_seed(0)
        function = jit(changing_state()[case])
        for _ in CALLS:
            result = function(data())
            yield snapshot(getattr(result, "value", result))

    complaint = rf"test_python_state.py:\d+ calls .* changes .*{case.split()[0]}.*; keep that state"
    with pytest.raises(RuntimeError, match=complaint):
        for found, expected in zip(results(retape.compile), list(results(lambda f: f))):
            assert_same(found, expected)


def test_a_function_works_again_once_its_state_is_left_alone():
    log, logging = [], True
    double = retape.compile(lambda x: (log.append(x * 2) if logging else None) or x * 2)
    with pytest.raises(RuntimeError, match="on every call"):
        for _ in CALLS:
            double(data())
    logging = False
    assert [double(retape.ones(1)).item() for _ in CALLS] == [2] * len(CALLS)


def test_constant_retracing_warns_with_its_cause():
    scale = retape.compile(lambda x, by: x * by)
    with pytest.warns(RuntimeWarning, match="argument 1 was 6, and is now 7") as caught:
        for by in CALLS:
            scale(data(), by)
    assert [warning.filename for warning in caught] == [__file__]


outside = retape.ones(3, requires_grad=True)
computed_outside = outside * 2

REFUSED = [
    lambda x: x.sum().item(),
    lambda x: x if x.sum() > 0 else -x,
    lambda x: x.tolist(),
    lambda x: print(x),
    lambda x: x.numpy(),
    lambda x: x[x > 0],
    lambda x: x.nonzero(),
    lambda x: x[x[0].argmax()],
    lambda x: x * np.random.rand(),
    lambda x: x * random.random(),
    lambda x: (x * computed_outside).sum().backward(),
]


@pytest.mark.parametrize("function", REFUSED, ids=lambda f: inspect.getsource(f)[14:-2])
def test_refusals_name_the_line_and_a_remedy(function):
    line = f"{__file__}:{function.__code__.co_firstlineno} "
    with pytest.raises(RuntimeError, match=r"^compile: .+; .+") as refusal:
        retape.compile(function)(data())
    assert line in str(refusal.value)


def test_an_argument_that_comes_to_depend_on_another_is_refused():
    slope = retape.compile(lambda x, y: autograd.grad((x * y).sum(), x)[0])
    x, other = data(requires_grad=True), data(requires_grad=True)
    slope(x, other * 2)
    with pytest.raises(RuntimeError, match="computed outside"):
        slope(x, x * 2)


@pytest.mark.parametrize("steps_before", [0, 1])
@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_failed_trace_changes_nothing(steps_before, error):
    model, own = network(nn.BatchNorm1d(3), nn.Dropout()), {}
    optimizer = optim.Adam(model.parameters())

    def step(x, fails):
        model(x).sum().backward()
        optimizer.step()
        own[len(own)] = model[0].weight.data = model[0].weight * 2
        if fails:
            model.eval().requires_grad_(False)
            model.extra = x.add_(1) * 2
            optimizer.param_groups[0]["lr"] = 1
            raise error

    def everything():
        flags = [m.training for m in model.modules()], [p.requires_grad for p in model.parameters()]
        state = weights_and_grads(model), optimizer.state_dict(), retape.get_rng_state()
        return snapshot((x, state, flags, own, hasattr(model, "extra")))

    x = data()
    for _ in range(steps_before):
        step(x, False)
    before = everything()
    with pytest.raises(error):
        retape.compile(step)(x, True)
    assert_same(everything(), before, tolerance=0)
    step(x, False)


def test_a_tensor_from_a_failed_trace_says_where_it_is_from():
    def fail(x):
        raise ValueError(x * 2)

    with pytest.raises(ValueError) as caught:
        retape.compile(fail)(data())
    (lost,) = caught.value.args
    uses = (lambda: lost + 1), lost.tolist, (lambda: lost[0])
    for use in (*uses, retape.compile(uses[0]), lambda: retape.compile(abs)(lost)):
        with pytest.raises(RuntimeError, match=r"traced at .*test_python_state.py"):
            use()


def test_a_traced_tensor_is_refused_on_another_thread():
    with ThreadPoolExecutor(1) as pool, pytest.raises(RuntimeError, match="or its thread"):
        retape.compile(lambda x: pool.submit(abs, x * 2).result())(data())
