"""What PyTorch's pickles may name, and how each of those values is made."""

from __future__ import annotations

import argparse
import collections
import dataclasses
import pathlib
import re
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from retape._api.functions import conversion
from retape._core.tensor import Tensor, wrap
from retape._runtime import dtypes, layout
from retape._runtime.device import device
from retape._runtime.spec import ALIGNMENT, Spec
from retape.nn._module import Module
from retape.nn.parameter import Buffer, Parameter
from retape_torch import _safe_globals
from retape_torch._files.unpickling import RefusedError, expect, hashable

_T = TypeVar("_T")
STORAGE_NAMES = {
    "float32": "Float",
    "float64": "Double",
    "float16": "Half",
    "bfloat16": "BFloat16",
    "int64": "Long",
    "int32": "Int",
    "int16": "Short",
    "int8": "Char",
    "uint8": "Byte",
    "bool": "Bool",
    "complex64": "ComplexFloat",
    "complex128": "ComplexDouble",
}


@dataclasses.dataclass(frozen=True)
class StorageType:
    dtype: dtypes.dtype


@dataclasses.dataclass(frozen=True)
class Storage:
    """A file's memory, which its tensors view. `flat` has all its elements, with no gaps."""

    flat: Tensor
    when_filled: Callable[[Callable[[], object]], object]


# Tensors


def _tensor(storage: Any, offset: Any, shape: Any, strides: Any, *more: Any) -> Tensor:
    flat, (shape, strides) = (
        expect(storage, Storage).flat,
        (tuple(_list(x)) for x in (shape, strides)),
    )
    requires_grad, _, flags = (*more, None, None, None)[:3]
    if len(shape) != len(strides) or any(
        type(n) is not int or n < 0 for n in (offset, *shape, *strides)
    ):
        raise ValueError("a tensor's offset, sizes and strides are not all natural numbers")
    if 0 in shape:
        offset, strides = 0, layout.dense_strides(shape)
    elif offset + layout.extent(shape, strides) > len(flat):
        raise ValueError(f"a tensor reaches past the {len(flat)} elements of its storage")
    strides = tuple(
        min(step, max(len(flat), 1)) for step in strides
    )  # those of sizes of 1 are free
    start = flat._offset + offset * flat.element_size()
    aligned = (flat._storage.phase + start) % ALIGNMENT == 0
    x = wrap(Spec(shape, strides, flat.dtype, flat.device, aligned), flat._storage, start)
    if flags := expect(flags, dict | None):  # PyTorch's lazy views, which are copies here
        if x.numel() > len(flat):
            raise ValueError("a conjugate view is larger than its storage")
        stored, x = x, x.clone()
        values = x.detach()

        def resolve() -> None:
            values.copy_(stored.conj() if flags.get("conj") else stored)
            if flags.get("neg"):
                values.neg_()

        storage.when_filled(resolve)
    return x.requires_grad_(requires_grad is True)


def _parameter(data: Any, requires_grad: Any, hooks: Any, state: Any = None) -> Tensor:
    return _with_state(Parameter(expect(data, Tensor), expect(requires_grad, bool)), state)


def _subclassed(make: Any, kind: Any, arguments: Any, state: Any) -> Tensor:
    if make is not _tensor or not issubclass(kind, Tensor):
        raise TypeError("a tensor's subclass is not made from a tensor")
    x: Tensor = _tensor(*expect(arguments, tuple))
    x.__class__ = kind
    return _with_state(x, state)


def _with_state(x: _T, state: Any) -> _T:
    """What a user has attached, which must not replace what the object is made of."""
    for name, value in _attributes(state).items():
        if name in vars(x) or hasattr(Tensor if isinstance(x, Tensor) else type(x), name):
            raise ValueError(f"it sets a {type(x).__name__}'s own attribute {name!r}")
        vars(x)[name] = value
    return x


def _attributes(state: Any) -> dict[str, Any]:
    """From an instance's dict, or a pair of that and its slots."""
    parts = [
        expect(x, dict) for x in (state if isinstance(state, tuple) else [state]) if x is not None
    ]
    attributes = {expect(name, str): x for part in parts for name, x in part.items()}
    if "__class__" in attributes or "__dict__" in attributes:
        raise ValueError("it changes an object's class or dict")
    return attributes


