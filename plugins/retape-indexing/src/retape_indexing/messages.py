"""Message passing: a graph's gather, multiply and `index_add` become one kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import retape
from retape.plugin import Buffer, Plan, Spec, op
from retape_elementwise.ops import mul
from retape_indexing import ops, planning
from retape_indexing.ops import Lookup, Shape

_BY_ROW, _DTYPES = (None, 1), (retape.float32, retape.float64)


@op(updates=True)
def pass_messages(
    base: Spec,
    x: Spec,
    senders: Spec,
    receivers: Spec,
    *factors: Spec,
    lookups: tuple[Lookup, Lookup],
    order: Shape | None,
) -> Spec:
    """`base`, with `x[senders]` times one or two factors added to its rows `receivers`."""
    return base.like(order=order)


@pass_messages.definition
def _(
    base: Any, x: Any, senders: Any, receivers: Any, *factors: Any, lookups: Any, order: Any
) -> Any:
    sent = ops.take(x, senders, lookup=lookups[0], shape=(len(senders), x.shape[1]))
    values = functools.reduce(mul, factors, sent)
    return ops.put(base, values, receivers, lookup=lookups[1], adds=True, order=order)


def _gathered(value: Any, depth: int = 2) -> tuple[Any, list[Any]] | None:
    """The call of `take` that `value` is a multiple of, and the factors from the first on."""
    if (call := value.made_by(ops.take)) and call.attributes["lookup"].axes == _BY_ROW:
        return call, []
    if depth and (call := value.made_by(mul)):
        for x, factor in call.inputs, call.inputs[::-1]:
            alike = x.spec.shape == value.spec.shape and x.spec.dtype is factor.spec.dtype
            if alike and (found := _gathered(x, depth - 1)):
                return found[0], [*found[1], factor]
    return None


@ops.put.rewrite
def _(graph: Any, base: Any, values: Any, *indices: Any, lookup: Lookup, **options: Any) -> Any:
    is_sum = options["adds"] and values.spec.dtype in _DTYPES
    found = _gathered(values) if is_sum and lookup.axes == _BY_ROW else None
    if not found or not found[1] or not values.spec.numel:
        return None
    (call, factors), edges = found, (values.spec.shape[0], 1)
    (x, senders), (receivers,) = call.inputs, indices
    if not senders.spec.shape == receivers.spec.shape == edges:
        return None
    if not x.spec.shape[1] == base.spec.shape[1] == values.spec.shape[1]:
        return None
    lookups, order = (call.attributes["lookup"], lookup), options["order"]
    return graph.call(
        pass_messages, base, x, senders, receivers, *factors, lookups=lookups, order=order
    )


def plan_messages(
    plan: Plan, buffers: tuple[Buffer, ...], lookups: Any, launch: Callable[..., None]
) -> None:
    """`launch(source, target, factors)`.

    The first two are a buffer, each edge's offset there or -1, and the stride of its columns. A
    factor is a buffer with a row for each edge, and its two strides.
    """
    base, x, senders, receivers, *factors, out = buffers
    sent, received = (plan.scratch(senders.shape, retape.int64) for _ in lookups)
    source, target = map(planning.offset_in, (x, out), lookups)
    plan.map(lambda i, j: (source(i), target(j)), [senders, receivers], [sent, received])
    plan.copy(base, out)
    spread = [y.expand((sent.numel, out.shape[1])) for y in factors]
    ends = (x, sent, x.strides[1]), (out, received, out.strides[1])
    launch(*ends, [(y, *y.strides) for y in spread])
