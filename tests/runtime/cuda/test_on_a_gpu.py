"""What only a real GPU can show: large shapes, true concurrency, and other libraries."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import retape
from benchmarks import workloads
from retape._runtime.cuda import ordering
from retape_collectives import nccl
from tests.plugins.linalg import calls as linalg
from tests.runtime.cuda.plans import cuda_backend

pytestmark = pytest.mark.skipif(bool(os.environ.get("RETAPE_CUDA")), reason="needs --gpu")


@pytest.mark.parametrize("layout", ["contiguous_format", "channels_last"])
@pytest.mark.parametrize(
    ("image", "filters", "stride"),
    [
        ((8, 3, 224, 224), (64, 3, 7, 7), 2),
        ((8, 64, 56, 56), (256, 64, 1, 1), 1),
        ((8, 128, 56, 56), (128, 128, 3, 3), 2),
        ((8, 256, 14, 14), (256, 256, 3, 3), 1),
        ((1, 512, 7, 7), (512, 512, 3, 3), 1),
    ],
    ids=str,
)
def test_large_convolutions_of_small_integers_are_exact(image, filters, stride, layout):
    def passes(fw, device, dtype):
        rng = np.random.default_rng(0)

        def whole(shape):
            x = fw.tensor(rng.integers(-3, 4, tuple(shape)), dtype=dtype, device=device)
            return x.contiguous(memory_format=getattr(fw, layout)).requires_grad_()

        x, weight = whole(image), whole(filters)
        y = fw.nn.functional.conv2d(x, weight, None, stride, filters[-1] // 2)
        found = y, *fw.autograd.grad(y, (x, weight), whole(y.shape))
        return [value.detach().cpu().numpy() for value in found]

    for pair in zip(passes(retape, "cuda", retape.float32), passes(torch, "cpu", torch.float64)):
        np.testing.assert_array_equal(*pair)


@pytest.mark.parametrize("name", ["gradient_penalty", "burgers"])
def test_kernels_that_overlap_give_the_bits_of_kernels_that_do_not(monkeypatch, name):
    def losses():
        workload = workloads.WORKLOADS[name](retape, "cuda")
        step = retape.compile(workload.step)
        return [loss.item() for loss in [step(*workload.batch) for _ in range(100)]]

    overlapped = losses()
    monkeypatch.setattr(ordering, "by_memory", ordering.one_by_one)
    assert overlapped == losses()


def slow_ones(fw):
    """A matrix of ones that is still being computed when this returns."""
    x = fw.ones((2048, 2048), device="cuda")
    for _ in range(10):
        x = x @ x / 2048
    return x


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs PyTorch's CUDA build")
@pytest.mark.parametrize(("giver", "taker"), [(retape, torch), (torch, retape)])
def test_pytorch_shares_memory_that_is_still_being_written(giver, taker):
    for _ in range(2):  # the first time, compiling hides any race
        given = slow_ones(giver).T
        taken = taker.from_dlpack(given)
        assert taken.min().item() == taken.max().item() == 1
        assert (taken.data_ptr(), taken.stride()) == (given.data_ptr(), given.stride())


@pytest.mark.parametrize("ways", [("from_dlpack",) * 2, ("asarray", "as_tensor")], ids="-".join)
def test_cupy_shares_memory_both_ways(ways):
    cupy = pytest.importorskip("cupy")
    for _ in range(2):
        x = slow_ones(retape)
        taken = getattr(cupy, ways[0])(x)
        assert taken.data.ptr == x.data_ptr()
        back = getattr(retape, ways[1])(taken + 1)
        assert back.min().item() == back.max().item() == 2


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "float32", "float64"])
def test_nccl_takes_our_calls_in_a_world_of_one(dtype):
    pytest.importorskip("nvidia.nccl")
    x = retape.tensor(np.arange(1, 6, dtype=dtype), device="cuda")
    outs = [retape.zeros(6, dtype=x.dtype, device="cuda") for _ in range(3)]
    communicator = nccl.Communicator(nccl.new_id(), 0, 1, cuda_backend().stream())
    with communicator.grouped():
        communicator.all_reduce(x.data_ptr(), outs[0].data_ptr(), 5, dtype, "sum")
        communicator.broadcast(x.data_ptr(), outs[1].data_ptr(), 5, dtype, 0)
        communicator.all_gather(x.data_ptr(), outs[2].data_ptr(), 5, dtype)
    assert [out.tolist() for out in outs] == [[1, 2, 3, 4, 5, 0]] * 3


def test_an_upload_from_pinned_memory_overtakes_the_kernels_before_it():
    batch = retape.arange(5_000_000).pin_memory()
    for _ in range(2):  # the first time, compiling drains the queue
        x = retape.ones((8192, 8192), device="cuda")
        for _ in range(10):
            x = x @ x / 8192
        done = cuda_backend().driver.record()
        sent = batch.to("cuda", non_blocking=True)
        overtook = not done.has_passed
        assert retape.equal(sent.cpu(), batch)
    assert overtook


def test_the_context_that_was_current_stays_so():
    driver = pytest.importorskip("cuda.bindings.driver")
    x = retape.ones(3, device="cuda")
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(lambda: (x + 1).tolist()).result() == [2] * 3
        assert not int(thread.submit(driver.cuCtxGetCurrent).result()[1])


def test_tuned_convolutions_are_exact_too(monkeypatch):
    monkeypatch.setattr(retape.backends.cudnn, "benchmark", True)
    sizes = (8, 256, 14, 14), (256, 256, 3, 3), 1
    test_large_convolutions_of_small_integers_are_exact(*sizes, "contiguous_format")


@pytest.mark.parametrize(("name", "shape"), linalg.cases(40), ids=str)
def test_cusolver_gives_pytorchs_results_and_gradients(name, shape):
    linalg.assert_like_pytorch(linalg.CALLS[name], linalg.matrices(*shape), "cuda")
