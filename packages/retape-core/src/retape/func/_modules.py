"""Modules as functions of their weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import retape
from retape._core.tensor import Tensor
from retape.nn._module import Module

_Named = Mapping[str, Tensor | None]


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: _Named | Sequence[_Named],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """`module(*args, **kwargs)`, with the given tensors in place of those of the same names.

    A tensor that `forward` assigns to one of these names is handed back through a single dict.
    """
    given = _merged(parameter_and_buffer_dicts)
    homes: dict[str, tuple[dict[str, Any], str]] = {
        f"{path}.{key}" if path else key: (table, key)
        for path, owner in module.named_modules(remove_duplicate=False)
        for table in (owner._parameters, owner._buffers)
        for key, member in table.items()
        if member is not None
    }
    members: dict[str, Any] = {name: table[key] for name, (table, key) in homes.items()}
    stand_ins = _with_ties(given, members) if tie_weights else given
    if strict and stand_ins.keys() != members.keys():
        raise RuntimeError(
            f"functional_call: Unexpected key(s): {sorted(stand_ins.keys() - members)}. "
            f"Missing key(s): {sorted(members.keys() - stand_ins)}. strict=False allows both"
        )
    places = {name: homes.get(name) or _place(module, name) for name in stand_ins}
    before = [(table, key, table.get(key), key in table) for table, key in places.values()]
    try:
        for name, (table, key) in places.items():
            table[key] = stand_ins[name]
        positional = () if args is None else args if isinstance(args, tuple) else (args,)
        result = module(*positional, **kwargs or {})
        if isinstance(parameter_and_buffer_dicts, dict):
            parameter_and_buffer_dicts.update({x: places[x][0][places[x][1]] for x in given})
        return result
    finally:
        for table, key, value, existed in before:
            table.update({key: value}) if existed else table.pop(key, None)


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of like modules, each stacked, for `vmap` to run them all."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError(
            "stack_module_state: expected one or more modules of one class, all in training or "
            f"all in eval mode, got {[type(model).__name__ for model in models]}"
        )
    parameters = _stacked([dict(model.named_parameters()) for model in models])
    return parameters, _stacked([dict(model.named_buffers()) for model in models])


def _stacked(tables: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    stacks = {}
    for name in tables[0]:
        tensors = [table[name] for table in tables]
        if len({x.requires_grad for x in tensors}) > 1:
            raise RuntimeError(f"stack_module_state: {name} must require grad in all or in none")
        stacks[name] = retape.stack(tensors).detach().requires_grad_(tensors[0].requires_grad)
    return stacks


def _merged(given: _Named | Sequence[_Named]) -> dict[str, Tensor | None]:
    parts: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(part, Mapping) for part in parts):
        raise ValueError(
            "functional_call: expected a dict of tensors by name, or a list of such dicts, got "
            f"{type(given).__name__}; use dict(module.named_parameters())"
        )
    merged = {name: x for part in parts for name, x in part.items()}
    if len(merged) < sum(map(len, parts)):
        repeated = [name for name in merged if sum(name in part for part in parts) > 1]
        raise ValueError(f"functional_call: {repeated} appeared in multiple dicts; give each once")
    for name, x in merged.items():
        if x is not None and not isinstance(x, Tensor):
            raise TypeError(f"functional_call: {name} is a {type(x).__name__}; pass a Tensor")
    return merged


def _with_ties(given: _Named, members: Mapping[str, Tensor]) -> _Named:
    """`given`, and the same stand-ins under the other names of tied tensors."""
    if len(set(map(id, members.values()))) == len(members):
        return given
    chosen: dict[int, str] = {}
    for name in filter(members.__contains__, given):
        if given[first := chosen.setdefault(id(members[name]), name)] is not given[name]:
            raise ValueError(
                f"functional_call: got multiple values for {first!r} and {name!r}, which are "
                "tied; give one, or pass tie_weights=False"
            )
    return {**{n: given[chosen[id(x)]] for n, x in members.items() if id(x) in chosen}, **given}


def _place(module: Module, name: str) -> tuple[dict[str, Any], str]:
    """The dict that holds a member, and its key there."""
    path, _, key = name.rpartition(".")
    owner = module.get_submodule(path)
    if not isinstance(present := getattr(owner, key, None), Tensor | None):
        raise TypeError(
            f"functional_call: {name} is a {type(present).__name__} in the module, not a Tensor; "
            "use the names of named_parameters() and named_buffers()"
        )
    tables: list[dict[str, Any]] = [owner._parameters, owner._buffers]
    return next((table for table in tables if key in table), vars(owner)), key
