"""A loop whose sizes change on every pass runs as a few padded graphs, and nobody can tell."""

import math

import pytest

import retape
from benchmarks import workloads
from retape import autograd, optim
from retape._trace import tree
from retape._trace.loops import TREE
from retape._trace.padding import flush
from retape._trace.padding.flush import PaddedFlush
from retape.nn import functional as F
from retape.plugin import reduction
from tests.trace.scenarios import assert_same, eager, snapshot

pytestmark = pytest.mark.cold

NEVER = 10**9
# Each column lies in one bucket. The 4 and the 3 of `weight` never change.
SIZES = [(17, 9), (18, 10), (19, 11), (22, 9), (20, 10), (17, 11), (21, 9)]


@pytest.fixture
def replays(monkeypatch):
    """The bounds of each padded graph that has run. The inputs' padding is as bad as can be."""
    found, call, plan = [], PaddedFlush._call, flush.resize._planners[None]

    def spoiling(plan_, x, out, *, to):
        if out.numel > x.numel and out.dtype is not retape.bool:
            plan_.fill(out, math.nan if out.dtype._differentiable else 100)
        for dim, size in enumerate(x.shape):
            out = out.narrow(dim, 0, min(size, out.shape[dim]))
        plan(plan_, x, out, to=to)

    monkeypatch.setitem(flush.resize._planners, None, spoiling)
    monkeypatch.setattr(flush.resize, "_steps", {})
    monkeypatch.setattr(
        PaddedFlush, "_call", lambda self, *x: found.append(self._sizes.bounds) or call(self, *x)
    )
    return found


def hurry(counts, runs=1):
    counts(MISSES_TO_LEARN=0, RUNS_TO_COMPILE=runs, LEAST_GAIN=-math.inf, _CHANGING=3)


def stay_eager(counts):
    counts(MISSES_TO_LEARN=NEVER, _CHANGING=NEVER)


def passes(function, device, order, sizes=SIZES):
    """What a user sees of each pass. `x` has n rows, `y` has m, and `at` gives each x a y."""
    retape.manual_seed(0)
    options = {"dtype": retape.float64, "device": device, "requires_grad": True}
    weight, seen = retape.randn(4, 3, **options), []
    data = [
        (retape.randn(n, 3, **options), retape.randn(m, 3, **options), retape.randint(m, (n,)))
        for n, m in sizes * 3
    ]
    for x, y, at in data:
        at = at.to(device)
        snapshot([x, y, at])
        results = [function(x * 2, y * 2, at, weight)]
        for left in reversed(range(order)):
            loss = sum(z.sin().sum() for z in results[-3:] if z is not None and z.requires_grad)
            wrt = x, y, weight
            results += autograd.grad(loss, wrt, create_graph=left > 0, allow_unused=True)
        seen += snapshot(results)
    return seen


@reduction()
def doubled_sum(over, x):
    return over.sum(x * 2)


def written(x, y, at, w):
    h = x.exp()
    g = h * 1
    g += w[0]
    return g.mul_(h)


def normalized(x, y, at, w):
    mean, var = (retape.ones_like(w[0]) for _ in range(2))
    return F.batch_norm(x, mean, var, w[0], w[1], training=True) * mean.clone() + var.clone()


