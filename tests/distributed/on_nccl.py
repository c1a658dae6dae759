"""Tests of the NCCL engine that every rank runs against the stand-ins. test_jobs.py starts them."""

import numpy as np
import pytest

import retape
import retape.distributed as dist
from retape_collectives.world import world
from tests.distributed import nccl_stand_in, on_ranks
from tests.distributed.on_ranks import MODES, RANK, SIZE, in_mode
from tests.runtime.cuda import stand_in

pytestmark = pytest.mark.filterwarnings("error:.*copied through the host")


@pytest.fixture(autouse=True)
def group():
    dist.init_process_group()
    yield
    dist.destroy_process_group()


def test_a_refusal_names_the_remedy(monkeypatch):
    dist.all_reduce(x := retape.tensor([1.0], device="cuda"))
    assert x.item() == SIZE
    monkeypatch.setattr(world.job, "_interrupted", False)  # or the job would end after this test
    monkeypatch.setitem(nccl_stand_in.settings, "refuse", True)
    with pytest.raises(RuntimeError, match=r"invalid usage .* a GPU of its own"):
        dist.all_reduce(x)


@MODES
def test_collectives_are_queued_between_kernels_and_never_wait(mode):
    def exchange(x):
        dist.all_reduce(y := x + x)
        return y + x

    exchange, inputs = in_mode(mode, exchange), on_ranks.values(0, 3, SIZE, 4)
    own = [x[RANK].cuda() for x in inputs]
    exchange(own[0])
    waits, sums = stand_in.counts["cuStreamSynchronize"], nccl_stand_in.counts["ncclAllReduce"]
    found = [exchange(x) for x in own]
    assert stand_in.counts["cuStreamSynchronize"] == waits
    assert nccl_stand_in.counts["ncclAllReduce"] == sums + 3
    on_ranks.assert_close(found, [2 * x.sum(0) + x[RANK] for x in inputs])
    assert nccl_stand_in.counts["ncclCommInitRank"] == 1


@pytest.mark.parametrize(
    "dtype", ["float32", *(pytest.param(x, marks=pytest.mark.full) for x in ("float64", "int64"))]
)
def test_each_collective(dtype):
    everyone = np.random.default_rng(0).integers(-9, 9, (SIZE, 5)).astype(dtype)
    own = retape.tensor(everyone[RANK], device="cuda")
    for name, reference in {
        "SUM": np.sum,
        "PRODUCT": np.prod,
        "MIN": np.min,
        "MAX": np.max,
    }.items():
        found = dist.nn.functional.all_reduce(own, dist.ReduceOp[name])
        assert found.tolist() == reference(everyone, 0).tolist()
    assert dist.nn.functional.broadcast(own, 1).tolist() == everyone[1].tolist()
    assert [x.tolist() for x in dist.nn.functional.all_gather(own)] == everyone.tolist()


@pytest.mark.parametrize(("name", "choose"), [("MIN", min), ("MAX", max)])
def test_extremes_keep_nan_and_order_the_zeros(name, choose):
    on_ranks.test_extremes_keep_nan_and_order_the_zeros("cuda", "eager", "float32", name, choose)


@pytest.mark.full
@MODES
def test_training_matches_one_process(mode):
    on_ranks.test_training_matches_one_process("cuda", mode, on_ranks.squares)


def test_gloo_means_the_host():
    dist.destroy_process_group()
    dist.init_process_group("gloo")
    x, before = retape.tensor([1.0], device="cuda"), nccl_stand_in.counts.copy()
    with pytest.warns(RuntimeWarning, match="copied through the host"):
        dist.all_reduce(x)
    assert x.item() == SIZE and nccl_stand_in.counts == before
