"""Saving needs no copy of the state, and loading needs only one."""

import os
import sys
import tracemalloc

import numpy as np
import pytest

import retape
from retape._runtime.cpu import backend
from retape._runtime.device import CPU, backend_of

SIZE = 16 << 20
STATES = {
    "one tensor": lambda: retape.from_numpy(np.ones(SIZE, np.uint8)),
    "many tensors": lambda: [retape.from_numpy(np.ones(SIZE // 128)) for _ in range(16)],
    "column-major": lambda: retape.from_numpy(np.ones((SIZE // 800, 100), order="F")),
    "big-endian array": lambda: np.ones(SIZE // 4, ">f4"),
}


@pytest.fixture(autouse=True)
def _blocks_that_tracemalloc_sees(monkeypatch):
    monkeypatch.setattr(backend, "_MappedBlock", backend._Block)


def peak_of(function, *arguments):
    backend_of(CPU).allocator.release()
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", STATES)
def test_values_are_never_held_twice(tmp_path, name):
    state, path = STATES[name](), tmp_path / "a"
    assert peak_of(retape.save, state, path) < SIZE / 8
    with open(os.devnull, "wb") as stream:
        assert peak_of(retape.save, state, stream) < SIZE / 8
    assert SIZE * 0.99 < peak_of(retape.load, path) < SIZE * 1.25


@pytest.mark.cold
def test_a_gpus_tensors_come_to_the_host_one_at_a_time(tmp_path):
    state = [x.cuda() for x in STATES["many tensors"]()]
    assert peak_of(retape.save, state, tmp_path / "a") < SIZE / 4


LOAD = """
    import resource, sys, retape
    retape.zeros(1)
    if {limit_addresses}:
        cap = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + (8 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    for path in sys.argv[1:]:
        try:
            retape.load(path)
        except MemoryError as error:
            print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("budget", ["8", ""], ids=["budget", "address space"])
def test_a_file_that_does_not_fit_raises_a_memory_error(python, tmp_path, budget):
    paths = [str(tmp_path / name) for name in STATES]
    for path, make in zip(paths, STATES.values()):
        retape.save(make(), path)
    said = python("-c", LOAD.format(limit_addresses=not budget), *paths, RETAPE_MEMORY_MB=budget)
    causes = [line.partition(";")[0] for line in said.stdout.splitlines()]
    assert causes == [f"load: {path!r} does not fit in memory" for path in paths]
