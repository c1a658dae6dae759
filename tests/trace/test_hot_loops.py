"""Loops with no decorator get hot by themselves, and then nobody can tell."""

import copy
import gc
import io
import math
import multiprocessing
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import retape
from retape import autograd, optim
from retape._core.state import state
from retape._runtime.device import CPU, backend_of
from retape._trace.flush import Flush
from retape._trace.loops import TREE
from retape._trace.trace import Pending
from retape._trace.tree import Tree
from retape.nn import functional as F
from tests.trace.scenarios import assert_same, data, graph_count, network, snapshot

pytestmark = pytest.mark.cold

HOT = 100  # passes


class Loop:
    """Fits a network's slope. `plain` and those after it are ways to write one pass."""

    def __init__(self):
        retape.manual_seed(0)
        self.model, self.points = network().double(), data(512, 3).double()
        self.batch = self.points[:4].clone()
        self.optimizer = optim.Adam(self.model.parameters(), 1e-3)
        self.other = optim.SGD(self.model.parameters(), 1e-3)
        self.lbfgs = optim.LBFGS(self.model.parameters(), 1e-3, max_iter=1)

    def loss(self, batch=None):
        x = (self.batch if batch is None else batch).detach().requires_grad_()
        (slope,) = autograd.grad(self.model(x).sum(), x, create_graph=True)
        return (slope - x).square().mean()

    def descend(self, loss, optimizer=None):
        self.model.zero_grad()
        loss.backward()
        (optimizer or self.optimizer).step()
        return loss

    def plain(self, i):
        return self.descend(self.loss())

    def reading_the_loss_first(self, i):
        loss = self.loss()
        assert loss.item() > 0
        return self.descend(loss)

    def lbfgs_closure(self, i):
        def closure():
            self.model.zero_grad()
            (loss := self.loss()).backward()
            return loss

        return self.lbfgs.step(closure)

    def own_optimizer(self, i):
        weights = [self.model[0].weight, self.model[2].weight]
        slopes = autograd.grad(loss := self.loss(), weights)
        with retape.no_grad():
            for weight, slope in zip(weights, slopes):
                weight -= 1e-3 * slope
        return loss

    def two_optimizers(self, i):
        return self.plain(i), self.descend(-self.loss(), self.other)

    def evaluating_now_and_then(self, i):
        if i % 40 == 5:
            with retape.no_grad():
                assert self.model(self.points).square().mean().item() > 0
        return self.plain(i)

    def changing_numbers(self, i):
        self.optimizer.param_groups[0]["lr"] *= 0.99
        return self.descend(self.loss() * (2 + i / 10))

    def slices_of_a_data_set(self, i):
        return self.descend(self.loss(self.points[4 * i : 4 * i + 4]))


KINDS = [
    Loop.plain,
    Loop.reading_the_loss_first,
    Loop.lbfgs_closure,
    Loop.own_optimizer,
    Loop.two_optimizers,
    Loop.evaluating_now_and_then,
    Loop.changing_numbers,
    Loop.slices_of_a_data_set,
]


def hot_loop():
    loop = Loop()
    for i in range(HOT):
        loop.plain(i)
    return loop


def waiting(loop):
    """A loss that has been differentiated, and yet not computed."""
    loop.model.zero_grad()
    (loss := loop.loss()).backward()
    assert len(state.tracer._trace.steps) > 1
    return loss


@pytest.fixture
def compiles(monkeypatch):
    made, keep = [], Tree.keep
    monkeypatch.setattr(Tree, "keep", lambda tree, *x: made.append(tree.name) or keep(tree, *x))
    return made


def test_a_script_of_a_few_steps_compiles_nothing(compiles):
    loop = Loop()
    losses = [loop.plain(i).item() for i in range(20)]
    assert losses[-1] < losses[0] and not compiles


@pytest.mark.parametrize("kind", KINDS)
def test_a_loop_is_hot_by_its_hundredth_pass(kind, compiles, monkeypatch):
    def passes(loop, start, stop):
        return [kind(loop, i) for i in range(start, stop)]

    expected = snapshot(retape.compiler.disable(passes)(Loop(), 0, HOT + 10))
    found = passes(loop := Loop(), 0, HOT)
    assert compiles
    compiles.clear()
    eager_calls, call = [], type(state.tracer).call

    def noting(tracer, op, *arguments):
        if (results := call(tracer, op, *arguments)) is None:
            eager_calls.append(op.name)
        return results

    monkeypatch.setattr(type(state.tracer), "call", noting)
    monkeypatch.setattr(Flush, "_interpret", lambda flush: pytest.fail("a trace has no graph"))
    found += passes(loop, HOT, HOT + 10)
    assert not compiles and "tanh" not in eager_calls
    monkeypatch.undo()
    assert_same(snapshot(found), expected, tolerance=1e-9)


@pytest.mark.parametrize("pure", [False, True])
def test_an_adam_step_is_compiled_once(pure, compiles):
    loop = Loop()
    step = retape.compile(lambda: loop.plain(0), pure=pure)
    losses = [step().item() for _ in range(10)]
    assert losses[-1] < losses[0] and len(compiles) == graph_count(step) == 1


def test_a_seed_gives_the_same_bits_again(counts):
    first = snapshot(hot_loop().model.state_dict())
    counts()
    assert_same(snapshot(hot_loop().model.state_dict()), first, tolerance=0)


