"""The tensor: storage seen through a spec, and its place on the tape.

Everything that computes is a method installed by the registry.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NamedTuple, Self, overload

from retape._core.hooks import Hooks, retain
from retape._core.state import GradMode, rebinding, state
from retape._runtime import background, dtypes
from retape._runtime import device as _device
from retape._runtime.layout import Shape, Size
from retape._runtime.memory import Shared, Storage
from retape._runtime.spec import Spec

if TYPE_CHECKING:
    from retape._core.op import Attributes, View
    from retape._core.tape import Node
    from retape._exported.tensor import TensorMethods as _Methods
else:
    _Methods = object

Edge = tuple["Node | Tensor", int]
"""Where a gradient goes: to an output of a node, or to a leaf."""

Place = tuple[Hashable, int, Spec]
"""What a tensor has in common with its aliases, for as long as its memory lives."""

Contents = tuple[Spec, Storage, int]
"""What `wrap` takes: a tensor's memory as it is now, without the tensor and its history."""

named_tuple = tuple.__new__  # quicker than such a class's own, which is written in Python


class ViewChain(NamedTuple):
    """The view ops that lead from a base like `source` to a view of it, as a linked list."""

    previous: ViewChain | None
    op: View
    attributes: Attributes
    source: Spec
    length: int = 1

    def then(self, op: View, attributes: Attributes) -> ViewChain:
        return named_tuple(ViewChain, (self, op, attributes, self.source, self.length + 1))

    def steps(self) -> list[ViewChain]:
        steps = [self]
        while (previous := steps[-1].previous) is not None:
            steps.append(previous)
        return steps[::-1]

    def follow(self, base: Tensor) -> Tensor:
        for step in self.steps():
            base = step.op(base, **step.attributes)
        return base


class ViewInfo(NamedTuple):
    """What a view knows of its base. `seen` is the base's edge when the view's own was made."""

    origin: Tensor
    path: ViewChain
    seen: Edge | None
    recorded: bool

    @property
    def base(self) -> Tensor:
        """The origin, or its former self if it has since changed its shape in place."""
        return self.origin if self.origin._view_info is None else self.origin._view_info.base


