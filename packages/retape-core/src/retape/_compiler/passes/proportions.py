"""Finds products whose rows are multiples of an earlier product's, and scales that one instead.

By the symmetry of derivatives, a backward pass through a derivative repeats the derivative's own
products, times a number for each row and with the factors in another order.

Sums and products of values are compared by evaluating them modulo a large prime, at random values
for everything else (Schwartz and Zippel). Each value gets a residue for each of two columns of one
row, so scaling its rows keeps their ratio. A minus sign is one more random factor: nothing cancels,
and what is taken for equal differs only by rounding, unless a factor overflows.

So what users wrote is left as it is, since they may scale rows just to avoid that. Only products
that autograd made are shared, and only with a scale that is computed from the earlier derivative.
"""

from __future__ import annotations

import functools
import math
import operator
import random
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from retape._codegen import loops
from retape._codegen.scalar import Scalar, topological
from retape._compiler.ir import Builder, Graph, Value, holds
from retape._compiler.passes.algebra import number
from retape._core import primitives
from retape._core.fusable import elementwise, is_elementwise
from retape._core.keys import exact
from retape._core.op import Attributes, Op
from retape._runtime.spec import Spec

_PRIME = 2**127 - 1
_MOST_EARLIER = 4  # products of one kind that a new one is compared with
_Residues = tuple[int, int]


def _residue(value: Fraction) -> int:
    return value.numerator * pow(value.denominator, -1, _PRIME) % _PRIME


# Repeated differentiation brings binomial coefficients.
_FACTORS = [
    (float(x), _residue(1 / x)) for n in range(1, 13) for x in (Fraction(n), Fraction(1, n))
]


@elementwise()
def scale(x: Scalar, by: Scalar) -> Scalar:
    return x * by


scale.gradients(x=lambda grad, by: scale(grad, by), by=lambda grad, x: scale(grad, x))


def share_proportional_products(graph: Graph) -> Graph:
    return _Scaling().rebuild(graph)


class _Algebra:
    def __init__(self) -> None:
        self._random = random.Random(0)
        self._unknowns: dict[object, _Residues] = {}
        self.known: dict[Value, _Residues] = {}

    def unknown(self, key: object, *, varies: bool) -> _Residues:
        if key not in self._unknowns:
            first, second = (self._random.randrange(1, _PRIME) for _ in range(2))
            self._unknowns[key] = first, second if varies else first
        return self._unknowns[key]

    def of(self, value: Value) -> _Residues:
        if value.number is not None:
            return self._of_number(value.number)
        return self.known.get(value) or self.unknown(value, varies=not _is_per_row(value))

    def _of_number(self, value: Any) -> _Residues:
        if not value or isinstance(value, complex) or not math.isfinite(value):
            return self.unknown(repr(value), varies=False)
        size = _residue(Fraction(abs(value)))
        return self._negated((size, size)) if value < 0 else (size, size)

    def _negated(self, x: _Residues) -> _Residues:
        return _times(x, self.unknown("minus", varies=False))

    def evaluate(self, results: tuple[Scalar, ...]) -> list[_Residues]:
        found: dict[Scalar, _Residues] = {}
        for node in topological(results):
            found[node] = self._step(node, [found[arg] for arg in node._args])
        return [found[result] for result in results]

    def _step(self, node: Scalar, args: list[_Residues]) -> _Residues:
        if node._op == "input":
            return self.of(node._detail)
        if node._op in ("literal", "number"):
            return self._of_number(node._detail)
        if node.dtype.is_floating_point:
            match node._op:
                case "same" | "detach":
                    return args[0]
                case "neg":
                    return self._negated(args[0])
                case "mul":
                    return _times(*args)
                case "add" | "sub":
                    (a, b), other = args
                    c, d = self._negated(other) if node._op == "sub" else other
                    return (a + c) % _PRIME, (b + d) % _PRIME
        return self.unknown((node._op, node.dtype, *args), varies=any(a != b for a, b in args))


def _times(x: _Residues, y: _Residues) -> _Residues:
    return x[0] * y[0] % _PRIME, x[1] * y[1] % _PRIME


def _is_per_row(value: Value) -> bool:
    return value.spec.shape[-1:] in ((), (1,))


