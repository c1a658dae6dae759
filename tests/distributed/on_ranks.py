"""Tests that every rank of a job runs. test_jobs.py starts them.

Each rank also trains alone on the joined batch, for the expected values.
"""

import contextlib
import copy
import itertools
import os

import numpy as np
import pytest

import retape
import retape.distributed as dist
from retape import nn
from retape._trace.loops import TREE
from retape.distributed.nn import functional as differentiable
from retape.nn.parallel import DistributedDataParallel

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
MODES = pytest.mark.parametrize("mode", ["eager", "compiled"])
pytestmark = pytest.mark.filterwarnings("ignore:.*copied through the host")


@pytest.fixture(autouse=True)
def group():
    dist.init_process_group(None if retape.cuda.device_count() >= SIZE else "mpi")
    yield
    dist.destroy_process_group()


def in_mode(mode, function):
    return retape.compile(function) if mode == "compiled" else function


def values(seed, *shape, device="cpu"):
    return retape.tensor(np.random.default_rng(seed).normal(size=shape), device=device).float()


def assert_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours is None) == (theirs is None)
        if ours is not None:
            np.testing.assert_allclose(ours.tolist(), theirs.tolist(), rtol=1e-4, atol=1e-6)


def seeded(model, seed):
    for index, parameter in enumerate(model.parameters()):
        parameter.data = 0.5 * values([seed, index], *parameter.shape)
    return model


def mlp():
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))


def twins(make, device, **options):
    """A model that starts differently on each rank, and one that starts as rank 0's does."""
    shared = DistributedDataParallel(seeded(make(), RANK).to(device), **options)
    return shared, seeded(make(), 0).to(device)


def optimizer_of(model):
    return retape.optim.SGD(model.parameters(), lr=0.1, weight_decay=0.1)


def training(model, loss):
    optimizer = optimizer_of(model)

    def step(*batch):
        optimizer.zero_grad()
        loss(model, *batch).backward()
        optimizer.step()

    return step


def assert_same_state(shared, alone):
    assert_close(shared.parameters(), alone.parameters())
    assert_close(*([p.grad for p in model.parameters()] for model in (shared, alone)))


def squares(model, x, *options):
    return model(x, *options).square().mean()


def penalty(model, x):
    x = x.detach().requires_grad_()
    (slope,) = retape.autograd.grad(model(x).sum(), x, create_graph=True)
    return (slope - 1).square().mean()  # which reaches no output, and not the last bias


# DistributedDataParallel


@MODES
@pytest.mark.parametrize("loss", [squares, penalty])
def test_training_matches_one_process(device, mode, loss):
    shared, alone = twins(mlp, device)
    ours, theirs = in_mode(mode, training(shared, loss)), training(alone, loss)
    for seed in range(3):
        x = values(seed, SIZE, 4, 3, device=device)
        ours(x[RANK].clone())
        theirs(x.flatten(0, 1))
        assert_same_state(shared, alone)


def test_ranks_get_hot_at_different_steps(counts):
    counts(MISSES_TO_LEARN=1 + 2 * RANK, RUNS_TO_COMPILE=1)
    shared, alone = twins(mlp, "cpu")
    ours, theirs = training(shared, squares), retape.compiler.disable(training(alone, squares))
    for seed in range(12):
        x = values(seed, SIZE, 4, 3)
        ours(x[RANK].clone())
        theirs(x.flatten(0, 1))
    assert_same_state(shared, alone)
    assert TREE.executables


@pytest.mark.full
@pytest.mark.parametrize("inside", [False, True])
def test_a_compiled_module_trains(device, inside):
    shared, alone = twins(lambda: retape.compile(mlp()) if inside else mlp(), device)
    ours = training(shared if inside else retape.compile(shared), squares)
    for seed in range(2):
        x = values(seed, SIZE, 4, 3, device=device)
        ours(x[RANK])
        training(alone, squares)(x.flatten(0, 1))
        assert_same_state(shared, alone)


@MODES
def test_no_sync_adds_gradients_up_on_each_rank(mode):
    shared, alone = twins(mlp, "cpu")
    x = values(0, 2, SIZE, 4, 3)

    def accumulate(part, last):
        with contextlib.nullcontext() if last else shared.no_sync():
            squares(shared, part).backward()

    accumulate = in_mode(mode, accumulate)
    for _ in range(2):
        for model in shared, alone:
            model.zero_grad()
        accumulate(x[0, RANK], False)
        squares(alone, x[0, RANK]).backward()
        assert_same_state(shared, alone)
        accumulate(x[1, RANK], True)
        alone.zero_grad()
        (2 * squares(alone, x.flatten(0, 2))).backward()
        assert_same_state(shared, alone)


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = nn.ModuleList(nn.Linear(3, 1) for _ in range(3))

    def forward(self, x, head):
        return self.heads[head](x)


