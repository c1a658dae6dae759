"""Graphs as text and as DOT."""

from __future__ import annotations

import html
from collections.abc import Iterator, Sequence

from retape._compiler.chunked import Chunked
from retape._compiler.fused import Fused
from retape._compiler.ir import Call, Graph, Value


class _Names(dict[Value | None, str]):
    def __missing__(self, value: Value | None) -> str:
        if value is None or value.number is not None:
            return repr(value and value.number)
        self[value] = (
            f"{'v' if value.call else 'c' if value.constant is not None else 'x'}{len(self)}"
        )
        return self[value]

    def typed(self, value: Value) -> str:
        spec = value.spec
        strides = "" if spec.is_dense() else f" strides {list(spec.strides)}"
        return f"{self[value]}: {spec.dtype.name}{list(spec.shape)}{strides}"

    def listed(self, values: Sequence[Value | None]) -> str:
        return ", ".join(self[value] for value in values)


def _lines(call: Call, names: _Names, *, origins: bool) -> Iterator[str]:
    op = call.op
    if isinstance(op, Fused):
        inside = [*(op.head.inputs if op.head else ()), *op.operands]
        names.update((old, names[new]) for old, new in zip(inside, call.inputs) if old)
        lines = [line for member in op.members for line in _lines(member, names, origins=origins)]
        names.update(zip(call.outputs, [names[value] for value in op.results]))
        if len(lines) > 1:
            yield f"fused, giving {names.listed(call.outputs)}:"
        yield from ("    " * (len(lines) > 1) + line for line in lines)
        return
    if isinstance(op, Chunked):
        graph = op.graphs[0]
        names.update(zip(graph.inputs, [names[x] for x in call.inputs]))
        lines = [line for member in graph.calls for line in _lines(member, names, origins=origins)]
        names.update(zip(call.outputs, [names[value] for value, _ in graph.outputs]))
        yield f"in {op.count} chunks of {op.size} rows, giving {names.listed(call.outputs)}:"
        yield from (f"    {line}" for line in lines)
        return
    words = [names[x] for x in call.inputs] + [f"{k}={v!r}" for k, v in call.attributes.items()]
    remark = f"  # {call.origin}" if origins and call.origin else ""
    yield f"{', '.join(map(names.typed, call.outputs))} = {op.name}({', '.join(words)}){remark}"


def _read(graph: Graph) -> list[Value]:
    used = {x for call in graph.calls for x in call._operands}
    used.update((value for value, _ in graph.results), (target for target, _ in graph.writes))
    return [value for value in graph.inputs if value in used]


def text(graph: Graph) -> str:
    names = _Names()
    lines = [f"input {names.typed(value)}" for value in _read(graph)]
    lines += [line for call in graph.calls for line in _lines(call, names, origins=True)]
    lines += [f"write {names[value]} to {names[target]}" for target, value in graph.writes]
    return "\n".join([*lines, f"return {names.listed([value for value, _ in graph.outputs])}"])


def dot(graphs: Sequence[Graph]) -> str:
    """Labels are HTML-like, since those have one well-defined way to quote any text."""
    statements: list[str] = []

    def node(lines: Sequence[str], shape: str, sources: Sequence[Value | None] = ()) -> str:
        name = f"n{len(statements)}"
        quoted = (html.escape(line).replace("\\", "&#92;") for line in lines)
        label = "".join(f'{line}<br align="left"/>' for line in quoted)
        statements.append(f"{name} [shape={shape}, label=<{label}>]")
        statements.extend(f"{makers[x]} -> {name}" for x in dict.fromkeys(sources) if x in makers)
        return name

    makers: dict[Value | None, str] = {}
    for graph in graphs:
        names = _Names()
        makers.update((value, node([names.typed(value)], "ellipse")) for value in _read(graph))
        for call in graph.calls:
            box = node(list(_lines(call, names, origins=False)), "box", call.inputs)
            makers.update(dict.fromkeys(call.outputs, box))
        for target, value in graph.writes:
            node([f"write to {names[target]}"], "ellipse", [value])
        node(["return"], "ellipse", [value for value, _ in graph.outputs])
    return "\n".join(["digraph {", *(f"  {statement};" for statement in statements), "}\n"])
