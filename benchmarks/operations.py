"""Single eager ops on ordinary shapes and layouts, forward, backward and in their double grad."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

ORDERS = ("forward", "backward", "double")


class Operation(NamedTuple):
    """`code` is an expression of `t`, the framework, `F`, and the operands `x`, `y` and `z`.

    An operand is a shape; with a leading "last" it is channels-last, and with "below", n it holds
    integers below n.
    """

    plugin: str
    code: str
    operands: tuple[tuple[Any, ...], ...]
    orders: tuple[str, ...]

    def __str__(self) -> str:
        shapes = (" ".join(map(str, operand)) for operand in self.operands)
        return f"{self.code} on {', '.join(shapes)}"


def _each(plugin: str, orders: int, *rows: tuple[Any, ...]) -> list[Operation]:
    return [Operation(plugin, code, tuple(rest), ORDERS[:orders]) for code, *rest in rows]


_MATRIX, _TALL = (1024, 1024), (100_000, 8)
_IMAGES, _SMALL_IMAGES = (16, 64, 56, 56), (16, 256, 14, 14)
_LAST = ("last", *_IMAGES)

OPERATIONS = [
    *_each(
        "core",
        1,
        ("x.t().contiguous()", _MATRIX),
        ("x.t().contiguous()", (1000, 3000)),
        ("x.t().contiguous()", _TALL),
        ("x.contiguous(memory_format=t.channels_last)", _IMAGES),
        ("x.contiguous()", _LAST),
        ("x.transpose(1, 2).contiguous()", (16, 128, 8, 64)),
        ("x[::2, ::2].clone()", _MATRIX),
        ("x.double()", _MATRIX),
    ),
    *_each(
        "elementwise",
        3,
        ("x * y", _MATRIX, _MATRIX),
        ("x * y", _TALL, (8,)),
        ("x * y", (300_000, 3), (300_000, 1)),
        ("x * y.t()", _MATRIX, _MATRIX),
        ("x * y", _LAST, (64, 1, 1)),
        ("x.tanh()", _MATRIX),
        ("F.gelu(x)", _MATRIX),
        ("F.silu(x)", _MATRIX),
        ("F.softplus(x)", _MATRIX),
        ("F.elu(x)", _MATRIX),
        ("x.abs() ** 1.7", _MATRIX),
        ("x.atan()", _MATRIX),
        ("x.double().exp()", _MATRIX),
        ("x.double().tanh()", _MATRIX),
    ),
    *_each(
        "reductions",
        2,
        ("x.sum()", _MATRIX),
        ("x.sum(0)", _MATRIX),
        ("x.sum(0)", _TALL),
        ("x.sum(1)", _TALL),
        ("x.mean((0, 2, 3))", _IMAGES),
        ("x.mean((2, 3))", (64, 512, 7, 7)),
        ("x.var(0)", _MATRIX),
        ("x.max(0).values", _MATRIX),
        ("x.max(1).values", _MATRIX),
        ("x.cumsum(0)", _MATRIX),
        ("x.cumsum(1)", _MATRIX),
        ("x.sort(1).values", (256, 1024)),
        ("x.topk(5).values", (256, 1000)),
    ),
    *_each(
        "reductions",
        3,
        ("x.softmax(1)", _MATRIX),
        ("x.softmax(0)", _MATRIX),
        ("x.log_softmax(1)", (50_000, 10)),
    ),
    *_each(
        "matmul",
        2,
        ("x @ y", _MATRIX, _MATRIX),
        ("x @ y", (2048, 2048), (2048, 2048)),
        ("x.double() @ y.double()", (2048, 2048), (2048, 2048)),
        ("x @ y", (4096, 64), (64, 1)),
        ("x @ y", (4096, 64), (64, 3)),
        ("x @ y", (4096, 2), (2, 64)),
        ("x @ y", (1, 2048), (2048, 1000)),
        ("x @ y", (8, 8), (8, 8)),
        ("x @ y", (10_000, 3, 3), (10_000, 3, 3)),
        ("x @ y", (2000, 8, 8), (2000, 8, 8)),
        ("x @ y.mT", (64, 128, 64), (64, 128, 64)),
        ("F.linear(x, y)", (4, 2048), (1000, 2048)),
        ("F.linear(x, y, z)", (256, 784), (512, 784), (512,)),
    ),
    *_each(
        "conv",
        3,
        ("F.conv2d(x, y, padding=1)", _SMALL_IMAGES, (256, 256, 3, 3)),
        ("F.conv2d(x, y, padding=1)", _LAST, ("last", 64, 64, 3, 3)),
        ("F.conv2d(x, y)", _LAST, (256, 64, 1, 1)),
        ("F.conv2d(x, y)", (64, 1, 28, 28), (32, 1, 3, 3)),
        ("F.conv2d(x, y, padding=1)", _IMAGES, (3, 64, 3, 3)),
        ("F.conv2d(x, y, padding=1, groups=64)", _IMAGES, (64, 1, 3, 3)),
        ("F.conv2d(x, y, padding=1, groups=64)", _LAST, (64, 1, 3, 3)),
        ("F.conv2d(x, y, stride=2, padding=1, groups=64)", _IMAGES, (64, 1, 3, 3)),
        ("F.conv2d(x, y, padding=3, groups=256)", _SMALL_IMAGES, (256, 1, 7, 7)),
        ("F.conv2d(x, y, padding=1, groups=32)", _SMALL_IMAGES, (256, 8, 3, 3)),
        ("F.conv1d(x, y, padding=2)", (16, 64, 1000), (64, 64, 5)),
        ("F.conv_transpose2d(x, y, stride=2, padding=1)", _SMALL_IMAGES, (256, 128, 4, 4)),
    ),
    *_each(
        "pooling",
        3,
        ("F.max_pool2d(x, 3, 2, 1)", _IMAGES),
        ("F.max_pool2d(x, 3, 2, 1)", _LAST),
        ("F.max_pool2d(x, 2)", _IMAGES),
        ("F.avg_pool2d(x, 2)", _IMAGES),
        ("F.avg_pool2d(x, 3, 2, 1)", _LAST),
        ("F.adaptive_avg_pool2d(x, 1)", _SMALL_IMAGES),
        ("F.interpolate(x, scale_factor=2)", _SMALL_IMAGES),
        ("F.interpolate(x, scale_factor=2, mode='bilinear')", _SMALL_IMAGES),
    ),
    *_each(
        "normalization",
        3,
        ("F.batch_norm(x, None, None, y, z, True)", _IMAGES, (64,), (64,)),
        ("F.batch_norm(x, None, None, y, z, True)", _LAST, (64,), (64,)),
        ("F.layer_norm(x, (768,), y, z)", (2048, 768), (768,), (768,)),
        ("F.group_norm(x, 32, y, z)", _IMAGES, (64,), (64,)),
        ("F.cross_entropy(x, y)", (1024, 1000), ("below", 1000, 1024)),
    ),
    *_each(
        "normalization",
        2,
        ("F.scaled_dot_product_attention(x, y, z, is_causal=True)", *[(8, 8, 256, 64)] * 3),
    ),
    *_each(
        "indexing",
        2,
        ("F.embedding(y, x)", (10_000, 256), ("below", 10_000, 32, 256)),
        ("F.embedding(y, x)", (65, 128), ("below", 65, 64, 256)),
        ("x.gather(1, y)", _MATRIX, ("below", 1024, 1024, 256)),
        ("x[y]", _TALL, ("below", 100_000, 100_000)),
        ("x[x > 0]", _MATRIX),
        ("t.cat([x, y], 1)", _IMAGES, _IMAGES),
        ("t.stack([x, y], -1)", _MATRIX, _MATRIX),
        ("x.flip(1)", _MATRIX),
        ("F.pad(x, (1, 1, 1, 1))", _IMAGES),
        ("F.pad(x, (1, 1, 1, 1), 'reflect')", _IMAGES),
    ),
    *_each("random", 1, ("t.randn_like(x)", _MATRIX), ("F.dropout(x, 0.1)", _MATRIX)),
]

_TYPICAL_CODE = {
    "elementwise": "x.tanh()",
    "reductions": "x.softmax(1)",
    "matmul": "x @ y",
    "conv": "F.conv2d(x, y, padding=1)",
    "pooling": "F.max_pool2d(x, 3, 2, 1)",
    "normalization": "F.batch_norm(x, None, None, y, z, True)",
    "indexing": "F.embedding(y, x)",
    "random": "F.dropout(x, 0.1)",
}
TYPICAL = {
    plugin: next(operation for operation in OPERATIONS if operation.code == code)
    for plugin, code in _TYPICAL_CODE.items()
}


def _operand(fw: ModuleType, device: str, description: tuple[Any, ...]) -> Any:
    rng = np.random.default_rng(0)
    if description[0] == "below":
        return fw.tensor(rng.integers(description[1], size=description[2:]), device=device)
    last = description[0] == "last"
    x = fw.tensor(rng.standard_normal(description[last:], np.float32), device=device)
    return x.contiguous(memory_format=fw.channels_last) if last else x


def prepare(fw: ModuleType, device: str, operation: Operation, order: str) -> Callable[[], Any]:
    """A function that runs just this pass of the operation."""
    operands = [_operand(fw, device, description) for description in operation.operands]
    inputs = [x.requires_grad_(order != "forward") for x in operands if x.is_floating_point()]
    names = {"t": fw, "F": fw.nn.functional, **dict(zip("xyz", operands))}
    step: Callable[[], Any] = eval(f"lambda: {operation.code}", names)
    if order == "forward":
        return step
    out = step()
    seed = fw.ones_like(out).requires_grad_(order == "double")
    if order == "backward":
        return functools.partial(fw.autograd.grad, out, inputs, seed, retain_graph=True)
    grads = fw.autograd.grad(out, inputs, seed, create_graph=True)
    seeds = [fw.ones_like(grad) for grad in grads]
    return functools.partial(
        fw.autograd.grad, grads, [seed, *inputs], seeds, True, allow_unused=True
    )
