"""Waiting calls meet signal handlers, threads that end, failing compiles and the user's rules."""

import gc
import math
import sys
import threading

import pytest

import retape
from retape import autograd, plugin
from retape._trace import deferral
from retape._trace.flush import Flush
from retape._trace.loops import TREE

pytestmark = pytest.mark.cold


@pytest.fixture(autouse=True)
def soon_hot(counts):
    counts(MISSES_TO_LEARN=1, RUNS_TO_COMPILE=1, LEAST_GAIN=-math.inf)


def test_a_signal_handler_reads_a_tensor_at_any_moment(python):
    script = """
        import itertools, signal, sys, retape
        total, one = retape.zeros(1), retape.ones(1)

        def add_one():
            y = one
            for _ in range(5):
                y = y * 4 - 3
            total.add_(y)
            assert y.item() == 1

        def signal_at(moment):
            moments = itertools.count()
            def watch(frame, event, _):
                if event == "call" and next(moments) == moment:
                    signal.raise_signal(signal.SIGTERM)
            return watch

        seen = []
        signal.signal(signal.SIGTERM, lambda *_: seen.append(total.item()))
        for done in range(100):
            add_one()
        for done in itertools.count(100):
            seen.clear()
            sys.setprofile(signal_at(done - 100))
            add_one()
            sys.setprofile(None)
            assert total.item() == done + 1 and set(seen) <= {done, done + 1}, (done, seen)
            if not seen:
                break
        print(done)
    """
    assert int(python("-c", script).stdout) > 200


def test_a_thread_that_ends_leaves_no_calls_waiting():
    total = retape.zeros(1)
    for _ in range(20):
        thread = threading.Thread(target=lambda: total.add_(total * 0 + 1))
        thread.start(), thread.join()
    gc.collect()
    assert len(deferral._waiting) <= 1 and total.item() == 20


def test_stepping_through_one_buffer_is_one_graph():
    states = retape.ones(40, 16)
    for i in range(1, 40):
        before, after = states[i - 1], states[i]
        after.copy_(before + 2)
        assert after[0].item() == 1 + 2 * i
    assert len(TREE.executables) == 1


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_loop_goes_on_if_its_graph_cannot_be_compiled(monkeypatch):
    attempts = []
    monkeypatch.setattr(Flush, "_functionalize", lambda *_: attempts.append(None) or 1 / 0)
    x = retape.ones(1)
    assert [(x * 2 + 3).item() for _ in range(10)] == [5] * 10
    assert len(attempts) == 1


def test_a_missing_kernel_is_reported_at_its_call():
    @plugin.op()
    def unwritten(x):
        return x.like()

    x = retape.ones(1)
    for _ in range(6):
        y = x * 2
        with pytest.raises(NotImplementedError, match="no kernel"):
            unwritten(y)
        assert y.item() == 2


def test_a_gradient_rule_of_the_users_reads_python_state():
    @plugin.elementwise()
    def reversed_slope(x):
        return x * 1

    reversed_slope.gradients(x=lambda grad: grad * -strength)
    x = retape.ones(1, requires_grad=True)
    for strength in range(2, 10):
        assert autograd.grad(reversed_slope(x).sum(), x)[0].item() == -strength


def test_a_model_is_read_by_one_thread_while_another_trains_it():
    weight, errors, done = retape.zeros(4, requires_grad=True), [], threading.Event()
    optimizer = retape.optim.SGD([weight], 1.0)

    def read():
        try:
            while not done.is_set():
                assert 0 <= (weight.detach()[1:] * 2).sum().item() <= 6 * 200
        except Exception as error:
            errors.append(error)

    interval, reader = sys.getswitchinterval(), threading.Thread(target=read)
    sys.setswitchinterval(1e-5)
    reader.start()
    try:
        for _ in range(200):
            optimizer.zero_grad()
            (-weight).sum().backward()
            optimizer.step()
    finally:
        done.set(), reader.join(), sys.setswitchinterval(interval)
    assert not errors and weight.tolist() == [200] * 4
