"""A step's graph runs while Python goes on, and nothing that Python does meanwhile can tell."""

import math
import os

import numpy as np
import pytest

import retape
from retape import optim
from retape._runtime import background
from retape.nn import functional as F

pytestmark = pytest.mark.cold


@pytest.fixture(autouse=True)
def two_threads(counts):
    counts(MISSES_TO_LEARN=1, RUNS_TO_COMPILE=1, LEAST_GAIN=-math.inf)
    before = retape.get_num_threads()
    retape.set_num_threads(2)
    yield
    retape.set_num_threads(before)


class Training:
    """Each step takes milliseconds, and lowers every weight by exactly 1."""

    def __init__(self):
        self.weight = retape.zeros(400, 400, requires_grad=True)
        self.optimizer, self.steps = optim.SGD([self.weight], 1), 0
        for _ in range(6):
            self.step()
        assert background.job

    def step(self):
        self.optimizer.zero_grad()
        (self.weight @ retape.eye(400)).sum().backward()
        self.optimizer.step()
        self.steps += 1


def _in_a_fork(weight):
    values = weight.detach()
    if (child := os.fork()) == 0:
        os._exit(-int(values.numpy()[-1, -1]))
    return -os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


READS = {
    "numpy": lambda w: w.detach().numpy().max(),
    "view": lambda w: w.detach()[-1, -1].item(),
    "dlpack": lambda w: np.from_dlpack(w.detach()).max(),
    "eager op": retape.compiler.disable(lambda w: w.max().item()),
    "host step": retape.compiler.disable(lambda w: -retape.linalg.matrix_norm(w, 2).item() / 400),
    "transfer": lambda w: w.cuda()[-1, -1].item(),
    "fork": _in_a_fork,
}


@pytest.mark.parametrize("how", READS)
def test_a_read_waits_for_the_step(how):
    training = Training()
    for _ in range(3):
        training.step()
        assert READS[how](training.weight) == pytest.approx(-training.steps, rel=1e-4)


def test_gradients_accumulate_while_python_goes_on():
    weight = retape.zeros(400, 400, requires_grad=True)
    weight.sum().item()  # a boundary, from which passes are counted
    for _ in range(16):
        (weight @ retape.eye(400)).sum().backward()
    assert background.job
    assert (weight.grad.numpy() == 16).all()


def test_other_memory_is_read_without_waiting():
    other, training = retape.ones(3), Training()
    other.tolist()
    training.step()
    assert other.tolist() == [1, 1, 1] and background.job


def test_an_input_is_not_changed_under_the_step():
    weight, batch = retape.zeros(400, 400, requires_grad=True), retape.eye(400)
    optimizer = optim.SGD([weight], 1)
    for _ in range(8):
        optimizer.zero_grad()
        given = batch.clone()
        given.data_ptr()  # so it is an input of the step, and no result
        (weight @ given).sum().backward()
        optimizer.step()
        given.numpy()[:] = math.nan
    assert weight.unique().tolist() == [-8]


def test_a_fault_in_a_backward_pass_spares_the_weights():
    table = retape.zeros(5, 3, requires_grad=True)
    optimizer = optim.SGD([table], 1)

    def step(index):
        optimizer.zero_grad()
        loss = F.embedding(chosen := retape.tensor([0]), table).sum()
        loss.item()
        chosen.numpy()[0] = index  # unseen by autograd
        loss.backward()
        optimizer.step()

    for _ in range(8):
        step(0)
    step(7)
    with pytest.raises(IndexError):
        table.tolist()
    assert table[:, 0].tolist() == [-8, 0, 0, 0, 0]
    with pytest.raises(RuntimeError, match="has no values"):
        table.grad.tolist()


def test_a_program_may_end_during_a_step(python):
    script = """
        import retape
        from retape._runtime import background
        weight = retape.zeros(1500, 1500, requires_grad=True)
        optimizer = retape.optim.SGD([weight], 1)
        @retape.compile
        def step():
            (weight @ weight).sum().backward()
        step()
        print(background.job is not None)
    """
    assert python("-c", script, OMP_NUM_THREADS="2").stdout == "True\n"
