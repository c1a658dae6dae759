"""Random programs over a growing pool of tensors.

A program is grown by trying steps eagerly and keeping those that work. It uses only smooth
functions of floats, so that rounding cannot change a branch, unless it is asked for `SHARP` ones.
"""

import random

import numpy as np

import retape
import retape.nn.functional as F

FLOATS = retape.float32, retape.float64


def _dim(r, x):
    return r.randrange(max(x.ndim, 1))


def _sliced(r, x, y, z):
    return x[(slice(None),) * _dim(r, x) + (r.choice([slice(1, None), slice(0, None, 2), 0, -1]),)]


def _gradient(r, x, y, z):
    total = x.sin().sum() if r.random() < 0.7 else x.sum()
    return retape.autograd.grad(total, y, retain_graph=True, create_graph=r.random() < 0.8)[0]


def _backward(r, x, y, z):
    x.cos().sum().backward(retain_graph=True)
    return y


def _unrecorded_write(r, x, y, z):
    with retape.no_grad():
        return x.sub_(y, alpha=0.5)


def _scaled_product(r, x, y, z):
    """In float32 the rows overflow, unless they are scaled before they are multiplied."""
    rows, matrix = x.detach().tanh().abs() * 1e37 + 1e37, y.detach().tanh().abs() + 40
    return (rows @ matrix).isfinite() + (rows * rows.new_full((1,), 1e-37)) @ matrix / 200


VIEWS = [
    _sliced,
    lambda r, x, y, z: x.permute(r.sample(range(x.ndim), x.ndim)),
    lambda r, x, y, z: x.reshape(r.choice([(-1,), (-1, 2), (2, -1), (4, -1), (1, 2, 2, -1)])),
    lambda r, x, y, z: x.unsqueeze(_dim(r, x)),
    lambda r, x, y, z: x.expand_as(y),
    lambda r, x, y, z: x.detach(),
]
WRITES = [
    _unrecorded_write,
    lambda r, x, y, z: x.add_(y),
    lambda r, x, y, z: x.mul_(r.choice([1, -1, 0, 2])),
    lambda r, x, y, z: x.copy_(y) if x.is_floating_point() else x.zero_(),
    lambda r, x, y, z: _sliced(r, x, y, z).add_(y.sum() * 0.1),
    lambda r, x, y, z: _sliced(r, x, y, z).fill_(1),
    lambda r, x, y, z: x.tanh_(),
]
ARITHMETIC = [
    lambda r, x, y, z: x + y,
    lambda r, x, y, z: x * y - z,
    lambda r, x, y, z: x / (y * y + 1),
    lambda r, x, y, z: r.choice([1, 0, 0.5]) * x + r.choice([0, 1, 0.0]),
    lambda r, x, y, z: retape.ones_like(x) * y + retape.zeros_like(y),
    lambda r, x, y, z: r.choice([retape.sin, retape.tanh, retape.sigmoid, retape.square])(x),
    lambda r, x, y, z: r.choice([retape.clone, retape.Tensor.contiguous])(x),
    lambda r, x, y, z: x.to(r.choice(FLOATS)),
    lambda r, x, y, z: retape.where(retape.rand_like(x) > 0.5, x, y),
    lambda r, x, y, z: x.sum(_dim(r, x), keepdim=r.random() < 0.5),
    lambda r, x, y, z: x - x.mean(_dim(r, x), keepdim=True),
    lambda r, x, y, z: retape.lerp(x, y, z.tanh()) + (x.square() + 1) ** y.tanh(),
    lambda r, x, y, z: F.layer_norm(x + retape.arange(x.size(-1)).to(x) * 9, x.shape[-1:]),
    lambda r, x, y, z: x.logsumexp(_dim(r, x)),
    lambda r, x, y, z: F.avg_pool2d(x, 2),
    lambda r, x, y, z: x.softmax(_dim(r, x)),
    lambda r, x, y, z: retape.cat([x, y], _dim(r, x)),
    lambda r, x, y, z: x[retape.tensor([1, 0, 1])],
    lambda r, x, y, z: x @ y,
    lambda r, x, y, z: (x @ y.mT + z).tanh(),
    lambda r, x, y, z: F.conv2d(x, y, padding=r.randrange(2)) * 0.25,
    lambda r, x, y, z: (F.conv2d(x, y, stride=2) + z).sigmoid(),
]
STEPS = VIEWS + WRITES + ARITHMETIC + [_gradient] * 5 + [_backward]
# These jump if one value is rounded two ways, or if a zero has the wrong sign.
SHARP = [
    lambda r, x, y, z: ((s := x * 0.3) - s.amin(_dim(r, x), keepdim=True)).detach().sqrt() * x,
    lambda r, x, y, z: ((s := x * y + z) == s.amax(_dim(r, s), keepdim=True)).any().to(x) + x,
    lambda r, x, y, z: (x * 3.3e11).log_softmax(_dim(r, x)).amax().detach() + x,
    lambda r, x, y, z: (1 / (-x.detach().abs() * 0 + r.choice([0.0, -0.0, 0]))).tanh() + x,
    lambda r, x, y, z: (1 / (-x.detach().abs() * 0 - r.choice([0.0, -0.0]))).tanh() + x,
    lambda r, x, y, z: (x * 1e-30 * 1e-30 * 1e30 * 1e30 + x @ y) / 2,
    _scaled_product,
]
SPECIAL = [0.0, -0.0, 0.0, 0.5, 0.5, -0.5, np.inf, -np.inf, np.nan]


