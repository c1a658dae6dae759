"""Ops' gradient rules as small graphs, with which a graph is differentiated in either direction."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from retape._codegen import scalar as s
from retape._codegen.scalar import Scalar
from retape._compiler.ir import Builder, Call, Graph, Value, ancestry
from retape._compiler.passes.algebra import number, rewritten
from retape._compiler.passes.cse import CseBuilder
from retape._compiler.passes.rows import is_product
from retape._core import primitives
from retape._core.fusable import elementwise, is_elementwise
from retape._core.keys import exact_items
from retape._core.op import Attributes, Inputs, Op, View
from retape._core.state import GradMode, autocasting, intercepted, transformed
from retape._core.tape import node_of
from retape._core.tensor import Tensor
from retape._runtime.spec import Spec
from retape._trace.recorder import Recorder, UntraceableError, uncollected
from retape.autograd._engine import walk

TANGENT = -1
"""`Call.backward` of the calls that forward propagation makes."""


@elementwise()
def times_slope(tangent: Scalar, slope: Scalar) -> Scalar:
    """Zero beats infinity, as in a backward pass, which meets `sqrt(relu(x))` from the outside."""
    return s.where((tangent == 0) | (slope == 0), 0, tangent * slope)


times_slope.gradients(
    tangent=lambda grad, slope: times_slope(grad, slope),
    slope=lambda grad, tangent: times_slope(grad, tangent),
)


def number_in(value: Value) -> Any:
    """The number that fills `value`, if it is known to hold only one."""
    return value._root.number


def is_linear(call: Call, position: int) -> bool:
    """Whether a call is known to be linear in this input."""
    if call.op is primitives.slice_scatter:
        return position == 1 and number_in(call.inputs[0]) == 0
    sums_or_scales = call.op in (primitives.unbroadcast, times_slope) or is_product(call)
    return sums_or_scales or (isinstance(call.op, View) and not call.op.retyped)


class _Pullback(NamedTuple):
    """From a call's inputs, its outputs and some of their gradients, to the `reached` inputs'."""

    graph: Graph
    reached: list[int]
    detaches: bool


class _RuleRecorder(Recorder):
    """Notices when a rule hides a dependence from the tape, which a graph has no way to say."""

    def __init__(self) -> None:
        super().__init__()
        self.detaches = False
        self._varying: set[Value] = set()

    def variables(self, values: Sequence[Value | None]) -> list[Any]:
        return [x and self._variable(x.spec) for x in values]

    def _variable(self, spec: Spec) -> Tensor:
        x = self.input(spec)
        if spec.dtype.is_floating_point:
            self._varying.add(self.read(x.requires_grad_()))
        return x

    def call(
        self, op: Op, inputs: Inputs, attributes: Attributes, targets: tuple[Tensor, ...]
    ) -> Sequence[Tensor]:
        varying = [x for x in inputs if x is not None and self.read(x) in self._varying]
        self.detaches |= not all(x._requires_grad for x in varying)
        outputs = super().call(op, inputs, attributes, targets)
        if varying:
            self._varying.update(self.read(x) for x in outputs if x.is_floating_point())
        return outputs


class _Rewriting(Builder):
    """Applies ops' rewrites, which may give products for `is_linear` to see. A product stays."""

    def emit(
        self, op: Op, inputs: Sequence[Any], attributes: Attributes, specs: Sequence[Spec] = ()
    ) -> tuple[Value, ...]:
        better = None if op._is_product else rewritten(self, op, inputs, attributes)
        return better or super().emit(op, inputs, attributes, specs)


def _trace_pullback(call: Call, seeds: Sequence[Value | None], wanted: Sequence[bool]) -> _Pullback:
    recorder = _RuleRecorder()
    with uncollected(), intercepted(recorder), GradMode(True), transformed(None), autocasting(None):
        inputs, outputs, given = map(recorder.variables, (call.inputs, call.outputs, seeds))
        edges = [None if x is None else x._gradient_edge() for x in inputs]
        (node := node_of(call.op, inputs, call.attributes, edges)).attach(outputs)
        starts = [((node, index), x) for index, x in enumerate(given) if x is not None]
        goals = {edge for edge, want in zip(edges, wanted) if edge and want}
        found: dict[Any, Any] = walk(starts, [node], goals, release=None, hooks=False)
    grads = {at: x for at, edge in enumerate(edges) if isinstance(x := found.get(edge), Tensor)}
    graph = recorder.graph([(x, x._spec) for x in grads.values()])
    return _Pullback(_Rewriting().rebuild(graph), list(grads), recorder.detaches)


