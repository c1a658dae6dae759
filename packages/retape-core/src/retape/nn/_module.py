"""The base class of layers and models."""

from __future__ import annotations

import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self, TypeVar

from retape._core.diagnosis import explain
from retape._core.hooks import RemovableHandle
from retape._core.observed import Observed, report_use
from retape._core.origins import is_retape
from retape._core.state import no_grad, state
from retape._core.tensor import Tensor
from retape._devices import dtypes
from retape._devices.device import DeviceLike
from retape._functions import conversion
from retape.nn._loading import IncompatibleKeys, load
from retape.nn.parameter import Parameter

_T = TypeVar("_T")
_Hooks = dict[RemovableHandle, tuple[Callable[..., Any], bool]]  # whether each takes kwargs
_TABLES = ("_parameters", "_buffers", "_modules")


def _add_hook(hooks: _Hooks, hook: Any, prepend: bool, with_kwargs: bool) -> RemovableHandle:
    earlier, entry = list(hooks), (hook, bool(with_kwargs))
    handle = RemovableHandle(hooks, entry)  # type: ignore[arg-type]
    for other in earlier if prepend else ():
        hooks[other] = hooks.pop(other)
    return handle


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _distinct(named: Iterable[tuple[str, _T]]) -> Iterator[tuple[str, _T]]:
    seen: set[int] = set()
    for name, value in named:
        if id(value) not in seen:
            seen.add(id(value))
            yield name, value