@MODES
def test_unused_parameters_may_differ_between_ranks_and_steps(mode):
    shared, alone = twins(Heads, "cpu", find_unused_parameters=True)
    ours = in_mode(mode, training(shared, squares))
    theirs = training(
        alone, lambda model, x, heads: sum(map(squares, [model] * SIZE, x, heads)) / SIZE
    )
    # Rank 0 always takes one path, so only the others' choices tell its graphs apart.
    for seed, other in enumerate([0, 1, 1, 0, 1]):
        x, heads = values(seed, SIZE, 4, 3), [0] + [other] * (SIZE - 1)
        ours(x[RANK], heads[RANK])
        theirs(x, heads)
        assert_same_state(shared, alone)
        assert shared.module.heads[2].weight.grad is None


@MODES
def test_differing_parameters_are_refused_unless_they_are_looked_for(mode):
    shared, _ = twins(Heads, "cpu")
    with pytest.raises(RuntimeError, match="pass find_unused_parameters=True"):
        in_mode(mode, training(shared, squares))(values(0, 4, 3), RANK)


def test_differing_models_are_refused():
    with pytest.raises(RuntimeError, match=r"initial state \(2 tensors, 4 elements\), but rank 1"):
        DistributedDataParallel(nn.Linear(3 + RANK, 1))


class Counting(nn.Linear):
    def __init__(self):
        super().__init__(3, 1)
        self.register_buffer("total", retape.full((2,), float(RANK)))
        self.register_buffer("calls", retape.tensor(RANK))

    def forward(self, x):
        self.total += RANK + 1
        self.calls += RANK + 1
        return super().forward(x)


@MODES
@pytest.mark.parametrize("broadcast", [True, False])
def test_buffers_follow_rank_0(mode, broadcast):
    shared, _ = twins(Counting, "cpu", broadcast_buffers=broadcast)
    step = in_mode(mode, training(shared, squares))
    for done in range(3):
        step(values(0, 4, 3))
        expected = (done if broadcast else RANK + done * (RANK + 1)) + RANK + 1
        assert [x.tolist() for x in shared.buffers()] == [[expected] * 2, expected]


@pytest.mark.full
@pytest.mark.parametrize("whole", [False, True])
def test_batch_norm_compiles_to_what_eager_mode_does(whole):
    def make():
        return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1))

    def two_passes(model, x):
        return squares(model, x[0]) + squares(model, x[1])

    (eager, _), (compiled, _) = twins(make, "cpu"), twins(make, "cpu")
    step = training(compiled if whole else retape.compile(compiled), two_passes)
    steps = retape.compile(step) if whole else step, training(eager, two_passes)
    for seed, is_training in enumerate([True, True, False, True]):
        for model, step in zip((compiled, eager), steps):
            model.train(is_training)
            step(values([seed, RANK], 2, 8, 3))
        assert_close(*(model.state_dict().values() for model in (compiled, eager)))


class Weights(nn.Module):
    """Small and large, in two dtypes and two layouts, and one of them frozen."""

    def __init__(self):
        super().__init__()
        tensors = [retape.ones(n, 5) for n in (1, 0, 70_000, 2, 3, 1)]
        tensors += [retape.ones(5, n).T for n in (3, 5000)] + [retape.ones(3, 5).double()]
        self.all = nn.ParameterList(tensors)
        self.all[5].requires_grad_(False)

    def forward(self, factors):
        return sum((p * factor).sum() for p, factor in zip(self.all, factors))


@pytest.mark.parametrize("mode", ["eager", pytest.param("compiled", marks=pytest.mark.full)])
@pytest.mark.parametrize("cap", [None, 70 / 2**20, 0])
def test_buckets_of_any_size_give_the_average(mode, cap):
    shared = DistributedDataParallel(Weights(), bucket_cap_mb=cap)
    factors = [values(at, SIZE, *p.shape) for at, p in enumerate(shared.parameters())]
    in_mode(mode, lambda own: shared(own).backward())([x[RANK] for x in factors])
    expected = [None if at == 5 else x.mean(0) for at, x in enumerate(factors)]
    assert_close([p.grad for p in shared.parameters()], expected)


