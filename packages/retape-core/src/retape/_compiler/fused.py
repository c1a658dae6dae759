"""Several ops as one kernel: their scalar functions composed, perhaps after one heavy op."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from retape._codegen import loops
from retape._codegen.scalar import Over, Scalar
from retape._compiler.ir import Call, Value
from retape._runtime.buffer import Buffer
from retape._runtime.plan import Epilogue, Plan
from retape._runtime.statistics import Statistics


@dataclass(frozen=True, eq=False)
class Fused:
    """`body` runs along `dims` of one shape, or as the epilogue of `head`.

    With both, the head's result is the first output, and the head may sum its deviations.
    As an op, its inputs are the head's and then `operands`, and its outputs are `results`.
    """

    head: Call | None
    body: Sequence[Call]
    operands: Sequence[Value]
    results: Sequence[Value]
    dims: tuple[int, ...]

    @property
    def members(self) -> list[Call]:
        return [self.head, *self.body] if self.head else list(self.body)

    @property
    def name(self) -> str:
        names = list(dict.fromkeys(call.op.name for call in self.members))
        return "+".join(names if len(names) <= 4 else [*names[:4], "..."])

    def _add_to(self, plan: Plan, inputs: Any, outputs: Any, attributes: object) -> None:
        head = self.head
        if head is None:
            plan.reduce(self._compose, inputs, outputs, dims=self.dims)
            return

        if self.dims:
            self._plan_with_statistics(plan, inputs, outputs)
            return

        def finish(result: Scalar, *values: Scalar) -> tuple[Scalar, ...]:
            return self._compose(loops.over((), ()), *values, result.to(outputs[0].dtype))

        own, rest = inputs[: len(head.inputs)], inputs[len(head.inputs) :]
        operands: list[Buffer] = [buffer.expand(outputs[0].shape) for buffer in rest]
        self._plan_head(plan, own, Epilogue(finish, tuple(operands), tuple(outputs)))

    def _plan_head(self, plan: Plan, inputs: Sequence[Buffer], epilogue: Epilogue) -> None:
        head: Any = self.head
        head.op._planner_for(plan.device_type).function(plan, *inputs, epilogue, **head.attributes)

    def _plan_with_statistics(self, plan: Plan, inputs: Any, outputs: Any) -> None:
        def normalize(over: Over, x: Scalar, *values: Scalar) -> tuple[Scalar, ...]:
            if totals:
                over._deviations[x] = values[0], values[1]
            return self._compose(over, *values[len(totals) :], x)[1:]

        result, count = outputs[0], len(inputs) - len(self.operands)
        statistics = Statistics._along(self.dims, result)
        self._plan_head(
            plan, inputs[:count], replace(Epilogue.storing(result), statistics=statistics)
        )
        totals = statistics._totals(plan, result)
        operands = result._for_reading(), *totals, *inputs[count:]
        plan.reduce(normalize, operands, outputs[1:], dims=self.dims)

    def _compose(self, over: Over, *values: Scalar) -> tuple[Scalar, ...]:
        known = dict(zip([*self.operands, *(self.head.outputs if self.head else ())], values))

        def scalar(x: Value) -> Scalar:
            return known[x] if x.number is None else Scalar.of(x.number, x.spec.dtype)

        for call in self.body:
            inputs = [x and scalar(x) for x in call.inputs]
            results = call.op._evaluate(over, inputs, call.attributes)
            known.update(zip(call.outputs, map(self._spread, results, call.outputs)))
        return tuple(known[value] for value in self.results)

    def _spread(self, x: Scalar, value: Value) -> Scalar:
        """A full-sized value counts as varying along `dims` even if it is the same all along."""
        full = any(value.spec.shape[dim] != 1 for dim in self.dims)
        return Scalar("cast", x.dtype, (x,), varies=True) if full and not x._varies else x
