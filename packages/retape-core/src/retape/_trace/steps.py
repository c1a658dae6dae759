"""Works out, once for each edge of the tree, what a deferred call must know at once."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retape._compiler.ir import Graph
from retape._core import host, primitives
from retape._core.effects import Effect
from retape._core.op import Attributes, Inputs, Op, View
from retape._core.origins import user_line
from retape._core.state import intercepted
from retape._core.tensor import Tensor, place_of
from retape._runtime.device import CPU, META, backend_of
from retape._runtime.spec import Spec
from retape._trace.backward import BackwardPass, Tape
from retape._trace.recorder import Recorder, UntraceableError, uncollected
from retape._trace.tape_keys import NumberedTape
from retape._trace.trace import ABSENT, Trace
from retape._trace.tree import Step

_MOST_CALLS = 1 << 13
_MOST_BYTES = 1 << 30  # of inputs, which a trace keeps alive
_SKIPPED_CALL = 2  # the gain from a call whose Python never runs
_BYTES_OF_A_CALL = 128 << 10  # of operands and results, for which fusion saves what deferring costs


def new_step(
    trace: Trace,
    op: Op | BackwardPass,
    inputs: Inputs,
    attributes: Attributes,
    targets: Sequence[Tensor],
    described: Sequence[Hashable],
) -> Step:
    """The step for a call whose operands the trace has just `described`. It raises shape errors."""
    last = trace.steps[-1]
    numbers = _numbers(described, last)
    count = last.value_count + len(trace.inputs) - last.input_count
    step = Step(op, numbers[: len(inputs)], attributes, numbers[len(inputs) :], origin=user_line())
    made: Sequence[Spec] = ()
    viewed: Sequence[Spec] = ()
    if isinstance(op, BackwardPass):
        made = [spec for _, spec in op.graph.outputs]
    elif isinstance(op, View):
        viewed = [op._alias(inputs[0], attributes)._spec]  # type: ignore[arg-type]
    elif op._updates_weights:
        _rehearse(op, inputs, attributes, targets)
    else:
        specs = tuple(None if x is None else x._spec for x in inputs)
        results = tuple(x._spec for x in targets) or op._infer(specs, attributes)
        backend_of(results[0].device)  # a device that does not exist is an error of this call
        if type(op)._run is Op._run and not op._planner_for(results[0].device.type):
            raise UntraceableError(f"{op.name} has no kernel")
        made = () if targets else results
        step.reports_faults = _reports_faults(op, specs, results, tuple(attributes.items()))
        step.fill = _fill(op, inputs)
    if any(
        x.device is META for x in (*made, *[x._spec for x in (*inputs, *targets) if x is not None])
    ):
        raise UntraceableError("it uses the meta device")
    step.results, step.is_view = [*enumerate(made, count)], isinstance(op, View)
    step.first_result, step.value_count = count, count + len(made) + step.is_view
    step.input_count = len(trace.inputs)
    added = [spec for spec, _, _ in trace.inputs[last.input_count :]]
    step.specs = [*added, *made, *viewed]
    step.input_bytes = last.input_bytes + sum(spec.nbytes for spec in added)
    step.gain = last.gain + _gain(op, [x._spec for x in (*inputs, *targets) if x is not None], step)
    too_large = len(trace.steps) >= _MOST_CALLS or step.input_bytes > _MOST_BYTES
    step.ends_trace = too_large or isinstance(op, Effect)
    return step


def _numbers(described: Sequence[Hashable], last: Step) -> list[Any]:
    """The numbers of the operands of the call after `last`."""
    new = itertools.count(last.value_count)
    return [(None if x == ABSENT else x) if isinstance(x, int) else next(new) for x in described]


def whole_pass(trace: Trace, numbered: NumberedTape, described: Sequence[Hashable]) -> Any:
    """A pass as a call with all its operands, of which the trace has just `described` the new ones.

    It is None if the passes that described the others have been flushed.
    """
    ops, numbers = {step.op for step in trace.steps}, dict[int, int]()
    for earlier, operands in numbered.passes:
        if earlier not in ops:
            return None
        numbers.update(zip(map(id, operands), earlier.operand_numbers))
    tape = Tape(numbered, _numbers(described, trace.steps[-1]))
    numbers.update(zip(map(id, numbered.operands), tape.operand_numbers))
    return tape, tape.operands, {}, (), [numbers[id(x)] for x in tape.operands]


def _gain(op: Op | BackwardPass, operands: Sequence[Spec], step: Step) -> float:
    """On the CPU, deferring a call on small tensors takes longer than making it."""
    if isinstance(op, View):
        return -1
    specs = *operands, *(spec for _, spec in step.results)
    if isinstance(op, BackwardPass):
        skipped = len(op.graph.calls) * (2 if op.leaves_history else 1)  # and a node for each
    else:
        skipped = len(step.targets) if op._updates_weights else 0
    skipped += any(spec.device is not CPU for spec in specs)  # a launch
    return _SKIPPED_CALL * skipped + sum(spec.nbytes for spec in specs) / _BYTES_OF_A_CALL - 1


def graph_of_call(op: Op | BackwardPass, specs: Any, attributes: Attributes, targets: int) -> Graph:
    """One call alone. The last `targets` of its operands' `specs` are written."""
    if isinstance(op, BackwardPass):
        return op.graph
    recorder, count = Recorder(), len(specs) - targets
    operands: Any = [spec and recorder.input(spec) for spec in specs]
    with uncollected(), intercepted(recorder):
        outputs = op._run(operands[:count], attributes, tuple(operands[count:]))
    return recorder.graph([] if targets else [(x, x._spec) for x in outputs])


def _rehearse(op: Op, inputs: Inputs, attributes: Attributes, targets: Sequence[Tensor]) -> None:
    """Updates that would fail are made one by one instead, so that they fail at their call."""
    specs = [None if x is None else x._spec for x in (*inputs, *targets)]
    try:
        graph_of_call(op, specs, attributes, len(targets))
    except RuntimeError as error:
        raise UntraceableError(str(error)) from error


@functools.lru_cache(maxsize=4096)
def _reports_faults(op: Op, specs: Any, results: tuple[Spec, ...], attributes: Any) -> bool:
    """Whether the call raises for bad values. On a GPU none does: its faults always come later."""
    if op is primitives.transfer or isinstance(op, Effect) or results[0].device is not CPU:
        return False
    return op._planned(specs, results, dict(attributes))._faults is not None


def _fill(op: Op, inputs: Any) -> Any:
    storage = inputs[0]._storage if op is primitives.copy else None
    return storage.value if isinstance(storage, host.Constant) and storage.name else None


def cannot_fail(op: Op, inputs: Any, attributes: Attributes, trace: Trace) -> bool:
    """Whether a call that checks its indices is sure to pass, because they are known and valid."""
    if (valid_indices := op._valid_indices) is None:
        return False
    specs = [None if x is None else x._spec for x in inputs]
    for position, ranges in valid_indices(*specs, **attributes).items():
        if trace.changes((index := inputs[position])._storage):
            return False
        check = place_of(index), *ranges
        if check not in trace.checked and not _lie_in(host.peek(index), ranges):
            return False
        if trace.knows(index):  # so nothing else can write to it before the flush
            trace.checked.add(check)
    return True


def _lie_in(values: NDArray[Any], ranges: Sequence[range]) -> bool:
    if not values.size or (int(values.min()) in ranges[0] and int(values.max()) in ranges[0]):
        return True
    inside = [(values >= valid.start) & (values < valid.stop) for valid in ranges]
    return bool(np.any(inside, axis=0).all())