def test_averaged_gradients_can_be_differentiated():
    shared, alone = twins(mlp, "cpu")
    x = values(0, SIZE, 4, 3)
    for model, batch in (shared, x[RANK]), (alone, x.flatten(0, 1)):
        squares(model, batch).backward(create_graph=True)
        norm = sum(p.grad.square().sum() for p in model.parameters())
        model.zero_grad()
        norm.backward()
    assert_same_state(shared, alone)


def test_a_copy_is_averaged_too():
    shared, alone = twins(mlp, "cpu")
    twin, x = copy.deepcopy(shared), values(0, SIZE, 4, 3)
    squares(twin, x[RANK]).backward()
    squares(alone, x.flatten(0, 1)).backward()
    assert_same_state(twin, alone)


# Collectives


@pytest.mark.parametrize(
    "dtype", ["float32", "float64", "int32", "int64", "int16", "uint8", "bool"]
)
def test_reductions(dtype):
    everyone = np.random.default_rng(0).integers(-4, 4, (SIZE, 3, 5)).astype(dtype)
    references = {"SUM": np.add, "PRODUCT": np.multiply, "MIN": np.minimum, "MAX": np.maximum}
    for name, reference in references.items():
        x = retape.tensor(everyone[RANK])
        dist.all_reduce(x, dist.ReduceOp[name])
        assert x.tolist() == reference.reduce(everyone, dtype=dtype).tolist()


def test_half_precision_is_averaged_without_overflow():
    x = retape.tensor([60000.0, RANK], dtype=retape.float16)
    dist.all_reduce(x, dist.ReduceOp.AVG)
    assert x.tolist() == [60000, (SIZE - 1) / 2]


def special_values(dtype):
    """A row for each rank, whose columns have every combination."""
    tiny = np.finfo(dtype).smallest_subnormal
    choices = np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, tiny, -tiny, 1.5, -1.5, -2.0
    return np.array(list(itertools.product(choices, repeat=SIZE)), dtype).T.copy()


@MODES
@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.full)])
@pytest.mark.parametrize(("name", "choose"), [("MIN", min), ("MAX", max)])
def test_extremes_keep_nan_and_order_the_zeros(device, mode, dtype, name, choose):
    def extreme(x):
        dist.all_reduce(x[::2], dist.ReduceOp[name])
        dist.all_reduce(x[1::2], dist.ReduceOp[name])

    everyone = special_values(dtype)
    in_mode(mode, extreme)(x := retape.tensor(everyone[RANK], device=device))
    expected = [
        np.nan if np.isnan(column).any() else choose(column, key=lambda v: (v, not np.signbit(v)))
        for column in everyone.T.tolist()
    ]
    assert repr(x.tolist()) == repr(expected)


@pytest.mark.parametrize("op", dist.ReduceOp)
def test_every_rank_gets_the_same_values(op):
    noise = np.random.default_rng(RANK).normal(size=50_000).astype("float32")
    x = retape.tensor(np.concatenate([special_values("float32")[RANK], noise]))
    results = differentiable.all_gather(differentiable.all_reduce(x, op))
    assert len({repr(result.tolist()) for result in results}) == 1


@MODES
def test_collectives_write_through_views(device, mode):
    everyone = values(0, SIZE, 4, 3, device=device)

    def exchange(x):
        parts, joined = [retape.empty_like(x[3]) for _ in range(SIZE)], x.new_empty(3 * SIZE)
        dist.all_reduce(x[0, ::2], dist.ReduceOp.AVG, async_op=True).wait()
        dist.broadcast(x[1], src=SIZE - 1)
        dist.reduce(x[2], dst=0)
        dist.barrier()
        dist.all_gather(parts, x[3])
        dist.all_gather_into_tensor(joined, x[3])
        return *parts, joined

    expected, x = everyone[RANK].clone(), everyone[RANK].clone()
    expected[0, ::2], expected[1] = everyone[:, 0, ::2].mean(0), everyone[-1, 1]
    expected[2] = everyone[RANK, 2] if RANK else everyone[:, 2].sum(0)
    found = in_mode(mode, exchange)(x)
    assert_close([x, *found], [expected, *everyone[:, 3], everyone[:, 3].flatten()])


def test_ranks_may_lay_their_tensors_out_differently():
    everyone = values(0, SIZE, 3, 3)
    x = everyone[RANK].T.contiguous().T if RANK else everyone[RANK].clone()
    dist.all_reduce(x)
    assert_close([x], [everyone.sum(0)])


