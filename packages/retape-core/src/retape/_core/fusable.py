"""Ops that are one scalar function, which gives them their shape rule, kernels and derivatives."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeGuard

from retape._codegen import loops
from retape._codegen.derivatives import pull_back
from retape._codegen.program import Program, linearize
from retape._codegen.scalar import Over, Scalar, as_tuple, topological, widened
from retape._core.keys import exact_items, remember
from retape._core.op import Attributes, Op
from retape._core.rules import Rule, Source
from retape._runtime import layout
from retape._runtime.buffer import Buffer
from retape._runtime.dtypes import Number, any_half
from retape._runtime.layout import Shape
from retape._runtime.plan import Plan
from retape._runtime.spec import Spec

_Order = Callable[..., Sequence[int] | None]


class _Traced(NamedTuple):
    """An elementwise function's results, and what `linearize` makes of them if they are real."""

    results: tuple[Scalar, ...]
    program: Program | None = None
    positions: Sequence[int] = ()
    numbers: Sequence[Number] = ()


class Fusable(Op):
    """`function(over, *scalars, **attributes)` is applied along the attribute `dims`, if any.

    `order(*specs, **attributes)` may give the memory order of full-sized outputs, which otherwise
    follows the inputs'. An input with no gradient rule gets one by differentiating `function`.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        signature: inspect.Signature,
        *,
        outputs: Sequence[str],
        reduces: bool,
        order: _Order | None = None,
    ) -> None:
        super().__init__(self._output_specs, outputs=outputs, signature=signature)
        self.name, self.__doc__, self.__module__ = name, function.__doc__, function.__module__
        self._function, self._reduces, self._order = function, reduces, order
        self._derivatives: dict[tuple[int, tuple[int, ...]], Fusable] = {}
        self._programs: dict[tuple[Any, ...], _Traced] = {}
        self.planner()(self._plan)

    def _evaluate(self, over: Over, values: Sequence[Any], attributes: Attributes) -> Any:
        attributes = {name: value for name, value in attributes.items() if name != "dims"}
        try:
            results = as_tuple(self._function(over, *values, **attributes))
        except (NotImplementedError, TypeError) as error:  # names a primitive, not this op
            raise type(error)(f"{self.name}: {str(error).split(': ', 1)[-1]}") from error
        if self._takes_half or not any_half(values):
            return results
        # Those results round at each step, and serve only to tell the dtypes.
        wide = self._function(over, *(x if x is None else widened(x) for x in values), **attributes)
        return tuple(x.to(rounded.dtype) for x, rounded in zip(as_tuple(wide), results))

    def _plans_half(self, device_type: str) -> bool:
        return self._takes_half or self._planner_for(device_type) == self._plan

    def _output_specs(self, *specs: Spec | None, **attributes: Any) -> tuple[Spec, ...]:
        given = [spec for spec in specs if spec is not None]
        shape = layout.broadcast_shapes(self.name, [spec.shape for spec in given])
        dims = attributes.get("dims", ())
        if self._reduces:
            values = [spec and loops.element(spec, len(shape), dims) for spec in specs]
            results = self._evaluate(loops.over(shape, dims), values, attributes)
        else:
            results = self._traced(specs, attributes).results
        order = self._order(*specs, **attributes) if self._order else _inherited_order(shape, given)
        collapsed = tuple(1 if dim in dims else size for dim, size in enumerate(shape))
        return tuple(
            given[0].like(shape, dtype=result.dtype, order=order)
            if result._varies or not dims
            else given[0].like(collapsed, dtype=result.dtype)
            for result in results
        )

    def _plan(self, plan: Plan, *buffers: Buffer, **attributes: Any) -> None:
        inputs, outputs = buffers[: -len(self._outputs)], buffers[-len(self._outputs) :]
        if not self._reduces and _are_distinct(inputs):
            _, program, positions, numbers = self._traced(inputs, attributes)
            if program and outputs[0].numel:
                used = [inputs[at] for at in positions]
                loop = loops.loop_of(program, numbers, used, outputs, outputs[0].shape)
                plan._backend.launch_loop(plan, loop)
                return
        plan.reduce(
            lambda over, *values: self._evaluate(over, values, attributes),
            inputs,
            outputs,
            dims=attributes.get("dims", ()),
        )

    def _traced(self, inputs: Sequence[Spec | Buffer | None], attributes: Attributes) -> _Traced:
        """An elementwise function, which is the same for all shapes."""
        kinds = [x and x.dtype for x in inputs]
        if (found := self._programs.get(key := (*kinds, *exact_items(attributes)))) is None:
            values = [x and Scalar("input", x, detail=at) for at, x in enumerate(kinds)]
            results = self._evaluate(loops.over((), ()), values, attributes)
            found = _Traced(results)
            if not any(x.dtype.is_complex for x in topological(results)):
                found = _Traced(results, *linearize(results, {}))
            remember(self._programs, key, found)
        return found

    def _default_rule(self, positions: tuple[int, ...]) -> Rule:
        def rule(inputs: Any, grads: Any, wanted: Any, attributes: Attributes) -> list[Any]:
            chosen = tuple(position for position, want in zip(positions, wanted) if want)
            results = self._derivative(len(inputs), chosen)(*inputs, *grads, **attributes)
            found = dict(zip(chosen, as_tuple(results)))
            if dims := attributes.get("dims"):
                shapes = [x.shape for x in inputs if x is not None]
                shape = layout.broadcast_shapes(self.name, shapes)
                for position, grad in found.items():
                    # An input that varies along `dims` gets one term per element, even when the
                    # terms are all equal, and the engine sums those that it was broadcast to.
                    varies = loops.element(inputs[position], len(shape), dims)._varies
                    if varies and grad.shape != shape:
                        found[position] = grad.expand(shape)
            return [found.get(position) for position in positions]

        everything = slice(None)
        sources = Source.INPUT, Source.GRAD, Source.WANTED, Source.ATTRIBUTES
        return Rule(rule, positions, True, tuple((source, everything) for source in sources))

    def _derivative(self, count: int, positions: tuple[int, ...]) -> Fusable:
        """The op from `count` inputs and the outputs' gradients to some inputs' gradients."""

        def derivative(over: Over, *values: Scalar | None, **attributes: Any) -> tuple[Scalar, ...]:
            # A copy of each input keeps its gradient apart if one scalar is passed twice.
            inputs = [x if x is None else Scalar("same", x.dtype, (x,)) for x in values[:count]]
            results = self._evaluate(over, inputs, attributes)
            chosen = [inputs[position] for position in positions]
            return pull_back(over, results, values[count:], chosen, reduces=self._reduces)

        if (count, positions) not in self._derivatives:
            derivative.__module__ = self.__module__
            self._derivatives[count, positions] = Fusable(
                f"{self.name}_d{'_'.join(map(str, positions))}",
                derivative,
                _without_over(inspect.signature(derivative)),
                outputs=[f"out{position}" for position in positions],
                reduces=self._reduces,
            )
            self._derivatives[count, positions]._takes_complex = self._takes_complex
            self._derivatives[count, positions]._takes_half = True  # `_evaluate` widens for it
        return self._derivatives[count, positions]


def is_elementwise(op: object) -> TypeGuard[Fusable]:
    return isinstance(op, Fusable) and not op._reduces


def _are_distinct(inputs: Sequence[Buffer | None]) -> bool:
    """Otherwise a kernel of their own reads the same ones only once."""
    slots = [x._slot for x in inputs if x]
    return len(set(slots)) == len(slots)


def _inherited_order(shape: Shape, specs: Sequence[Spec]) -> Shape | None:
    if all(spec.shape == shape and spec.is_dense() for spec in specs):
        return None
    strides = [layout.broadcast_strides(spec.shape, spec.strides, shape) for spec in specs]
    return layout.memory_order(shape, strides)


def _without_over(signature: inspect.Signature) -> inspect.Signature:
    return signature.replace(parameters=list(signature.parameters.values())[1:])


def elementwise(
    *, outputs: Sequence[str] = ("out",), order: _Order | None = None
) -> Callable[[Callable[..., Any]], Fusable]:
    """Declare an op by `function(*scalars, **attributes)`. Its inputs broadcast."""

    def declare(function: Callable[..., Any]) -> Fusable:
        @functools.wraps(function)
        def ignoring_over(over: Over, *values: Scalar, **attributes: Any) -> Any:
            return function(*values, **attributes)

        signature = inspect.signature(function)
        return Fusable(
            function.__name__, ignoring_over, signature, outputs=outputs, reduces=False, order=order
        )

    return declare


def reduction(
    *, outputs: Sequence[str] = ("out",), order: _Order | None = None
) -> Callable[[Callable[..., Any]], Fusable]:
    """Declare an op by `function(over, *scalars, **attributes)`, where `over` reduces.

    The op takes one more attribute, the sorted tuple `dims`. Its inputs broadcast, and an output
    that does not vary along `dims` has size 1 there.
    """

    def declare(function: Callable[..., Any]) -> Fusable:
        signature = _without_over(inspect.signature(function))
        dims = inspect.Parameter("dims", inspect.Parameter.KEYWORD_ONLY)
        signature = signature.replace(parameters=[*signature.parameters.values(), dims])
        return Fusable(
            function.__name__, function, signature, outputs=outputs, reduces=True, order=order
        )

    return declare
