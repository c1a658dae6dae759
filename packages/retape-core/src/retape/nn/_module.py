"""The base class of layers and models."""

from __future__ import annotations

import functools
import inspect
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self, TypeVar

from retape._api.diagnosis import explain
from retape._api.functions import conversion, creation
from retape._core.hooks import RemovableHandle, add_hook, changed_arguments
from retape._core.origins import is_retape
from retape._core.state import no_grad, state
from retape._core.tensor import Tensor
from retape._runtime import dtypes
from retape._runtime.device import DeviceLike
from retape._trace.compiled import Compiled
from retape._trace.pure import PureCompiled
from retape.nn import _state_dict
from retape.nn._backward_hooks import HookedCall
from retape.nn._state_dict import IncompatibleKeys, State
from retape.nn.parameter import Buffer, Parameter

_T = TypeVar("_T")
_Hook = Callable[..., Any]
_Hooks = dict[RemovableHandle, _Hook]
_TABLES = ("_parameters", "_buffers", "_modules")
_HOOK_TABLES = (
    *("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"),
    *_state_dict.HOOK_TABLES,
)


class _WithKwargs(functools.partial[Any]):
    """A forward hook that also takes the call's keyword arguments."""


def _new_attributes() -> dict[str, Any]:
    tables: dict[str, Any] = {table: {} for table in (*_TABLES, *_HOOK_TABLES)}
    return {**tables, "training": True, "_non_persistent_buffers_set": set()}


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _distinct(named: Iterable[tuple[str, _T]]) -> Iterator[tuple[str, _T]]:
    seen: set[int] = set()
    for name, value in named:
        if id(value) not in seen:
            seen.add(id(value))
            yield name, value


def _named_tensors(module: Module, table: str, *options: Any) -> Iterator[tuple[str, Any]]:
    return module._named_members(lambda owner: getattr(owner, table).items(), *options)


def _check_member(module: Module, table: str, kind: type, name: str, value: object) -> None:
    owner = type(module).__name__
    if table not in vars(module):
        raise AttributeError(f"{owner}: call super().__init__() before assigning {name!r}")
    if value is not None and not isinstance(value, kind):
        raise TypeError(
            f"{owner}: cannot assign {type(value).__name__} as {name!r}; "
            f"assign a {kind.__name__} or None"
        )


def _register(module: Module, table: str, kind: type, name: str, value: object) -> None:
    _check_member(module, table, kind, name, value)
    owner, members = type(module).__name__, vars(module)[table]
    if not isinstance(name, str):
        raise TypeError(f"{owner}: a member's name must be a string, not {name!r}")
    if not name or "." in name:
        raise KeyError(f"{owner}: a member's name cannot be empty or hold '.', got {name!r}")
    if name not in members and hasattr(module, name):
        raise KeyError(f"{owner}: attribute {name!r} already exists; choose another name")
    members[name] = value


def _make_way(module: Module, table: str, kind: type, name: str, value: object) -> None:
    """Take `name` away from every other kind of attribute, for a value that `table` accepts."""
    _check_member(module, table, kind, name, value)
    attributes = vars(module)
    for holder in attributes, *(attributes[other] for other in _TABLES if other != table):
        holder.pop(name, None)
    module._non_persistent_buffers_set.discard(name)


def _assign_buffer(module: Module, name: str, value: Any) -> None:
    _check_member(module, "_buffers", Tensor, name, value)
    unsaved = module._non_persistent_buffers_set
    persistent = value.persistent if isinstance(value, Buffer) else name not in unsaved
    register = module.register_buffer
    overridden = getattr(register, "__func__", None) is not Module.register_buffer
    if overridden and persistent and "persistent" not in inspect.signature(register).parameters:
        register(name, value)
    else:
        register(name, value, persistent)


