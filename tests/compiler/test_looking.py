"""Text, DOT, RETAPE_DEBUG, the progress bar, and the switch that turns compiling off."""

import io
import re
import sys
import xml.etree.ElementTree as ET

import pytest

import retape
from retape import optim
from retape._compiler import executable as program
from retape._runtime.device import backend_of
from retape.compiler import graphs
from retape.plugin import elementwise
from tests.runtime.cuda.plans import needs_emulator
from tests.trace.scenarios import data, network


def wasteful(x):
    x.cos()
    return (x.sin() + x.sin()).sum()


def graph_of(function, *arguments):
    compiled = retape.compile(function)
    compiled(*arguments)
    (graph,) = graphs(compiled)
    return graph


def test_text_before_and_after_the_passes():
    graph = graph_of(wasteful, data())
    traced, optimized = graph.text(optimized=False), str(graph)
    line = wasteful.__code__.co_firstlineno + 2
    assert traced.splitlines()[:2] == [
        "input x0: float32[4, 3]",
        f"v1: float32[4, 3] = sin(x0)  # {__file__}:{line}",
    ]
    assert (traced.count("sin("), optimized.count("sin("), optimized.count("cos(")) == (2, 1, 0)
    assert "fused" in optimized and repr(graph) == "<CompiledGraph of 1 launches and 0 bytes>"


@pytest.mark.parametrize("optimized", [False, True])
def test_dot_keeps_a_users_text_as_text(optimized):
    note = '"> ]; n0 -> n9 <b>&amp; \\N\n'

    @elementwise()
    def noted(x, *, note):
        return x * 2

    dot = graph_of(lambda x: x.add_(noted(x, note=note)), data()).dot(optimized=optimized)
    first, *statements, last = dot.splitlines()
    nodes = [re.fullmatch(r"  (n\d+) \[shape=\w+, label=<(.*)>\];", x) for x in statements]
    edges = [re.fullmatch(r"  (n\d+) -> (n\d+);", x) for x in statements]
    assert (first, last) == ("digraph {", "}") and all(a or b for a, b in zip(nodes, edges))
    labels = {node[1]: ET.fromstring(f"<p>{node[2]}</p>") for node in filter(None, nodes)}
    assert any(edges) and all({*edge.groups()} <= {*labels} for edge in filter(None, edges))
    assert {part.tag for label in labels.values() for part in label} == {"br"}
    assert any(repr(note) in "".join(label.itertext()) for label in labels.values())


def test_only_what_is_compiled_has_graphs():
    assert graphs(retape.compile(wasteful)) == []
    with pytest.raises(TypeError, match="not compiled"):
        graphs(wasteful)


@needs_emulator
def test_a_step_on_cuda_is_one_graph_launch():
    weight = data().cuda().requires_grad_()
    optimizer = optim.SGD([weight], 0.1, 0.9)

    @retape.compile
    def step(x):
        optimizer.zero_grad()
        (weight * x).sum(0).square().sum().backward()
        optimizer.step()

    step(x := data().cuda())
    counts = backend_of(x.device).driver.counts
    before = counts.copy()
    step(x)
    assert set(counts - before) <= {"graph", "rebind"} and (counts - before)["graph"] == 1


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_shows_on_a_terminal_only(monkeypatch, terminal):
    class Screen(io.StringIO):
        def isatty(self):
            return terminal

    monkeypatch.setattr(sys, "stderr", screen := Screen())
    monkeypatch.setattr(program, "QUIET_SECONDS", 0)
    retape.compile(network())(data())
    assert "compiling Sequential" in screen.getvalue() if terminal else not screen.getvalue()


SCRIPT = """
    import retape

    calls = []

    @retape.compile
    def step(x):
        calls.append(None)
        return x.add_(1).exp().sum()

    print([step(retape.full((n,), -1.0)).item() for n in (2, 2, 3)], len(calls))
"""


@pytest.mark.parametrize("level", [0, 1, 2, pytest.param(3, marks=pytest.mark.full)])
def test_the_debug_dial(python, tmp_path, level):
    cache = {"RETAPE_CACHE_DIR": str(tmp_path)} if level == 3 else {}
    finished = python("-c", SCRIPT, RETAPE_DEBUG=str(level), **cache)
    assert finished.stdout == "[2.0, 2.0, 3.0] 3\n"
    shown = [
        (1, r"step: compiling \d+ calls from <string>:\d+ to <string>:\d+"),
        (2, r"\d us  step: \S*exp"),
        (3, r"step, as traced:\ninput"),
        (3, r"step, optimized:\ninput"),
        (3, r"\ndefine "),
    ]
    for least, pattern in shown:
        assert bool(re.search(pattern, finished.stderr)) == (level >= least), pattern


LOOP = """
    import retape
    from retape._trace.loops import TREE

    weight = retape.ones(3, requires_grad=True)
    double = retape.compile(lambda x: x * 2)
    for _ in range(100):
        loss = (weight.sin() + sum(weight * 0 for _ in range(5))).sum()
        assert loss.item() > 0
        loss.backward()
        total = weight.grad.sum().item()
    print(round(total), double(weight).sum().item(), len(retape.compiler.graphs(double)))
    print(bool(TREE.executables))
"""


def test_the_switch(python):
    assert python("-c", LOOP).stdout == "162 6.0 1\nTrue\n"
    assert python("-c", LOOP, RETAPE_COMPILE="0").stdout == "162 6.0 0\nFalse\n"
    assert "use 0 or 1" in python("-c", LOOP, RETAPE_COMPILE="off", status=1).stderr


def test_the_line_that_cuts_a_step_is_named(python):
    said = python("-c", LOOP, RETAPE_DEBUG="1").stderr
    assert "a loop: at <string>:9 a trace is cut, since a value is read" in said
    assert "a loop: compiling" in said and said.count("\n") < 40


def test_kernels_are_compiled_once_and_found_on_disk(python):
    python("-c", SCRIPT)
    assert "compiled" not in python("-c", SCRIPT, RETAPE_DEBUG="1").stderr
