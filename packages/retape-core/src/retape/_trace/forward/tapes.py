"""A backward pass's tape as a graph, in which each pass over it is still one call."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from retape._compiler.ir import Builder, Graph, Value
from retape._compiler.passes.algebra import number
from retape._core import primitives
from retape._core.tape import Node
from retape._core.tensor import Edge, Tensor
from retape._runtime import dtypes
from retape._runtime.spec import Spec
from retape._trace.deferred_pass import DeferredPass, Seed
from retape._trace.recorder import UntraceableError

if TYPE_CHECKING:
    from retape._trace.backward import Tape

_FEWEST_ROWS, _MOST_COLUMNS = 64, 128
_DTYPES = dtypes.float32, dtypes.float64


@dataclasses.dataclass(frozen=True, eq=False)
class Pass:
    """The op of a pass. Its inputs are so many `roots`, a seed for each, and then its goals.

    It is `by_points` if the goals may be a batch of points, each with a few coordinates.
    """

    roots: int
    by_points: bool


@dataclasses.dataclass(frozen=True, eq=False)
class TapeGraph:
    """The op of a deferred pass, which is the last call of `graph`.

    The graph's outputs stand for the operands, and its inputs are the tape's leaves. Its other
    calls are those that made the tape, and they are only to be differentiated: what no rule reads
    has not been kept. `passes` counts those that are by points.
    """

    graph: Graph
    passes: int


def graph_of(tape: Tape, goals: Sequence[Edge]) -> TapeGraph | None:
    """None unless the tape has only plain nodes, and some pass over it is by points."""
    if tape.levels or not goals or not (tape.earlier or tape.retains):
        return None
    try:
        return _Reader(tape).read(goals)
    except (UntraceableError, RuntimeError):
        return None


class _Reader(Builder):
    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self._tape, self._values = tape, dict[Edge, Value]()
        self._operands: dict[int, Value] = {}  # by id

    def read(self, goals: Sequence[Edge]) -> TapeGraph | None:
        for node in self._tape.nodes:
            if type(node) is Node:
                outputs = self._read_op(node)
            elif type(node) is DeferredPass and node.arguments and not node.expanded:
                outputs = self._read_pass(node.arguments.seeds, node.arguments.goals)
            else:
                raise UntraceableError(f"it has a node for {node.title}")
            self._values.update(zip(zip(itertools.repeat(node), itertools.count()), outputs))
        self._read_pass(self._tape.seeds, goals)
        passes = sum(isinstance(call.op, Pass) and call.op.by_points for call in self.calls)
        leaves = [x for x in self._values.values() if x.call is None]
        operands = [self._operands[id(x)] for x in self._tape.operands]
        graph = Graph(leaves, self.calls, [(x, x.spec) for x in operands])
        return TapeGraph(graph, passes) if passes else None

    def _at(self, edge: Edge | None, spec: Spec) -> Value:
        value = self._values.setdefault(edge, Value(spec)) if edge else Value(spec)
        if value.spec.like() is not spec.like() or (edge and spec.dtype not in _DTYPES):
            raise UntraceableError(f"a gradient is of {spec}")
        return value

    def _read_op(self, node: Node) -> Sequence[Value]:
        inputs = [spec and self._at(edge, spec) for edge, spec in zip(node.edges, node.input_specs)]
        outputs = self.emit(node.op, inputs, node.attributes)
        for at, saved in node.saved.items():
            self._operands[id(saved)] = inputs[at] if at >= 0 else outputs[~at]  # type: ignore[assignment]
        return outputs

    def _read_pass(self, seeds: Sequence[Seed], goals: Sequence[Edge]) -> Sequence[Value]:
        roots, gradients = [self._at(edge, spec) for edge, spec, _ in seeds], list[Any]()
        for _, spec, x in seeds:
            if isinstance(x, Tensor):
                gradients.append(self._operands.setdefault(id(x), self._at(x._edge, x._spec)))
            else:
                one = number(x, spec)
                gradients.append(self.call(primitives.expand, one, shape=tuple(spec.shape)))
        if not all(goal in self._values for goal in goals):
            raise UntraceableError("a goal is behind its nodes")
        points = [self._values[goal] for goal in goals]
        op: Any = Pass(len(roots), _are_points([x.spec for x in points]))
        specs = [x.spec.like() for x in points]
        return self.emit(op, [*roots, *gradients, *points], {}, specs)


def _are_points(specs: Sequence[Spec]) -> bool:
    rows = {spec.shape[0] if spec.ndim in (1, 2) else 0 for spec in specs}
    count = rows.pop()
    columns = sum(spec.numel for spec in specs) // max(count, 1)
    return not rows and count >= _FEWEST_ROWS and 0 < columns <= _MOST_COLUMNS