class Differentiator(CseBuilder):
    """Emits derivatives of calls. It shares their calls, and leaves the user's as they are."""

    def __init__(self, pullbacks: dict[Any, _Pullback]) -> None:
        super().__init__()
        self.pullbacks = pullbacks
        self._probes: dict[Value, Value] = {}

    def emit(
        self, op: Op, inputs: Sequence[Any], attributes: Attributes, specs: Sequence[Spec] = ()
    ) -> tuple[Value, ...]:
        # Two calls on a tape may have read one weight before and after a write through `.data`.
        return (CseBuilder if self.backward else Builder).emit(self, op, inputs, attributes, specs)

    def filled(self, like: Spec, value: Any) -> Value:
        return self.expanded(number(value, like), like.shape)

    def expanded(self, x: Value, shape: Sequence[int]) -> Value:
        same = x.spec.shape == shape
        return x if same else self.call(primitives.expand, x, shape=tuple(shape))

    def plus(self, x: Value | None, y: Value | None) -> Any:
        """A sum in which None is zero."""
        return self.call(primitives.add, x, y) if x and y else x or y

    # Reverse mode

    def pull(
        self, call: Call, seeds: Sequence[Value | None], wanted: Sequence[bool]
    ) -> dict[int, Value]:
        """The gradients of a call's `wanted` inputs by position, leaving out the zero ones."""
        operands = *call.inputs, *call.outputs, *seeds
        key = call.op, *(x and x.spec for x in operands), *exact_items(call.attributes), *wanted
        if key not in self.pullbacks:
            self.pullbacks[key] = _trace_pullback(call, seeds, wanted)
        graph, reached, detaches = self.pullbacks[key]
        if graph.writes or (detaches and self.backward == TANGENT):
            raise UntraceableError(f"the gradient rule of {call.op.name} is not plain calls")
        made = dict(zip(graph.inputs, filter(None, operands)))
        for inner in graph.calls:
            self.copy_call(inner, made)
        return {at: made.get(x, x) for at, (x, _) in zip(reached, graph.outputs)}

    def pull_into(self, totals: dict[Value, Value], call: Call, active: Container[Any]) -> None:
        """Hand the gradients in `totals` on from a call's outputs to its `active` inputs."""
        seeds, wanted = [*map(totals.get, call.outputs)], [x in active for x in call.inputs]
        if any(seeds) and any(wanted):
            for at, grad in self.pull(call, seeds, wanted).items():
                totals[call.inputs[at]] = self.plus(totals.get(call.inputs[at]), grad)

    def pull_back(self, seeds: dict[Value, Value], goals: Sequence[Value]) -> list[Value | None]:
        """The gradients of `goals`, given those of some values that come from them."""
        calls, active, totals = ancestry(seeds)[0], set(goals), dict(seeds)
        for call in calls:
            if not active.isdisjoint(call.inputs):
                active.update(x for x in call.outputs if x.spec.dtype.is_floating_point)
        for call in reversed(calls):
            self.pull_into(totals, call, active)
        return [*map(totals.get, goals)]

    # Forward mode

    def push(self, call: Call, position: int, tangent: Value) -> Sequence[Value | None]:
        """The tangents of a call's outputs that come from one input's."""
        if call.op is times_slope and position == 1:
            return [self._product(call.inputs[0], tangent)]
        if is_linear(call, position):
            inputs = [tangent if at == position else x for at, x in enumerate(call.inputs)]
            return self.emit(call.op, inputs, call.attributes)
        wanted = [at == position for at in range(len(call.inputs))]
        floats = [x if x.spec.dtype.is_floating_point else None for x in call.outputs]
        dtypes = {x.spec.dtype for x in filter(None, floats)}
        if is_elementwise(call.op) and dtypes == {tangent.spec.dtype}:
            return [y and self._push_elementwise(call, wanted, y, tangent) for y in floats]
        # A pullback is linear in its seeds, and its own pullback is the pushforward.
        probes = [y and self._probe(y) for y in floats]
        if not any(probes) or (pulled := self.pull(call, probes, wanted).get(position)) is None:
            return [None] * len(floats)
        found = iter(self.pull_back({pulled: tangent}, [*filter(None, probes)]))
        return [x and next(found) for x in probes]

    def _product(self, x: Value, y: Value) -> Value:
        """Of two tangents. Slopes come last, so that a sum of such products can share them."""
        if call := y.made_by(times_slope):
            x, y = self._product(x, call.inputs[0]), call.inputs[1]
        return self.call(times_slope, x, y)

    def _probe(self, like: Value) -> Value:
        """Zeros that are the same as no others."""
        if like not in self._probes:
            zero, shape = number(0.0, like.spec), {"shape": tuple(like.spec.shape)}
            (self._probes[like],) = Builder.emit(self, primitives.expand, [zero], shape)
        return self._probes[like]

    def _push_elementwise(
        self, call: Call, wanted: list[bool], output: Value, tangent: Value
    ) -> Value | None:
        """Its Jacobian is diagonal, so the gradient of ones is a slope for all tangents."""
        shape, position = output.spec.shape, wanted.index(True)
        inputs = [self.expanded(x, shape) if want else x for x, want in zip(call.inputs, wanted)]
        ones = [self.filled(x.spec, 1.0) if x is output else None for x in call.outputs]
        whole = Call(call.op, tuple(inputs), call.attributes, call.origin, call.outputs)
        if (slope := self.pull(whole, ones, wanted).get(position)) is None:
            return None
        scaled = tangent if number_in(slope) == 1 else self.call(times_slope, tangent, slope)
        return self.expanded(scaled, shape)
