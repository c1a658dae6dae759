"""Ctrl-C, at any moment of a step."""

import contextlib
import inspect
import itertools
import signal
import sys

import pytest

import retape
from hostile.training import Training
from retape._core.state import state
from retape._runtime import cache
from retape._trace.loops import LoopDeferrer


@pytest.fixture(autouse=True)
def usual_handler():
    """A job in the background starts with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def is_fair(frame, event):
    """No Python program can protect the first instructions of `__exit__`, or `__enter__`'s end."""
    names = {frame.f_code.co_name, frame.f_back and frame.f_back.f_code.co_name}
    resumes = frame.f_code.co_flags & inspect.CO_GENERATOR and event != "c_return"
    return event != "c_call" and not resumes and names.isdisjoint({"__enter__", "__exit__"})


def interrupted(function, moment):
    """Call with a Ctrl-C at the start or end of one of the calls inside, if there are so many."""
    moments, sent = itertools.count(), []

    def watch(frame, event, _):
        if is_fair(frame, event) and next(moments) == moment:
            sent.append(True)
            signal.raise_signal(signal.SIGINT)

    try:
        sys.setprofile(watch)
        function()
        sys.setprofile(None)
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    assert not sent, "the interrupt was lost"
    return False


def assert_trains_on(training, x):
    assert retape.is_grad_enabled() and type(state.tracer) is LoopDeferrer
    twin = Training(compiled=False)
    for copy, weight in zip(twin.weights, training.weights):
        copy.data = weight.detach().clone()
        twin.optimizer.state[copy] = {
            name: value.clone() for name, value in training.optimizer.state.get(weight, {}).items()
        }
    for _ in range(2):
        assert training.step(x).item() == pytest.approx(twin.step(x).item(), rel=1e-4)


@pytest.mark.parametrize(
    ("compiled", "earlier_steps", "stride"),
    [
        (False, 2, 211),
        pytest.param(False, 2, 151, marks=pytest.mark.full),
        (True, 2, 101),
        ("pure", 5, 7),
        pytest.param(False, 0, 53, marks=pytest.mark.full),
        pytest.param(True, 0, 4001, marks=pytest.mark.full),
    ],
    ids=["eager", "eager_often", "replay", "pure", "first", "trace"],
)
def test_training_goes_on_after_ctrl_c_at_any_moment(compiled, earlier_steps, stride):
    def start():
        training = Training(compiled=compiled)
        for _ in range(earlier_steps):
            training.step(x)
        return training

    x = Training(compiled=False).batch()
    assert_trains_on(training := start(), x)
    for moment in itertools.count(0, stride):
        training = training if earlier_steps else start()
        if not interrupted(lambda: training.step(x), moment):  # noqa: B023
            break
        assert_trains_on(training, x)
    assert moment > 4 * stride


@pytest.mark.parametrize("mode", ["eager", "replay", "trace"])
def test_an_interrupted_write_is_whole_and_is_noticed_by_the_tape(mode):
    def double(x):
        x.mul_(2)

    write = double if mode == "eager" else retape.compile(double)
    write(retape.ones(3))
    outcomes = set()
    for _ in range(2):  # the first sweep ends early if the call is learnt in it
        for moment in itertools.count(0, 29 if mode == "trace" else 1):
            weight, x = retape.ones(3, requires_grad=True), retape.ones(3)
            loss, write = (weight * x).sum(), retape.compile(double) if mode == "trace" else write
            if not interrupted(lambda: write(x), moment):  # noqa: B023
                break
            outcomes.add(tuple(x.tolist()))
            with contextlib.suppress(RuntimeError):
                loss.backward()
                assert weight.grad.tolist() == [1, 1, 1]
    assert outcomes == {(1, 1, 1), (2, 2, 2)}


def test_ctrl_c_waits_for_a_kernel_to_be_compiled_and_stored(tmp_path, monkeypatch):
    def build():
        signal.raise_signal(signal.SIGINT)
        return b"first"

    monkeypatch.setenv("RETAPE_CACHE_DIR", str(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        cache.cached("kernel", 1, build)
    assert cache.cached("kernel", 1, lambda: b"second") == b"first"
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_waits_for_numba_to_be_imported(python):
    script = """
        import signal, sys, retape
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def interrupt(event, arguments):
            if event == "import" and arguments[0] == "numba.core.types.function_type":
                signal.raise_signal(signal.SIGINT)
        sys.addaudithook(interrupt)
        try:
            retape.ones(3, 3) @ retape.ones(3, 3)
        except KeyboardInterrupt:
            print((retape.ones(3, 3) @ retape.ones(3, 3)).sum().item())
    """
    assert python("-c", script).stdout == "27.0\n"


def test_ctrl_c_in_the_middle_of_a_long_native_call(python):
    script = """
        import ctypes, os, signal, threading, time, retape
        signal.signal(signal.SIGINT, signal.default_int_handler)

        @retape.compile
        def step(first, ones, last):
            first.add_(1)
            last.add_((first * ones).sum() / ones.numel())

        def interrupt_once_it_has_begun():
            while seen.value < 2:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)

        first, last, ones = retape.zeros(1), retape.zeros(1), retape.ones(1).expand(2**28)
        step(first, ones, last)
        seen = ctypes.c_float.from_address(first.data_ptr())  # a read through retape would flush
        try:
            threading.Thread(target=interrupt_once_it_has_begun).start()
            while True:
                step(first, ones, last)
                last.item()  # or the next step's Python would be running meanwhile
        except KeyboardInterrupt:
            step(first, ones, last)
        print(first.item(), last.item())
    """
    steps, total = map(float, python("-c", script, OMP_NUM_THREADS="2").stdout.split())
    assert steps >= 3 and total == steps * (steps + 1) / 2
