"""Undecorated loops that run long enough to be compiled, and then do something new.

Each must give what PyTorch gives. A case is called after each step's `backward`, before the update.
"""

import copy
import threading

import numpy as np
import pytest
import torch

from acceptance.helpers import host, slow_on_cuda
from benchmarks.workloads import gradient, mlp

STEPS, LATE = 160, 140


class Run:
    """A small physics-informed loop, whose points are shared with NumPy."""

    def __init__(self, fw, device):
        self.fw, self.device, self.model = fw, device, mlp(fw, 1, 8, 2).double().to(device)
        self.optimizer = fw.optim.SGD(self.model.parameters(), lr=0.02, momentum=0.5)
        self.points, self.weight, self.seen = np.linspace(-1, 1, 16)[:, None], 1.0, []

    def results(self, case):
        for self.step in range(STEPS):
            self.optimizer.zero_grad()
            self.x = self.fw.from_numpy(self.points).to(self.device).requires_grad_()
            self.u = self.model(self.x)
            self.loss = self.weight * (gradient(self.fw, self.u, self.x) - 1).square().mean()
            self.loss.backward()
            case(self)
            self.optimizer.step()
        kept = [*self.seen, *self.model.parameters()]
        return np.concatenate([np.ravel(host(x) if self.fw.is_tensor(x) else x) for x in kept])


def keeps_every_result_unread(run):
    run.seen += [run.loss.detach(), run.u, run.model[0].bias.grad]


def refills_the_shared_array(run):
    run.points *= 0.99


def anneals_python_numbers(run):
    run.weight *= 0.99
    run.optimizer.param_groups[0]["lr"] *= 0.99


def watches_a_weight_through_numpy(run):
    if run.step == 0:
        run.window = host(run.model[0].weight)
    run.seen.append(run.window.copy())


def starts_to_read_and_clip(run):
    if run.step > LATE and run.loss.item() > 0:
        run.seen.append(run.fw.nn.utils.clip_grad_norm_(run.model.parameters(), 1e-4))


def freezes_a_layer_and_adds_a_hook(run):
    if run.step == LATE:
        run.model[0].requires_grad_(False)
        run.model[2].weight.register_hook(lambda grad: run.seen.append(host(grad).copy()))


def copies_the_model_and_reads_on_another_thread(run):
    if run.step == LATE:
        run.seen += list(copy.deepcopy(run.model).parameters())
        reader = threading.Thread(target=lambda: run.seen.append(run.u.sum().item()))
        reader.start()
        reader.join()


def catches_errors_where_they_are_made(run):
    index = run.fw.tensor([99 if run.step == LATE else 0], device=run.device)
    try:
        picked = run.u.detach().cpu()[index.cpu()]
    except IndexError:
        picked = -1.0
    run.seen.append(picked)
    if run.step == LATE:
        with pytest.raises(RuntimeError, match="second time"):
            run.loss.backward()


@pytest.mark.parametrize(
    "case",
    [
        keeps_every_result_unread,
        refills_the_shared_array,
        anneals_python_numbers,
        watches_a_weight_through_numpy,
        starts_to_read_and_clip,
        freezes_a_layer_and_adds_a_hook,
        copies_the_model_and_reads_on_another_thread,
        catches_errors_where_they_are_made,
    ],
)
@slow_on_cuda
def test_loop_follows_torch(fw, device, case):
    if device != "cpu" and case is watches_a_weight_through_numpy:
        pytest.skip("only CPU tensors share memory with NumPy")
    expected = Run(torch, "cpu").results(case)
    np.testing.assert_allclose(Run(fw, device).results(case), expected, rtol=1e-7, atol=1e-10)
