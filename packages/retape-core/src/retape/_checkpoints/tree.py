"""Nested state as JSON that names the file's entries. docs/data.md specifies it.

Files last for ever: a change to what is written here needs a new VERSION, and every earlier
version must still be read.
"""

from __future__ import annotations

import base64
import math
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retape._checkpoints.container import Entry
from retape._core import host, primitives
from retape._core.tensor import Tensor
from retape._devices import dtypes
from retape._devices.device import CPU, device
from retape._devices.layout import Size
from retape.nn.parameter import Parameter

VERSION = 1

_DEEPEST = 100
_MAPPINGS = {"dict": dict, "OrderedDict": OrderedDict, "Counter": Counter}
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset, "Size": Size}
_FACTORIES = {None: None, "dict": dict, "list": list, "set": set, "int": int, "float": float}
_TAGS: dict[Any, Any] = {kind: tag for tag, kind in (_MAPPINGS | _COLLECTIONS).items()}
_FACTORY_TAGS: dict[Any, Any] = {factory: tag for tag, factory in _FACTORIES.items()}
_TYPE_NAMES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}

Trail = tuple[Any, ...]
"""The keys and positions that lead to a value."""


class Encoder:
    """Collects the `entries` that the trees from `encode` name."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self._numbers: dict[int, int] = {}  # by the id of a tensor
        self._names: dict[object, str] = {}  # by the memory that a tensor covers

    def encode(self, x: Any, trail: Trail = ()) -> Any:
        kind = type(x)
        if len(trail) > _DEEPEST:
            raise ValueError(
                f"save: {_place(trail[:4])} contains itself, or is nested more than {_DEEPEST} "
                "deep; flatten it"
            )
        if x is None or kind in (bool, str, np.str_):
            return x
        if kind is int:  # other readers of JSON round larger ones
            return x if abs(x) <= 2**53 else {"int": hex(x)}
        if kind is float:
            return x if math.isfinite(x) else {"float": repr(x)}
        if kind is list:
            return [self.encode(item, (*trail, at)) for at, item in enumerate(x)]
        if kind in _COLLECTIONS.values():
            return {_TAGS[kind]: self.encode(list(x), trail)}
        if kind in _MAPPINGS.values():
            return {_TAGS[kind]: self._pairs(x, trail)}
        if kind is defaultdict and x.default_factory in _FACTORIES.values():
            return {"defaultdict": [_FACTORY_TAGS[x.default_factory], self._pairs(x, trail)]}
        if kind in (Tensor, Parameter):
            return self._tensor(x, trail)
        numeric = kind in (np.ndarray, np.memmap) or isinstance(x, np.generic)
        if numeric and x.dtype.name in set(_TYPE_NAMES.values()) - {"bfloat16"}:
            tag = "numpy_scalar" if isinstance(x, np.generic) else "numpy_array"
            return {tag: self._store(x.dtype.name, x, trail)}
        if kind is bytes:
            return {"bytes": base64.b64encode(x).decode()}
        if kind is dtypes.dtype:
            return {"dtype": x.name}
        if kind is device or isinstance(x, PurePath):
            return {"device" if kind is device else "path": str(x)}
        raise TypeError(
            f"save: {_place(trail)} is of type {kind.__name__}, but a checkpoint holds only "
            f"tensors and plain values, so that loading it runs no code; {_remedy(x)}"
        )

    def _pairs(self, x: dict[Any, Any], trail: Trail) -> list[Any]:
        return [[self.encode(part, (*trail, item[0])) for part in item] for item in x.items()]

    def _tensor(self, x: Tensor, trail: Trail) -> dict[str, Any]:
        if id(x) in self._numbers:
            return {"same_tensor": self._numbers[id(x)]}
        self._numbers[id(x)] = len(self._numbers)
        memory = x._address, x._spec
        if memory not in self._names or not x.numel():
            self._names[memory] = self._store(x.dtype.name, host.as_array(x), trail)
        order = list(x._spec.order) if x.numel() and not x._spec.is_dense() else None
        unusual = {
            "device": x.device is not CPU and str(x.device),
            "order": order != list(range(x.ndim)) and order,
            "requires_grad": x.requires_grad,
            "parameter": type(x) is Parameter,
        }
        return {"tensor": {"entry": self._names[memory]} | {k: v for k, v in unusual.items() if v}}

    def _store(self, kind: str, values: Any, trail: Trail) -> str:
        name = ".".join(str(key) if isinstance(key, str | int) else "key" for key in trail)
        name = name.encode(errors="backslashreplace").decode() or "value"
        while name in self.entries or name == "__metadata__":
            name += f"#{len(self.entries)}"
        self.entries[name] = Entry(kind, np.asarray(values, values.dtype.newbyteorder("<"), "C"))
        return name


def _place(trail: Trail) -> str:
    return "obj" + "".join(f"[{key!r}]" for key in trail)


def _remedy(x: Any) -> str:
    for method in "state_dict", "get_state", "tolist", "_asdict":
        if hasattr(x, method):
            return f"save its .{method}()"
    if isinstance(x, dict):
        return "save dict() of it"
    if callable(x) or not getattr(x, "__dict__", None):
        return "leave it out, or convert it to numbers, strings, lists and dicts"
    return "save vars() of it, or the fields that you need"


class Decoder:
    """Uses up `entries`. `place(values, saved_device)` puts a new CPU tensor where it belongs."""

    def __init__(
        self, entries: dict[str, dict[str, Any]], place: Callable[[Tensor, str], Tensor]
    ) -> None:
        self._entries, self._place = entries, place
        self._placed: dict[str, Tensor] = {}
        self._tensors: list[Tensor] = []

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((tag, body),) = node.items()
        if tag in _MAPPINGS:
            return _MAPPINGS[tag](dict(self.decode(body)))
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](self.decode(body))
        match tag:
            case "tensor":
                self._tensors.append(self._tensor(**body))
                return self._tensors[-1]
            case "same_tensor":
                return self._tensors[body]
            case "numpy_array":
                return self._array(body)
            case "numpy_scalar":
                return self._array(body)[()]
            case "defaultdict":
                return defaultdict(_FACTORIES[body[0]], self.decode(body[1]))
            case "int":
                return int(body, 16)
            case "float":
                return float(body)
            case "bytes":
                return base64.b64decode(body, validate=True)
            case "dtype":
                return dtypes.BY_NAME[body]
            case "device":
                return device(body)
            case "path":
                return Path(body)
        raise ValueError(f"unknown tag {tag!r}")

    def _array(self, name: str) -> NDArray[Any]:
        entry = self._entries.pop(name)
        stored = np.dtype(_TYPE_NAMES[entry["dtype"]].replace("bfloat16", "uint16"))
        values = np.frombuffer(entry["data"], stored.newbyteorder("<"))
        return np.require(values.reshape(entry["shape"]), stored, ["A", "W"])

    def _tensor(
        self,
        entry: str,
        device: str = "cpu",
        order: list[int] | None = None,
        requires_grad: bool = False,
        parameter: bool = False,
    ) -> Tensor:
        if entry not in self._placed:
            code = self._entries[entry]["dtype"]
            if (kind := dtypes.BY_NAME.get(_TYPE_NAMES.get(code, ""))) is None:
                raise NotImplementedError(
                    f"load: {entry!r} is of type {_TYPE_NAMES.get(code, code)}, which retape "
                    f"lacks; have the tool that wrote it use one of {', '.join(dtypes.BY_NAME)}"
                )
            values = self._array(entry)
            x = host.upload(values.transpose(order) if order else values, kind, CPU)
            if order:
                x = primitives.permute(x, order=primitives.inverted(order)).detach()
            self._placed[entry] = self._place(x, device)
        x = self._placed[entry].detach()
        return Parameter(x, requires_grad) if parameter else x.requires_grad_(requires_grad)