def make_inputs(seed, values, device, special=0):
    """The same shapes, layouts and aliasing for a seed, whichever `values` seeds the numbers.

    A share of the numbers is `special`: zeros, ties, infinities and NaN.
    """
    r, rng = random.Random(seed), np.random.default_rng([seed, values])
    usual = r.choice(FLOATS)

    def make(*shape):
        dtype = usual if r.random() < 0.9 else r.choice(FLOATS)
        numbers = rng.uniform(-1, 1, shape)
        if special:
            numbers = np.where(rng.random(shape) < special, rng.choice(SPECIAL, shape), numbers)
        x = retape.tensor(numbers, dtype=dtype, device=device)
        if len(shape) == 4 and r.random() < 0.5:
            x = x.contiguous(memory_format=retape.channels_last)
        return (x.mT if len(shape) == 2 and r.random() < 0.3 else x).detach()

    shapes = [(4, 4), (4,), (4, 1), (), (2, 2, 4, 4), (2, 2, 2, 2)]
    inputs = [make(*shape).requires_grad_(r.random() < 0.7) for shape in shapes]
    shared = make(4, 4)
    whole = retape.tensor(rng.integers(-2, 3, 4), device=device)
    return [*inputs, shared, shared[1:3] if r.random() < 0.5 else make(2, 4), whole]


def _run(steps, inputs):
    pool = list(inputs)
    for step, seed, operands in steps:
        pool.append(step(random.Random(seed), *[pool[at] for at in operands]))
    return pool


def _is_tame(x):
    return 0 < x.numel() <= 256 and x.ndim <= 5 and np.abs(x.numpy(force=True)).max() < 20


def make_program(seed, length, choices=STEPS):
    """A function of `make_inputs(seed, ...)`, which returns some of the tensors that it makes."""
    r, steps = random.Random(seed), []
    pool = make_inputs(seed, 0, "cpu")
    while len(steps) < length:
        step, count = r.choice(choices), len(pool)
        for _ in range(12):
            recent = max(count - 1 - int(r.expovariate(0.5)), 0)
            operands = [r.choice([recent, recent, r.randrange(count)])]
            tried = [*steps, (step, r.random(), operands + r.choices(range(count), k=2))]
            try:
                grown = _run(tried, make_inputs(seed, 0, "cpu"))
            except (RuntimeError, IndexError, ValueError):
                continue
            # Autograd does not know that these two inputs share memory.
            if _is_tame(grown[-1]) and not any(x.requires_grad for x in grown[6:8]):
                steps, pool = tried, grown
                break
    returned = [-1, *r.sample(range(-length, -1), length // 3)]

    def program(*inputs):
        pool = _run(steps, inputs)
        return [pool[at] for at in returned]

    return program
