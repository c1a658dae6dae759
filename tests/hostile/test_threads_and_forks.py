"""Whole training runs side by side, and in children of a process that is busy."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import retape
from hostile.training import Training

PATIENCE = 300  # seconds, so that a deadlock fails


@pytest.fixture
def eager_switching():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.full)])
def test_threads_that_train_at_once_get_the_bits_that_each_gets_alone(device, eager_switching):
    def train(seed):
        training = Training(compiled=seed % 2, seed=seed, device=device)
        for step in range(20):
            training.step(training.batch(4 + step % 2))
            with retape.no_grad():
                assert not (training.weights[0] * 2).requires_grad
        return training.values()

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(train, range(4)))
    assert together == list(map(train, range(4)))


def test_threads_add_to_one_gradient(eager_switching):
    def differentiate(_):
        for weight in weights:
            together.wait(PATIENCE)
            weight.sum().backward()

    together = threading.Barrier(4)
    weights = [retape.ones(300_000, requires_grad=True) for _ in range(50)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(differentiate, range(4)))
    assert {weight.grad.numpy().min() for weight in weights} == {4}


def test_a_trace_does_not_see_what_other_threads_compute():
    def slope():
        x = retape.full((2,), 3.0, requires_grad=True)
        (x * x).sum().backward()
        return x.grad.tolist(), retape.compile(lambda x: x + x)(x).tolist()

    def pausing(x):
        with retape.no_grad():
            paused.set()
            assert resumed.wait(PATIENCE)
            return x + x

    paused, resumed, compiled = threading.Event(), threading.Event(), retape.compile(pausing)
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(compiled, retape.ones(2))
        try:
            assert paused.wait(PATIENCE)
            assert slope() == ([6, 6], [6, 6])
        finally:
            resumed.set()
    assert result.result().tolist() == [2, 2]


FORKING = f"""
        import os, signal, threading, time, retape
        signal.alarm({PATIENCE})
        def in_a_child(function):
            if not (child := os.fork()):
                signal.alarm({PATIENCE})
                try:
                    print(function(), flush=True)
                except RuntimeError as error:
                    print(error, flush=True)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
"""


def test_a_child_trains_on_from_where_its_parent_was(python):
    script = """
        import sys; sys.path.append("tests")
        from hostile.training import Training
        def train():
            return [training.step(training.batch()).item() for _ in range(3)]
        for compiled in (False, True):
            training = Training(compiled=compiled)
            train()
            in_a_child(train)
            print(train(), flush=True)
    """
    lines = python("-c", FORKING + script, OMP_NUM_THREADS="2").stdout.splitlines()
    assert len(lines) == 4 and lines[::2] == lines[1::2]


def test_a_child_traces_though_another_thread_was_tracing(python):
    script = """
        paused, resumed = threading.Lock(), threading.Lock()
        paused.acquire(), resumed.acquire()
        @retape.compile
        def double(x, pauses):
            if pauses:
                paused.release(), resumed.acquire()
            return x + x
        threading.Thread(target=double, args=(retape.ones(2), True)).start()
        paused.acquire()
        in_a_child(lambda: double(retape.ones(2), False).tolist())
        resumed.release()
    """
    assert python("-c", FORKING + script).stdout == "[2.0, 2.0]\n"


def test_a_fork_waits_for_a_thread_that_is_about_to_compile_a_random_op(python):
    script = """
        from retape_random import ops
        drawing, draw = threading.Event(), ops.draw
        def slow_draw(*inputs, **attributes):
            drawing.set()
            time.sleep(0.2)
            return draw(*inputs, **attributes)
        ops.draw = slow_draw
        threading.Thread(target=retape.rand, args=(2,)).start()
        drawing.wait()
        in_a_child(lambda: (retape.rand(2) < 1).tolist())
    """
    assert python("-c", FORKING + script).stdout == "[True, True]\n"


@pytest.mark.full
def test_a_child_is_refused_cuda_but_keeps_the_cpu(python):
    script = """
        x, double = retape.ones(2, device="cuda"), retape.compile(lambda x: x + x)
        double(x)
        for use in x.tolist, lambda: x + x, lambda: double(x), lambda: retape.ones(2).cuda():
            in_a_child(use)
        in_a_child(lambda: double(retape.ones(2)).tolist())
        print(double(x).tolist())
    """
    *refusals, child, parent = python("-c", FORKING + script).stdout.splitlines()
    assert ["'spawn'" in line for line in refusals] == [True] * 4
    assert child == parent == "[2.0, 2.0]"