@pytest.mark.parametrize("mode", ["eager", pytest.param("compiled", marks=pytest.mark.full)])
@pytest.mark.parametrize(
    ("collective", "reference"),
    [
        (differentiable.all_reduce, lambda x: x.sum(0)),
        (lambda x: differentiable.broadcast(x, 1), lambda x: x[1]),
        (lambda x: differentiable.all_gather(x)[0], lambda x: x[0]),
    ],
    ids=["all_reduce", "broadcast", "all_gather"],
)
def test_derivatives_to_third_order(mode, collective, reference):
    def derivatives(x, function):
        found = [(function(x) * x).tanh()]
        for _ in range(3):
            found += retape.autograd.grad(found[-1].square().sum(), x, create_graph=True)
        return found

    everyone = (0.3 * values(0, SIZE, 3)).requires_grad_()
    expected = [x[RANK] for x in derivatives(everyone, reference)]
    own = everyone[RANK].detach().requires_grad_()
    assert_close(in_mode(mode, derivatives)(own, collective), expected)


def test_a_rank_may_trace_again_or_run_eagerly_while_others_replay():
    def totals(x):
        dist.all_reduce(x.sum())  # unused, and the same as the next
        return differentiable.all_reduce(x.sum())

    compiled = retape.compile(totals)
    for length, function in (1, compiled), (2, compiled), (3, totals):
        found = function(retape.ones(length)) if RANK else compiled(retape.ones(1))
        assert found.item() == 1 + (SIZE - 1) * length


@pytest.mark.parametrize(
    ("others", "message"),
    [
        (lambda x: dist.all_reduce(x[:1]), r"float32\[2\], but rank 1 .* float32\[1\]"),
        (lambda x: dist.all_reduce(x[:0]), "rank 1 is calling all_reduce with an empty tensor"),
        (lambda x: dist.all_reduce(x.int()), r"rank 1 is taking the sum of int32"),
        (lambda x: dist.all_reduce(x, dist.ReduceOp.MAX), "rank 1 is taking the max"),
        (lambda x: dist.broadcast(x, 0), "rank 1 is broadcasting from rank 0"),
        (lambda x: dist.barrier(), "rank 1 is at a barrier"),
    ],
)
def test_mismatched_collectives_raise_on_every_rank(others, message):
    x = retape.ones(2)
    with pytest.raises(RuntimeError, match=message):
        (others if RANK else dist.all_reduce)(x)
    assert x.tolist() == [1, 1]


def test_the_environment_and_the_cores_are_shared_out():
    assert (dist.get_rank(), dist.get_world_size()) == (RANK, SIZE)
    assert [os.environ[f"LOCAL_{name}"] for name in ("RANK", "WORLD_SIZE")] == [
        f"{RANK}",
        f"{SIZE}",
    ]
    share = max(len(os.sched_getaffinity(0)) // SIZE, 1)
    assert retape.get_num_threads() == int(os.environ.get("OMP_NUM_THREADS") or share)


def test_objects_travel():
    own, gathered = {"rank": "x" * RANK, "weight": retape.full((2,), RANK)}, [None] * SIZE
    dist.all_gather_object(gathered, own)
    assert [(x["rank"], x["weight"].tolist()) for x in gathered] == [
        ("x" * n, [n, n]) for n in range(SIZE)
    ]
    dist.gather_object(RANK, at_last := [None] * SIZE if RANK == SIZE - 1 else None, SIZE - 1)
    assert at_last in (None, [*range(SIZE)])
    dist.broadcast_object_list(objects := [RANK, "x" * RANK], src=1)
    dist.scatter_object_list(share := [None], None if RANK else [[n] for n in range(SIZE)])
    assert (objects, share) == ([1, "x"], [[RANK]])


@MODES
def test_sync_batch_norm_equals_batch_norm_of_all_batches(mode):
    def gradients(model, x):
        (y := model(x.requires_grad_())).sin().sum().backward()
        return y.detach(), x.grad

    alone = nn.Sequential(nn.BatchNorm1d(3, momentum=None))
    shared = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(alone))
    batches = [100 + values(rank, rank + 1, 3, 2) for rank in range(SIZE)]
    expected = [
        x.split([*map(len, batches)])[RANK]
        for x in gradients(alone.double(), retape.cat(batches).double())
    ]
    assert_close(in_mode(mode, gradients)(shared, batches[RANK]), expected)
    assert_close(shared.buffers(), alone.buffers())
