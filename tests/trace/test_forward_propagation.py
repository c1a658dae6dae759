"""Nested backward passes over independent rows, which a compiled step may carry forward instead."""

import random

import pytest

import retape
from benchmarks import workloads
from retape import nn
from retape._compiler import graph_cache
from retape.nn import functional as F

ROWS, WIDTH = 64, 6


@pytest.fixture
def always_forward(monkeypatch):
    monkeypatch.setattr(graph_cache, "decided", lambda question, graph, decide: True)


def d(y, x):
    return retape.autograd.grad(y, x, retape.ones_like(y), create_graph=True)[0]


def partial(y, x, *columns):
    for column in columns:
        y = d(y, x)[:, column : column + 1]
    return y


def laplacian(y, x):
    slope = d(y, x)
    return sum(d(slope[:, i], x)[:, i] for i in range(x.shape[1]))


class Network(nn.Module):
    def __init__(self, kind, inputs=2, outputs=1):
        super().__init__()
        self.kind = kind
        sizes = (inputs, WIDTH), (WIDTH, WIDTH), (WIDTH, WIDTH), (WIDTH, outputs)
        self.a, self.b, self.c, self.last = (nn.Linear(*size) for size in sizes)
        self.register_buffer("frequencies", retape.randn(inputs, WIDTH // 2))
        self.gain = nn.Parameter(retape.tensor(0.7))

    def forward(self, x):
        return NETWORKS[self.kind](self, x)


def chain(activation):
    return lambda n, x: n.last(activation(n.c(activation(n.b(activation(n.a(x)))))))


def fourier(n, x):
    phases = x @ n.frequencies
    return n.last(n.c(n.b(retape.cat([phases.sin(), phases.cos()], 1)).tanh()).tanh())


def skips(n, x):
    h = n.a(x).tanh()
    h = h + n.b(h).tanh()
    return n.last(n.c(h).sigmoid() * h - h)


def in_place(n, x):
    h = n.a(x).tanh_() * 2
    h += x[:, :1]
    h[:, 2] = h[:, 0].clone().sin()
    return n.last(n.b(h).sigmoid_())


def rearranged(n, x):
    pairs = n.a(x).view(-1, 2, WIDTH // 2).permute(2, 0, 1).softmax(2)
    return n.last(n.b(pairs.transpose(0, 1).flatten(1)).tanh())


tanh = chain(retape.tanh)
NETWORKS = {
    "tanh": tanh,
    "sines": chain(lambda z: (3 * z).sin()),
    "silu": chain(F.silu),
    "cubed_relu": chain(lambda z: z.relu() ** 3),
    "fourier": fourier,
    "skips": skips,
    "boundary_values": lambda n, x: x[:, :1].sin() + x[:, :1] * (1 - x[:, 1:2] ** 2) * tanh(n, x),
    "learned_slope": lambda n, x: chain(lambda z: (n.gain * z).tanh())(n, x),
    "layer_norm": lambda n, x: n.last(n.b(F.layer_norm(n.a(x), (WIDTH,))).tanh()),
    "radial": lambda n, x: tanh(n, x) * (-x.square().sum(1, keepdim=True)).exp(),
    "detached": lambda n, x: tanh(n, x) * tanh(n, x).detach() + tanh(n, x.detach()),
    "infinite_slopes": lambda n, x: tanh(n, x) + x[:, 1:2].clamp(min=0).sqrt(),
    "in_place": in_place,
    "rearranged": rearranged,
    "choices": lambda n, x: retape.where(x[:, :1] > 0, tanh(n, x), tanh(n, -x).abs()).clamp(
        max=0.3
    ),
    "quotient": lambda n, x: tanh(n, x) / (1 + x.norm(dim=1, keepdim=True)) ** 1.5,
    "transposed": lambda n, x: (n.last.weight @ (n.b.weight @ n.a(x).T.tanh()).tanh()).T,
    "centred": lambda n, x: tanh(n, x - x.mean(0)),
    "batch_norm": lambda n, x: n.last(n.b(F.batch_norm(n.a(x), None, None, training=True)).tanh()),
    "reversed_rows": lambda n, x: n.last(n.b(n.a(x).tanh().flip(0)).tanh()),
    "rows_meet": lambda n, x: n.last((n.a(x) @ n.b(n.a(x)).T).tanh() @ n.a(x)),
    "logsumexp": lambda n, x: n.b(n.a(x).tanh()).logsumexp(1, keepdim=True),
}
STANDS_ASIDE = {"centred", "batch_norm", "reversed_rows", "rows_meet", "logsumexp"}

RESIDUALS = {
    "laplacian": lambda u, x: laplacian(u, x) + x.sin().sum(1),
    "wave": lambda u, x: partial(u, x, 0, 0) - 4 * partial(u, x, 1, 1),
    "burgers": lambda u, x: partial(u, x, 0) + u * partial(u, x, 1) - partial(u, x, 1, 1) / 30,
    "mixed": lambda u, x: partial(u, x, 0, 1) * partial(u, x, 1, 0) - partial(u, x, 0, 0),
    "third": lambda u, x: partial(u, x, 1, 0, 1) + partial(u, x, 0, 1, 1) - partial(u, x, 1, 1, 1),
    "biharmonic": lambda u, x: laplacian(laplacian(u, x), x),
    "flux": lambda u, x: sum(partial((1 + u * u) * partial(u, x, i), x, i) for i in range(2)),
    "used_twice": lambda u, x: (a := partial(u, x, 0, 0)) + partial(u, x, 1, 1) + a.detach() * a,
    "whole_gradients": lambda u, x: d(d(u, x).square().sum(), x),
    "means": lambda u, x: retape.autograd.grad(d(u, x).mean() ** 2, x, create_graph=True)[0] * 1e3,
    "weighted_seed": lambda u, x: d(retape.autograd.grad(u, x, u.cos(), create_graph=True)[0], x),
}


def is_forward(compiled):
    return any("directions" in x.text(optimized=False) for x in retape.compiler.graphs(compiled))


def compare(model, loss_of, x, *, reads=False):
    """Whether the compiled step went forward. It must give the eager loss and gradients."""

    def step(x):
        loss = loss_of(x.detach().requires_grad_())
        if reads:
            loss.item()
        weights = list(model.parameters())
        return loss.detach(), *retape.autograd.grad(loss, weights, materialize_grads=True)

    compiled = retape.compile(step)
    for found, expected in zip(compiled(x), retape.compiler.disable(step)(x), strict=True):
        assert expected.isfinite().all()
        retape.testing.assert_close(found, expected, rtol=1e-9, atol=1e-11)
    return is_forward(compiled)


def solve(network, residual, device="cpu", **options):
    retape.manual_seed(0)
    model = Network(network).to(device, retape.float64)
    x = retape.randn(ROWS, 2, dtype=retape.float64).to(device)
    return compare(model, lambda x: RESIDUALS[residual](model(x), x).square().mean(), x, **options)


@pytest.mark.parametrize("network", NETWORKS)
def test_networks(always_forward, network):
    assert solve(network, "laplacian") == (network not in STANDS_ASIDE)


@pytest.mark.parametrize("residual", RESIDUALS)
def test_residuals(always_forward, residual):
    assert solve("tanh", residual)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(40))
def test_networks_with_residuals(always_forward, seed):
    choose = random.Random(seed).choice
    network = choose([name for name in NETWORKS if name != "infinite_slopes"])
    assert not (solve(network, choose(list(RESIDUALS))) and network in STANDS_ASIDE)


def test_sums_with_factors_are_one_tangent(always_forward):
    model, x = Network("tanh"), retape.randn(ROWS, 2, requires_grad=True)
    counts = {}
    for name in "wave", "burgers":
        compiled = retape.compile(lambda name: RESIDUALS[name](model(x), x).detach())
        compiled(name)
        counts[name] = products(compiled)
    assert counts == {"wave": 2 * 3 + 2, "burgers": 2 * 3}


def test_a_read_before_backward(always_forward):
    assert solve("skips", "wave", reads=True)


def test_devices(always_forward, device):
    assert solve("tanh", "wave", device)


def test_coordinates_of_their_own(always_forward):
    model = Network("sines").double()

    def loss_of(points):
        t, x = (points[:, i].detach().requires_grad_() for i in range(2))
        u = model(retape.stack([t, x], 1))[:, 0]
        u_t, u_x = retape.autograd.grad(u.sum(), (t, x), create_graph=True)
        return (d(u_t, x) + u_t - model.gain * d(u_x, x) + d(u_x, t)).square().mean()

    assert compare(model, loss_of, retape.randn(ROWS, 2, dtype=retape.float64))


def test_a_weight_that_changes_between_two_uses(always_forward):
    model = Network("tanh").double()

    def loss_of(x):
        first, kept = model(x), model.b.weight.data
        model.b.weight.data = kept * 2
        both = first * model(x)
        model.b.weight.data = kept
        return laplacian(both, x).square().mean()

    assert not compare(model, loss_of, retape.randn(ROWS, 2, dtype=retape.float64))


def test_a_derivative_that_is_written_through_data(always_forward):
    model = Network("tanh", inputs=1).double()

    def loss_of(x):
        u = model(x)
        (slope := d(u, x)).data.mul_(3)
        return (slope.square() + d(d(u.sin(), x), x)).square().mean()

    assert compare(model, loss_of, retape.randn(ROWS, 1, dtype=retape.float64))


def products(compiled):
    (graph,) = retape.compiler.graphs(compiled)
    return graph.text(optimized=False).count(f": float32[{ROWS}, {WIDTH}] = matmul(")


def test_a_laplacian_is_one_tangent(always_forward):
    counts = []
    for size in 3, 4:
        model, x = Network("tanh", size), retape.randn(ROWS, size, requires_grad=True)
        compiled = retape.compile(lambda model, x: laplacian(model(x), x).detach())
        compiled(model, x)
        counts.append(products(compiled))
    assert counts == [3 * 3 + 2, 4 * 3 + 2]  # the first layer has no curvature


@pytest.mark.parametrize(("name", "forward"), [("navier_stokes", True), ("burgers", False)])
def test_the_cheaper_mode_is_chosen(name, forward):
    workload = workloads.WORKLOADS[name](retape, "cpu", batch=ROWS)
    (compiled := retape.compile(workload.step))(*workload.batch)
    assert is_forward(compiled) == forward
