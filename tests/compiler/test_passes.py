"""What the graph passes achieve: the kernels that are left, and the memory that they need."""

import random

import numpy as np
import pytest

import retape
import retape.nn.functional as F
from benchmarks.workloads import WORKLOADS
from retape._compiler.arena import Arena
from retape._compiler.passes import rematerialization
from retape._core.op import View
from retape._runtime.device import CPU, backend_of
from retape_indexing.messages import pass_messages
from retape_indexing.ops import Lookup


def compiled(function, *inputs):
    """The function's graph, once it has given what eager mode gives."""
    expected, fast = function(*inputs), retape.compile(function)
    for ours, theirs in zip(fast(*inputs), expected, strict=True):
        np.testing.assert_allclose(ours.numpy(force=True), theirs.numpy(force=True), 1e-5, 1e-5)
        assert ours.stride() == theirs.stride()
    return retape.compiler.graphs(fast)[0]


def kernels(graph):
    (segment,) = graph._program.segments
    inner = [call.op.graphs[0] for call in segment.graph.calls if call.op.name == "chunks"]
    calls = [call for graph in (segment.graph, *inner) for call in graph.calls]
    return [call.op.name for call in calls if not isinstance(call.op, View)]


def noise(*shape):
    return retape.tensor(np.random.default_rng(len(shape)).normal(size=shape).astype("float32"))


CASES = {
    "dead code": (lambda x: [x.exp(), x.sin()][1:], ["sin"]),
    "repeats": (lambda x: [x.sin() * x + x * x.sin()], ["sin+mul+add"]),
    "neutral elements": (lambda x: [(x * retape.ones_like(x) - 0).cos() / 1], ["cos"]),
    "numbers": (lambda x: [x + retape.full_like(x, 3).exp()], ["add"]),
    "several outputs": (lambda x: [(y := x.sin()), y.cos()], ["sin+cos"]),
    "into a reduction": (lambda x: [(x - 1).square().sum(1)], ["sub+square+sum"]),
    "out of a reduction": (lambda x: [x.softmax(1).sqrt()], ["softmax+sqrt"]),
    "into a product": (lambda x: [F.linear(x, x, x[0]).tanh() + x], ["linear+tanh+add"]),
    "into a convolution": (
        lambda x: [F.conv2d(x.view(2, 2, 4, 4), x.view(8, 2, 2, 2)).relu()],
        ["convolution+relu"],
    ),
    "a product of one term": (lambda x: [(x[:, :1] @ x[:1]).sin()], ["mul+sin"]),
    "a layout that saves a copy": (lambda x: [(x @ x).t().contiguous()], ["matmul"]),
}


@pytest.mark.parametrize("case", CASES)
def test_one_launch_is_left(case, device):
    function, expected = CASES[case]
    graph = compiled(function, noise(8, 8).to(device))
    assert (kernels(graph), graph.launches, graph.arena_bytes) == (expected, 1, 0)


def test_a_trivial_value_is_not_stored():
    def function(x):
        doubled = x * 2
        return [((doubled + x) @ x) * doubled]

    assert kernels(compiled(function, noise(8, 8))) == ["mul+add", "matmul+mul"]


def test_the_users_own_products_are_all_computed():
    def function(x, c, w):
        return [x @ w, (3 * x) @ w, (c * x) @ w, (c * x).T @ w, w.T @ (x * c)]

    x, w = noise(2, 8, 8) / 2
    assert sum("matmul" in name for name in kernels(compiled(function, x, noise(8, 1), w))) == 5


def slope(y, x, seed):
    return retape.autograd.grad(y, x, seed.expand_as(y), create_graph=True)[0]


# From a row's first derivatives, and a number for each row, to the seed of a second pass.
SEEDS = {
    "a number for each row": (lambda first, c: first.sum(1, keepdim=True) * c, 2),
    "a number for each column": (lambda first, c: first.sum(0), 3),
    "a scale that owes nothing to the first pass": (lambda first, c: c, 3),
}


