"""Whichever passes run, a random program gives what eager mode gives."""

import pytest

import retape
from retape._compiler import passes
from retape._compiler.passes import chunking, rematerialization
from retape._runtime.device import CPU, backend_of
from retape._trace.recorder import UntraceableError
from tests.compiler.programs import SHARP, STEPS, make_inputs, make_program
from tests.trace.scenarios import assert_same, snapshot

CHOICES = {"no pass": (), **{p.__name__: (p,) for p in passes.PASSES}, "all": passes.PASSES}


def outcome(function, seed, values, device, special=0):
    """The results, the inputs and their gradients afterwards, and which of them share memory."""
    retape.manual_seed(values)
    inputs = make_inputs(seed, values, device, special)
    results = function(*inputs)
    seen = snapshot([results, inputs, [x.grad for x in inputs]])
    owners = [x._storage for x in (*inputs, *results)]
    sharing = [[a is b for b in owners] for a in owners]
    return [*seen, (sharing, None)], inputs, results


def slopes_from_outside(inputs, results):
    leaves = [x for x in inputs if x.is_leaf and x.requires_grad]
    seen = []
    for _ in range(2):
        if not leaves or not (terms := [y.sin().sum() for y in results[::2] if y.requires_grad]):
            break
        results = retape.autograd.grad(terms, leaves, create_graph=True, materialize_grads=True)
        seen += [(None, x.numpy(force=True)) for x in results]
    return seen


def check(seed, choice, device, monkeypatch, length=18):
    program = make_program(seed, length)
    monkeypatch.setattr(passes, "PASSES", CHOICES[choice])
    compiled, refusals = retape.compile(program), []
    monkeypatch.setattr(UntraceableError, "__init__", lambda _, reason: refusals.append(reason))
    for values in range(2):  # a trace, and then a replay
        expected, *eager = outcome(program, seed, values, device)
        found, *replayed = outcome(compiled, seed, values, device)
        assert_same(found, expected)
    is_refused = "it writes through an expanded tensor" in refusals
    assert len(retape.compiler.graphs(compiled)) == (0 if is_refused else 1)
    try:
        expected = slopes_from_outside(*eager)
    except RuntimeError:  # the program overwrote what its gradient needs
        return
    assert_same(slopes_from_outside(*replayed), expected, tolerance=1e-3)


def seeds(quick, count):
    return [
        pytest.param(seed, marks=() if seed < quick else pytest.mark.full) for seed in range(count)
    ]


@pytest.mark.parametrize("choice", CHOICES)
@pytest.mark.parametrize("seed", seeds(2, 10))
def test_each_pass_alone_and_all_together(seed, choice, monkeypatch):
    check(seed, choice, "cpu", monkeypatch)


@pytest.mark.parametrize("seed", seeds(2, 20))
def test_longer_programs(seed, monkeypatch):
    check(100 + seed, "all", "cpu", monkeypatch, length=40)


@pytest.mark.parametrize("seed", seeds(2, 40))
def test_in_chunks_however_small(seed, monkeypatch):
    for name, value in {"_FEWEST_ROWS": 1, "_FEWEST_PRODUCTS": 1, "_ROWS_OVER_WEIGHTS": 0}.items():
        monkeypatch.setattr(chunking, name, value)
    monkeypatch.setattr(backend_of(CPU), "workers", 2)
    check(300 + seed, "all", "cpu", monkeypatch, length=40)


@pytest.mark.parametrize("seed", seeds(2, 30))
def test_recomputing_values_however_small(seed, monkeypatch):
    monkeypatch.setattr(rematerialization, "_LEAST_BYTES", 64)
    monkeypatch.setattr(rematerialization, "_LEAST_WAIT", 2)
    check(100 + seed, "all", "cpu", monkeypatch, length=40)


@pytest.mark.parametrize("seed", seeds(0, 3))
def test_on_cuda(seed, monkeypatch):
    check(200 + seed, "all", "cuda", monkeypatch)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("seed", "device"),
    [
        pytest.param(
            seed, "cuda" if seed % 20 == 19 else "cpu", marks=() if seed < 4 else pytest.mark.full
        )
        for seed in range(60)
    ],
)
def test_zeros_ties_infinities_and_nan_end_up_where_they_do_eagerly(seed, device):
    program = make_program(seed, 18, STEPS + 3 * SHARP)
    compiled = retape.compile(program)
    for values, special in enumerate([0, 0.02, 0.05, 0.1, 0.3, 1]):
        expected, *_ = outcome(program, seed, values, device, special)
        assert_same(outcome(compiled, seed, values, device, special)[0], expected)
