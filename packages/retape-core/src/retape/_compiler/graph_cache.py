"""Optimized graphs in the kernel cache, so that a second run does not run the passes again.

The key says all that a pass can learn of a traced graph. An entry is a pickle, in which the traced
graph's own ops, values, constants and source lines are only positions. So no op needs a name to be
found by, and a loaded graph holds today's objects.
"""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import io
import itertools
import pickle
import struct
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from retape._codegen import loops
from retape._codegen.scalar import Scalar, topological
from retape._compiler import passes
from retape._compiler.ir import Call, Graph, Value
from retape._compiler.passes.algebra import number
from retape._compiler.passes.proportions import scale
from retape._compiler.passes.widening import masked
from retape._core.fusable import Fusable, is_elementwise
from retape._core.keys import exact
from retape._core.op import Op
from retape._core.origins import is_library
from retape._core.primitives import add, copy, expand, permute, reshape, slice_scatter, unbroadcast
from retape._runtime import dtypes, fingerprints
from retape._runtime.cache import cached
from retape._runtime.device import backend_of, device
from retape._runtime.spec import Spec

FEWEST_CALLS = 12  # on fewer, the passes are as quick as the cache

_OPS_OF_PASSES = add, copy, expand, masked, permute, reshape, scale, slice_scatter, unbroadcast

# Read at import, since an edit or an upgrade after that does not change what runs.
_FILES = [
    file
    for folder in ("_compiler", "_core", "_trace/forward")
    for file in sorted(Path(__file__).parents[1].joinpath(folder).rglob("*.py"))
]
_SOURCE = hashlib.sha256(b"".join(map(Path.read_bytes, _FILES))).hexdigest()


class _UncacheableError(Exception):
    """Something that a key cannot describe, or an entry cannot hold."""


def optimized(name: str, graph: Graph, place: device) -> Graph:
    """`passes.optimize(graph)`, from disk if the same graph was optimized before."""
    if len(graph.calls) < FEWEST_CALLS:
        return passes.optimize(graph)
    try:
        traced = _Traced(graph, place)
        entry = cached(
            f"the graph of {name}",
            traced.key,
            lambda: _dump(passes.optimize(graph), traced.objects),
        )
    except _UncacheableError:
        return passes.optimize(graph)
    return _load(entry, traced.objects)


def decided(question: str, graph: Graph, decide: Callable[[], bool]) -> bool:
    """`decide()`, from disk if the same question was asked of the same graph before."""
    try:
        key = question, _Traced(graph, graph.calls[0].outputs[0].spec.device).key
    except _UncacheableError:
        return decide()
    return any(cached(question, key, lambda: bytes([decide()])))


# Keys


class _Numbering(dict[Any, int]):
    """Numbers things as they are first looked up."""

    def __missing__(self, thing: Any) -> int:
        self[thing] = len(self)
        return self[thing]


class _Traced:
    """A graph's `key`, and its `objects` in an order that follows from that."""

    def __init__(self, graph: Graph, place: device) -> None:
        self._values, self._attributes, specs = _Numbering(), _Numbering(), _Numbering()
        self._ops = _Numbering(zip(_OPS_OF_PASSES, itertools.count()))
        self._origins = _Numbering({"": 0})
        self._formulas: dict[object, str] = {}
        description = [
            self._numbers(graph.inputs),
            [*map(self._describe, graph.calls)],
            [(self._values[value], specs[spec]) for value, spec in graph.outputs],
            [*map(self._numbers, graph.writes)],
            sorted(self._values[value] for value in graph.overlapping),
            [(specs[x.spec], x.constant is None, _plain(x.number)) for x in self._values],
            [(x.shape, x.strides, x.dtype, x.aligned, x.device is place) for x in specs],
            [*_describe_ops(self._ops, place.type)],
        ]
        self.key = _SOURCE, _settings(), place.type, backend_of(place).traits, description
        self.objects = [place, *self._values, *self._ops]
        for call in graph.calls:
            self.objects += call, call.origin, call.attributes, *call.attributes.values()

    def _numbers(self, values: Iterable[Value | None]) -> list[int | None]:
        return [None if x is None else self._values[x] for x in values]

    def _describe(self, call: Call) -> object:
        attributes = repr(_plain(tuple(call.attributes.items())))
        return (
            self._ops[call.op],
            self._numbers(call.inputs),
            self._numbers(call.outputs),
            attributes,
            self._attributes[exact(call.attributes)],  # a class may have its own idea of equality
            self._origins[call.origin],
            call.backward,
            self._formula(call, attributes) if is_elementwise(call.op) else None,
        )

    def _formula(self, call: Call, attributes: str) -> str:
        """What a scalar function computes says more than its code, which may read any state."""
        key = call.op, attributes, *(x and x.spec.dtype for x in call.inputs)
        if key not in self._formulas:
            inputs = [
                x and Scalar("input", x.spec.dtype, detail=position)
                for position, x in enumerate(call.inputs)
            ]
            results = call.op._evaluate(loops.over((), ()), inputs, call.attributes)
            self._formulas[key] = _digest(results)
        return self._formulas[key]