class Tensor(_Methods):
    """A strided array on a device, with PyTorch's methods."""

    __module__ = "retape"
    __array_priority__ = 1000

    # Libraries take `__dict__` for what a user has attached, as it is in PyTorch.
    __slots__ = (
        *("_spec", "_storage", "_offset", "_requires_grad", "_edge", "_view_info", "_grad"),
        *("_hooks", "__dict__", "__weakref__"),
    )
    _spec: Spec
    _storage: Storage
    _offset: int  # in bytes
    _requires_grad: bool
    _edge: Edge | None
    _view_info: ViewInfo | None
    _grad: Tensor | None
    _hooks: dict[int, Hooks] | None  # a leaf's; any other tensor's are on its node
    _retains_grad = False
    is_sparse = is_mps = is_xpu = False
    _loans: tuple[Any, ...] = ()

    __hash__ = object.__hash__

    @property
    def shape(self) -> Size:
        return self._spec.shape

    @property
    def dtype(self) -> dtypes.dtype:
        return self._spec.dtype

    @property
    def device(self) -> _device.device:
        return self._spec.device

    @property
    def is_cuda(self) -> bool:
        return self._spec.device.type == "cuda"

    @property
    def is_cpu(self) -> bool:
        return self._spec.device.type == "cpu"

    @property
    def is_meta(self) -> bool:
        return self._spec.device.type == "meta"

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return self._cuda_array_interface()

    @property
    def ndim(self) -> int:
        return len(self._spec.shape)

    def dim(self) -> int:
        return len(self._spec.shape)

    def numel(self) -> int:
        return self._spec.numel

    nelement, ndimension = numel, dim

    def element_size(self) -> int:
        return self._spec.dtype.itemsize

    def is_floating_point(self) -> bool:
        return self._spec.dtype.is_floating_point

    @overload
    def size(self) -> Size: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> Size | int:
        return self._spec.shape if dim is None else self._along("size", self._spec.shape, dim)

    @overload
    def stride(self) -> Shape: ...
    @overload
    def stride(self, dim: int) -> int: ...
    def stride(self, dim: int | None = None) -> Shape | int:
        return self._spec.strides if dim is None else self._along("stride", self._spec.strides, dim)

    def _along(self, name: str, values: Shape, dim: int) -> int:
        try:
            dim = operator.index(dim)
        except TypeError:
            raise TypeError(f"{name}: expected an integer, got {dim!r}") from None
        if not -len(values) <= dim < len(values):
            raise IndexError(f"{name}: a {len(values)}-d tensor has no dimension {dim}")
        return values[dim]

    @property
    def T(self) -> Tensor:
        """The dimensions in reverse order."""
        return self.permute(*reversed(range(self.ndim)))

    @property
    def mT(self) -> Tensor:
        """The last two dimensions exchanged."""
        if (ndim := len(self._spec.shape)) == 1:
            raise RuntimeError("mT: a 1-d tensor has no two dimensions to exchange; unsqueeze it")
        return self.transpose(-2 if ndim else 0, -1)

    @property
    def mH(self) -> Tensor:
        """The conjugate of `mT`."""
        return self.mT.conj()

    @property
    def H(self) -> Tensor:
        """The conjugate of `T`."""
        return self.T.conj()

    @property
    def real(self) -> Tensor:
        return self._real()

    @real.setter
    def real(self, value: Tensor | float) -> None:
        self._real().copy_(value)

    @property
    def imag(self) -> Tensor:
        return self._imag()

    @imag.setter
    def imag(self, value: Tensor | float) -> None:
        self._imag().copy_(value)

    def get_device(self) -> int:
        """The index of the GPU, or -1 on the CPU."""
        return -1 if self.device.index is None else self.device.index

    @property
    def _address(self) -> int:
        """Where the values are, for use by anything but an op. Deferred calls on them run first."""
        state.tracer.settle(self._storage)
        background.wait_for(self._storage.owner)
        return self._storage.address + self._offset

    def data_ptr(self) -> int:
        return self._address

    def storage_offset(self) -> int:
        return self._offset // self.element_size()

    def __len__(self) -> int:
        if not self._spec.shape:
            raise TypeError("len() of a 0-d tensor; use .item() for its value")
        return self._spec.shape[0]

    @property
    def requires_grad(self) -> bool:
        return self._gradient_edge() is not None

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        self.requires_grad_(value)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        if not self.is_leaf:
            if not requires_grad:
                raise RuntimeError(
                    "requires_grad_: you can only change requires_grad flags of leaf variables; "
                    "use .detach() for a result without history"
                )
        elif requires_grad and not self._spec.dtype._differentiable:
            raise RuntimeError(
                f"requires_grad_: only floating point and complex tensors can require gradients, "
                f"not {self.dtype.name}; convert with .float() first"
            )
        else:
            self._requires_grad = bool(requires_grad)
            if requires_grad:
                self._view_info = None
        return self

    @property
    def is_leaf(self) -> bool:
        self._gradient_edge()
        return self._edge is None

    @property
    def retains_grad(self) -> bool:
        return self._retains_grad

    @property
    def grad_fn(self) -> Node | None:
        edge = self._gradient_edge()
        return None if edge is None or isinstance(edge[0], Tensor) else edge[0]

    @property
    def grad(self) -> Tensor | None:
        if (tracer := state.tracer).watches:
            tracer.watch_grad(self)
        return self._grad

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is not None and (
            not isinstance(value, Tensor) or value._spec.like() is not self._spec.like()
        ):
            found = value._spec if isinstance(value, Tensor) else type(value).__name__
            raise RuntimeError(
                f"grad: cannot assign {found} to a tensor of {self._spec}; "
                "assign None, or a tensor of the same shape, dtype and device"
            )
        if (tracer := state.tracer).watches:
            tracer.watch_grad(self)
        self._grad = value

    @property
    def data(self) -> Tensor:
        """The same memory, with no history. Autograd does not notice writes through it."""
        data = self.detach()
        data._storage = Shared.of(data._storage)
        return data

    @data.setter
    def data(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise not_a_tensor("data", value)
        if self._requires_grad and not value.dtype._differentiable:
            raise RuntimeError(
                f"data: a tensor that requires grad must stay floating point, not {value.dtype}"
            )
        if hasattr(self, "_spec"):
            rebinding.count += self._spec is not value._spec or self._offset != value._offset
        self._spec, self._offset, self._view_info = value._spec, value._offset, None
        if not hasattr(self, "_storage"):  # a constructor's call, which acts as `detach`
            self._storage = value._storage
        elif not self._storage.holds(value._storage):  # else `x.data -= y` would reset the version
            self._storage = Shared.of(value._storage)
            rebinding.count += 1

    def detach(self) -> Tensor:
        """The same memory, with no history."""
        return wrap(self._spec, self._storage, self._offset)

    def detach_(self) -> Self:
        """Drop this tensor's history."""
        if self._view_info is not None:
            raise RuntimeError("detach_: can't detach a view in place; use detach() instead")
        self._set_edge(None)
        return self

    def _alike(self, new: Tensor) -> Tensor:
        """A tensor that was made in this one's likeness, as the same kind of tensor."""
        return new

    def _gradient_edge(self) -> Edge | None:
        view_info = self._view_info
        if view_info is not None and view_info.base._edge is not view_info.seen:
            self._follow_base(view_info)
        return (self._edge or (self, 0)) if self._requires_grad else None

    def _follow_base(self, view_info: ViewInfo) -> None:
        """An in-place write gave the base a new history; this view's follows from it."""
        if view_info.recorded:
            with GradMode(True):
                self._replace_edge(view_info.path.follow(view_info.base)._edge)
            self._view_info = view_info._replace(seen=view_info.base._edge)
        elif self._edge is not None:
            raise RuntimeError(
                "a Function returned a view, and its base has been modified in place since; "
                "clone() the view in forward"
            )

    def _replace_edge(self, edge: Edge | None) -> None:
        self._set_edge(edge)
        if self._retains_grad and edge is not None:
            retain(self)

    def _set_edge(self, edge: Edge | None) -> None:
        self._edge, self._requires_grad = edge, edge is not None


_new: Callable[[type[Tensor]], Any] = object.__new__


def unfilled(cls: type[Tensor] = Tensor) -> Any:
    """A tensor with no history, which has yet to get its spec and memory."""
    tensor = _new(cls)
    tensor._edge = tensor._view_info = tensor._grad = tensor._hooks = None
    tensor._requires_grad = False
    return tensor


def wrap(spec: Spec, storage: Storage, offset: int = 0) -> Tensor:
    tensor: Tensor = _new(Tensor)  # every result is made here, so `unfilled` is spelt out
    tensor._edge = tensor._view_info = tensor._grad = tensor._hooks = None
    tensor._requires_grad = False
    tensor._spec = spec
    tensor._storage = storage
    tensor._offset = offset
    return tensor


owner_of: Callable[[Any], Hashable] = operator.attrgetter("_storage.owner")
place_of: Callable[[Any], Place] = operator.attrgetter("_storage.owner", "_offset", "_spec")
contents_of: Callable[[Any], Contents] = operator.attrgetter("_spec", "_storage", "_offset")


def allocate(spec: Spec) -> Tensor:
    return wrap(spec, _device.backend_of(spec.device).supplier(spec.nbytes)())


def not_a_tensor(name: str, value: object) -> TypeError:
    return TypeError(
        f"{name}: expected a Tensor, got {type(value).__name__}; convert it with retape.tensor()"
    )


def spec_of(tensor: Tensor) -> Spec:
    """The shape, strides, dtype and device of a tensor, as shape and gradient rules see it."""
    return tensor._spec