class _Scaling(Builder):
    def __init__(self) -> None:
        super().__init__()
        self._algebra = _Algebra()
        self._per_row: dict[tuple[object, int], Value] = {}  # by dtype and residue
        self._products: dict[object, list[tuple[int, Value]]] = defaultdict(list)
        self._needs: dict[Value, int] = defaultdict(int)  # backward passes, one bit for each

    def emit(
        self, op: Op, inputs: Sequence[Any], attributes: Attributes, specs: Sequence[Spec] = ()
    ) -> tuple[Value, ...]:
        outputs = self._emit(op, inputs, attributes, specs)
        needs = functools.reduce(
            operator.or_, map(self._needs.__getitem__, inputs), 1 << abs(self.backward)
        )
        for output in outputs:
            self._needs.setdefault(output, needs)
        return outputs

    def _emit(
        self, op: Op, inputs: Sequence[Any], attributes: Attributes, specs: Sequence[Spec]
    ) -> tuple[Value, ...]:
        algebra = self._algebra
        for x in filter(None, inputs):
            if _is_per_row(x):
                self._per_row.setdefault((x.spec.dtype, algebra.of(x)[0]), x)
        if self.backward and _is_product(op, inputs, attributes):
            turn = inputs[0].made_by(primitives.permute)
            if turn and turn.attributes["order"] == (1, 0):
                return (self._sum_rows(op, inputs, attributes, specs, turn.inputs[0]),)
            return (self._map_rows(op, inputs, attributes, specs),)
        outputs = super().emit(op, inputs, attributes, specs)
        if op is primitives.expand:
            algebra.known[outputs[0]] = algebra.of(inputs[0])
        elif self.backward and _pads_rows(op, inputs, attributes):
            self._note_linear(outputs[0], *self._kind(op, inputs, attributes, 1))
        elif self.backward and is_elementwise(op):
            scalars = [x and Scalar("input", x.spec.dtype, detail=x) for x in inputs]
            results = op._evaluate(loops.over((), ()), scalars, attributes)
            algebra.known.update(zip(outputs, algebra.evaluate(results)))
        return outputs

    def _split(self, rows: Value) -> tuple[int, object]:
        """The scale of the rows, and what they are multiples of."""
        size, other = self._algebra.of(rows)
        return size, (rows.spec.shape, other * pow(size, -1, _PRIME) % _PRIME)

    def _kind(
        self, op: Op, inputs: Sequence[Any], attributes: Attributes, position: int
    ) -> tuple[int, object]:
        """The same for a call that maps each row of the input at `position` linearly."""
        size, direction = self._split(inputs[position])
        return size, (op, direction, inputs[1 - position], exact(tuple(attributes.items())))

    def _note_linear(self, result: Value, size: int, kind: object) -> None:
        unit = self._algebra.unknown(kind, varies=not _is_per_row(result))
        self._algebra.known[result] = _times(unit, (size, size))

    def _map_rows(self, op: Op, inputs: Sequence[Any], attributes: Attributes, specs: Any) -> Value:
        """`a @ b`, in which each row of `a` takes its scale with it."""
        size, kind = self._kind(op, inputs, attributes, 0)
        for inverse, earlier in self._products[kind][:_MOST_EARLIER]:
            if scaled := self._scaled(earlier, size * inverse % _PRIME, self._per_row):
                return scaled
        (product,) = super().emit(op, inputs, attributes, specs)
        self._products[kind].append((pow(size, -1, _PRIME), product))
        self._note_linear(product, size, kind)
        return product

    def _sum_rows(
        self, op: Op, inputs: Sequence[Any], attributes: Attributes, specs: Any, a: Value
    ) -> Value:
        """`a.T @ b`, a sum over rows in which it does not matter which side a row's scale is on."""
        (a_size, left), (b_size, right) = self._split(a), self._split(inputs[1])
        size, settings = (
            a_size * b_size % _PRIME,
            (op, a.spec.dtype, self.backward, *attributes.items()),
        )
        for sides, order in ((left, right), None), ((right, left), (1, 0)):
            for inverse, earlier in self._products[sides, settings][:_MOST_EARLIER]:
                if scaled := self._scaled(earlier, size * inverse % _PRIME, {}):
                    return self.call(primitives.permute, scaled, order=order) if order else scaled
        (product,) = super().emit(op, inputs, attributes, specs)
        self._products[(left, right), settings].append((pow(size, -1, _PRIME), product))
        return product

    def _scaled(self, x: Value, ratio: int, per_row: dict[Any, Value]) -> Value | None:
        """`x` times what has this residue: a small number, one of `per_row`, or both."""
        for factor, inverse in _FACTORS:
            rest = ratio * inverse % _PRIME
            by = per_row.get((x.spec.dtype, rest))
            if rest == 1 or (
                by and self._follows(by, x) and _broadcasts(by.spec.shape, x.spec.shape)
            ):
                x = x if rest == 1 else self.call(scale, x, by)
                return x if factor == 1 else self.call(scale, x, number(factor, x.spec))
        return None

    def _follows(self, by: Value, product: Value) -> bool:
        """Whether `by` is computed from the derivative that `product` is a part of."""
        earlier = product.call.backward if product.call else 0
        return earlier != self.backward and (earlier < 0 or bool(self._needs[by] >> earlier & 1))


def _broadcasts(shape: Sequence[int], target: Sequence[int]) -> bool:
    pairs = zip(reversed(shape), reversed(target))
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)


def _is_product(op: Op, inputs: Sequence[Any], attributes: Attributes) -> bool:
    return holds(op._is_product, inputs, attributes) and inputs[0].spec.dtype.is_floating_point


def _pads_rows(op: Op, inputs: Sequence[Any], attributes: Attributes) -> bool:
    """Whether it pastes columns onto zeros, as the gradient of a slice does."""
    if op is not primitives.slice_scatter or attributes["dim"] != inputs[0].spec.ndim - 1:
        return False
    base = inputs[0].made_by(primitives.expand)
    return bool(base and base.inputs[0].number == 0 and inputs[0].spec.dtype.is_floating_point)