PADDED = {
    "rowwise": lambda x, y, at, w: F.layer_norm(F.linear(x, w, w[:, 0]).tanh(), (4,)).softmax(1),
    "NaN in the padding": lambda x, y, at, w: ((x / x.norm(dim=1, keepdim=True)) @ w.T).sum(0),
    "means": lambda x, y, at, w: x.mean() * y.mean(0) + F.mse_loss(x, x.cos()) * x.mean(1, True),
    "along the rows": lambda x, y, at, w: x.softmax(0) * x.logsumexp(0) + x.amax(0) * x.norm(),
    "two sizes": lambda x, y, at, w: (x[:, None] - y).square().sum(2).neg().exp().mean(),
    "pairs": lambda x, y, at, w: (x @ x.T).softmax(1) @ x,
    "padded columns": lambda x, y, at, w: (w @ x.T).contiguous(),
    "batches": lambda x, y, at, w: (x[:, None].expand(-1, 2, 3) @ w.T).tanh(),
    "columns": lambda x, y, at, w: (
        retape.cat([x[:, 1:], x[:, 0, None] * x[0, 1]], 1).flip(1).cumsum(1)
    ),
    "messages": lambda x, y, at, w: retape.zeros_like(y).index_add(0, at, y[at] * x),
    "from the end": lambda x, y, at, w: y[-1 - at] * x,
    "gather and scatter": lambda x, y, at, w: y.scatter_add(
        0, at[:, None].expand(-1, 3), x.gather(1, at.clamp(max=2)[:, None].expand(-1, 3))
    ),
    "labels": lambda x, y, at, w: F.cross_entropy(x @ w.T, at.clamp(max=3)) * x,
    "dropout": lambda x, y, at, w: (
        F.dropout(x, 0.5) * retape.arange(len(x), device=x.device)[:, None]
    ),
    "largest": lambda x, y, at, w: x.max(0).values * x.argmin(0),
    "batch norm": normalized,
    "in place": written,
    "a user's reduction": lambda x, y, at, w: doubled_sum(x, dims=(0,)) * x,
    "a count": lambda x, y, at, w: x.square().sum() / len(x),
}
REFUSED = {
    "flattened": lambda x, y, at, w: x.flatten().tanh(),
    "joined": lambda x, y, at, w: retape.cat([x, y]).tanh(),
    "shifted": lambda x, y, at, w: x[1:] * x[:-1],
    "reversed": lambda x, y, at, w: x.flip(0) * x,
    "cumulated": lambda x, y, at, w: x.cumsum(0),
    "sorted": lambda x, y, at, w: x.sort(0).values,
    "variance": lambda x, y, at, w: x.var(0),
    "spaced": lambda x, y, at, w: x * retape.linspace(0, 1, len(x), device=x.device)[:, None],
    "random columns": lambda x, y, at, w: F.dropout(x.T.contiguous(), 0.5),
}


def check(counts, function, device="cpu", order=2, sizes=SIZES, runs=1):
    stay_eager(counts)
    expected = passes(function, device, order, sizes)
    hurry(counts, runs)
    assert_same(passes(function, device, order, sizes), expected, tolerance=1e-9)


@pytest.mark.parametrize("name", PADDED)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.full)])
def test_a_whole_pass_is_one_padded_graph(counts, replays, monkeypatch, name, device):
    refusals = []
    monkeypatch.setattr(tree.Tree, "refuse", lambda *call: refusals.append(call))
    check(counts, PADDED[name], device, order=1 if name == "labels" else 2)
    assert len(replays) >= len(SIZES) and not refusals


@pytest.mark.parametrize("name", PADDED)
def test_a_padded_trace_runs_call_by_call_at_its_own_sizes(counts, replays, name):
    check(counts, PADDED[name], runs=NEVER)
    assert not replays


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_padded_runs_as_it_is(counts, replays, name):
    check(counts, REFUSED[name])


@pytest.mark.parametrize("name", ["two sizes", "messages", "rowwise", "columns", "means"])
def test_sizes_may_meet_fixed_ones_and_each_other(counts, replays, name):
    """11 is also the bound of the smallest sizes."""
    sizes = [(5, 2), (6, 5), (7, 6), (4, 3), (3, 4), (5, 5), (11, 3), (1, 2), (2, 1), (13, 11)]
    check(counts, PADDED[name], order=1, sizes=sizes * 2)
    assert replays


@pytest.mark.parametrize("read_whole", [False, True])
def test_an_input_is_written_in_place(counts, replays, read_whole):
    hurry(counts)
    for rows, _ in SIZES * 2:
        table = retape.ones(3, 40)
        table.sum().item()
        table[:, :rows].mul_(2).add_(1)
        seen = table * 1 if read_whole else table
        assert seen.tolist() == [[3] * rows + [1] * (40 - rows)] * 3
    assert bool(replays) != read_whole


