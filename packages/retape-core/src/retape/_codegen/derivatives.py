"""Reverse-mode differentiation of scalar expressions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from retape._codegen import scalar as s
from retape._codegen.scalar import Over, Scalar, topological, where


def _atan2_rule(g: Scalar, y: Scalar, a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """Zero at the origin and at infinity. Scaling keeps the squares in range everywhere else."""
    size = s.detach(s.maximum(abs(a), abs(b)))
    flat = (size == 0) | (size == math.inf)
    a, b = (where(flat, 1, x) / where(flat, 1, size) for x in (a, b))
    slope, size = where(flat, 0, g) / (a * a + b * b), where(flat, 1, size)
    return slope * b / size, -slope * a / size


# From the gradient g of a result y, and the arguments, to the gradient of each argument.
_RULES: dict[str, Callable[..., tuple[Scalar | None, ...]]] = {
    "same": lambda g, y, x: (g,),
    "cast": lambda g, y, x: (g.to(x.dtype),),
    "neg": lambda g, y, x: (-g,),
    "add": lambda g, y, a, b: (g, g),
    "sub": lambda g, y, a, b: (g, -g),
    "mul": lambda g, y, a, b: (g * b, g * a),
    "fma": lambda g, y, a, b, c: (g * b, g * a, g),
    "div": lambda g, y, a, b: (g / b, -(g / b) * y),
    "where": lambda g, y, c, a, b: (None, where(c, g, 0), where(c, 0, g)),
    "fabs": lambda g, y, x: (where(x == 0, 0, where(x < 0, -g, g)),),
    "copysign": lambda g, y, a, b: (where(a == y, g, -g), None),
    "fmod": lambda g, y, a, b: (g, -g * s.trunc(a / b)),
    "sqrt": lambda g, y, x: (g / (2 * y),),
    "exp": lambda g, y, x: (g * y,),
    "expm1": lambda g, y, x: (g * s.exp(x),),
    "log": lambda g, y, x: (g / x,),
    "log1p": lambda g, y, x: (g / (x + 1),),
    "erf": lambda g, y, x: (g * (2 / math.sqrt(math.pi)) * s.exp(-x * x),),
    "sin": lambda g, y, x: (g * s.cos(x),),
    "cos": lambda g, y, x: (-g * s.sin(x),),
    "tan": lambda g, y, x: (g * (1 + y * y),),
    "sinh": lambda g, y, x: (g * s.cosh(x),),
    "cosh": lambda g, y, x: (g * s.sinh(x),),
    "tanh": lambda g, y, x: (g * (1 - y * y),),
    "asin": lambda g, y, x: (g / s.sqrt(s.fma(-x, x, 1)),),
    "acos": lambda g, y, x: (-g / s.sqrt(s.fma(-x, x, 1)),),
    "atan": lambda g, y, x: (g / (1 + x * x),),
    "atan2": _atan2_rule,
    # Both are zero, not NaN, where a zero base meets a zero or positive exponent.
    "pow": lambda g, y, a, b: (
        g * b * s.pow(where((b == 0) & (a == 0), 1, a), b - 1),
        g * y * s.log(where((a == 0) & (b.to(b.dtype.to_real()) >= 0), 1, a)),
    ),
}
_FLAT = ("floor", "ceil", "trunc", "rint", "bitcast", "detach", "input", "number", "literal")


def _reduction_rule(over: Over, grad: Scalar, total: Scalar) -> Scalar:
    (x,), (_, combine) = total._args, total._detail
    if combine is s.add:
        return grad
    if combine in (s.maximum, s.minimum):
        wins = (x == total).to(x.dtype)
        return grad / over.sum(wins) * wins
    raise NotImplementedError(
        f"a reduction by {combine.__name__} has no automatic derivative; declare a gradient rule"
    )


def pull_back(
    over: Over,
    results: Sequence[Scalar],
    grads: Sequence[Scalar | None],
    inputs: Sequence[Any],
    *,
    reduces: bool,
) -> tuple[Scalar, ...]:
    """The gradients of `inputs`, given those of `results`.

    Unless the function `reduces`, each element keeps its own, even when fused into a reduction.
    """
    nodes, active = topological(tuple(results), set(inputs)), set(inputs)
    for node in nodes:
        smooth = node.dtype._differentiable and node._op not in _FLAT
        if smooth and any(arg in active for arg in node._args):
            active.add(node)
    totals: dict[Scalar, Scalar] = {}

    def accumulate(node: Scalar, grad: Scalar | None, *, from_each_element: bool) -> None:
        if grad is not None and node in active:
            grad = over.sum(grad) if from_each_element and not node._varies else grad
            totals[node] = totals[node] + grad if node in totals else grad

    for result, grad in zip(results, grads):
        accumulate(result, grad, from_each_element=False)
    leaves = set(inputs)
    for node in reversed(nodes):
        if node not in totals or node in leaves:
            continue
        if node._op == "reduce":
            grad = _reduction_rule(over, totals[node], node)
            accumulate(node._args[0], grad, from_each_element=True)
        else:
            for arg, grad in zip(node._args, _RULES[node._op](totals[node], node, *node._args)):
                accumulate(arg, grad, from_each_element=reduces and node._varies)
    return tuple(totals[x] if x in totals else Scalar.of(0, x.dtype) for x in inputs)
