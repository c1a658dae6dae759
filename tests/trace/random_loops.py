"""Random loops over a few registers, each of which holds a 3 x 3 tensor.

A statement is a function of the `Machine` and of three registers' tensors. What it returns goes
into a register. It may well raise, and then the error is what is observed.
"""

import random
import threading
from typing import NamedTuple

import numpy as np

import retape
from retape import autograd, no_grad

REGISTERS, PASSES = 6, 6


class Cube(autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x * x

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return 3 * grad * x * x


def slope(output, *inputs):
    """The first input's gradient if it has a history, from a pass that finds them all."""
    found = autograd.grad(output, inputs, create_graph=True, allow_unused=True)[0]
    return found if found is not None and found.requires_grad else None


def slopes(m, x, y, z):
    first, second = autograd.grad(
        x.sin().sum(), [y, m.weights[0]], create_graph=True, materialize_grads=True
    )
    return first + second


def slope_of_two(m, x, y, z):
    outputs, seeds = [x, y[0]], [z, retape.ones_like(y[0])]
    return autograd.grad(outputs, m.weights[1], seeds, create_graph=True, allow_unused=True)[0]


def step_by_hand(m, x, y, z):
    with no_grad():
        m.weights[0] -= m.number * 0.1 * m.weights[0].grad.tanh()


def step(m, x, y, z):
    retape.nn.utils.clip_grad_norm_(m.weights, 1.0)
    m.optimizer.step()


def assign_data(m, x, y, z):
    x.data = y.data.tanh()


def assign_row(m, x, y, z):
    x[1] = y[0].tanh()


def read_on_a_thread(m, x, y, z):
    thread = threading.Thread(target=lambda: m.see(x.detach().t().cos()))
    thread.start(), thread.join()


def open_a_window(m, x, y, z):
    m.window = x.detach().numpy()


def write_through_the_window(m, x, y, z):
    m.see(retape.tensor(m.window))
    m.window[0] = m.number


ARITHMETIC = [
    lambda m, x, y, z: x + y,
    lambda m, x, y, z: (x * y).tanh(),
    lambda m, x, y, z: (x @ y).sin(),
    lambda m, x, y, z: x.tanh() * m.weights[0],
    lambda m, x, y, z: x.sin() @ m.weights[1],
    lambda m, x, y, z: x.softmax(1),
    lambda m, x, y, z: retape.where(retape.rand_like(x) > 0.5, x, y),
    lambda m, x, y, z: retape.cat([x[:1], y[1:]]),
    lambda m, x, y, z: x.clone(),
    lambda m, x, y, z: retape.ones_like(x),
    lambda m, x, y, z: Cube.apply(x.tanh()),
]
VIEWS = [
    lambda m, x, y, z: x.t(),
    lambda m, x, y, z: x.detach(),
    lambda m, x, y, z: x.data,
    lambda m, x, y, z: x.detach().requires_grad_(),
    lambda m, x, y, z: x[1].expand(3, 3),
    lambda m, x, y, z: m.table[1:4],
]
WRITES = [
    lambda m, x, y, z: x.add_(y.tanh()),
    lambda m, x, y, z: x.tanh_(),
    lambda m, x, y, z: x.detach().mul_(0.5),
    lambda m, x, y, z: x.data.mul_(0.5),
    lambda m, x, y, z: m.table[:3].copy_(x.detach().cos()),
    assign_row,
]
GRADIENTS = [
    slopes,
    slope_of_two,
    lambda m, x, y, z: autograd.grad(x.sin().sum(), y, create_graph=True)[0],
    lambda m, x, y, z: autograd.grad(x, m.weights[0], y, create_graph=True)[0],
    lambda m, x, y, z: autograd.grad(x, m.weights[1], y.detach().cos(), retain_graph=True)[0],
    lambda m, x, y, z: x.sin().sum().backward(retain_graph=True),
    lambda m, x, y, z: (x * y).sum().backward(),
    lambda m, x, y, z: m.optimizer.zero_grad(),
    lambda m, x, y, z: m.optimizer.zero_grad(set_to_none=False),
    step,
]
PYTHON = [
    lambda m, x, y, z: x * m.number,
    lambda m, x, y, z: x + m.count % 3,
    lambda m, x, y, z: m.table[m.count % 4 :][:3],
    lambda m, x, y, z: x[retape.tensor([0, m.count % 5, 1])],
    lambda m, x, y, z: m.see(retape.tensor(x.sum().item(), dtype=x.dtype)),
    lambda m, x, y, z: m.see(x),
    lambda m, x, y, z: m.see(x.grad if x.is_leaf or x.retains_grad else None),
    lambda m, x, y, z: m.weights[1].grad,
    lambda m, x, y, z: x.sin().sum().backward(create_graph=True),
    lambda m, x, y, z: x.retain_grad(),
    lambda m, x, y, z: x.register_hook(lambda grad: m.see(grad) or grad * 0.5) and None,
    lambda m, x, y, z: retape.from_numpy(m.window),
    open_a_window,
    write_through_the_window,
    read_on_a_thread,
    assign_data,
    step_by_hand,
]
PURE = 2 * ARITHMETIC + VIEWS + WRITES + 2 * GRADIENTS
ANY = PURE + ARITHMETIC + PYTHON
NESTED = [  # every register requires grad, so that few of these fail at once
    *ARITHMETIC[:6],
    *WRITES[1:4],
    *4 * [lambda m, x, y, z: slope(x.sin().sum(), m.weights[0], y)],
    *2 * [lambda m, x, y, z: slope((x * y).sum(), m.weights[1], m.weights[0])],
    lambda m, x, y, z: slope(x.sum(), y),
    lambda m, x, y, z: m.see(autograd.grad(x.sin().sum(), [y, z], allow_unused=True)),
    lambda m, x, y, z: m.see(autograd.grad(x.sin().sum(), y, allow_unused=True, retain_graph=True)),
    lambda m, x, y, z: x.square().sum().backward(),
]


class Statement(NamedTuple):
    function: object
    operands: list
    result: int
    first_pass: int


def make_loop(seed, length, choices=ANY):
    """A few statements join late, when the rest has been learnt."""
    r, recent, statements = random.Random(seed), [0, 1], []
    for _ in range(length):
        operands = [r.choice([recent[-1], *recent[-2:], r.randrange(REGISTERS)]) for _ in "xyz"]
        recent.append(r.randrange(REGISTERS))
        first_pass = PASSES - 2 if choices is ANY and r.random() < 0.1 else 0
        statements.append(Statement(r.choice(choices), operands, recent[-1], first_pass))
    return statements


class Machine:
    def __init__(self, statements, all_require_grad=False):
        retape.manual_seed(0)
        self.all_require_grad = all_require_grad
        self.statements, self.seen = statements, []
        self.weights = [retape.randn(3, 3).double().requires_grad_() for _ in range(2)]
        self.optimizer = retape.optim.SGD(self.weights, 0.1, 0.5)
        self.table, self.window, self.count = retape.randn(6, 3).double(), np.eye(3), 0

    @property
    def number(self):
        return 0.5 if self.count < 3 else 1 / self.count

    def see(self, thing):
        self.seen.append(thing)

    def one_pass(self, x, carried):
        """Gives two registers and the classes of the errors, and lets the rest die."""
        a, b = self.weights
        registers, errors = [(x @ a).tanh(), (x * b).sin(), x, carried, a, b], []
        if self.all_require_grad:
            registers[2:4] = x.requires_grad_(), carried * a
        for at, (function, operands, result, first_pass) in enumerate(self.statements):
            try:
                if self.count >= first_pass:
                    value = function(self, *[registers[at] for at in operands])
                    registers[result] = registers[result] if value is None else value
            except (RuntimeError, IndexError, AttributeError, ValueError) as error:
                errors.append((at, type(error).__name__))
        last = registers[self.statements[-1].result]
        return last.detach(), registers[0].detach(), [x.requires_grad for x in registers], errors

    def run(self, jit=lambda function: function, passes=PASSES):
        """Everything that was observed. No tensor is read until the end, unless the loop does."""
        one_pass, carried = jit(self.one_pass), retape.zeros(3, 3).double()
        for self.count in range(passes):
            self.see(results := one_pass(retape.randn(3, 3).double(), carried))
            carried = results[0].tanh().contiguous()
            self.optimizer.param_groups[0]["lr"] *= 0.9
            retape.zeros(1).item()
        grads = [x.grad for x in self.weights]
        return self.seen, self.weights, grads, self.table, retape.tensor(self.window)
