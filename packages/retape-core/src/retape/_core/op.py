"""An op: a shape rule, gradient rules, and a planner for each device."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

from retape._codegen.scalar import as_tuple
from retape._core.keys import exact_items, remember
from retape._core.origins import is_library
from retape._core.planners import DensePlanner, EpiloguePlanner, PartsPlanner, plan_widened
from retape._core.rules import BackwardSpec, Rule, VjpRules
from retape._core.state import autocasting, state
from retape._core.tape import backward_spec_of, node_of
from retape._core.tensor import Edge, Tensor, ViewChain, ViewInfo, named_tuple, not_a_tensor, wrap
from retape._runtime import background, debug, meta
from retape._runtime.backend import Backend
from retape._runtime.buffer import Buffer
from retape._runtime.device import backend_of
from retape._runtime.dtypes import any_half, dtype
from retape._runtime.memory import Storage
from retape._runtime.plan import Plan
from retape._runtime.spec import ALIGNMENT, Spec

Inputs = Sequence[Tensor | None]
Attributes = dict[str, Any]
_F = TypeVar("_F", bound=Callable[..., Any])

_LONG_PATH = 16  # views of views. A path that cannot be shortened is tried again at twice that


_LinkedPlan = tuple[Callable[..., None], Sequence[tuple[Spec, Callable[[], Storage]]]]
"""A linked plan, and for each output its spec and a function that allocates it."""


class Op:
    """A function of tensors that can be planned, differentiated and traced.

    Inputs are positional, and are tensors or None. Attributes are keywords, and are hashable.
    An op never changes its inputs.
    """

    _updates_weights = False  # whether its targets are what every derivative so far has saved
    _has_pure_rules = True  # whether its gradient rules need to run only once for like arguments
    _takes_complex = _by_parts = _takes_half = False

    def __init__(
        self,
        shape_rule: Callable[..., Any],
        *,
        outputs: Sequence[str] = ("out",),
        updates: bool = False,
        signature: inspect.Signature | None = None,
    ) -> None:
        self.name: str = shape_rule.__name__
        self.__doc__, self.__module__ = shape_rule.__doc__, shape_rule.__module__
        self._shape_rule, self._outputs = shape_rule, tuple(outputs)
        self._updates = updates
        parameters = (signature or inspect.signature(shape_rule)).parameters.values()
        self._inputs: dict[str, int | slice] = {
            p.name: slice(index, None) if p.kind is p.VAR_POSITIONAL else index
            for index, p in enumerate(parameters)
            if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)
        }
        self._defaults = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
        self._rules = VjpRules(self)
        self._definition: Callable[..., Any] | None = None
        self._batching: Callable[..., Any] | None = None
        self._padding: Callable[..., Any] | None = None
        self._rewrites: list[Callable[..., Any]] = []
        self._is_product: Callable[..., bool] | None = None
        self._is_rowwise: Callable[..., bool] | None = None
        self._valid_indices: Callable[..., dict[int, Sequence[range]]] | None = None
        self._planners: dict[str | None, Callable[..., None]] = {}
        self._load_kernels: Callable[[str], object] = lambda device_type: None
        self._backward_specs: dict[tuple[bool, ...], BackwardSpec] = {}
        self._steps: dict[tuple[Any, ...], Any] = {}

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    # Declaring

    def gradient(
        self, *inputs: str, zeros: bool = False, depends_on: Sequence[str] = ()
    ) -> Callable[[_F], _F]:
        """Declare the rule for one input's gradient, or for several inputs' as a tuple.

        A rule calls ops, and returns None for a gradient that is zero. It gets what its
        parameters name, and nothing else is saved:

        - `grad`, the gradient of the first output, or `grad_<output>`. When an op has several
          floating-point outputs, those with a zero gradient arrive as None, or with `zeros` as
          tensors of zeros that take no memory;
        - any input, output or attribute, or `<input>_spec`;
        - `wanted`, which tells for each of `inputs` whether its gradient will be used.

        The engine broadcasts or sums the result to its input's shape, and casts it. The result also
        counts as computed from the inputs in `depends_on`, which are not saved: its derivative by
        one of them is zero, rather than an error that says the input is unused.
        """

        def declare(rule: _F) -> _F:
            self._rules.add(inputs, rule, zeros=zeros, depends_on=depends_on)
            self._backward_specs.clear()
            backward_spec_of.cache_clear()
            self._has_pure_rules &= is_library(getattr(rule, "func", rule).__module__)
            return rule

        return declare

    def gradients(self, **rules: Callable[..., Any]) -> None:
        """Declare one rule per input, as `gradient` does."""
        for name, rule in rules.items():
            self.gradient(name)(rule)

    def definition(self, function: _F) -> _F:
        """Declare this op in simpler ops, which then supply any gradient or device it lacks."""
        self._definition = function
        return function

    def batching(self, rule: _F) -> _F:
        """Declare `rule(batch, *inputs, **attributes)`, which serves all examples of a `vmap`.

        The inputs that are in the `Batch` have one more dimension, the first, and so must every
        output. Without a rule, `vmap` uses the op's definition, or else loops over the examples.
        """
        self._batching = rule
        return rule

    def padding(self, rule: _F) -> _F:
        """Declare `rule(padding, *inputs, **attributes)`, for graphs whose sizes change.

        A dimension whose size is in the `Padding` ends in elements that may hold anything. The rule
        gives outputs whose real elements do not depend on those, or None if it cannot.
        """
        self._padding = rule
        return rule

    def rewrite(self, rule: _F) -> _F:
        """Declare `rule(graph, *values, **attributes)`, which may replace a call in a graph.

        It returns None, or outputs of the same shapes and dtypes, made with `graph.call(op, ...)`.
        A value has a `spec`, and `made_by(op)` gives the call that made it, if that is of `op`.
        """
        self._rewrites.append(rule)
        return rule

    def is_product_if(self, test: _F) -> _F:
        """Declare `test(a, b, **attributes)`: whether, for these specs, this op is `a @ b` with a
        2-D `b`. Graphs then use the algebra of matrix products on it.
        """
        self._is_product = test
        return test

    def is_rowwise_if(self, test: _F) -> _F:
        """Declare `test(*specs, **attributes)`: whether each index along the first dimension of the
        outputs depends only on that index of the first input, and on the other inputs as a whole.
        Graphs may then run the op on chunks of rows, with the same attributes.
        """
        self._is_rowwise = test
        return test

    def valid_indices(self, rule: _F) -> _F:
        """Declare `rule(*specs, **attributes)`, which gives the ranges of valid values for each
        input that holds indices, by its position. The kernels must report no other fault.

        A call whose indices are known and valid can then be deferred, as it cannot fail.
        """
        self._valid_indices = rule
        return rule

    def planner(
        self, device_type: str | None = None, *, epilogue: bool = False, dense: bool = False
    ) -> Callable[[_F], _F]:
        """Declare `planner(plan, *input_buffers, *output_buffers, **attributes)`.

        With no `device_type` it serves every device. It is not called when all outputs are empty.
        With `epilogue` it gets an `Epilogue` in place of its one output, and graphs fuse into that.

        Inputs may have any strides, and a graph may put an output's dimensions in any order. With
        `dense`, every buffer is row-major with no gaps, at the cost of a copy where it was not.
        """
        if dense and (epilogue or any(isinstance(at, slice) for at in self._inputs.values())):
            raise ValueError(
                f"{self.name}: dense=True cannot serve an epilogue or *inputs; use plan.dense"
            )

        def declare(function: _F) -> _F:
            self._planners[device_type] = function
            if epilogue:
                self._planners[device_type] = EpiloguePlanner(function)
            if dense:
                self._planners[device_type] = DensePlanner(function, self)
            return function

        return declare

    # Calling

    def __call__(self, *inputs: Tensor | None, **attributes: Any) -> Tensor | Any:
        """The op's output, or a tuple if it has several."""
        if (
            state.transform
            and (found := state.transform.call(self, inputs, attributes)) is not None
        ):
            return found
        edges = self._edges(inputs) if state.grad_enabled else None
        if edges is None:
            outputs = self._run(inputs, attributes)
        elif self._definition and self._rules.lacking(edges):
            return self._definition(*inputs, **attributes)
        else:
            outputs = self._run(inputs, attributes)
            for output in outputs:
                if output._spec.dtype._differentiable:
                    node_of(self, inputs, attributes, edges).attach(outputs)
                    break
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _edges(self, inputs: Inputs) -> list[Edge | None] | None:
        """Where each input's gradient goes, if any needs one."""
        edges: list[Any] = []
        try:
            for x in inputs:
                if x is None or x._view_info is not None:
                    edges.append(x if x is None else x._gradient_edge())
                else:  # which is what that gives
                    edges.append((x._edge or (x, 0)) if x._requires_grad else None)
        except AttributeError:
            self._check_inputs(inputs)
            raise
        return edges if any(edges) else None

    def _check_inputs(self, inputs: Inputs) -> None:
        for x in inputs:
            if x is not None and not isinstance(x, Tensor):
                raise not_a_tensor(self.name, x) from None

    def _run(
        self, inputs: Inputs, attributes: Attributes, targets: tuple[Tensor, ...] = ()
    ) -> Sequence[Tensor]:
        """Execute below autograd, into `targets` or into new tensors."""
        try:
            if (results := state.tracer.call(self, inputs, attributes, targets)) is not None:
                return results
            signature: list[Any] = []
            addresses = []
            if targets and self._updates and inputs[0] is targets[0]:
                inputs = None, *inputs[1:]
            for x in inputs:
                if x is None:
                    signature.append(None)
                else:
                    signature.append(x._spec)
                    addresses.append(x._storage.address + x._offset)
        except AttributeError:
            self._check_inputs(inputs)
            raise
        if targets:
            signature += [(target._spec,) for target in targets]
            addresses += [target._storage.address + target._offset for target in targets]
        if attributes:
            signature += exact_items(attributes)
        if (step := self._steps.get(key := tuple(signature))) is None:
            specs = key[: len(inputs)]
            made = tuple(t._spec for t in targets) or self._infer(specs, attributes)
            if not self._planner_for(made[0].device.type):
                return self._run_definition(inputs, attributes, made)
            for spec in () if targets else made:  # a result too large to hold is slow to plan
                backend_of(spec.device).supplier(spec.nbytes)()
            step = remember(self._steps, key, self._link(specs, made, attributes))
        run, suppliers = step
        if background.job:
            background.wait()
        if targets:
            run(*addresses)
            return targets
        outputs = []
        for spec, allocate in suppliers:
            storage = allocate()
            addresses.append(storage.address)
            outputs.append(wrap(spec, storage))
        run(*addresses)
        return outputs

    def _run_definition(
        self, inputs: Inputs, attributes: Attributes, results: Sequence[Spec]
    ) -> Sequence[Tensor]:
        if self._definition is None:
            raise NotImplementedError(
                f"{self.name} has no kernel for {results[0].device.type} and no definition; "
                "move its inputs to another device"
            )
        detached = [None if x is None else x.detach() for x in inputs]
        with autocasting(None):
            return [x.detach() for x in as_tuple(self._definition(*detached, **attributes))]

    def _infer(self, specs: Sequence[Spec | None], attributes: Attributes) -> tuple[Spec, ...]:
        devices = {spec.device for spec in specs if spec is not None}
        if len(devices) > 1:
            raise RuntimeError(
                f"{self.name}: expected all tensors to be on the same device, but found "
                f"{' and '.join(sorted(map(str, devices)))}; move them with .to(device)"
            )
        for spec in () if self._takes_complex else filter(None, specs):
            if spec.dtype.is_complex:
                raise NotImplementedError(
                    f"{self.name}: not supported for {spec.dtype.name}; use .real, .imag or .abs()"
                )
        return as_tuple(self._shape_rule(*specs, **attributes))

    def _planner_for(self, device_type: str) -> Callable[..., None] | None:
        if device_type == "meta":
            return meta.skip
        if device_type not in self._planners and None not in self._planners:
            self._load_kernels(device_type)
        planner = self._planners.get(device_type) or self._planners.get(None)
        return PartsPlanner(planner) if planner and self._by_parts else planner

    def _planned(
        self, inputs: Sequence[Spec | None], outputs: Sequence[Spec], attributes: Attributes
    ) -> Plan:
        backend = backend_of(outputs[0].device)
        operands = (*inputs, *outputs)
        slots = iter(range(len(operands)))
        buffers = [spec and Buffer._of(next(slots), spec) for spec in operands]
        if self._updates and inputs[0] is None:  # it is the target itself
            buffers[0] = buffers[-1]
        plan = Plan(self.name, backend, sum(spec is not None for spec in operands))
        if self._planner_for(plan.device_type) and any(spec.numel for spec in outputs):
            self._add_to(plan, buffers[: len(inputs)], buffers[len(inputs) :], attributes)
        return plan

    def _plans_half(self, device_type: str) -> bool:
        return self._takes_half

    def _add_to(self, plan: Plan, inputs: Any, outputs: Any, attributes: Attributes) -> None:
        planner: Any = self._planner_for(plan.device_type)
        if any_half([*inputs, *outputs]) and not self._plans_half(plan.device_type):
            plan_widened(planner, plan, inputs, outputs, attributes)
        else:
            planner(plan, *inputs, *outputs, **attributes)

    def _link(
        self, inputs: Sequence[Spec | None], outputs: Sequence[Spec], attributes: Attributes
    ) -> _LinkedPlan:
        backend = backend_of(outputs[0].device)
        run = backend.link(self._planned(inputs, outputs, attributes))
        if debug.LEVEL >= debug.TIMINGS:
            run = timed(run, backend, f"{self.name} {[list(s.shape) for s in inputs if s]}")
        return run, [(spec, backend.supplier(spec.nbytes)) for spec in outputs]

    # Differentiating

    def _backward_spec(self, needed: tuple[bool, ...]) -> BackwardSpec:
        if (found := self._backward_specs.get(needed)) is None:
            rules = self._rules.for_inputs(len(needed))
            if lacking := self._rules.lacking(needed):
                rules.append(self._default_rule(lacking))
            found = BackwardSpec.of(rules, needed, len(self._outputs))
            remember(self._backward_specs, needed, found)
        return found

    def _default_rule(self, positions: tuple[int, ...]) -> Rule:
        def refuse() -> None:
            raise NotImplementedError(
                f"{self.name} has no gradient for its input {positions[0]}; detach that input"
            )

        return Rule(refuse, positions, True, ())