def test_a_large_table_that_grows_is_not_copied(counts, replays):
    table, at = retape.ones(40_000, 16), retape.tensor([3, 5])
    table.sum().item()
    hurry(counts)
    for rows in range(30_000, 30_012):
        assert (table[:rows][at] * 2).sum().item() == 64
        table[:rows][at] = 1.0
        table[0].sum().item()
    assert not replays


def test_a_reshape_that_only_some_strides_allow(counts):
    hurry(counts)
    for columns in 17, 21, 18, 22, 22, 22, 22:
        assert ((retape.ones(4, columns) * 2)[:, ::11].reshape(-1) * 3).sum().item() == 48


@pytest.mark.parametrize(
    "formula",
    [
        lambda over, x, y: over.mean(x) * y,
        lambda over, x, y: over.sum(x * y) + over.sum(y),
        lambda over, x, y: (x - over.mean(x)) * over.max(x * y) / over.size,
    ],
)
def test_derived_gradients_of_a_reduction_to_third_order(counts, replays, formula):
    reduce = reduction()(formula)
    check(counts, lambda x, y, at, w: reduce(x, w[:1], dims=(0,)), order=3)
    assert len(replays) >= len(SIZES)


def test_an_index_just_past_the_real_size_is_refused(counts, replays, device):
    def lookup(rows, index):
        x, at = retape.ones(rows, 3, device=device), retape.tensor([index], device=device)
        x.sum().item()
        return (x * 2)[at].sum().item()

    hurry(counts)
    assert [lookup(rows, rows - 1) for rows, _ in SIZES * 2] == [6] * 2 * len(SIZES) and replays
    with pytest.raises(IndexError, match="index 18 is out of bounds for dimension 0 with size 18"):
        lookup(18, 18)


def test_sizes_that_come_back_get_graphs_of_their_own_if_padding_fails(counts, replays):
    counts(MISSES_TO_LEARN=2, RUNS_TO_COMPILE=1, LEAST_GAIN=-math.inf, _CHANGING=3)
    data = [retape.ones(rows) for rows in range(17, 22)]
    sum(x.sum().item() for x in data)
    for x in data * 12:
        assert (x * 2).cumsum(0).sum().item() == len(x) * (len(x) + 1)
    names = [[call.op.name for call in x.graph.calls] for x in TREE.executables]
    assert sum("cumsum" in calls for calls in names) == len(data)


@pytest.mark.parametrize("jit", [eager, retape.compile])
def test_a_force_field_with_other_edges_on_every_step(counts, replays, jit):
    def losses(jit):
        workload = workloads.changing_force_field(retape, "cpu", batch=1)
        step = jit(workload.step)
        return snapshot([step(*workload.batch).item() for _ in range(150)][-1] * retape.ones(()))

    stay_eager(counts)
    expected = losses(eager)
    counts(MISSES_TO_LEARN=8, RUNS_TO_COMPILE=2, _CHANGING=12)
    assert_same(losses(jit), expected)
    assert len(replays) > 75 and len(set(replays)) <= 3


def test_the_tree_grows_only_for_a_new_bound_and_then_soon(counts, replays):
    weight = retape.ones(3, 3, requires_grad=True)

    def take_steps(sizes):
        for rows in sizes:
            (retape.ones(rows, 3) @ weight).tanh().mean().backward()
            weight.grad.sum().item()
        return TREE._step_count, len(TREE.executables)

    counts(LEAST_GAIN=-math.inf)
    assert take_steps(range(730, 830)) == take_steps(range(830, 1000)) and replays
    take_steps(range(1100, 1116))
    assert len(set(replays)) == 2


def test_the_loss_may_be_read_before_the_backward_pass(counts, replays):
    def weights():
        retape.manual_seed(0)
        layer = retape.nn.Linear(3, 2).double()
        optimizer = optim.Adam(layer.parameters())
        for rows, _ in SIZES * 3:
            loss = layer(retape.randn(rows, 3).double()).tanh().mean()
            loss.item()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return snapshot(layer.state_dict())

    stay_eager(counts)
    expected = weights()
    hurry(counts)
    assert_same(weights(), expected, tolerance=1e-9)
    assert len(replays) > 3 * len(SIZES)
