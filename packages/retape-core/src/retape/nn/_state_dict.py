"""Saving a tree of modules to a state dict, and loading it from one.

Each module handles its own part through methods that a subclass may override. What those methods
do by default is here, as are the walks over the tree that call them.
"""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from retape._api.functions import conversion
from retape._core.state import no_grad
from retape._core.tensor import Tensor
from retape.nn.parameter import Parameter

if TYPE_CHECKING:
    from retape.nn._module import Module

HOOK_TABLES = (
    "_state_dict_pre_hooks",
    "_state_dict_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)
_EXTRA = "_extra_state"
_ASSIGN = "assign_to_params_buffers"

State = dict[str, Any]


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` could not match."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self[0]}, unexpected_keys={self[1]})"


class Request(NamedTuple):
    """The arguments of `_load_from_state_dict`. The whole tree shares the three lists."""

    state_dict: State
    prefix: str
    local_metadata: dict[str, Any]
    strict: bool
    missing_keys: list[str]
    unexpected_keys: list[str]
    error_msgs: list[str]


def _hooks(module: Module, table: str) -> list[Callable[..., Any]]:
    return list(getattr(module, table).values())


def _overrides(module: Module, method: str) -> bool:
    return getattr(getattr(module, method), "__module__", None) != "retape.nn._module"


def _own_tensors(module: Module) -> dict[str, Tensor]:
    unsaved = module._non_persistent_buffers_set
    buffers = {name: x for name, x in module._buffers.items() if name not in unsaved}
    return {name: x for name, x in {**module._parameters, **buffers}.items() if x is not None}


# Saving


def save(module: Module, destination: Any, prefix: str, keep_vars: bool) -> State:
    if destination is None:
        destination = OrderedDict()
        destination._metadata = OrderedDict()
    metadata = {"version": module._version}
    if hasattr(destination, "_metadata"):
        destination._metadata[prefix[:-1]] = metadata
    for hook in _hooks(module, "_state_dict_pre_hooks"):
        hook(module, prefix, keep_vars)
    module._save_to_state_dict(destination, prefix, keep_vars)
    for name, child in module._modules.items():
        if child is not None:
            child.state_dict(
                destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars
            )
    for hook in _hooks(module, "_state_dict_hooks"):
        if (changed := hook(module, destination, prefix, metadata)) is not None:
            destination = changed
    return destination  # type: ignore[no-any-return]


def save_own(module: Module, destination: State, prefix: str, keep_vars: bool) -> None:
    for name, tensor in _own_tensors(module).items():
        destination[prefix + name] = tensor if keep_vars else tensor.detach()
    if _overrides(module, "get_extra_state"):
        destination[prefix + _EXTRA] = module.get_extra_state()


def call_in_place(hook: Callable[..., Any], *arguments: Any) -> None:
    """Call a hook that is to edit its arguments, since a result would be lost."""
    if (result := hook(*arguments)) is not None:
        raise RuntimeError(
            f"the hook {getattr(hook, '__name__', hook)!r} returned a {type(result).__name__}; "
            "it must edit its arguments in place, and return None"
        )


# Loading


def load(
    root: Module, state_dict: Mapping[str, Any], strict: bool, assign: bool
) -> IncompatibleKeys:
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"load_state_dict: expected a dict, got {type(state_dict).__name__}")
    if not any(map(_loads_in_its_own_way, root.modules())):  # then errors can be found first
        _load_with(_matches, root, state_dict, strict, assign)
    return _load_with(_delegate, root, state_dict, strict, assign)


def _loads_in_its_own_way(module: Module) -> bool:
    hooked = module._load_state_dict_pre_hooks or module._load_state_dict_post_hooks
    methods = "_load_from_state_dict", "set_extra_state"  # either may reshape the children
    return bool(hooked) or any(_overrides(module, method) for method in methods)


def _delegate(module: Module, request: Request) -> None:
    module._load_from_state_dict(*request)


def _load_with(
    visit: Callable[[Module, Request], object],
    root: Module,
    state_dict: Mapping[str, Any],
    strict: bool,
    assign: bool,
) -> IncompatibleKeys:
    """`visit` each module, parents first, and raise if they have found problems."""
    keys, errors = IncompatibleKeys([], []), list[str]()
    metadata = getattr(state_dict, "_metadata", None)

    def walk(module: Module, part: State, prefix: str) -> None:
        local = {**(metadata or {}).get(prefix[:-1], {}), **({_ASSIGN: True} if assign else {})}
        visit(module, Request(part, prefix, local, True, *keys, errors))
        for child in _children(module, part, prefix):
            walk(*child)
        for hook in _hooks(module, "_load_state_dict_post_hooks"):
            call_in_place(hook, module, keys)

    whole: Any = OrderedDict(state_dict)  # overrides and hooks may edit it
    if metadata is not None:
        whole._metadata = metadata
    walk(root, whole, "")
    problems = [
        f"{kind} key(s) in state_dict: {', '.join(map(repr, names))}; strict=False allows this"
        for kind, names in zip(("Missing", "Unexpected"), keys)
        if strict and names
    ]
    if problems or errors:
        heading = f"Error(s) in loading state_dict for {type(root).__name__}:"
        raise RuntimeError("\n\t".join([heading, *problems, *errors]))
    return keys


def _children(module: Module, part: State, prefix: str) -> Iterator[tuple[Module, State, str]]:
    """Each child, with its entries and their prefix, in one pass over the entries."""
    by_head: dict[str, list[str]] = defaultdict(list)
    for key in map(str, part):
        by_head[key.removeprefix(prefix).partition(".")[0]].append(key)
    for name, child in module._modules.items():
        if child is not None:
            start, keys = f"{prefix}{name}.", by_head[name.partition(".")[0]]
            yield child, {key: part[key] for key in keys if key.startswith(start)}, start


def load_own(module: Module, request: Request) -> None:
    for hook in _hooks(module, "_load_state_dict_pre_hooks"):
        hook(*request)
    for name, own, value in _matches(module, request):
        if not request.local_metadata.get(_ASSIGN):
            with no_grad():
                conversion.copy_(own, value)
        elif not isinstance(own, Parameter):
            setattr(module, name, value)
        elif isinstance(value, Parameter):
            setattr(module, name, value.requires_grad_(own.requires_grad))
        else:
            setattr(module, name, Parameter(value, own.requires_grad))
    key = request.prefix + _EXTRA
    if key in request.state_dict and _overrides(module, "set_extra_state"):
        module.set_extra_state(request.state_dict[key])


def _matches(module: Module, request: Request) -> list[tuple[str, Tensor, Tensor]]:
    """The module's own tensors by name, each with its saved value. The rest is reported."""
    own, matches = _own_tensors(module), []
    if request.strict:
        extra = [_EXTRA] if _overrides(module, "set_extra_state") else []
        _report_keys(module, [*own, *extra], request)
    for name, tensor in own.items():
        if (key := request.prefix + name) not in request.state_dict:
            continue
        if not isinstance(value := request.state_dict[key], Tensor):
            problem = f"{key} is a {type(value).__name__}; use retape.tensor() on it"
            request.error_msgs.append(problem)
        elif value.shape == tensor.shape:
            matches.append((name, tensor, value))
        elif value.shape == (1,) and not tensor.ndim:  # as some formats store a scalar
            matches.append((name, tensor, value[0]))
        else:
            request.error_msgs.append(
                f"size mismatch for {key}: the checkpoint has {list(value.shape)} and the "
                f"model {list(tensor.shape)}"
            )
    return matches


def _report_keys(module: Module, names: list[str], request: Request) -> None:
    state_dict, prefix = request.state_dict, request.prefix
    is_older = (request.local_metadata.get("version") or 0) < module._version
    optional, expected = module._optional_state if is_older else (), set(names)
    request.missing_keys.extend(
        prefix + name for name in names if prefix + name not in state_dict and name not in optional
    )
    for key in state_dict:
        head, dot, _ = str(key).removeprefix(prefix).partition(".")
        if str(key).startswith(prefix) and head not in (module._modules if dot else expected):
            request.unexpected_keys.append(key)
