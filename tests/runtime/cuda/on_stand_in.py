"""Tests of the real driver that need the stand-in. test_hardware.py runs them."""

import gc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import retape
from retape._runtime.cuda import hardware, staging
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


def test_the_context_of_another_library_stays_current():
    x = retape.ones(3, device="cuda")
    for theirs in None, "another GPU's":
        for use in x.__neg__, x.tolist:
            stand_in.thread.context = theirs
            assert list(map(abs, use())) == [1] * 3
            assert stand_in.thread.context == theirs
    stand_in.thread.context = None


def test_a_host_step_borrows_the_context():
    seen = []

    def step(queue, address):
        seen.append((queue.stream(), stand_in.thread.context))

    stand_in.thread.context = None
    run(lambda plan, x: plan.call(step, x), np.zeros(1))
    assert all(seen[0]) and stand_in.thread.context is None


def test_small_blocks_share_a_slab():
    before = stand_in.counts["cuMemAlloc"]
    kept = [retape.full((100,), float(n), device="cuda") for n in range(200)]
    assert stand_in.counts["cuMemAlloc"] <= before + 1
    assert [x[-1].item() for x in kept] == list(range(200))


@pytest.mark.parametrize("dtype", [retape.float32, retape.float64])
def test_a_new_number_is_an_argument_and_no_copy(dtype):
    x, before = retape.ones(2, dtype=dtype, device="cuda"), stand_in.counts["cuMemcpyHtoDAsync"]
    y = x * -1234.5
    assert stand_in.counts["cuMemcpyHtoDAsync"] == before and y.tolist() == [-1234.5] * 2


def test_memory_outlives_the_queued_work_that_uses_it():
    x = retape.ones(100_000, device="cuda")
    y, freed = x + x, stand_in.counts["cuMemFree"]
    del x
    retape.cuda.empty_cache()
    assert stand_in.counts["cuMemFree"] > freed
    assert y.tolist() == [2] * 100_000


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
    assert stand_in.counts - before == dict.fromkeys(
        ["cuCtxPushCurrent", "cuGraphLaunch", "cuCtxPopCurrent"], 1
    )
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


def refused(message):
    hardware._usable.cache_clear()
    assert not retape.cuda.is_available()
    with pytest.raises(Unavailable, match=message):
        hardware.open_driver(0)


def test_an_old_gpu_is_refused(monkeypatch):
    monkeypatch.setitem(stand_in.ATTRIBUTES, 75, 7)
    refused(r"compute capability 7\.0, and retape needs 7\.5")


def test_an_old_driver_is_refused(monkeypatch):
    monkeypatch.setitem(stand_in.settings, "version", 11080)
    refused("driver is for CUDA 11, but .* the `cuda12` extra")


def test_a_gpu_that_the_compilers_do_not_know_is_refused(monkeypatch):
    monkeypatch.setitem(stand_in.ATTRIBUTES, 75, 99)
    refused("cannot build a kernel for Stand-in")


@pytest.mark.parametrize("size", [3, 100_000])
def test_pinned_memory_may_be_overwritten_once_it_has_been_sent(size):
    pinned = retape.ones(size).pin_memory()
    assert pinned.is_pinned() and not retape.ones(3).is_pinned()
    sent = pinned.to("cuda", non_blocking=True)
    pinned.numpy()[:] = 7
    assert sent.tolist() == [1] * size
    del pinned
    cuda_backend()._pinned.release()
    assert stand_in.counts["cuMemFreeHost"] == stand_in.counts["cuMemHostAlloc"] > 0


@pytest.mark.parametrize("most_buffers", [2, 32])
def test_uploads_overtake_kernels_that_still_use_their_target(monkeypatch, most_buffers):
    monkeypatch.setattr(staging, "_BUFFER_BYTES", 70_000)
    monkeypatch.setattr(staging, "_MOST_BUFFERS", most_buffers)
    retape.cuda.empty_cache()
    batches = [(retape.arange(50_000) + n).pin_memory() for n in range(3)]
    retape.cuda.synchronize()
    before = stand_in.emulator.counts["kernel"]
    negated = [-x.to("cuda", non_blocking=True) for x in batches]
    assert (stand_in.emulator.counts["kernel"] == before) == (most_buffers == 32)
    assert [x.tolist() for x in negated] == [(-x).tolist() for x in batches]
    del negated
    retape.cuda.empty_cache()
    assert 70_000 not in [nbytes for _, nbytes in stand_in.blocks.values()]
