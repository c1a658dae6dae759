"""Nested state as JSON that names the file's entries. docs/data.md specifies it.

Files last for ever: a change to what is written here needs a new VERSION, and every earlier
version must still be read.
"""

from __future__ import annotations

import base64
import math
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retape._api.functions.complexes import view_as_complex
from retape._checkpoints import container
from retape._checkpoints.container import Entry
from retape._core import host
from retape._core.complexes import in_parts
from retape._core.tensor import Tensor, allocate
from retape._runtime import dtypes
from retape._runtime.device import CPU, device
from retape._runtime.layout import Size, dense_strides
from retape._runtime.spec import Spec
from retape.nn.parameter import Buffer, Parameter

VERSION = 3

_DEEPEST = 100
_MAPPINGS = {"dict": dict, "OrderedDict": OrderedDict, "Counter": Counter}
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset, "Size": Size}
_FACTORIES = {None: None, "dict": dict, "list": list, "set": set, "int": int, "float": float}
_TAGS: dict[Any, Any] = {kind: tag for tag, kind in (_MAPPINGS | _COLLECTIONS).items()}
_FACTORY_TAGS: dict[Any, Any] = {factory: tag for tag, factory in _FACTORIES.items()}

Trail = tuple[Any, ...]
"""The keys and positions that lead to a value."""


class Encoder:
    """Collects the `sources` of the entries that the trees from `encode` name."""

    def __init__(self) -> None:
        self.sources: container.Sources = {}
        self._taken = {"__metadata__"}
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
        if kind is complex:
            return {"complex": self.encode([x.real, x.imag], trail)}
        if kind is list:
            return [self.encode(item, (*trail, at)) for at, item in enumerate(x)]
        if kind in _COLLECTIONS.values():
            return {_TAGS[kind]: self.encode(list(x), trail)}
        if kind is OrderedDict and hasattr(x, "_metadata"):  # the versions of a module's parts
            pairs = self._pairs(x, trail)
            return {"state_dict": [pairs, self.encode(x._metadata, (*trail, "_metadata"))]}
        if kind in _MAPPINGS.values():
            return {_TAGS[kind]: self._pairs(x, trail)}
        if kind is defaultdict and x.default_factory in _FACTORIES.values():
            return {"defaultdict": [_FACTORY_TAGS[x.default_factory], self._pairs(x, trail)]}
        if kind in (Tensor, Parameter, Buffer):
            return self._tensor(x, trail)
        numeric = kind in (np.ndarray, np.memmap) or isinstance(x, np.generic)
        if numeric and x.dtype.name in container.CODES.keys() - {"bfloat16"}:
            tag = "numpy_scalar" if isinstance(x, np.generic) else "numpy_array"
            return {tag: self._store(np.asarray(x), trail)}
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
        stored = in_parts(x.detach()) if x.dtype.name not in container.CODES else x
        memory = stored._address, x._spec
        if memory not in self._names or not x.numel():
            self._names[memory] = self._store(stored, trail)
        order = list(stored._spec.order) if x.numel() and not x._spec.is_dense() else None
        unusual = {
            "device": x.device is not CPU and str(x.device),
            "order": order != list(range(stored.ndim)) and order,
            "in_parts": stored is not x,  # safetensors has no complex128
            "requires_grad": x.requires_grad,
            "parameter": type(x) is Parameter,
        }
        return {"tensor": {"entry": self._names[memory]} | {k: v for k, v in unusual.items() if v}}

    def _store(self, x: Tensor | NDArray[Any], trail: Trail) -> str:
        name = ".".join(str(key) if isinstance(key, str | int) else "key" for key in trail)
        name = name.encode(errors="backslashreplace").decode() or "value"
        while name in self._taken:
            name += f"#{len(self.sources)}"
        self._taken.add(name)
        entry = Entry(name, x.dtype.name, tuple(x.shape))
        self.sources[entry] = lambda: host.as_array(x) if isinstance(x, Tensor) else x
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


def _tensor_nodes(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict) and "tensor" in node:
        yield node["tensor"]
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _tensor_nodes(child)


class Decoder:
    """Gives the entries of a file their memory, and once that is filled, rebuilds the `root`.

    `place(values, saved_device)` puts a new CPU tensor where it belongs.
    """

    def __init__(self, root: Any, label: str, place: Callable[[Tensor, str], Tensor]) -> None:
        self._label, self._place = label, place
        self._orders = {node["entry"]: node.get("order") for node in _tensor_nodes(root)}
        self._arrays: dict[str, NDArray[Any]] = {}
        self._unplaced: dict[str, Tensor] = {}
        self._placed: dict[str, Tensor] = {}
        self._tensors: list[Tensor] = []

    def allocate(self, entry: Entry) -> NDArray[Any]:
        """The memory that the entry will keep, from the allocator, which knows what is left."""
        name, kind, shape = entry
        if name not in self._orders:
            raw = allocate(Spec((entry.nbytes,), (1,), dtypes.uint8, CPU))
            self._arrays[name] = np.asarray(host.Exported(raw)).view(entry.stored_as).reshape(shape)
            return self._arrays[name]
        if kind not in dtypes.BY_NAME:
            raise container.unsupported(self._label, name, kind)
        if (order := self._orders[name]) is not None and sorted(order) != list(range(len(shape))):
            raise ValueError(f"{order} is no order for {entry.title}")
        x = allocate(Spec(shape, dense_strides(shape, order), dtypes.BY_NAME[kind], CPU))
        self._unplaced[name] = x
        return np.asarray(host.Exported(x))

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
                return self._arrays.pop(body)
            case "numpy_scalar":
                return self._arrays.pop(body)[()]
            case "state_dict":
                state_dict: Any = OrderedDict(self.decode(body[0]))
                state_dict._metadata = self.decode(body[1])
                return state_dict
            case "defaultdict":
                return defaultdict(_FACTORIES[body[0]], self.decode(body[1]))
            case "int":
                return int(body, 16)
            case "float":
                return float(body)
            case "complex":
                return complex(*self.decode(body))
            case "bytes":
                return base64.b64decode(body, validate=True)
            case "dtype":
                return dtypes.BY_NAME[body]
            case "device":
                return device(body)
            case "path":
                return Path(body)
        raise ValueError(f"unknown tag {tag!r}")

    def _tensor(
        self,
        entry: str,
        device: str = "cpu",
        order: list[int] | None = None,
        requires_grad: bool = False,
        parameter: bool = False,
        in_parts: bool = False,
    ) -> Tensor:
        if entry not in self._placed:
            x = self._unplaced.pop(entry)
            self._placed[entry] = self._place(view_as_complex(x) if in_parts else x, device)
        x = self._placed[entry].detach()
        return Parameter(x, requires_grad) if parameter else x.requires_grad_(requires_grad)
