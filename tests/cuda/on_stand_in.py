"""Tests of the real driver that need the stand-in. test_hardware.py runs them."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import retape
from retape._devices.cuda import hardware
from retape._devices.cuda.driver import Unavailable
from retape.plugin import cuda
from tests.cuda import stand_in
from tests.cuda.plans import cuda_backend, make_plan, run


def test_the_device_is_described():
    assert retape.cuda.device_count() == 1
    assert retape.cuda.get_device_name() == "Stand-in"
    assert cuda_backend().workers == 132 and not cuda_backend().driver.emulated


@cuda.jit(widens=True)
def echo(flag, out, byte, pair, word, large):
    out[0], out[1], out[2], out[3], out[4], out[5] = flag, byte, pair[0], pair[1], word, large


def test_parameters_of_every_width_arrive():
    def planner(plan, out):
        scalars = np.uint8(200), (np.float32(1.5), -0.1), np.int32(-7), -(2**40)
        plan.launch(echo, True, out, *scalars, grid=1, block=1)

    run(planner, out := np.zeros(6))
    assert out.tolist() == [1, 200, 1.5, -0.1, -7, -(2**40)]


@cuda.jit
def through_shared(out, last):
    memory = cuda.shared.array(0, np.int64)
    memory[last] = last
    out[0] = memory[last]


def test_large_shared_memory_is_asked_for():
    out = np.zeros(1, np.int64)
    run(lambda plan, x: plan.launch(through_shared, x, 9999, grid=1, block=1, shared=80000), out)
    assert out[0] == 9999


def test_every_thread_gets_the_context():
    x = retape.ones(3, device="cuda")
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda n: (x + n).tolist(), range(6))) == [
            [n + 1] * 3 for n in range(6)
        ]


def test_memory_outlives_the_queued_work_that_uses_it():
    x = retape.ones(1000, device="cuda")
    y, freed = x + x, stand_in.counts["cuMemFree"]
    del x
    retape.cuda.empty_cache()
    assert stand_in.counts["cuMemFree"] > freed
    assert y.tolist() == [2] * 1000


def test_running_out_of_memory_is_survived():
    with pytest.raises(retape.cuda.OutOfMemoryError, match="cuda:0 is out of memory"):
        retape.empty(1 << 34, device="cuda")
    assert retape.ones(1, device="cuda").item() == 1


def test_a_replay_is_one_driver_call_and_its_graph_is_destroyed():
    backend, x = cuda_backend(), np.zeros(4, np.float32)
    gc.collect()
    replay = backend.link_graph(make_plan(lambda plan, out: plan.fill(out, 3), x))
    storage = backend.constant(x)
    replay(storage.address)
    before = stand_in.counts.copy()
    replay(storage.address)
    assert stand_in.counts - before == {"cuGraphLaunch": 1}
    del replay
    assert (stand_in.counts - before)["cuGraphExecDestroy"] == 1


def test_events_time_the_work_between_them():
    driver, x = cuda_backend().driver, retape.ones(3, device="cuda")
    start, _, stop = driver.record(), x + x + x, driver.record()
    assert stop.milliseconds_since(start) == 2


def test_a_driver_error_is_named():
    with pytest.raises(RuntimeError, match="CUDA_ERROR_INVALID_VALUE: refused by the stand-in"):
        cuda_backend().driver.allocate(0)


def test_tensor_cores_are_tried_once_before_their_first_use(monkeypatch):
    monkeypatch.setattr(retape.backends.cuda.matmul, "allow_tf32", True)
    launches = []
    for size in 5, 6:
        x = retape.full((size, size), 1 + 2**-12, device="cuda")
        before = stand_in.counts["cuLaunchKernel"]
        assert (x @ x).tolist() == [[size] * size] * size
        launches.append(stand_in.counts["cuLaunchKernel"] - before)
    assert launches == [3, 1]


@pytest.mark.parametrize(
    ("status", "message"),
    [(stand_in.NO_DEVICE, "finds no GPU"), (stand_in.UNKNOWN, "failed to start with CUDA_ERROR")],
)
def test_a_driver_that_cannot_start_is_explained(monkeypatch, status, message):
    monkeypatch.setitem(stand_in.settings, "init", status)
    assert not retape.cuda.is_available()
    with pytest.raises(Unavailable, match=message):
        hardware.device_count()


def test_an_old_gpu_is_refused(monkeypatch):
    monkeypatch.setitem(stand_in.ATTRIBUTES, 75, 7)
    with pytest.raises(Unavailable, match=r"compute capability 7\.0, and retape needs 8\.0"):
        hardware.open_driver(0)
