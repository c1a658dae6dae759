"""Python threads, forks, and the thread count."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import retape

LARGE = 300_000  # enough elements for the thread pool to share them out


def test_threads_compute_gradients_side_by_side():
    start = threading.Barrier(4)

    def slopes(at):
        start.wait()
        found = set()
        for _ in range(30):
            x = retape.full((LARGE,), float(at), requires_grad=True)
            (x * x).sum().backward()
            found |= {x.grad.numpy().min(), x.grad.numpy().max()}
        return found

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(slopes, range(4))) == [{0}, {2}, {4}, {6}]


def test_each_thread_has_its_own_grad_mode():
    with retape.no_grad(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(retape.is_grad_enabled).result()
        assert not retape.is_grad_enabled()


def test_a_child_computes_though_it_was_forked_in_the_middle_of_a_kernel(python):
    script = f"""
        import os, signal, threading, retape
        x, done = retape.ones({LARGE}), threading.Event()
        def churn():
            while not done.is_set():
                x + x
        (x + x).sum()
        (thread := threading.Thread(target=churn)).start()
        for _ in range(10):
            if not (child := os.fork()):
                signal.alarm(120)
                os._exit(7 if (x + x).sum().item() == {2 * LARGE} else 1)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), end="", flush=True)
        done.set()
    """
    assert python("-c", script, OMP_NUM_THREADS="3").stdout == "7" * 10


@pytest.mark.parametrize("threads", ["1", "5"])
def test_any_thread_count_covers_every_element_once(python, threads):
    script = f"import retape; print(retape.arange({LARGE + 1}).add_(1).sum().item())"
    assert int(python("-c", script, OMP_NUM_THREADS=threads).stdout) == sum(range(LARGE + 2))


def test_a_bad_thread_count_is_explained(python):
    finished = python("-c", "import retape; retape.ones(1)", status=1, OMP_NUM_THREADS="many")
    assert "OMP_NUM_THREADS='many' is not a thread count" in finished.stderr