def _digest(results: tuple[Scalar, ...]) -> str:
    nodes = {node: position for position, node in enumerate(topological(results))}
    steps = [(x._op, x.dtype, _plain(x._detail), [nodes[arg] for arg in x._args]) for x in nodes]
    return hashlib.sha256(repr((steps, [nodes[x] for x in results])).encode()).hexdigest()


def _plain(thing: Any) -> object:
    """Data as something whose `repr` says all of it, and is the same in every process."""
    kind = type(thing)
    if thing is None or kind in (bool, int, str, dtypes.dtype, device):
        return thing
    if isinstance(thing, float):
        return struct.pack("d", thing)
    if kind is complex:
        return struct.pack("dd", thing.real, thing.imag)
    if kind is tuple:
        return [*map(_plain, thing)]
    if isinstance(thing, tuple):
        parts = thing
    elif isinstance(thing, enum.Enum):
        parts = thing.name, thing.value
    elif isinstance(thing, Spec):
        parts = thing.shape, thing.strides, thing.dtype, thing.device, thing.aligned
    elif dataclasses.is_dataclass(kind):
        parts = tuple(getattr(thing, field.name) for field in dataclasses.fields(kind))
    else:
        raise _UncacheableError
    return kind.__module__, kind.__qualname__, *map(_plain, parts)


def _describe_ops(ops: _Numbering, device_type: str) -> Iterator[object]:
    """What each op declares to the passes. Those that its rules name join `ops`."""
    seen: dict[int, tuple[int, object]] = {}
    pending, emitted = list(ops), set[Op]()
    for op in pending:  # which grows
        planner = op._planner_for(device_type)
        fusable = (op._reduces, planner == op._plan) if isinstance(op, Fusable) else None
        yield ops[op], op.__module__, op.name, type(op).__name__, type(planner).__name__, fusable
        code = [*op._rewrites, op._is_product, op._is_rowwise]
        if op in emitted:  # with any dtypes, so no formula stands for it
            code += [op._function, op._order] if isinstance(op, Fusable) else [op._shape_rule]
        if any(code):
            yield _describe_code(code, seen)
            named = [x for _, x in seen.values() if isinstance(x, Op) and x not in emitted]
            emitted.update(named)
            pending += named


def _describe_code(functions: Sequence[Any], seen: dict[int, tuple[int, object]]) -> str:
    """A script's functions are left out, as they may read state that no fingerprint sees."""
    if not all(is_library(getattr(x, "__module__", None)) for x in filter(None, functions)):
        raise _UncacheableError
    text = "\n".join(fingerprints.describe(functions, seen))
    if " at 0x" in text:  # an object that is known only by its address
        raise _UncacheableError
    return text


def _settings() -> object:
    """Which passes run, and the constants that they go by."""
    home = f"{passes.__name__}."
    if not all(getattr(step, "__module__", "").startswith(home) for step in passes.PASSES):
        raise _UncacheableError
    modules = [sys.modules[name] for name in sorted(sys.modules) if name.startswith(home)]
    constants = [item for module in modules for item in vars(module).items() if item[0].isupper()]
    names = [step.__name__ for step in passes.PASSES]
    return names, fingerprints.fingerprint(constants), dtypes.get_default_dtype()


# Entries


def _dump(graph: Graph, objects: Sequence[object]) -> bytes:
    positions = {id(thing): position for position, thing in enumerate(objects)}

    class Writer(pickle.Pickler):
        def persistent_id(self, thing: object) -> int | None:
            return positions.get(id(thing))

        def reducer_override(self, thing: object) -> Any:
            return _recipe(thing)

    try:
        Writer(file := io.BytesIO()).dump(graph)
    except (pickle.PicklingError, AttributeError) as error:  # as for a function's local class
        raise _UncacheableError from error
    return file.getvalue()


def _load(entry: bytes, objects: Sequence[object]) -> Graph:
    class Reader(pickle.Unpickler):
        def persistent_load(self, position: int) -> object:
            return objects[position]

    graph: Graph = Reader(io.BytesIO(entry)).load()
    return graph


def _recipe(x: object) -> Any:
    """How to make what the passes made. Values leave out their calls, so that nothing nests."""
    if isinstance(x, Call):
        return _call, (x.op, x.inputs, x.attributes, x.origin, x.outputs, x.backward)
    if isinstance(x, Value) and x.constant is None:
        return Value, (x.spec, None, None, x.number)
    if isinstance(x, Value) and x.number is not None:
        return number, (x.number, x.spec)
    if isinstance(x, Spec):
        return Spec, (tuple(x.shape), x.strides, x.dtype, x.device, x.aligned)
    if isinstance(x, Value | Op | device):
        raise _UncacheableError
    return NotImplemented


def _call(*fields: Any) -> Call:
    call = Call(*fields)
    for value in call.outputs:
        value.call = call
    return call