@pytest.mark.parametrize("case", SEEDS)
def test_a_backward_pass_scales_the_products_of_a_derivative_that_it_follows(case):
    seed, count = SEEDS[case]

    def function(x, c, w):
        y = (x @ w).sin()
        first = slope(y, x, retape.ones(()))
        return [first.detach(), slope(y, x, seed(first, c)).detach()]

    x, w = noise(2, 8, 8) / 2
    graph = compiled(function, x.clone().requires_grad_(), noise(8, 1), w)
    assert sum("matmul" in name for name in kernels(graph)) == count


def test_a_seed_that_avoids_overflow_is_not_moved_across_the_product():
    def function(x, c, w):
        y = (x @ w).sin()
        return [slope(y, x, retape.ones(())).isinf(), slope(y, x, c).detach()]

    x, w = retape.zeros(4, 8, requires_grad=True), retape.full((8, 8), 1e38)
    compiled(function, x, retape.full((4, 1), 1e-38), w)


def test_an_infinite_scale_leaves_the_zeros_beside_a_slices_gradient():
    def function(x):
        y = x[:, :2].sin()
        first = slope(y, x, retape.ones(()))
        return [slope(y, x, first.sum(1, keepdim=True) / 0).detach()]

    compiled(function, noise(4, 5).requires_grad_())


@pytest.mark.parametrize("seed", range(6))
def test_random_differential_equations_train_as_in_eager_mode(seed):
    rng = random.Random(seed)
    activations = [rng.choice([retape.tanh, retape.sin, retape.sigmoid]) for _ in range(2)]
    terms = [[rng.randrange(2) for _ in range(rng.randint(1, 3))] for _ in range(3)]
    values = np.random.default_rng(seed)
    shapes = (6, 1), (6, 1), (2, 5), (5, 5), (5, 1)
    inputs = [retape.tensor(values.normal(size=shape), requires_grad=True) for shape in shapes]

    def gradients(x, t, first, second, last):
        u = residual = activations[1](activations[0](retape.cat([x, t], 1) @ first) @ second) @ last
        for axes in terms:
            slope = u
            for axis in axes:
                (slope,) = retape.autograd.grad(slope.sum(), (x, t)[axis], create_graph=True)
            residual = residual * u + slope
        return retape.autograd.grad(residual.square().mean(), [first, second, last, x])

    for ours, theirs in zip(retape.compile(gradients)(*inputs), gradients(*inputs), strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-9, atol=1e-12)


def test_shared_backward_passes_keep_their_results_apart():
    def function(x):
        y = (x**3).sum()
        first, second = (retape.autograd.grad(y, x, create_graph=True)[0] for _ in range(2))
        (through_first,) = retape.autograd.grad((2 * first + 5 * second).sum(), first)
        second.add_(1)
        (curvature,) = retape.autograd.grad(first.sum(), x)
        return [first, second, through_first, curvature]

    compiled(function, noise(5).requires_grad_())


@pytest.mark.parametrize("name", ["SGD", "Adam"])
def test_an_update_is_one_kernel_that_works_in_place(name):
    weight = retape.nn.Parameter(noise(64, 64))
    weight.grad = noise(64, 64)
    options = {"momentum": 0.9} if name == "SGD" else {}
    step = retape.compile(getattr(retape.optim, name)([weight], weight_decay=0.1, **options).step)
    step()
    (graph,) = retape.compiler.graphs(step)
    assert kernels(graph) == (["momentum_step"] if name == "SGD" else ["add", "adam_step"])
    assert (graph.launches, graph.arena_bytes) == (len(kernels(graph)), 0)


def test_the_arena_of_a_chain_does_not_grow_with_its_length():
    def chain(x):
        for _ in range(40):
            x = (x @ x).sin() / 8
        return [x.sum(0)]

    x = noise(16, 16)
    assert compiled(chain, x).arena_bytes == 2 * 4 * x.numel()


