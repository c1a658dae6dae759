"""Lays tensors out as messages, and hands those to the world in one host step."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import retape
from retape.plugin import Buffer, Plan, Queue
from retape_collectives import extremes, ops
from retape_collectives.world import Message, world

_SMALL_BYTES = 1 << 16  # a larger tensor costs more to copy than to send by itself
_ON_BOOLS = {"sum": "max", "product": "min"}

_Pair = tuple[Buffer, Buffer]
"""A source and a target, both of which travel in row-major order."""


@ops.barrier.planner()
def _(plan: Plan, token: Buffer, out: Buffer, *, doing: str) -> None:
    if world.size > 1:
        plan.call(lambda queue: world.exchange(queue, "barrier", doing, []))


@ops.all_reduce.planner()
def _(plan: Plan, *buffers: Buffer, how: str, **options: Any) -> None:
    on_wire = _ON_BOOLS.get(how, how) if buffers[0].dtype is retape.bool else how
    _plan(plan, "all_reduce", f"taking the {how} of", buffers, on_wire, **options)


@ops.broadcast.planner()
def _(plan: Plan, *buffers: Buffer, root: int, **options: Any) -> None:
    _plan(plan, "broadcast", f"broadcasting from rank {root}", buffers, root, **options)


@ops.all_gather.planner()
def _(plan: Plan, x: Buffer, out: Buffer) -> None:
    _plan(plan, "all_gather", "gathering", (x, out))


def _plan(
    plan: Plan,
    kind: str,
    verb: str,
    buffers: Sequence[Buffer],
    *options: Any,
    label: str = "",
    orders: ops.Orders = (),
    bucket: int = 0,
) -> None:
    if orders:
        buffers = [buffer.permute(order) for buffer, order in zip(buffers, 2 * orders)]
    pairs = list(zip(buffers, buffers[len(buffers) // 2 :]))
    messages, copies = ([], pairs) if world.size == 1 else _pack(plan, pairs, bucket)
    # Ranks compare all of this text, and users see its first line.
    kinds = [f"{x.dtype.name}{list(x.shape)}" for x, _ in pairs]
    what = kinds[0] if len(kinds) == 1 else f"{len(kinds)} tensors"
    title, _, details = label.partition("\n")
    subject = f"{title} ({what}, {sum(x.numel for x, _ in pairs)} elements)" if title else what
    doing = f"{verb} {subject}\n{details} {kinds} {orders} {bucket}"
    if messages:
        _exchange(plan, kind, doing, messages, *options)
    for source, target in copies:
        plan.copy(source, target)


def _exchange(plan: Plan, kind: str, doing: str, messages: list[_Pair], *options: Any) -> None:
    compared = []
    for at, (source, target) in enumerate(messages):
        if options in (("min",), ("max",)) and source.dtype.is_floating_point:
            keys = plan.scratch(source.shape, extremes.KEY_TYPES[source.dtype])
            plan.map(functools.partial(extremes.to_key, how=options[0]), [source], [keys])
            messages[at] = keys, keys
            compared.append((keys, target))
    sizes = [_on_wire(source, computed=kind == "all_reduce") for source, _ in messages]

    def exchange(queue: Queue, *addresses: int) -> None:
        places = zip(addresses[::2], addresses[1::2], sizes)
        world.exchange(
            queue, kind, doing, [Message(a, b, *size) for a, b, size in places], *options
        )

    plan.call(exchange, *(buffer for message in messages for buffer in message))
    for keys, target in compared:
        plan.map(functools.partial(extremes.from_key, dtype=target.dtype), [keys], [target])


def _on_wire(x: Buffer, *, computed: bool) -> tuple[int, str]:
    if computed and x.dtype is not retape.bool:
        return x.numel, x.dtype.name
    return _nbytes(x), "uint8"


def _nbytes(x: Buffer) -> int:
    return x.numel * x.dtype.itemsize


def _pack(plan: Plan, pairs: Sequence[_Pair], capacity: int) -> tuple[list[_Pair], list[_Pair]]:
    """Dense messages, and the copies that take what they receive to the targets."""
    messages, copies = [], []
    for bucket in _buckets(pairs, capacity):
        source, target = bucket[0]
        if len(bucket) > 1:
            flat, start = plan.scratch([sum(x.numel for x, _ in bucket)], source.dtype), 0
            for source, target in bucket:
                part = flat.narrow(0, start, source.numel).reshape(source.shape)
                plan.copy(source, part)
                copies.append((part, target))
                start += source.numel
            messages.append((flat, flat))
        elif target.is_dense():
            messages.append((plan.dense(source), target))
        else:
            received = plan.scratch(target.shape, target.dtype)
            messages.append((plan.dense(source), received))
            copies.append((received, target))
    return messages, copies


def _buckets(pairs: Sequence[_Pair], capacity: int) -> Iterator[list[_Pair]]:
    filling: dict[retape.dtype, tuple[list[_Pair], int]] = {}
    for pair in pairs:
        dtype, nbytes = pair[0].dtype, _nbytes(pair[0])
        bucket, size = filling.get(dtype, ([], 0))
        if nbytes > _SMALL_BYTES:
            yield [pair]
        elif bucket and size + nbytes > capacity:
            yield bucket
            filling[dtype] = [pair], nbytes
        elif nbytes:
            filling[dtype] = [*bucket, pair], size + nbytes
    yield from (bucket for bucket, _ in filling.values())
