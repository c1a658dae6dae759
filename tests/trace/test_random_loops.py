"""However a random loop is run, it does what it does eagerly, errors included."""

import math

import pytest

import retape
from retape._compiler import passes
from tests.trace.random_loops import ANY, NESTED, PURE, Machine, make_loop
from tests.trace.scenarios import assert_same, eager, pure, snapshot

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NEVER = 10**9
MODES = {  # the passes after which a loop is deferred and then compiled, and its decorator
    "interpreted": (0, NEVER, eager),
    "getting hot": (1, 1, eager),
    "padded": (1, 1, eager),  # every size, as if it changed
    "compiled": (NEVER, NEVER, retape.compile),
    "pure": (NEVER, NEVER, pure),
}


def check(counts, mode, seed, length, choices=ANY):
    def observations(learn, compile, jit):
        counts(MISSES_TO_LEARN=learn, RUNS_TO_COMPILE=compile, LEAST_GAIN=-math.inf)
        if mode == "padded":
            counts(_CHANGING=1)
        return snapshot(Machine(loop, all_require_grad=choices is NESTED).run(jit))

    loop = make_loop(seed, length, PURE if mode == "pure" else choices)
    expected = observations(NEVER, NEVER, eager)
    assert_same(observations(*MODES[mode]), expected, tolerance=1e-9)


def cases(first, **quick):
    """Ten times as many are in the full tier."""
    return [
        pytest.param(mode, first + n, marks=() if n < count else pytest.mark.full)
        for mode in MODES
        for count in [quick[mode.split()[-1]]]
        for n in range(10 * count)
    ]


@pytest.mark.parametrize(
    ("mode", "seed"), cases(0, interpreted=40, hot=8, padded=8, compiled=8, pure=8)
)
def test_with_no_passes(counts, monkeypatch, mode, seed):
    """Then no graph needs a new kernel, so that many loops can be tried."""
    monkeypatch.setattr(passes, "PASSES", ())
    check(counts, mode, seed, length=10 + seed % 20)


@pytest.mark.parametrize(
    ("mode", "seed"), cases(1000, interpreted=0, hot=2, padded=1, compiled=2, pure=2)
)
def test_with_all_passes(counts, mode, seed):
    check(counts, mode, seed, length=16)


@pytest.mark.parametrize(
    ("mode", "seed"), cases(2000, interpreted=20, hot=2, padded=2, compiled=2, pure=0)
)
def test_gradients_of_gradients(counts, monkeypatch, mode, seed):
    monkeypatch.setattr(passes, "PASSES", ())
    check(counts, mode, seed, length=9, choices=NESTED)
