"""A plan as one CUDA graph. test_hardware.py runs these on the real driver too."""

import numpy as np
import pytest

import retape
from retape._runtime.cuda.replay import schedule
from retape.plugin import cuda, fault_code
from tests.runtime.cuda.plans import cuda_backend, make_plan, needs_emulator

BAD_INDEX = fault_code(IndexError, "index {value} is not below {limit}")
ZEROS = np.zeros(8, np.float32)


def read(storage):
    cuda_backend().download(values := np.empty_like(ZEROS), storage.address)
    return values.tolist()


def filled(value):
    return cuda_backend().constant(ZEROS + value)


def add(plan, x, y, out):
    plan.map(lambda p, q: p + q, [x, y], [out])


def chain(plan, x, out, length=50):
    """Adds a table to `x` `length` times, through the two halves of one arena."""
    arena, ones = plan.scratch((2, 8), x.dtype), plan.table(ZEROS + 1)
    halves = [arena.narrow(0, turn % 2, 1).reshape((8,)) for turn in range(length - 1)]
    for source, target in zip([x, *halves], [*halves, out]):
        add(plan, source, ones, target)


def test_queued_replays_keep_their_own_operands():
    replay = cuda_backend().link_graph(make_plan(chain, ZEROS, ZEROS.copy()))
    inputs, outputs = [filled(n) for n in range(12)], [filled(0) for _ in range(12)]
    for x, out in zip(inputs, outputs):
        replay(x.address, out.address)
    assert [read(out) for out in outputs] == [[n + 50] * 8 for n in range(12)]


@needs_emulator
def test_a_replay_is_one_launch_and_updates_only_the_nodes_that_moved():
    backend, (out, *inputs) = cuda_backend(), map(filled, range(6))
    replay = backend.link_graph(make_plan(chain, ZEROS, ZEROS.copy()))
    before = backend.driver.counts.copy()
    for source in *inputs[:4] * 3, inputs[4], inputs[4]:
        replay(source.address, out.address)
    assert backend.driver.counts - before == {"graph": 14, "rebind": 1}
    assert read(out) == [55] * 8


@needs_emulator
def test_the_addresses_of_a_training_step_settle():
    model = retape.nn.Sequential(*(retape.nn.Linear(4, 4) for _ in range(3))).to("cuda")
    x, counts = retape.ones(4, device="cuda"), cuda_backend().driver.counts

    @retape.compile
    def step():
        model.zero_grad()
        model(x).sum().backward()

    for _ in range(12):
        step()
    before = counts.copy()
    for _ in range(8):
        step()
    assert counts - before == {"graph": 8}


def test_an_empty_plan_replays():
    storage = filled(4)
    cuda_backend().link_graph(make_plan(lambda plan, x: None, ZEROS))(storage.address)
    assert read(storage) == [4] * 8


@cuda.jit
def check_index(index, faults, code):
    if index[0] >= 8:
        faults[0], faults[1], faults[2] = code, index[0], 8


def check(plan, index):
    plan.launch(check_index, index, plan.faults, BAD_INDEX, grid=1, block=1)


def train(plan, index, seen, weights):
    add(plan, seen, plan.table(ZEROS + 1), seen)
    check(plan, index)
    add(plan, weights, plan.table(ZEROS + 1), weights)


def test_nothing_is_written_from_a_fault_until_it_is_raised():
    backend, (good, bad, seen, weights) = cuda_backend(), map(filled, (3, 9, 0, 0))
    replay = backend.link_graph(make_plan(train, ZEROS, ZEROS.copy(), ZEROS.copy()))
    for index in good, bad, good:
        replay(index.address, seen.address, weights.address)
    with pytest.raises(IndexError, match="index 9 is not below 8"):
        backend.synchronize()
    assert (read(seen), read(weights)) == ([2] * 8, [1] * 8)
    replay(good.address, seen.address, weights.address)
    assert (read(seen), read(weights)) == ([3] * 8, [2] * 8)


def test_a_fault_in_eager_work_halts_a_replay_too():
    backend, (bad, out) = cuda_backend(), map(filled, (9, 0))
    replay = backend.link_graph(make_plan(chain, ZEROS, ZEROS.copy()))
    backend.link(make_plan(check, ZEROS))(bad.address)
    replay(bad.address, out.address)
    with pytest.raises(IndexError):
        backend.synchronize()
    assert read(out) == [0] * 8


def test_independent_launches_merge_and_keep_their_order():
    sizes = [1, 7, 300, 4096, 2500] * 12
    arrays = [np.arange(size, dtype=np.float32) % 5 + at for at, size in enumerate(sizes)]
    totals = [np.zeros(1, np.float32) for _ in sizes]

    def planner(plan, *buffers):
        plan._may_alias = False
        for at, (x, total) in enumerate(zip(buffers, buffers[len(sizes) :])):
            plan.map((lambda y: y + y) if at % 2 else (lambda y, at=at: y - at), [x], [x])
            plan.reduce(lambda over, y: over.sum(y), [x], [total], dims=[0])

    plan, backend = make_plan(planner, *arrays, *totals), cuda_backend()
    storages = [*map(backend.constant, arrays + totals)]
    backend.link_graph(plan)(*(x.address for x in storages))
    for total, storage in zip(totals, storages[len(sizes) :]):
        backend.download(total, storage.address)
    expected = [(x + x if at % 2 else x - at).sum() for at, x in enumerate(arrays)]
    assert np.concatenate(totals).tolist() == expected
    assert len(schedule(plan)[1]) < len(plan._launches) / 10
