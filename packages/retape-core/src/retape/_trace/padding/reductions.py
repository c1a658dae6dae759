"""Makes any reducing scalar function leave out the padding."""

from __future__ import annotations

import functools
import inspect
from typing import Any

from retape._codegen import scalar as s
from retape._codegen.scalar import Count, Over, Scalar, topological
from retape._core.fusable import Fusable
from retape._runtime import dtypes
from retape._runtime.layout import Shape
from retape._runtime.spec import Spec
from retape._trace.recorder import UntraceableError


class _OverReal(Over):
    """Counts the real elements. Only if the padding is outermost do those keep their positions."""

    def __init__(self, over: Over, real: Scalar, keeps_positions: bool) -> None:
        self._over, self._deviations = over, {}
        self.size: Any = Count(over.sum(real.to(dtypes.int64)))
        if keeps_positions:
            self.position = over.position

    def __getattr__(self, name: str) -> Any:
        raise UntraceableError(f"a reduction along a size that changes reads `over.{name}`")

    def first(self, x: Scalar) -> Scalar:
        return self._over.first(x)


def _leaving_out_padding(results: tuple[Scalar, ...], real: Scalar) -> tuple[Scalar, ...]:
    """This comes last, since a derivative's meaning depends on which of its scalars vary."""
    made: dict[Scalar, Scalar] = {}
    for node in topological(results):
        args = tuple(made[arg] for arg in node._args)
        if node._op == "reduce":
            args = (s.where(real, args[0], Scalar.of(node._detail[0], node.dtype)),)
        twin = Scalar(node._op, node.dtype, args, node._detail, node._varies)
        made[node] = twin if args else node
    return tuple(made[result] for result in results)


@functools.cache
def over_real(op: Fusable, keeps_positions: bool) -> Fusable:
    """The reduction with one more input, which tells the real elements."""

    def function(over: Over, real: Scalar, *values: Scalar, **attributes: Any) -> Any:
        results = op._evaluate(_OverReal(over, real, keeps_positions), values, attributes)
        return _leaving_out_padding(results, real)

    def order(real: Spec, *specs: Spec | None, **attributes: Any) -> Shape:
        return max(op._infer(specs, attributes), key=lambda spec: spec.numel).order

    name = f"{op.name}_of_real{'_in_order' * keeps_positions}"
    signature = inspect.signature(functools.partial(function, None))  # type: ignore[arg-type]
    twin = Fusable(name, function, signature, outputs=op._outputs, reduces=True, order=order)
    twin._takes_complex, twin._takes_half = op._takes_complex, True  # `_evaluate` widens for it
    twin.padding(lambda padding, *inputs, **attributes: twin(*inputs, **attributes))
    return twin
