"""Common subexpression elimination: removes work that is done twice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from retape._compiler.ir import Builder, Graph, Value
from retape._core.effects import Effect
from retape._core.keys import exact
from retape._core.op import Attributes, Op
from retape._runtime.spec import Spec


class CseBuilder(Builder):
    """Answers a repeated call with the first one's outputs."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: dict[Any, tuple[Value, ...]] = {}

    def emit(
        self, op: Op, inputs: Sequence[Any], attributes: Attributes, specs: Sequence[Spec] = ()
    ) -> tuple[Value, ...]:
        key = (op, *map(_identity, inputs), *attributes, *map(exact, attributes.values()))
        if key not in self._seen or isinstance(op, Effect):
            self._seen[key] = super().emit(op, inputs, attributes, specs)
        return self._seen[key]


def _identity(value: Value | None) -> object:
    return value if value is None or value.number is None else (value.spec, exact(value.number))


def eliminate_common_subexpressions(graph: Graph) -> Graph:
    return CseBuilder().rebuild(graph)