def test_blocks_of_an_arena_never_overlap_and_all_come_back():
    rng, arena, live = random.Random(0), Arena(), {}
    for _ in range(2000):
        if live and rng.random() < 0.48:
            arena.give_back(start := rng.choice(list(live)))
            del live[start]
            continue
        start = arena.take(size := rng.choice([1, 100, 4096, 70_000]))
        assert all(start + size <= other or end <= start for other, end in live.items())
        live[start] = start + size
        assert start + size <= arena.size
    for start in live:
        arena.give_back(start)
    assert arena.take(arena.size) == 0


# Kernels are the same on any machine. How each is cut into launches, and the scratch memory for
# that, depend a little on the vector width, so those two are limits.
PINNED = {
    "beam": ({}, 77, 25, 3),
    "burgers": ({}, 89, 36, 4),
    "gradient_penalty": ({}, 90, 345, 87),
    "resnet50": ({"batch": 1}, 541, 1215, 93),
}


@pytest.mark.parametrize("name", PINNED)
def test_workloads_keep_their_launch_counts_and_arenas(name, monkeypatch):
    monkeypatch.setattr(backend_of(CPU), "workers", 2)
    size, kernel_count, most_launches, most_megabytes = PINNED[name]
    workload = WORKLOADS[name](retape, "cpu", **size)
    step = retape.compile(workload.step)
    step(*workload.batch)
    (graph,) = retape.compiler.graphs(step)
    assert len(kernels(graph)) == kernel_count
    assert graph.launches <= most_launches
    assert graph.arena_bytes <= most_megabytes * 1e6


def test_a_large_cheap_value_is_made_again_and_not_kept(monkeypatch):
    def function(x):
        y = x
        for weight in weights:
            y = F.layer_norm(y @ weight, (64,)).relu()
        return retape.autograd.grad(y.mean(), weights)

    x = noise(48, 64)
    weights = [(noise(64, 64).roll(i, 0) / 8).requires_grad_() for i in range(12)]
    keeping = compiled(function, x).arena_bytes
    monkeypatch.setattr(rematerialization, "_LEAST_BYTES", 4 * x.numel())
    assert compiled(function, x).arena_bytes < 0.75 * keeping


MESSAGES = {
    "filters": lambda sent, filters: sent * filters,
    "two factors": lambda sent, filters: filters[:, :1] * (sent * filters),
    "strided factors": lambda sent, filters: (filters.t().contiguous().t() * sent) * 0.3,
}


@pytest.mark.parametrize("case", MESSAGES)
@pytest.mark.parametrize("width", [5, pytest.param(300, marks=pytest.mark.full)])
def test_messages_are_gathered_scaled_and_summed_at_once(case, width, device):
    def step(x, filters, senders, receivers):
        return [x.index_add(0, receivers, MESSAGES[case](x[senders], filters))]

    ends = (retape.tensor(x) for x in ([0, -1, 2, 2, 1, 3, 0], [1, 1, 0, 3, 1, 0, 3]))
    inputs = [x.to(device) for x in (noise(4, width), noise(7, width), *ends)]
    names = kernels(compiled(step, *inputs))
    assert "pass_messages" in names
    assert not {"take", "put", "mul"} & set(names)


@pytest.mark.parametrize("bad", [0, 1])
def test_a_pure_step_reports_a_message_that_has_no_node(bad):
    step = retape.compile(lambda x, ends: x.index_add(0, ends[1], x[ends[0]] * 2), pure=True)
    x, ends = noise(4, 5), retape.tensor([[0, 1], [2, 3]])
    for _ in range(4):
        step(x, ends)
    ends[bad, 1] = 4
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        step(x, ends).tolist()


def test_the_kernel_for_messages_agrees_with_its_definition():
    ends, lookup = retape.tensor([[[0], [3], [3]], [[1], [1], [2]]]), Lookup("test", (None, 1))
    inputs = noise(4, 5), noise(4, 5).cos(), *ends, noise(3, 5), noise(3, 1)
    options = {"lookups": (lookup, lookup), "order": None}
    assert pass_messages(*inputs, **options).equal(pass_messages._definition(*inputs, **options))
