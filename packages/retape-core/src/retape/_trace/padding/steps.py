"""Keys and steps for the calls of a trace whose sizes change."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from retape._compiler.ir import Graph, Value
from retape._core.fusable import Fusable
from retape._core.keys import exact, exact_items
from retape._core.op import Attributes, Op
from retape._runtime.spec import Spec
from retape._trace import steps
from retape._trace.backward import BackwardPass, Tape
from retape._trace.padding.masking import mask
from retape._trace.padding.sizes import Sizes, sizes_in
from retape._trace.padding.tapes import PaddedTape, padded_key
from retape._trace.recorder import UntraceableError
from retape._trace.tape_keys import NumberedTape
from retape._trace.trace import Trace
from retape._trace.tree import Step

_ALWAYS_COPIED, _MOST_TIMES = 1 << 20, 8  # bytes, and times as many as a call uses


def padded_call(
    sizes: Sizes,
    what: Op | NumberedTape,
    attributes: Attributes,
    targets: int,
    described: Sequence[Any],
) -> Hashable:
    """The call's key, or None if it cannot be padded."""
    try:
        if isinstance(what, NumberedTape):
            head = padded_key(what, sizes)
        else:
            head = what, targets, *exact_items(sizes.padded_attributes(attributes))
        operands = [x if type(x) is int else sizes.padded_specs(x) for x in described]
    except UntraceableError:
        return None
    return sizes.bounds, head, *operands


def with_changing_sizes(
    trace: Trace, what: Op | NumberedTape, attributes: Attributes
) -> Sizes | None:
    """Count a call that has no edge. If new sizes of it keep changing, give all that do."""
    last, known = trace.steps[-1], trace.sizes or ()
    added = trace.inputs[last.input_count :]
    shapes = [sizes_in(attributes), *(spec.shape for spec, _, _ in added)]
    sizes = [0 if size in known else size for size in itertools.chain(*shapes)]
    call = None if isinstance(what, NumberedTape) else what, *map(len, shapes)
    changing = [size for size in trace.tree.changing(last, call, sizes) if size > 1]
    return Sizes([*known, *changing]) if changing else None


def padded_step(trace: Trace, what: Op | Tape, *call: Any) -> Step | None:
    """`new_step` with the bounds. It checks that the call differs from that only in its sizes.

    It is None if, on this pass, an operand's fixed size happens to equal one that changes.
    """
    sizes: Any = trace.sizes
    inputs, attributes, targets, described = call
    known = [spec for step in trace.steps for spec in step.specs]
    specs = [x if x is None else x._spec for x in (*inputs, *targets)]
    bounded: list[Any] = [spec and sizes.padded(spec) for spec in specs]
    for at, number in enumerate(described):
        if type(number) is int and 0 <= number < len(known):
            if known[number].shape != bounded[at].shape:
                return None
            bounded[at] = known[number]
    _check_new_bounds(trace, sizes, known)

    op = BackwardPass(what) if isinstance(what, Tape) else what
    step = steps.new_step(trace, op, *call)
    if isinstance(op, Op) and not isinstance(described[0], int):
        _check_copy(op, specs, step, sizes)
    actual = steps.graph_of_call(op, specs, attributes, len(targets))
    step.bounds, step.attributes = sizes.bounds, sizes.padded_attributes(attributes)
    try:
        step.op = BackwardPass(PaddedTape(what, sizes)) if isinstance(what, Tape) else what
        padded = steps.graph_of_call(step.op, bounded, step.attributes, len(targets))
        mask(padded, sizes.bounds)
    except Exception as error:  # the call itself is sound, so any error is one of the padding
        raise UntraceableError(str(error) or f"{op.name} cannot be padded") from error

    made = [spec for _, spec in padded.outputs]
    fresh = [(number, sizes.actual(spec)) for (number, _), spec in zip(step.results, made)]
    if fresh != step.results or _outline(padded, sizes) != _outline(actual, Sizes(())):
        raise UntraceableError(f"{op.name} does not just follow a size that changes")
    step.results = [*enumerate(made[: len(fresh)], step.first_result)]
    step.specs = [*map(sizes.padded, step.specs[: len(step.specs) - len(made)]), *made]
    return step


def _check_copy(op: Op, specs: Sequence[Any], step: Step, sizes: Sizes) -> None:
    """A new first operand is copied to be padded, which must not dwarf a call that uses a part."""
    if isinstance(op, Fusable) or not (step.is_view or op._valid_indices):
        return
    table, others = specs[0], [*specs[1 : len(step.operands)], *(x for _, x in step.results)]
    used = sum(x.numel * x.dtype.itemsize for x in (step.specs[-1:] if step.is_view else others))
    if sizes.padded(table).nbytes > max(table.nbytes, _ALWAYS_COPIED, _MOST_TIMES * used):
        raise UntraceableError(f"{op.name} uses a small part of a large tensor")


def _check_new_bounds(trace: Trace, sizes: Sizes, known: list[Spec]) -> None:
    """A graph would take any earlier dimension of such a size for padded."""
    if new := set(sizes.bounds).difference(trace.steps[-1].bounds):
        graphs = [step.op.graph for step in trace.steps if isinstance(step.op, BackwardPass)]
        inner = [x.spec for graph in graphs for call in graph.calls for x in call.outputs]
        if not all(new.isdisjoint(spec.shape) for spec in (*known, *inner)):
            raise UntraceableError("a fixed size equals its bound")


def _outline(graph: Graph, sizes: Sizes) -> list[object]:
    """All that a graph computes, at the actual sizes."""
    numbers: dict[Value, int] = dict(zip(graph.inputs, itertools.count()))

    def described(values: Any) -> Iterator[object]:
        for x in values:
            if x and x.constant is not None and x.number is None:
                raise UntraceableError("a gradient rule makes a tensor from its sizes")
            shape = x and [sizes.size_of.get(size, size) for size in x.spec.shape]
            yield x and (numbers.setdefault(x, len(numbers)), shape, x.spec.dtype, exact(x.number))

    calls = [
        (x.op, exact(sizes.actual_attributes(x.attributes)), *described((*x.inputs, *x.outputs)))
        for x in graph.calls
    ]
    return [*calls, *described(value for value, _ in graph.results)]
