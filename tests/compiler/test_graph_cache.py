"""An optimized graph is loaded if nothing that the passes can see has changed, and only then."""

import dataclasses
import math
import operator

import numpy as np
import pytest

import retape
from benchmarks.workloads import WORKLOADS
from retape import nn, plugin
from retape._compiler import graph_cache, passes, printing
from retape._compiler.ir import Builder, Graph, Value
from retape._compiler.passes import algebra, fusion
from retape._core import primitives
from retape._runtime import cache
from retape._runtime.device import CPU, backend_of

SPEC = retape.ones(4)._spec


@pytest.fixture
def runs(monkeypatch, tmp_path):
    """The graphs that the passes have run on. Graphs start with an empty cache, and kernels not."""

    def cached(name, key, build):
        return cache.cached(name, (key, str(tmp_path), unique), build)

    def counted(graph):
        graphs.append(graph)
        return optimize(graph)

    graphs, optimize, unique = [], passes.optimize, np.random.SeedSequence().entropy
    monkeypatch.setattr(graph_cache, "cached", cached)
    monkeypatch.setattr(graph_cache, "FEWEST_CALLS", 0)
    monkeypatch.setattr(passes, "optimize", counted)
    return graphs


def chain(op=primitives.add, number=2.0, *, length=2, spec=SPEC, origin="a.py:1", **attributes):
    builder, x = Builder(), Value(spec)
    builder.origin, y = origin, x
    for _ in range(length):
        y = builder.call(op, y, algebra.number(number, spec), **attributes)
    return Graph([x], builder.calls, [(y, y.spec)])


def optimized(graph):
    return printing.text(graph_cache.optimized("test", graph, CPU))


def times(factor):
    @plugin.elementwise()
    def scaled(x, y, *, tag=None):
        return x * factor() * y

    return scaled


def test_a_step_is_loaded_as_the_passes_left_it(runs, device):
    def train():
        retape.manual_seed(0)
        layers = [layer for _ in range(3) for layer in (nn.Linear(6, 6), nn.Softplus())]
        model, x = nn.Sequential(*layers).to(device), retape.randn(97, 6).to(device)
        optimizer = retape.optim.SGD(model.parameters(), lr=0.1)

        def step(x):
            (slope,) = retape.autograd.grad(model(x).sum(), x, create_graph=True)
            (slope[:, :1] @ slope[:1]).square().mean().backward()
            optimizer.step()

        retape.compile(step)(x.requires_grad_())
        return [p.tolist() for p in model.parameters()]

    weights, traced = train(), list(runs)
    assert traced and train() == weights and runs == traced
    for graph in traced:
        loaded = graph_cache.optimized("test", graph, graph.inputs[0].spec.device)
        assert printing.text(loaded) == printing.text(passes.optimize(graph))


@pytest.mark.parametrize(("name", "batch"), [("force_field", 1), ("navier_stokes", 64)])
def test_rewrites_and_forward_propagation_are_cached(runs, name, batch):
    for _ in range(2):
        workload = WORKLOADS[name](retape, "cpu", batch=batch)
        retape.compile(workload.step)(*workload.batch)
    assert len(runs) == 1


def test_a_second_process_does_not_run_the_passes(python):
    script = """
        import sys
        import retape
        from retape._compiler import passes

        if sys.argv[1] == "again":
            passes.optimize = None
        retape.manual_seed(0)
        model = retape.nn.Sequential(retape.nn.Linear(1, 8), retape.nn.Tanh())

        @retape.compile
        def step(x):
            (slope,) = retape.autograd.grad(model(x).sum(), x, create_graph=True)
            slope.square().mean().backward()

        step(retape.ones(5, 1, requires_grad=True))
        print(model[0].weight.grad.tolist())
    """
    first = python("-c", script, "first", PYTHONHASHSEED="1")
    assert python("-c", script, "again", PYTHONHASHSEED="2").stdout == first.stdout


def in_backward_pass(graph):
    graph.calls[0].backward = 1
    return graph


def written(graph):
    return dataclasses.replace(graph, writes=[(graph.inputs[0], graph.outputs[0][0])])