# NumPy's values. Its own functions would trust a file's flags and pointers


def _numpy_dtype(code: Any, *flags: Any) -> Any:
    if not re.fullmatch(r"[biufcSU]\d{1,6}", code):
        raise RefusedError(f"NumPy values of type {code!r}; save numbers or strings")
    return np.dtype(code, False, True)


def _numpy_values(data: Any, kind: Any, shape: Any = (), order: Any = "C") -> Any:
    raw = data.encode("latin1") if isinstance(data, str) else expect(data, bytes | bytearray)
    values = np.frombuffer(bytearray(raw), expect(kind, np.dtype))
    return values.reshape(_list(shape), order=order)


def _build_numpy(target: Any, state: Any) -> None:
    if isinstance(target, np.dtype):
        meant = np.dtype(target.str).newbyteorder(expect(state[1], str))
        target.__setstate__(meant.__reduce__()[2])  # type: ignore[attr-defined]
    elif target.size:
        raise ValueError("it fills an array twice")
    else:
        _, shape, kind, by_columns, data = state
        values = _numpy_values(data, kind, shape, "F" if by_columns is True else "C")
        target.__setstate__(values.__reduce__()[2])


# Plain values


def _list(items: Any) -> list[Any]:
    return list(expect(items, list | tuple))


def _pairs(items: Any = ()) -> list[tuple[Any, Any]]:
    pairs = items.items() if isinstance(items, dict) else map(_list, _list(items))
    return [(hashable(key), value) for key, value in pairs]


def _bytes(text: Any = b"", encoding: Any = "latin1") -> bytes:
    return text.encode("latin1") if isinstance(text, str) else expect(text, bytes)


def _numpy_names(module: str, **makers: Any) -> dict[str, Any]:
    return {f"numpy.{core}.{module}.{x}": makers[x] for x in makers for core in ("core", "_core")}


_MAKERS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._tensor._rebuild_from_type_v2": _subclassed,
    "torch.Size": lambda sizes: layout.Size([expect(n, int) for n in _list(sizes)]),
    "torch.device": lambda *parts: device(*[expect(x, str | int) for x in parts]),
    "collections.OrderedDict": lambda *items: collections.OrderedDict(_pairs(*items)),
    "collections.Counter": lambda *items: collections.Counter(dict(_pairs(*items))),
    "collections.defaultdict": lambda factory=None: collections.defaultdict(factory),
    "builtins.set": lambda items=(): set(map(hashable, _list(items))),
    "builtins.frozenset": lambda items=(): frozenset(map(hashable, _list(items))),
    "builtins.complex": lambda *parts: complex(*[expect(x, float) for x in parts]),
    "builtins.bytes": _bytes,
    "builtins.bytearray": lambda *contents: bytearray(_bytes(*contents)),
    "builtins.slice": slice,
    "_codecs.encode": _bytes,
    **dict.fromkeys(("pathlib.PosixPath", "pathlib._local.PosixPath"), pathlib.Path),
    "numpy.dtype": _numpy_dtype,
    **_numpy_names("numeric", _frombuffer=_numpy_values),
    **_numpy_names(
        "multiarray",
        _reconstruct=lambda *ignored: np.empty(0),
        scalar=lambda kind, data: _numpy_values(data, kind)[()],
    ),
}
_VALUES: dict[str, Any] = {
    **{f"torch.{x}Storage": StorageType(dtypes.BY_NAME[k]) for k, x in STORAGE_NAMES.items()},
    **{f"torch.cuda.{x}Storage": StorageType(dtypes.BY_NAME[k]) for k, x in STORAGE_NAMES.items()},
    **{f"torch.{name}": kind for name, kind in dtypes.BY_NAME.items()},
    **{f"builtins.{kind.__name__}": kind for kind in (dict, list, int, float)},
    "torch.Tensor": Tensor,
    "torch.nn.parameter.Parameter": Parameter,
    "torch.nn.parameter.Buffer": Buffer,
    "numpy.ndarray": np.ndarray,
}
_VALUES |= {
    f"torch.{name}": getattr(conversion, name)
    for name in ("contiguous_format", "channels_last", "channels_last_3d", "preserve_format")
}
_PYTHON_2 = {"__builtin__": "builtins", "builtins.long": "builtins.int"}
_HOMES = {
    "torch.nn": ("retape.nn", "retape.nn.functional"),
    "torchvision": ("retape_vision.models",),
}


