"""Work grows no faster than a program does. It is counted in bytes and calls, never in time."""

import random
import sys

import pytest

import retape
from autograd.oracle import agree, assert_same, data, eagerly, plain
from retape._compiler.executable import Segment
from retape._core.op import Op
from retape._runtime.plan import Plan


def pieces(t, x, rng):
    """Slices that tile, overlap, skip or leave gaps, along any dimension."""
    dim = rng.randrange(x.ndim)
    size, before = x.shape[dim], (slice(None),) * dim
    return rng.choice(
        [
            lambda: x.unbind(dim),
            lambda: list(x),
            lambda: x.split(rng.randint(1, 3), dim),
            lambda: x.chunk(11, dim)[::-1],
            lambda: x.unbind(dim)[1:],
            lambda: [x[(*before, rng.randrange(size))] for _ in range(15)],
            lambda: [x[(*before, slice(rng.randrange(size), None, 5))] for _ in range(12)],
            lambda: [x[(*before, slice(at, at + 3))] for at in range(size + 1)],
            lambda: [x.t(), x.floor()],
        ]
    )()


@pytest.mark.parametrize(
    ("jit", "device", "seeds"),
    [
        (eagerly, "cpu", range(25)),
        (eagerly, "cuda", range(1)),
        (retape.compile, "cpu", range(2)),
        pytest.param(retape.compile, "cpu", range(2, 25), marks=pytest.mark.full),
        pytest.param(retape.compile, "cuda", range(2), marks=pytest.mark.full),
    ],
    ids=lambda x: getattr(x, "__name__", str(x)),
)
def test_gradients_of_many_slices_follow_pytorch(jit, device, seeds):
    def program(t, jit, device):
        for seed in seeds:

            @jit
            def loss(x, seed=seed):
                rng, hidden = random.Random(seed), x * 2
                parts = [*pieces(t, hidden, rng), *pieces(t, hidden, rng), *pieces(t, x, rng)]
                return t.cat([part.reshape(-1) for part in parts]).cumsum(0).sqrt().sum()

            x = data(t, 11, 12, seed=seed, device=device)
            (slope,) = t.autograd.grad(loss(x), x, create_graph=True)
            yield slope, t.autograd.grad(slope[::2].square().sum(), x)

    agree(program, jit, device)


@pytest.mark.parametrize("dtype", [retape.float16, retape.bfloat16])
def test_pieces_of_halves_need_no_arithmetic(dtype):
    x = retape.ones(3, 2, dtype=dtype, requires_grad=True)
    retape.stack([row.float() * at for at, row in enumerate(x)]).sum().backward()
    assert x.grad.tolist() == [[0, 0], [1, 1], [2, 2]]


def test_a_hook_sees_the_sum_of_all_slices():
    x, seen = data(retape, 4, 2), []
    hidden = x * 1
    hidden.register_hook(seen.append)
    (hidden[0] + hidden[2] + hidden[0]).sum().backward()
    assert [grad.tolist() for grad in seen] == [[[2, 2], [0, 0], [1, 1], [0, 0]]]


def rows(n):
    return retape.ones(n, 64, requires_grad=True)


def by_unbind(x):
    retape.stack([row * row for row in x.unbind()]).sum().backward()


def by_columns(x):
    retape.cat([part * part for part in x.t().chunk(len(x), 1)]).sum().backward()


def by_windows(x):
    retape.stack([x[at : at + 3] * x[at] for at in range(len(x) - 2)]).sum().backward()


def twice_by_iteration(x):
    (slope,) = retape.autograd.grad(sum(row**3 for row in x).sum(), x, create_graph=True)
    sum(row * row for row in slope).sum().backward()


def by_writes_at_indices(x):
    table, row = x.detach().clone(), x.detach()[:1]
    for index in retape.arange(len(x)).view(-1, 1):
        table[index] = row
        table.index_add_(0, index, row)
        table.scatter_(0, index.expand(1, 64), 2.0)
        table.scatter_add_(0, index.expand(1, 64), row)
    return table


@pytest.mark.parametrize("jit", [eagerly, retape.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    "program", [by_unbind, by_columns, by_windows, twice_by_iteration, by_writes_at_indices]
)
@pytest.mark.cold
def test_the_elements_written_grow_with_the_rows(program, jit, monkeypatch):
    written, loop = [], Plan.map

    def counted(plan, function, inputs, outputs):
        written.append(outputs[0].numel)
        loop(plan, function, inputs, outputs)

    def count(n):
        written.clear()
        jit(program)(rows(n))
        return sum(written)

    def run_anew(op, *arguments, run=Op._run):
        op._steps.clear()
        return run(op, *arguments)

    monkeypatch.setattr(Plan, "map", counted)
    monkeypatch.setattr(Op, "_run", run_anew)
    assert 0 < count(30) < 4 * count(10)


def calls_of(function, *arguments):
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += 1

    function(*arguments)
    sys.setprofile(note)
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return count


def descend(steps):
    y = rows(1) * 1
    for _ in range(steps):
        y = y - 0.01 * retape.autograd.grad((y * y).sum(), y, create_graph=True)[0]
    y.sum().backward()


class Identities(retape.autograd.Function):
    @staticmethod
    def forward(ctx, *inputs):
        return tuple(x.clone() for x in inputs)

    @staticmethod
    def backward(ctx, *grads):
        return grads


def many_outputs(count):
    retape.stack(Identities.apply(*(rows(1) for _ in range(count)))).sum().backward()


def write_through_ever_more_views(count):
    x = rows(200) * 1
    for _ in range(count):
        x = x[1:]
        x[0].mul_(2)
    x.sum().backward()


def traced(program):
    """Nothing leaves the trace, so no kernel is compiled."""
    return lambda count: retape.compile(program)(count)


@pytest.mark.parametrize("how", [eagerly, traced])
@pytest.mark.parametrize("program", [descend, many_outputs, write_through_ever_more_views])
def test_python_calls_grow_with_the_steps(program, how):
    # The first size also compiles what all of them share.
    _, few, more, most = (calls_of(how(program), count) for count in (12, 24, 48, 72))
    assert most - more < 1.15 * (more - few)


def test_a_graph_of_many_columns_still_runs_in_chunks(monkeypatch):
    layers = [retape.nn.Linear(12, 12).double() for _ in range(3)]

    def slopes(x):
        y = retape.nn.Sequential(*layers)(x).tanh()
        return retape.autograd.grad(sum(at * part for at, part in enumerate(y.unbind(1))).sum(), x)

    segments, link = [], Segment.__init__
    monkeypatch.setattr(Segment, "__init__", lambda *args: segments.append(args[0]) or link(*args))
    x = data(retape, 2000, 12)
    assert_same(plain(retape.compile(slopes)(x)), plain(slopes(x)))
    names = [call.op.name for call in segments[0].graph.calls]
    assert any("chunk" in name for name in names)
    assert "add_slices" not in names