class Module(Observed):
    """A function with state. Subclasses assign parameters and modules, and define `forward`."""

    training: bool
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]
    _forward_pre_hooks: _Hooks
    _forward_hooks: _Hooks

    _printed_attributes: ClassVar[tuple[str, ...]] = ()
    _optional_state: ClassVar[tuple[str, ...]] = ()  # what a checkpoint may leave out
    _unwatched = ("_non_persistent_buffers_set",)  # a trace depends on every other attribute

    def __init__(self) -> None:
        tables: dict[str, Any] = {t: {} for t in (*_TABLES, "_forward_pre_hooks", "_forward_hooks")}
        vars(self).update(tables, training=True, _non_persistent_buffers_set=set())

    # Calling

    def _missing_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method; define one")

    forward: Callable[..., Any] = _missing_forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if state.observer is not None:
            report_use(self)
        if not (self._forward_pre_hooks or self._forward_hooks):
            try:
                return self.forward(*args, **kwargs)
            except Exception as error:
                if is_retape(type(self).__module__):  # others' annotations may be loose
                    explain(error, type(self).__name__, self.forward, args, kwargs)
                raise
        for hook, with_kwargs in list(self._forward_pre_hooks.values()):
            if with_kwargs:
                args, kwargs = hook(self, args, kwargs) or (args, kwargs)
            elif (changed := hook(self, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        output = self.forward(*args, **kwargs)
        for hook, with_kwargs in list(self._forward_hooks.values()):
            if (changed := hook(self, args, *[kwargs] * with_kwargs, output)) is not None:
                output = changed
        return output

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`; it may return other arguments.

        `with_kwargs`, it takes those too, and may return both.
        """
        return _add_hook(self._forward_pre_hooks, hook, prepend, with_kwargs)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, [kwargs,] output)` after `forward`; it may return an output."""
        return _add_hook(self._forward_hooks, hook, prepend, with_kwargs)

    # Members

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter; None reserves the name."""
        self._register("_parameters", Parameter, name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module, and is saved with it if `persistent`."""
        self._register("_buffers", Tensor, name, tensor)
        self._non_persistent_buffers_set.discard(name)
        if not persistent:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child module."""
        self._register("_modules", Module, name, module)

    register_module = add_module

    def _register(self, table: str, kind: type, name: str, value: Any) -> None:
        owner = type(self).__name__
        if table not in vars(self):
            raise AttributeError(f"{owner}: call super().__init__() before assigning {name!r}")
        if not isinstance(name, str):
            raise TypeError(f"{owner}: a member's name must be a string, not {name!r}")
        if not name or "." in name:
            raise KeyError(f"{owner}: a member's name cannot be empty or hold '.', got {name!r}")
        if name not in vars(self)[table] and hasattr(self, name):
            raise KeyError(f"{owner}: attribute {name!r} already exists; choose another name")
        if value is not None and not isinstance(value, kind):
            raise TypeError(
                f"{owner}: cannot assign {type(value).__name__} as {name!r}; "
                f"assign a {kind.__name__} or None"
            )
        vars(self)[table][name] = value

    def __getattr__(self, name: str) -> Any:
        attributes = self.__dict__
        for table in _TABLES:
            if table in attributes and name in attributes[table]:
                return attributes[table][name]
        if "_modules" not in attributes:
            raise AttributeError(
                f"{type(self).__name__!r} object has no attribute {name!r}; "
                "call super().__init__() first in its __init__"
            )
        return object.__getattribute__(self, name)  # raises, also from inside a property

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = vars(self)
        if isinstance(value, Parameter) or name in attributes.get("_parameters", ()):
            table, kind = "_parameters", Parameter
        elif isinstance(value, Module) or name in attributes.get("_modules", ()):
            table, kind = "_modules", Module  # type: ignore[assignment]
        elif name in attributes.get("_buffers", ()):
            table, kind = "_buffers", Tensor  # type: ignore[assignment]
        else:
            super().__setattr__(name, value)
            return
        attributes.pop(name, None)
        for other in _TABLES:
            if other != table:
                attributes.get(other, {}).pop(name, None)
        self._register(table, kind, name, value)

    def __delattr__(self, name: str) -> None:
        for table in _TABLES:
            if name in vars(self)[table]:
                del vars(self)[table][name]
                return
        super().__delattr__(name)

    def __dir__(self) -> list[str]:
        members = (name for table in _TABLES for name in vars(self)[table] if name.isidentifier())
        return [*super().__dir__(), *members]

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules directly inside this one, each once."""
        return _distinct(item for item in self._modules.items() if item[1] is not None)

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all inside it, parents first, except those in `memo`."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, _joined(prefix, name), remove_duplicate)

    def _named_tensors(
        self, table: str, prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        owners = self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]
        named = (
            (_joined(path, name), tensor)
            for path, module in owners
            for name, tensor in getattr(module, table).items()
            if tensor is not None
        )
        return _distinct(named) if remove_duplicate else named

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their dotted names. A tied one comes once, under its first name."""
        return self._named_tensors("_parameters", prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their dotted names."""
        return self._named_tensors("_buffers", prefix, recurse, remove_duplicate)

    def children(self) -> Iterator[Module]:
        return (module for _, module in self.named_children())

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        """The module with this dotted name."""
        module = self
        for name in target.split(".") if target else ():
            if not isinstance(module := getattr(module, name), Module):
                raise AttributeError(f"get_submodule: {name!r} in {target!r} is not a Module")
        return module

    def get_parameter(self, target: str) -> Parameter:
        """The parameter with this dotted name."""
        return self._member("_parameters", target)  # type: ignore[no-any-return]

    def get_buffer(self, target: str) -> Tensor:
        """The buffer with this dotted name."""
        return self._member("_buffers", target)  # type: ignore[no-any-return]

    def _member(self, table: str, target: str) -> Any:
        path, _, name = target.rpartition(".")
        if name not in (members := getattr(self.get_submodule(path), table)):
            raise AttributeError(f"get{table[:-1]}: {target!r} is not among {list(members)}")
        return members[name]

    # Saving and loading

    def state_dict(
        self,
        *,
        destination: dict[str, Tensor] | None = None,
        prefix: str = "",
        keep_vars: bool = False,
    ) -> dict[str, Tensor]:
        """The parameters and persistent buffers by dotted name, sharing this module's memory."""
        found = OrderedDict() if destination is None else destination
        for name, tensor in (*self._parameters.items(), *self._buffers.items()):
            unsaved = name in self._buffers and name in self._non_persistent_buffers_set
            if tensor is not None and not unsaved:
                found[prefix + name] = tensor if keep_vars else tensor.detach()
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=found, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        return found

    def load_state_dict(
        self, state_dict: Mapping[str, Tensor], strict: bool = True
    ) -> IncompatibleKeys:
        """Copy values into the parameters and buffers. Nothing changes if there is an error."""
        optional = {
            _joined(path, name)
            for path, module in self.named_modules(remove_duplicate=False)
            for name in module._optional_state
        }
        owner, own = type(self).__name__, Module.state_dict(self)
        return load(owner, own, state_dict, optional=optional, strict=strict)

    # Changing the whole tree

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Set `training` here and in every module inside."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be True or False, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop every parameter's gradient, or fill it with zeros."""
        for parameter in self.parameters():
            grad = None if set_to_none else parameter.grad
            parameter.grad = grad if grad is None else conversion.zero_(grad.detach())

    def to(
        self,
        *targets: DeviceLike | dtypes.dtype | Tensor | None,
        device: DeviceLike | None = None,
        dtype: dtypes.dtype | None = None,
        non_blocking: bool = False,
        memory_format: conversion.memory_format = conversion.preserve_format,
    ) -> Self:
        """Move every tensor, and cast the floating-point ones. Parameters keep their identity."""
        place, kind = conversion.destination("to", targets, device, dtype)
        if kind is not None and not kind.is_floating_point:
            raise TypeError(f"to: a module takes only floating-point dtypes, not {kind}")

        def converted(x: Tensor) -> Tensor:
            return conversion.to(
                x,
                device=place,
                dtype=kind if x.is_floating_point() else None,
                memory_format=memory_format if x.ndim in (4, 5) else conversion.preserve_format,
            )

        with no_grad():
            for parameter in self.parameters():
                parameter.data = converted(parameter)
                if parameter.grad is not None:
                    parameter.grad = converted(parameter.grad)
        buffers = {buffer: converted(buffer) for buffer in self.buffers()}
        for module in self.modules():
            for name, buffer in module._buffers.items():
                module._buffers[name] = None if buffer is None else buffers[buffer]
        return self

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: DeviceLike | None = None) -> Self:
        return self.to("cuda" if device is None else device)

    def float(self) -> Self:
        return self.to(dtypes.float32)

    def double(self) -> Self:
        return self.to(dtypes.float64)

    def half(self) -> Self:
        return self.to(dtypes.float16)

    def bfloat16(self) -> Self:
        return self.to(dtypes.bfloat16)

    # Printing

    def extra_repr(self) -> str:
        """The settings that `repr` shows between the parentheses."""
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._printed_attributes)

    def _child_lines(self) -> Iterator[str]:
        return (f"({name}): {child!r}" for name, child in self._modules.items())

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        if not self._modules and len(lines) <= 1:
            return f"{type(self).__name__}({''.join(lines)})"
        lines += self._child_lines()
        body = textwrap.indent("\n".join(lines), "  ")
        return f"{type(self).__name__}(\n{body}\n)"