def timed(run: Callable[..., None], backend: Backend, label: str) -> Callable[..., None]:
    def run_and_log(*addresses: int) -> None:
        start = time.perf_counter()
        run(*addresses)
        backend.synchronize()
        debug.log(debug.TIMINGS, f"{1e6 * (time.perf_counter() - start):10.1f} us  {label}")

    return run_and_log


def op(
    *, outputs: Sequence[str] = ("out",), updates: bool = False
) -> Callable[[Callable[..., Any]], Op]:
    """Declare an op by its shape rule, which maps a Spec per input to a Spec per output.

    One that `updates` gives its first input with some elements changed. Its planners begin with
    `plan.copy(first, out)`, and may get one buffer for both, so that only the changes cost time.
    """
    return lambda shape_rule: Op(shape_rule, outputs=outputs, updates=updates)


def takes_complex(*ops: Op, by_parts: bool = False) -> None:
    """Declare that these ops take complex tensors, which any other refuses.

    Their gradient rules get the conjugates of what they read, so the rules of a holomorphic op
    serve as they are. With `by_parts`, a planner is called for the real and then for the imaginary
    parts, which suits an op that only moves and adds its elements. Its outputs then have gaps.
    """
    for op in ops:
        op._takes_complex, op._by_parts = True, by_parts


