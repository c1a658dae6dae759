"""The older ways to make and convert tensors: `Tensor(...)`, `FloatTensor`, `type`, `Variable`."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from retape._api.diagnosis import explain
from retape._api.functions import creation, defaults
from retape._api.registry import export
from retape._core import primitives
from retape._core.origins import warn
from retape._core.tensor import Tensor, unfilled
from retape._runtime import device as devices
from retape._runtime import dtypes
from retape._runtime.device import CPU, DeviceLike, resolve
from retape._runtime.layout import Size


def _construct(
    name: str,
    args: tuple[Any, ...],
    kind: dtypes.dtype,
    home: devices.device,
    device: DeviceLike | None,
) -> Tensor:
    """Integers and a Size are the shape of an uninitialised tensor; anything else is data."""
    place = home if device is None else resolve(device)
    if place.type != home.type:
        raise RuntimeError(
            f"{name}: makes tensors on {home.type}, not {place}; use retape.tensor() instead"
        )
    if len(args) != 1 or isinstance(args[0], Size | int | np.integer):
        return creation.empty(*args or (0,), dtype=kind, device=place)
    (data,) = args
    if isinstance(data, Tensor):
        if data.dtype is not kind or data.device.type != place.type:
            raise TypeError(
                f"{name}: expected {kind.name} on {place.type}, got {data.dtype.name} on "
                f"{data.device}; convert it with .to()"
            )
        return primitives.whole_view(data)
    if not isinstance(data, np.ndarray) and not hasattr(data, "__len__"):
        raise TypeError(
            f"{name}: data must be a sequence, not {type(data).__name__}; use retape.tensor()"
        )
    if isinstance(data, np.ndarray) and data.dtype == kind._numpy:
        return creation.as_tensor(data, kind, place)
    return creation.tensor(data, dtype=kind, device=place)


def _allocate(cls: Any, *args: Any, **options: Any) -> Any:
    """As in PyTorch, a subclass's own `__new__` may hand its data to this one."""
    self = unfilled(cls)
    if args and cls.__new__ is not _allocate:
        _initialise(self, *args, **options)
    return self


Tensor.__new__ = staticmethod(_allocate)  # type: ignore[method-assign]


@export("Tensor.__init__")
def _initialise(self: Tensor, *args: Any, device: DeviceLike | None = None) -> None:
    """A CPU tensor of the default dtype, from sizes or data; or a view of another tensor."""
    if hasattr(self, "_spec"):  # `__new__` has made it
        return
    if len(args) == 1 and isinstance(args[0], Tensor) and device is None:
        made = primitives.whole_view(args[0])
    else:
        made = _construct("Tensor", args, dtypes.get_default_dtype(), CPU, device)
    self.data = made
    self._set_edge(made._edge)
    self._view_info = made._view_info


@export("Tensor")
def new(self: Tensor, *args: Any, device: DeviceLike | None = None) -> Tensor:
    """A tensor with this one's dtype and device, from sizes or data."""
    return _construct("new", args, self.dtype, self.device, device)


class TensorType(type):
    """A dtype and a kind of device, as a class whose instances are the tensors that have both."""

    by_name: ClassVar[dict[str, TensorType]] = {}
    dtype: dtypes.dtype
    is_cuda: bool

    def __call__(cls, *args: Any, device: DeviceLike | None = None) -> Tensor:
        try:
            return _construct(cls.__name__, args, cls.dtype, _home(cls), device)
        except Exception as error:
            explain(error, cls.__name__, TensorType.__call__, (cls, *args), {"device": device})
            raise

    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, Tensor) and (x.dtype, x.is_cuda) == (cls.dtype, cls.is_cuda)


def _home(kind: TensorType) -> devices.device:
    return resolve("cuda") if kind.is_cuda else CPU


def tensor_type(name: str, kind: dtypes.dtype, *, is_cuda: bool = False) -> TensorType:
    path = ".cuda" * is_cuda
    made = TensorType(name, (), {"dtype": kind, "is_cuda": is_cuda, "__module__": f"retape{path}"})
    # Programs compare these names with literals, so they are PyTorch's.
    return TensorType.by_name.setdefault(f"torch{path}.{name}", made)


BoolTensor = tensor_type("BoolTensor", dtypes.bool)
ByteTensor = tensor_type("ByteTensor", dtypes.uint8)
CharTensor = tensor_type("CharTensor", dtypes.int8)
ShortTensor = tensor_type("ShortTensor", dtypes.int16)
IntTensor = tensor_type("IntTensor", dtypes.int32)
LongTensor = tensor_type("LongTensor", dtypes.int64)
HalfTensor = tensor_type("HalfTensor", dtypes.float16)
BFloat16Tensor = tensor_type("BFloat16Tensor", dtypes.bfloat16)
FloatTensor = tensor_type("FloatTensor", dtypes.float32)
DoubleTensor = tensor_type("DoubleTensor", dtypes.float64)
_ComplexFloat = tensor_type("ComplexFloatTensor", dtypes.complex64)
_ComplexDouble = tensor_type("ComplexDoubleTensor", dtypes.complex128)


@export("Tensor.type")
def _type(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """This tensor as a dtype, a type such as `FloatTensor`, or its name; with none, that name."""
    if dtype is None:
        return next(name for name, kind in TensorType.by_name.items() if isinstance(self, kind))
    if isinstance(dtype, dtypes.dtype):
        return self.to(dtype)
    if dtype is Tensor or (isinstance(dtype, str) and dtype == "torch.Tensor"):
        return self.to(CPU, dtypes.get_default_dtype())
    kind = TensorType.by_name.get(dtype) if isinstance(dtype, str) else dtype
    if not isinstance(kind, TensorType):
        raise (ValueError if isinstance(dtype, str) else TypeError)(
            f"type: {dtype!r} is not a dtype or a tensor type; use one such as retape.float32"
        )
    return self.to(self.device if kind.is_cuda == self.is_cuda else _home(kind), kind.dtype)


class _VariableType(type):
    def __call__(
        cls, data: Tensor | None = None, requires_grad: bool = False, volatile: bool = False
    ) -> Tensor:
        if not isinstance(data, Tensor | None):
            raise TypeError(
                f"Variable: data has to be a tensor, not {type(data).__name__}; use retape.tensor()"
            )
        if volatile:
            warn("Variable: volatile has no effect; use retape.no_grad()")
        return (Tensor() if data is None else data).detach().requires_grad_(requires_grad)

    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, Tensor)


class Variable(metaclass=_VariableType):
    """`Variable(data, requires_grad)` is a new leaf on the same memory. Every tensor is one."""


@export("retape")
def set_default_tensor_type(t: TensorType | str) -> None:
    """Set both the default dtype and the default device, from a type such as `FloatTensor`."""
    kind = TensorType.by_name.get(t) if isinstance(t, str) else t
    if not isinstance(kind, TensorType):
        raise TypeError(f"set_default_tensor_type: {t!r} is not a type such as retape.FloatTensor")
    dtypes.set_default_dtype(kind.dtype)
    defaults.set_default_device(_home(kind))


@export("retape")
def typename(obj: Any, /) -> str:
    """A tensor's `type()`, or the full name of a class, a function or any other object's class."""
    if isinstance(obj, Tensor):
        return str(_type(obj))
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    return f"{named.__module__}.{named.__qualname__}".removeprefix("builtins.")
