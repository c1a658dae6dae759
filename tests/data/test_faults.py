"""Whatever goes wrong reaches the caller, and leaves no process or shared memory behind."""

import errno
import gc
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from retape.utils.data import DataLoader
from retape.utils.data._utils import pool
from tests.data.sources import Computed, alive, eventually, image, segments, stuck

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="relies on fork and /proc")
SLOW_SPAWN = pytest.param("spawn", marks=pytest.mark.full)


@pytest.fixture(autouse=True)
def nothing_is_left(monkeypatch):
    monkeypatch.setattr(pool, "GRACE", 0.3)
    before = set(multiprocessing.active_children()), segments()
    yield
    if set(multiprocessing.active_children()) - before[0] or segments() - before[1]:
        gc.collect()  # pytest's record of an exception is a cycle
    assert set(multiprocessing.active_children()) <= before[0] and segments() <= before[1]


def loading(function, method="fork", **options):
    return DataLoader(Computed(function), num_workers=2, multiprocessing_context=method, **options)


def unreadable(index):
    if index == 1:
        raise FileNotFoundError(errno.ENOENT, "No such file", "cat.jpg")
    return index


@pytest.mark.parametrize("method", ["fork", SLOW_SPAWN])
def test_an_exception_arrives_in_its_turn_and_the_epoch_goes_on(method):
    batches = iter(loading(unreadable, method))
    assert next(batches).item() == 0
    with pytest.raises(FileNotFoundError, match=r"(?s)worker process 1.*in unreadable") as caught:
        next(batches)
    assert caught.value.filename == "cat.jpg"
    assert [batch.item() for batch in batches] == list(range(2, 8))


class Fussy(Exception):
    def __init__(self, path, reason):
        super().__init__(f"{path} is {reason}")


def raising(error):
    def function(index):
        raise error

    return function


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"function": raising(Fussy("a.png", "odd"))}, RuntimeError, "Fussy: a.png is odd"),
        ({"function": raising(StopIteration())}, RuntimeError, "raised StopIteration"),
        ({"worker_init_fn": raising(KeyError("setup"))}, KeyError, "setup"),
        ({"collate_fn": lambda x: (x, threading.Lock())}, TypeError, "cannot pickle"),
        ({"sampler": map(raising(KeyError("order")), [0])}, KeyError, "order"),
        ({"function": lambda i: i, "method": "spawn"}, Exception, "pickle"),
        ({"function": stuck, "timeout": 0.5}, RuntimeError, "timed out after 0.5 seconds"),
    ],
)
def test_awkward_failures_are_reported(options, error, message):
    with pytest.raises(error, match=message):
        list(loading(**{"function": image} | options))


def killed(index):
    return stuck(3) if index == 0 else os.kill(os.getpid(), signal.SIGKILL)


def exiting(index):
    return stuck(3) if index == 0 else sys.exit(3)


@pytest.mark.parametrize("method", ["fork", SLOW_SPAWN])
@pytest.mark.parametrize(
    ("function", "message"), [(killed, "signal 9 .* lack of memory"), (exiting, "exit code 3")]
)
def test_a_death_is_reported_while_another_worker_is_awaited(method, function, message):
    batches = iter(loading(function, method, timeout=60))
    with pytest.raises(
        RuntimeError, match=rf"worker 1 \(pid \d+\) exited unexpectedly .*{message}"
    ):
        next(batches)
    with pytest.raises(RuntimeError, match="iterate over the loader again"):
        next(batches)


def test_persistent_workers_are_replaced_after_a_death():
    loader = loading(lambda index: os.getpid(), persistent_workers=True)
    os.kill(victim := next(iter(loader)).item(), signal.SIGKILL)
    eventually(lambda: not alive(victim))
    with pytest.raises(RuntimeError, match="exited unexpectedly"):
        list(loader)
    assert len(list(loader)) == 8


@pytest.mark.parametrize("method", ["fork", SLOW_SPAWN])
@pytest.mark.parametrize("persistent", [False, True])
def test_abandoning_stops_even_a_stuck_worker(method, persistent):
    before, batches = segments(), iter(loading(stuck, method, persistent_workers=persistent))
    workers = [next(batches)[0].item() for _ in range(2)]
    assert all(map(alive, workers)) and segments() - before
    del batches
    assert not any(map(alive, workers)) and segments() <= before


def test_a_lack_of_shared_memory_is_explained():
    def limit(number):  # the kernel then refuses to reserve a segment, as when memory is short
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    with pytest.raises(OSError, match=r"of shared memory for a batch .* lower batch_size"):
        list(loading(image, worker_init_fn=limit))


def test_dev_shm_is_not_needed():
    for batch in loading(image):
        lines = Path("/proc/self/maps").read_text().splitlines()
        assert "/memfd:" in next(x for x in lines if x.startswith(f"{batch.data_ptr():x}-"))


SCRIPT = """
import sys
from retape.utils.data import DataLoader
from tests.data.sources import Computed, stuck

loader = DataLoader(Computed(stuck), num_workers=2, multiprocessing_context=sys.argv[1])
batches = iter(loader)
print(next(batches)[0].item(), next(batches)[0].item(), flush=True)
if sys.argv[2] != "exit":
    list(batches)
"""


@pytest.mark.parametrize("method", ["fork", SLOW_SPAWN])
@pytest.mark.parametrize("end", ["ctrl-c", "kill", pytest.param("exit", marks=pytest.mark.full)])
def test_workers_end_with_their_caller(method, end):
    with subprocess.Popen(
        [sys.executable, "-c", SCRIPT, method, end],
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # as at a terminal
    ) as caller:
        workers = caller.stdout.readline().split()
        if end == "ctrl-c":
            os.killpg(caller.pid, signal.SIGINT)
        elif end == "kill":
            caller.kill()
        _, said = caller.communicate(timeout=60)
    assert len(workers) == 2, said
    eventually(lambda: not any(map(alive, workers)))
    if end == "ctrl-c":
        assert said.count("Traceback") == 1 and said.endswith("KeyboardInterrupt\n")
    else:
        assert said == ""


@pytest.mark.full
def test_a_spawning_script_without_a_main_guard_fails_and_does_not_hang(python, tmp_path):
    (script := tmp_path / "unguarded.py").write_text(
        "from retape.utils.data import DataLoader\n"
        "list(DataLoader([bytes(10**7)], num_workers=1, multiprocessing_context='spawn'))\n"
    )
    said = python(str(script), status=1).stderr
    assert "if __name__ == '__main__'" in said and "exited unexpectedly" in said