def takes_half(*ops: Op) -> None:
    """Declare that these ops get float16 and bfloat16 as they are. Any other gets float32 in their
    place, and its results are rounded once.
    """
    for op in ops:
        op._takes_half = True


class View(Op):
    """An op that shows its input's memory in another way.

    Its shape rule gives a shape, strides and an offset. `inverse(parent, value, **attributes)`
    is a new tensor like the parent, but with `value` where the view is.
    """

    inverse: Callable[..., Tensor]
    retyped: Callable[[dtype], dtype] | None = None  # gives the view's dtype from the parent's
    _takes_complex = True
    shortened: ClassVar[Callable[[ViewChain], ViewChain]]  # set by `shortcuts`, which uses views

    def __call__(self, *inputs: Any, **attributes: Any) -> Tensor:
        if (
            state.transform
            and (found := state.transform.call(self, inputs, attributes)) is not None
        ):
            return found  # type: ignore[no-any-return]
        edges = self._edges(inputs) if (recorded := state.grad_enabled) else None
        (parent,), (view,) = inputs, self._run(inputs, attributes)
        if edges and view._spec.dtype._differentiable:
            node_of(self, inputs, attributes, edges).attach([view])
        if view._storage is parent._storage:
            if (above := parent._view_info) is None:
                base = parent
                path = named_tuple(ViewChain, (None, self, attributes, parent._spec, 1))
            else:
                base, path = above.base, self._after(above.path, attributes)
                recorded = recorded and above.recorded
            view._view_info = named_tuple(ViewInfo, (base, path, base._edge, recorded))
        return view

    def _after(self, path: ViewChain, attributes: Attributes) -> ViewChain:
        if path.length >= _LONG_PATH and path.length.bit_count() == 1:
            path = View.shortened(path)
        return path.then(self, attributes)

    def _geometry(self, spec: Spec, attributes: Attributes) -> tuple[Spec, Spec, int]:
        """The view's spec when it starts off and on a vector boundary, and its offset in bytes."""
        key = (spec, *attributes.items())
        found: tuple[Spec, Spec, int] | None = self._steps.get(key)
        if found is None:
            shape, strides, offset = self._shape_rule(spec, **attributes)
            kind = self.retyped(spec.dtype) if self.retyped else spec.dtype
            specs = [Spec(shape, strides, kind, spec.device, on) for on in (False, True)]
            shift = 0 if 0 in shape else offset * kind.itemsize
            found = remember(self._steps, key, (*specs, shift))
        return found

    def _run(
        self, inputs: Any, attributes: Attributes, targets: tuple[Tensor, ...] = ()
    ) -> Sequence[Tensor]:
        if type(inputs[0]) is not Tensor:
            self._check_inputs(inputs)
        deferred = state.tracer.call(self, inputs, attributes, ())
        return deferred or [self._alias(inputs[0], attributes)]

    def _buffer(self, parent: Buffer, attributes: Attributes) -> Buffer:
        start = parent.retyped(self.retyped(parent.dtype)) if self.retyped else parent
        return start.strided(*self._shape_rule(parent, **attributes))

    def _alias(self, parent: Tensor, attributes: Attributes) -> Tensor:
        unaligned, aligned, shift = self._geometry(parent._spec, attributes)
        storage, offset = parent._storage, parent._offset + shift
        return wrap(unaligned if (storage.phase + offset) % ALIGNMENT else aligned, storage, offset)
