"""Each kernel here is right until an argument plants a bug, which the emulator must catch."""

import numpy as np
import pytest

from retape.plugin import cuda
from retape_testing.emulator import KernelFault
from tests.runtime.cuda.plans import cuda_backend, needs_emulator, random, run

pytestmark = needs_emulator
EVERY_LANE = 0xFFFFFFFF


def launch(kernel, *arguments, x=None, grid=1, block=64, **geometry):
    x, out = random(256) if x is None else x, np.zeros(256, np.float32)
    run(
        lambda plan, *buffers: plan.launch(
            kernel, *buffers, *arguments, grid=grid, block=block, **geometry
        ),
        *(x, out),
    )
    return out


def caught(message, kernel, *arguments, **options):
    """In both orders of threads and blocks, which launches take in turn."""
    for _ in range(2):
        with pytest.raises(KernelFault, match=rf"{message}.* in {kernel.__name__} at \w+\.py:\d+"):
            launch(kernel, *arguments, **options)


@cuda.jit
def shift_vectors(x, out, read_at, write_at):
    index = 4 * cuda.global_index()
    cuda.store_vector(out, index + write_at, cuda.load_vector(x, index + read_at))


def test_global_accesses_stay_inside_their_own_buffer():
    np.testing.assert_array_equal(launch(shift_vectors, 0, 0), random(256))
    for read_at, write_at in (4, 0), (-4, 0), (0, 4), (0, -4):
        caught("out-of-bounds access", shift_vectors, read_at, write_at)
    caught("out-of-bounds access", shift_vectors, 4, 0, x=random(999)[:256])


def test_vectors_are_aligned():
    caught("misaligned access", shift_vectors, 1, 0, block=32)
    caught("misaligned access", shift_vectors, 0, 2, block=32)
    caught("misaligned access", shift_vectors, 0, 0, x=random(257)[1:])


@cuda.jit
def reverse_twice(x, out, writers, last, first_barrier, second_barrier):
    tile, thread = cuda.shared.array(64, np.float32), cuda.threadIdx.x
    if thread < writers:
        tile[thread] = x[thread]
    if thread < first_barrier:
        cuda.syncthreads()
    value = tile[last - thread]
    if second_barrier:
        cuda.syncthreads()
    tile[thread] = value
    cuda.syncthreads()
    out[thread] = tile[63 - thread]


def test_shared_memory_is_checked():
    np.testing.assert_array_equal(launch(reverse_twice, 64, 63, 64, True)[:64], random(256)[:64])
    caught("read of unwritten shared memory", reverse_twice, 63, 63, 64, True)
    caught("out-of-bounds access", reverse_twice, 64, 64, 64, True)
    caught("(race on|read of unwritten) shared memory", reverse_twice, 64, 63, 0, True)
    caught("race on shared memory", reverse_twice, 64, 63, 64, False)


@cuda.jit
def pass_along(x, out, synced, slots):
    tile, thread = cuda.shared.array(0, np.float32), cuda.threadIdx.x
    tile[thread % slots] = 0
    cuda.syncthreads()
    tile[thread] = x[thread]
    if synced:
        cuda.syncwarp()
    out[thread] = tile[thread ^ 1]


def test_the_lanes_of_a_warp_race_too():
    assert launch(pass_along, True, 64, shared=256)[0] == random(256)[1]
    caught("race on shared memory", pass_along, False, 64, shared=256)
    caught("race on shared memory", pass_along, True, 63, shared=256)
    caught("out-of-bounds access", pass_along, True, 64, shared=252)


@cuda.jit
def broadcast(x, out, writer, barrier):
    tile, thread = cuda.shared.array(4, np.float32, alignment=16), cuda.threadIdx.x
    if thread == 0:
        cuda.store_vector(tile, 0, cuda.load_vector(x, 0))
    cuda.syncthreads()
    cuda.store_vector(out, 4 * thread, cuda.load_vector(tile, 0))
    cuda.syncwarp()
    if barrier:
        cuda.syncthreads()
    if thread == writer:
        tile[3] = 0


def test_a_vector_that_many_threads_read_is_watched_too():
    np.testing.assert_array_equal(launch(broadcast, 0, True), np.tile(random(256)[:4], 64))
    launch(broadcast, 5, False, block=32)
    for writer in 0, 5, 63:
        caught("race on shared memory", broadcast, writer, False)


@cuda.jit
def meet(x, out, early, shuffling):
    thread = cuda.threadIdx.x
    if thread < early:
        cuda.syncthreads()
        out[thread] = 1
    else:
        out[thread] = 2
        cuda.syncthreads()
    if thread < shuffling:
        out[thread] = cuda.shfl_xor_sync(EVERY_LANE, x[thread], 1)


def test_threads_must_meet_at_one_place():
    assert launch(meet, 0, 64)[2] == random(256)[3]
    caught("divergent synchronisation", meet, 32, 0)
    caught("shuffle from an inactive lane", meet, 0, 31)


@cuda.jit
def fetch(x, out, waits, start):
    tile, at = cuda.shared.array(256, np.float32, alignment=16), 4 * cuda.threadIdx.x
    cuda.copy_async(tile, at, x, start + at, 4, at < 128)
    cuda.commit_copies()
    if waits:
        cuda.wait_for_copies(0)
    cuda.store_vector(out, at, cuda.load_vector(tile, at))


def test_asynchronous_copies_are_checked():
    np.testing.assert_array_equal(launch(fetch, True, 128), [*random(256)[128:], *[0] * 128])
    caught("before its asynchronous copy was waited for", fetch, False, 0)
    caught("misaligned access", fetch, True, 2)
    caught("out-of-bounds access", fetch, True, -4)


@cuda.jit
def pick(x, out, index):
    values = cuda.local.array(4, np.float32)
    for i in range(4):
        values[i] = x[i]
    out[0] = values[index] * np.float32(cuda.global_index())


def test_local_arrays_are_checked():
    caught("out-of-bounds access", pick, 4)


def test_a_race_on_global_memory_changes_the_result_from_launch_to_launch():
    assert {launch(pick, 0, x=np.ones(4, np.float32), grid=2)[0] for _ in range(2)} == {0, 127}


def test_fresh_and_reused_memory_is_poisoned():
    backend, values = cuda_backend(), np.zeros(5, np.float32)
    address = backend.constant(values).address
    reused = backend.supplier(values.nbytes)()
    backend.download(values, reused.address)
    assert reused.address == address and np.isnan(values).all()
    with pytest.raises(KernelFault, match="not all inside one allocation"):
        backend.download(np.zeros(6, np.float32), reused.address)


def test_launches_that_a_gpu_would_refuse_are_refused():
    with pytest.raises(ValueError, match="cannot launch grid"):
        launch(pick, 0, block=2048)
    with pytest.raises(ValueError, match="bytes of shared memory are more than the limit"):
        launch(pass_along, True, 64, shared=300_000)


@pytest.mark.full
def test_a_t4_passes_the_checks(python):
    arguments = "check", "--device=cuda", "--quick", "--jobs=1", "matmul", "conv", "pooling"
    assert " 0 failed" in python("-m", "retape", *arguments, RETAPE_CUDA="emulate:sm_75").stdout


def test_an_unknown_gpu_is_refused(python):
    script = "import retape; retape.ones(1).cuda()"
    assert "sm_75, sm_80" in python("-c", script, status=1, RETAPE_CUDA="emulate:sm_60").stderr