class TorchPolicy:
    """Only what `find` has handed out for that purpose is ever called, made or filled."""

    def __init__(self, storage: Callable[[Any], Storage], *, modules: bool) -> None:
        self._storage, self._modules, self._built = storage, modules, list[Any]()
        self._allowed = _safe_globals.allowed()
        self._callable = {id(x) for x in (*_MAKERS.values(), *self._allowed.values())}
        self._classes = {
            argparse.Namespace,
            *(x for x in self._allowed.values() if isinstance(x, type)),
        }

    def find(self, module: str, name: str) -> Any:
        path = f"{_PYTHON_2.get(module, module)}.{name}"
        path = _PYTHON_2.get(path, path)
        for table in _MAKERS, _VALUES, self._allowed, {"argparse.Namespace": argparse.Namespace}:
            if path in table:
                return table[path]
        if (found := _imported(module, name)) is None:
            raise RefusedError(
                f"{path}, which is not allowed, since it could run code; if you trust it, load "
                f"inside `with serialization.safe_globals([{name}])`"
            )
        if not self._modules and id(found) not in self._callable:  # allowed under its name here
            raise RefusedError(f"the module {path}; pass weights_only=False, or save a state_dict")
        if isinstance(found, type):
            self._classes.add(found)
        return found

    def call(self, function: Any, arguments: tuple[Any, ...]) -> Any:
        if id(function) not in self._callable:
            raise RefusedError(f"a call of {_title(function)}, which is not allowed")
        return function(*arguments)

    def new(self, kind: Any, arguments: tuple[Any, ...]) -> Any:
        if expect(kind, type) not in self._classes or issubclass(kind, np.ndarray | np.dtype):
            raise RefusedError(f"a new {_title(kind)}, which is not allowed")
        return kind.__new__(kind, *arguments)

    def build(self, target: Any, state: Any) -> None:
        self._built.append(target)
        if isinstance(target, np.ndarray | np.dtype):
            _build_numpy(target, state)
        elif isinstance(target, Tensor) or type(target) is collections.OrderedDict:
            _with_state(target, state)
        elif type(target) not in self._classes:
            raise RefusedError(f"a change to {_title(target)}, which is not allowed")
        elif hasattr(type(target), "__setstate__"):
            type(target).__setstate__(target, state)
        else:
            for name, value in _attributes(state).items():
                object.__setattr__(target, name, value)

    def check_built(self) -> None:
        """Ops take an object with a tensor's attributes for one, and would trust its address."""
        for x in self._built:
            is_plain = isinstance(x, Module | argparse.Namespace | collections.OrderedDict)
            if is_plain and hasattr(x, "_spec") and hasattr(x, "_storage"):
                raise RefusedError(f"{_title(x)} that poses as a tensor")

    def persistent(self, identity: Any) -> Any:
        kind, *rest = _list(identity)
        return rest[0] if kind == "module" else self._storage(rest)  # a class, with its source


def _title(value: object) -> str:
    return value.__name__ if isinstance(value, type) else f"a {type(value).__name__}"


def _imported(module: str, name: str) -> Any:
    """A class of modules, or an activation that one may hold. Nothing is imported for it."""
    if module == "torch._C._nn":
        module = "torch.nn.functional"
    name = name.removeprefix("NonDynamicallyQuantizable")  # an attention's Linear
    ours = [x for theirs, x in _HOMES.items() if f"{module}.".startswith(f"{theirs}.")]
    for home in ours[0] if ours else (module,):
        found: Any = sys.modules.get(home)
        for part in name.split("."):
            found = getattr(found, "__dict__", {}).get(part)
        is_layer = isinstance(found, type) and issubclass(found, Module)
        if is_layer or (home == "retape.nn.functional" and hasattr(found, "_exported_to")):
            return found
    return None