class Module:
    """A function with state. Subclasses assign parameters and modules, and define `forward`."""

    training: bool
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]
    _forward_pre_hooks: _Hooks
    _forward_hooks: _Hooks
    _backward_pre_hooks: _Hooks
    _backward_hooks: _Hooks
    _state_dict_pre_hooks: _Hooks
    _state_dict_hooks: _Hooks
    _load_state_dict_pre_hooks: _Hooks
    _load_state_dict_post_hooks: _Hooks

    _compiled_call_impl: Compiled | None = None
    call_super_init = False  # whether `__init__` goes on to the next base class's
    _version = 1  # of the state's layout; `_load_from_state_dict` is told the one that was saved
    _optional_state: ClassVar[tuple[str, ...]] = ()  # what an earlier version may lack
    _printed_attributes: ClassVar[tuple[str, ...]] = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        vars(self).update(_new_attributes())
        if self.call_super_init:
            super().__init__(*args, **kwargs)
        elif args or kwargs:
            raise TypeError(
                f"{type(self).__name__}: Module.__init__ takes no arguments, but got "
                f"{[*args, *kwargs]}; leave them out"
            )

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name != "_compiled_call_impl"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_new_attributes() | vars(self) | state)
        for hooks in self._forward_pre_hooks, self._forward_hooks:
            for handle, entry in hooks.items():
                if isinstance(entry, tuple):  # release 0.1 pickled (hook, with_kwargs)
                    hooks[handle] = _WithKwargs(entry[0]) if entry[1] else entry[0]

    # Calling

    def _missing_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method; define one")

    forward: Callable[..., Any] = _missing_forward

    def compile(self, *, pure: bool = False, disable: bool = False, **hints: Any) -> None:
        """Compile this module's calls from now on, as `retape.compile` would. Copies are not."""
        if not disable:
            kind, name = PureCompiled if pure else Compiled, type(self).__name__
            self._compiled_call_impl = kind(self._call_impl, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call = self._compiled_call_impl or self._call_impl
        return call(*args, **kwargs)

    def _call_impl(self, *args: Any, **kwargs: Any) -> Any:
        if state.tracer.watches:
            state.tracer.watch(lambda: self.training)
        watches_gradients = self._backward_hooks or self._backward_pre_hooks
        if not (self._forward_pre_hooks or self._forward_hooks or watches_gradients):
            try:
                return self.forward(*args, **kwargs)
            except Exception as error:
                if is_retape(type(self).__module__):  # others' annotations may be loose
                    explain(error, type(self).__name__, self.forward, args, kwargs)
                raise
        for hook in list(self._forward_pre_hooks.values()):
            if isinstance(hook, _WithKwargs):
                if (changed := hook(self, args, kwargs)) is not None:
                    args, kwargs = changed_arguments("forward", changed)
            elif (changed := hook(self, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        call = HookedCall(self, args) if watches_gradients and state.grad_enabled else None
        args = call.inputs(args) if call else args
        output = self.forward(*args, **kwargs)
        for hook in list(self._forward_hooks.values()):
            inputs = (args, kwargs) if isinstance(hook, _WithKwargs) else (args,)
            if (changed := hook(self, *inputs, output)) is not None:
                output = changed
        return call.outputs(output) if call else output

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`; it may return other arguments.

        `with_kwargs`, it takes those too, and may return both.
        """
        return add_hook(
            self._forward_pre_hooks, _WithKwargs(hook) if with_kwargs else hook, prepend
        )

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, [kwargs,] output)` after `forward`; it may return an output."""
        return add_hook(self._forward_hooks, _WithKwargs(hook) if with_kwargs else hook, prepend)

    def register_full_backward_pre_hook(
        self, hook: _Hook, prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, grad_output)` with the outputs' gradients; it may return others."""
        return add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)`; it may return another `grad_input`.

        That has the gradient of each positional argument.
        """
        return add_hook(self._backward_hooks, hook, prepend)

    # Members

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter; None reserves the name."""
        if isinstance(param, Parameter) and not param.is_leaf:
            raise ValueError(
                f"{type(self).__name__}: cannot assign a non-leaf tensor as {name!r}; compute it "
                "in forward, or make a new Parameter of it"
            )
        _register(self, "_parameters", Parameter, name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module, and is saved with it if `persistent`."""
        _register(self, "_buffers", Tensor, name, tensor)
        self._non_persistent_buffers_set.discard(name)
        if not persistent:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child module."""
        _register(self, "_modules", Module, name, module)

    def register_module(self, name: str, module: Module | None) -> None:
        """Another name for `add_module`."""
        self.add_module(name, module)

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
            _make_way(self, "_parameters", Parameter, name, value)
            self.register_parameter(name, value)
        elif isinstance(value, Module) or name in attributes.get("_modules", ()):
            _make_way(self, "_modules", Module, name, value)
            self._modules[name] = value  # unchecked: `hasattr` may run a subclass's forwarding
        elif isinstance(value, Buffer) or name in attributes.get("_buffers", ()):
            _assign_buffer(self, name, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        for table in _TABLES:
            if name in vars(self).get(table, ()):
                del vars(self)[table][name]
                self._non_persistent_buffers_set.discard(name)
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

    def _named_members(
        self,
        get_members_fn: Callable[[Module], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        owners: Iterable[tuple[str, Module]] = [(prefix, self)]
        if recurse:
            owners = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
        named = (
            (_joined(path, name), member)
            for path, module in owners
            for name, member in get_members_fn(module)
            if member is not None
        )
        return _distinct(named) if remove_duplicate else named

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their dotted names. A tied one comes once, under its first name."""
        return _named_tensors(self, "_parameters", prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their dotted names."""
        return _named_tensors(self, "_buffers", prefix, recurse, remove_duplicate)

    def children(self) -> Iterator[Module]:
        return (module for _, module in self.named_children())

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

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

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put `module` at this dotted name. If `strict`, it must replace another."""
        if not target or not isinstance(module, Module):
            raise ValueError(
                f"set_submodule: expected a name and a Module, got {target!r} and "
                f"{type(module).__name__}"
            )
        path, _, name = target.rpartition(".")
        if hasattr(parent := self.get_submodule(path), name) or strict:
            self.get_submodule(target)  # raises unless there is a module to replace
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter with this dotted name."""
        path, _, name = target.rpartition(".")
        if not isinstance(found := getattr(owner := self.get_submodule(path), name), Parameter):
            raise AttributeError(f"get_parameter: {target!r} is not among {[*owner._parameters]}")
        return found

    def get_buffer(self, target: str) -> Tensor:
        """The buffer with this dotted name."""
        path, _, name = target.rpartition(".")
        if name not in (owner := self.get_submodule(path))._buffers:
            raise AttributeError(f"get_buffer: {target!r} is not among {[*owner._buffers]}")
        return getattr(owner, name)  # type: ignore[no-any-return]

    # Saving and loading

    def state_dict(
        self, destination: State | None = None, prefix: str = "", keep_vars: bool = False
    ) -> State:
        """The parameters, persistent buffers and extra state by dotted name.

        The tensors share this module's memory. The dict's `_metadata` has each module's version.
        """
        return _state_dict.save(self, destination, prefix, keep_vars)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy values into the parameters and buffers or, if `assign`, put them in their place.

        A wrong key or shape changes nothing, unless a hook or an override takes part in loading.
        """
        return _state_dict.load(self, state_dict, strict, assign)

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to save more than parameters and buffers."""
        raise NotImplementedError(f"{type(self).__name__} has no get_extra_state; define one")

    def set_extra_state(self, state: Any) -> None:
        """Override this to take back what `get_extra_state` gave."""
        raise NotImplementedError(f"{type(self).__name__} has no set_extra_state; define one")

    def _save_to_state_dict(self, destination: State, prefix: str, keep_vars: bool) -> None:
        """Save this module's own state, and not its children's."""
        _state_dict.save_own(self, destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state_dict: State,
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own state, and add what does not fit to the three lists."""
        problems = missing_keys, unexpected_keys, error_msgs
        request = _state_dict.Request(state_dict, prefix, local_metadata, strict, *problems)
        _state_dict.load_own(self, request)

    def register_state_dict_pre_hook(self, hook: _Hook) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before this module is saved."""
        return add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: _Hook) -> RemovableHandle:
        """Let `hook(module, state_dict, prefix, local_metadata)` edit what was saved, in place."""
        return self._register_state_dict_hook(functools.partial(_state_dict.call_in_place, hook))

    def _register_state_dict_hook(self, hook: _Hook) -> RemovableHandle:
        """The same, for a hook that may return another dict."""
        return add_hook(self._state_dict_hooks, hook)

    def register_load_state_dict_pre_hook(self, hook: _Hook) -> RemovableHandle:
        """Call `hook` with the module and the arguments of `_load_from_state_dict`, before that."""
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def _register_load_state_dict_pre_hook(
        self, hook: _Hook, with_module: bool = False
    ) -> RemovableHandle:
        bound = functools.partial(hook, self) if with_module else hook
        return add_hook(self._load_state_dict_pre_hooks, bound)

    def register_load_state_dict_post_hook(self, hook: _Hook) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` after loading; it may edit those in place."""
        return add_hook(self._load_state_dict_post_hooks, hook)

    # Changing the whole tree

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Replace each tensor by `fn` of it. Every move and cast comes through here."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        for parameter in self._parameters.values():
            for x in () if parameter is None else (parameter, parameter.grad):
                with no_grad():
                    if x is not None and (converted := fn(x)) is not x:
                        x.data = converted
        for name, buffer in self._buffers.items():
            if buffer is not None:
                self._buffers[name] = fn(buffer)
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
        if kind is not None and not kind._differentiable:
            raise TypeError(f"to: a module takes only floating-point or complex dtypes, not {kind}")

        @functools.cache  # a buffer that several modules share stays shared
        def converted(x: Tensor) -> Tensor:
            return conversion.to(
                x,
                device=place,
                dtype=kind if x.dtype._differentiable else None,
                memory_format=memory_format if x.ndim in (4, 5) else conversion.preserve_format,
            )

        return self._apply(converted)

    def to_empty(self, *, device: DeviceLike | None, recurse: bool = True) -> Self:
        """Move every tensor without its values, as one on the meta device has to be."""
        return self._apply(lambda x: creation.empty_like(x, device=device), recurse)

    # These do not call `self.to`, which a subclass may have written in terms of them.

    def cpu(self) -> Self:
        return Module.to(self, "cpu")

    def cuda(self, device: DeviceLike | None = None) -> Self:
        return Module.to(self, "cuda" if device is None else device)

    def float(self) -> Self:
        return self._cast_floats(dtypes.float32)

    def double(self) -> Self:
        return self._cast_floats(dtypes.float64)

    def half(self) -> Self:
        return self._cast_floats(dtypes.float16)

    def bfloat16(self) -> Self:
        return self._cast_floats(dtypes.bfloat16)

    def _cast_floats(self, kind: dtypes.dtype) -> Self:
        return self._apply(functools.cache(lambda x: x.to(kind) if x.is_floating_point() else x))

    def type(self, dst_type: dtypes.dtype | str) -> Self:
        """Cast every tensor, even the integer ones."""
        return self._apply(functools.cache(lambda x: x.type(dst_type)))

    # Printing

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        """The settings that `repr` shows between the parentheses."""
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._printed_attributes)

    def _child_lines(self) -> Iterator[str]:
        return (f"({name}): {child!r}" for name, child in self._modules.items())

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        if not self._modules and len(lines) <= 1:
            return f"{self._get_name()}({''.join(lines)})"
        lines += self._child_lines()
        body = textwrap.indent("\n".join(lines), "  ")
        return f"{self._get_name()}(\n{body}\n)"