def saved(x):
    retape.save(x, file := io.BytesIO())
    file.seek(0)
    return retape.load(file)


def on_a_thread(x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: x * 1).result()


def in_a_fork(x):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(x.tolist()))
    child.start()
    child.join(60)
    assert child.exitcode == 0
    return retape.tensor(ours.recv(), dtype=x.dtype)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_every_way_out_gives_the_value_of_a_deferred_result():
    loop = hot_loop()
    retape.compiler.disable(lambda: (loop.model.zero_grad(), loop.loss().backward()))()
    expected = loop.model[0].weight.grad
    ways = [saved, on_a_thread, in_a_fork, copy.deepcopy, np.from_dlpack, np.asarray]
    for way in [*ways, lambda x: pickle.loads(pickle.dumps(x)), retape.Tensor.tolist]:
        waiting(loop)
        np.testing.assert_allclose(way(loop.model[0].weight.grad), expected, rtol=1e-9)
        state.tracer.end_step()
    waiting(loop)
    assert repr(loop.model[0].weight.grad) == repr(expected)


def test_a_failed_step_leaves_the_weights_and_gradients_as_eager_mode_does():
    def run():
        loop = Loop()
        for i in range(HOT + 1):
            labels = retape.tensor([0, 1, 2, 3 if i == HOT else 0])
            try:
                loop.descend(F.cross_entropy(loop.model(loop.batch), labels))
            except IndexError:
                return i, [(weight, weight.grad) for weight in loop.model.parameters()]
        raise AssertionError("the label went unnoticed")

    assert_same(snapshot(run()), snapshot(retape.compiler.disable(run)()), tolerance=1e-9)
    assert TREE.executables


def test_a_model_that_was_hot_is_freed():
    loop = hot_loop()
    watched = list(map(weakref.ref, [loop.model, loop.batch, *loop.model.parameters()]))
    del loop
    gc.collect()
    assert TREE.executables and [ref() for ref in watched] == [None] * len(watched)


def objects_added(one_pass, warm_up, passes):
    def objects_after(numbers):
        for i in numbers:
            one_pass(i)
        gc.collect()
        return len(gc.get_objects())

    before = objects_after(range(warm_up))
    return objects_after(range(warm_up, warm_up + passes)) - before


def test_kept_losses_hold_no_more_than_they_do_eagerly():
    def growth():
        loop, losses = Loop(), []
        return objects_added(lambda i: losses.append(loop.plain(i)), HOT, 50)

    assert growth() <= retape.compiler.disable(growth)()


def test_a_hot_loop_gives_back_the_memory_of_its_eager_passes():
    loop, allocator, held = Loop(), backend_of(CPU).allocator, []
    loop.batch = data(20_000, 3).double()
    allocator.release()
    for i in range(HOT):
        loop.plain(i)
        held.append(allocator.reserved)
    assert held[-1] < held[10]


def test_a_pass_that_is_not_yet_compiled_holds_each_gradient_once(counts):
    counts(MISSES_TO_LEARN=3, RUNS_TO_COMPILE=100, LEAST_GAIN=-math.inf)
    weight, x = retape.zeros(1000, 1000, requires_grad=True), retape.ones(1, 1000)
    allocator, held = backend_of(CPU).allocator, []
    allocator.release()
    for _ in range(8):
        assert retape.autograd.grad((x @ weight).sum(), weight)[0].numpy().min() == 1
        held.append(allocator.reserved)
    assert held[-1] - held[0] < weight.numel()


def test_such_a_pass_gives_equal_gradients_memory_of_their_own(counts):
    counts(MISSES_TO_LEARN=1, RUNS_TO_COMPILE=100, LEAST_GAIN=-math.inf)
    a, b = (retape.ones(3, requires_grad=True) for _ in range(2))
    for _ in range(5):
        a.grad = b.grad = None
        (a + b).square().sum().backward()
        assert b.grad.tolist() == [4, 4, 4]
        assert a.grad.data_ptr() != b.grad.data_ptr()


def test_results_that_are_never_read_do_not_pile_up():
    total = retape.zeros(3)

    def add(i):
        nonlocal total
        total = (total + 2) - 1

    assert objects_added(add, 20_000, 20_000) < 10_000
    assert total.tolist() == [40_000] * 3


@pytest.mark.parametrize(("size", "is_deferred"), [(16, False), (1 << 16, True)])
def test_plain_calls_are_deferred_only_if_their_tensors_are_large(size, is_deferred):
    x = retape.rand(size)
    for i in range(2 * HOT):
        y = x
        for _ in range(10):
            y = y.sin() * x
        y = y.cos() if i % 2 else y.exp()
        waited = type(y._storage) is Pending
        y.sum().item()
    assert waited is is_deferred


def test_a_cheap_evaluation_does_not_keep_the_step_that_begins_like_it_eager():
    loop = Loop()
    for _ in range(HOT):
        loop.model(loop.batch).sum().item()
        loss = loop.model(loop.batch).sum()
        waited = type(loss._storage) is Pending
        loop.descend(loss)
    assert waited


def test_ever_changing_shapes_do_not_fill_the_tree(compiles):
    loop = Loop()
    for rows in range(1, 300):
        loop.other.zero_grad()
        loop.model[0].bias.expand(rows, 3).sum().backward()
        loop.other.step()
    assert not compiles and TREE._step_count < 20 and len(TREE._misses) <= 256
