"""Which calls of a CUDA graph wait for which."""

import itertools

import numpy as np
import pytest

import retape
from retape._runtime import dtypes
from retape._runtime.buffer import Buffer
from retape._runtime.cuda import ordering
from retape._runtime.cuda.calls import KernelCall


def call(*buffers):
    return KernelCall(None, (1, 1, 1), (1, 1, 1), 0, buffers)


def written(slot, first=0, count=8, step=1):
    return Buffer(slot, (count,), (step,), dtypes.float32, first)


def read(*place):
    return written(*place)._for_reading()


def test_readers_run_side_by_side_between_writers():
    calls = [call(written(0)), *(call(read(0), written(n)) for n in (1, 2)), call(written(0))]
    assert ordering.by_memory(calls) == [[], [0], [0], [2, 1]]


def test_parts_of_one_slot_are_told_apart():
    calls = [call(written(0, 0)), call(written(0, 8)), call(read(0, 15, 8, -1))]
    assert ordering.by_memory(calls) == [[], [], [1]]


@pytest.mark.parametrize("stretch", [7, 4096])
def test_calls_that_touch_the_same_element_keep_their_order(monkeypatch, stretch):
    monkeypatch.setattr(ordering, "_STRETCH", stretch)
    rng = np.random.default_rng(0)

    def place():
        return [int(n) for n in rng.integers((0, 20, 0, -2), (3, 60, 10, 3))]

    def elements(*buffers):
        return {(b._slot, b._offset + n * b.strides[0]) for b in buffers for n in range(b.numel)}

    calls, behind = [call(read(*place()), written(*place())) for _ in range(80)], []
    for waits in ordering.by_memory(calls):
        behind.append(set(waits).union(*(behind[at] for at in waits)))
    clashes = [
        (early, late)
        for (early, a), (late, b) in itertools.combinations(enumerate(c.buffers for c in calls), 2)
        if elements(a[1]) & elements(*b) or elements(b[1]) & elements(*a)
    ]
    assert clashes
    assert all(early in behind[late] for early, late in clashes)


def test_inputs_that_share_memory_are_read_before_they_are_written():
    def shift(left, right):
        total = right.sum()
        left.fill_(5)
        return total

    x = retape.arange(6.0, device="cuda")
    assert retape.compile(shift)(x[:4], x[2:]).item() == 14
    assert x.tolist() == [5, 5, 5, 5, 4, 5]