def test_each_difference_between_graphs_has_its_own_entry(runs):
    op, transposed = times(lambda: 3), retape.ones(4, 4).T._spec
    makers = [
        *(lambda x=x: chain(number=x) for x in (2.0, 0.0, -0.0, math.nan)),
        *(lambda x=x: chain(op, tag=x) for x in (1, 1.0, True, "1", (1,), retape.Size([1]))),
        *(lambda x=x: chain(spec=x) for x in (transposed, transposed.like())),
        lambda: chain(spec=SPEC.like(dtype=retape.float64)),
        lambda: chain(length=3),
        lambda: in_backward_pass(chain()),
        lambda: written(chain()),
        lambda: dataclasses.replace(x := written(chain()), overlapping=frozenset(x.inputs)),
    ]
    for _ in range(2):
        for make in makers:
            optimized(make())
        assert len(runs) == len(makers)


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (passes, "PASSES", passes.PASSES[:-2]),
        (passes, "PASSES", (lambda graph: graph,)),
        (fusion, "_MOST_CALLS", 1),
        (graph_cache, "_SOURCE", "edited"),
        (backend_of(CPU), "workers", 77),
        (primitives.add, "_is_rowwise", operator.is_),
        (primitives.add, "_planners", {None: lambda *buffers: None}),
    ],
)
def test_a_changed_compiler_does_not_get_the_old_graph(runs, monkeypatch, owner, name, value):
    graph = chain()
    optimized(graph)
    monkeypatch.setattr(owner, name, value)
    optimized(graph)
    assert len(runs) == 2


def test_ops_of_one_name_are_told_apart_by_what_they_compute(runs):
    model, x = nn.Module(), retape.arange(4.0)
    for factor in 1.0, 3.0, 1.0, 3.0:  # with 1, the passes drop the call
        model.factor, op = factor, times(lambda: model.factor)
        result = retape.compile(lambda x, op=op: op(x, retape.ones(())) + 1)(x)
        assert result.tolist() == (x * factor + 1).tolist()
    assert len(runs) == 2


def test_a_loaded_graph_has_todays_ops_constants_and_lines(runs):
    for line in 1, 2:
        op, constant = times(lambda: 3), retape.full((4,), float(line))
        builder, x = Builder(), Value(SPEC)
        builder.origin = f"a.py:{line}"
        y = builder.call(op, x, Value(SPEC, constant=constant))
        (call,) = graph_cache.optimized("test", Graph([x], builder.calls, [(y, SPEC)]), CPU).calls
        assert call.inputs[0] is x and call.inputs[1].constant is constant
        assert [(x.op, x.origin) for x in call.op.members] == [(op, f"a.py:{line}")]
    assert len(runs) == 1


def test_an_op_that_a_rule_emits_is_part_of_the_key(runs, monkeypatch):
    from retape_matmul.ops import mul

    def outer():
        return retape.compile(retape.matmul)(retape.full((3, 1), 2.0), retape.full((1, 3), 5.0))

    assert outer().tolist() == outer().tolist() == [[10] * 3] * 3 and len(runs) == 1
    monkeypatch.setattr(mul, "_function", lambda over, x, y: y * x)
    outer()
    assert len(runs) == 2


def test_what_cannot_be_described_is_not_cached(runs):
    op, ruled = times(lambda: 3), times(lambda: 3)
    ruled.rewrite(lambda graph, x, y: None)
    for graph in [chain(op, tag=object()), chain(ruled)] * 2:
        optimized(graph)
    assert len(runs) == 4


def test_a_long_graph_needs_no_deep_recursion(runs):
    assert optimized(chain(length=1500)) == optimized(chain(length=1500))
    assert len(runs) == 1


def test_a_tiny_graph_skips_the_cache(monkeypatch):
    monkeypatch.setattr(graph_cache, "cached", None)
    optimized(chain())


def test_an_untrusted_cache_is_left_alone(runs, monkeypatch, tmp_path):
    tmp_path.chmod(0o777)
    monkeypatch.setenv("RETAPE_CACHE_DIR", str(tmp_path))
    with pytest.warns(UserWarning, match="is ignored"):
        assert optimized(chain()) == optimized(chain())
    assert len(runs) == 2 and not list(tmp_path.iterdir())
