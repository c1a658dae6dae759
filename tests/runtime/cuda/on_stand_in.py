"""Tests of the real driver that need the stand-in. test_hardware.py runs them."""

import gc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import retape
from retape._runtime.cuda import hardware
from retape._runtime.cuda.driver import Unavailable
from retape.plugin import cuda
from tests.runtime.cuda import stand_in
from tests.runtime.cuda.plans import cuda_backend, make_plan, run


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


def test_another_library_may_change_the_context():
    x = retape.ones(3, device="cuda")
    for use in x.__neg__, x.tolist:
        stand_in.thread.context = None
        assert list(map(abs, use())) == [1] * 3


def test_memory_outlives_the_queued_work_that_uses_it():
    x = retape.ones(1000, device="cuda")
    y, freed = x + x, stand_in.counts["cuMemFree"]
    del x
    retape.cuda.empty_cache()
    assert stand_in.counts["cuMemFree"] > freed
    assert y.tolist() == [2] * 1000


SHARING = pytest.mark.parametrize("protocol", ["__dlpack__", "__cuda_array_interface__"])


def shared(x, protocol):
    if protocol == "__dlpack__":
        return retape.from_dlpack(x)
    return retape.as_tensor(SimpleNamespace(owner=x, **{protocol: getattr(x, protocol)}))


@SHARING
def test_memory_is_lent_after_our_work_and_reused_after_the_borrowers(protocol):
    x = retape.ones(3, device="cuda")
    x = x + x
    assert stand_in.queue
    lent = x.__dlpack__(stream=7) if protocol == "__dlpack__" else (x, getattr(x, protocol))
    assert not stand_in.queue
    held, seen = retape.cuda.memory_allocated(), []
    stand_in.foreign_queue.append(lambda: seen.append(retape.cuda.memory_allocated()))
    del x, lent
    assert seen == [held] and retape.cuda.memory_allocated() < held


@SHARING
def test_memory_is_borrowed_after_the_lenders_work_and_returned_after_ours(protocol):
    x, fives = retape.ones(3, device="cuda"), np.full(3, 5, np.float32)
    stand_in.foreign_queue.append(partial(stand_in.emulator.upload, x.data_ptr(), fives))
    borrowed = shared(x, protocol)
    doubled = borrowed + borrowed
    assert stand_in.queue
    del borrowed
    assert not stand_in.queue and doubled.tolist() == [10] * 3


def test_a_pointer_that_is_not_the_devices_is_refused():
    host = np.ones(3)
    with pytest.raises(RuntimeError, match="CUDA_ERROR_INVALID_VALUE"):
        retape.as_tensor(SimpleNamespace(__cuda_array_interface__=host.__array_interface__))


def test_running_out_of_memory_is_survived():
    with pytest.raises(retape.cuda.OutOfMemoryError, match="cuda:0 is out of memory"):
        retape.empty(1 << 34, device="cuda")
    assert retape.ones(1, device="cuda").item() == 1


def test_a_replay_is_one_launch_and_its_graph_is_destroyed():
    backend, x = cuda_backend(), np.zeros(4, np.float32)
    gc.collect()
    replay = backend.link_graph(make_plan(lambda plan, out: plan.fill(out, 3), x))
    storage = backend.constant(x)
    replay(storage.address)
    before = stand_in.counts.copy()
    replay(storage.address)
    assert stand_in.counts - before == {"cuCtxSetCurrent": 1, "cuGraphLaunch": 1}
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


def test_pinned_memory_may_be_overwritten_once_it_has_been_sent():
    pinned = retape.ones(3).pin_memory()
    assert pinned.is_pinned() and not retape.ones(3).is_pinned()
    sent = pinned.to("cuda", non_blocking=True)
    pinned.numpy()[:] = 7
    assert sent.tolist() == [1] * 3
    del pinned
    cuda_backend()._pinned.release()
    assert stand_in.counts["cuMemFreeHost"] == stand_in.counts["cuMemHostAlloc"] == 1
