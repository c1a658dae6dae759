"""Matching a checkpoint to a module's tensors."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from retape._core.state import no_grad
from retape._core.tensor import Tensor
from retape._functions import conversion


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` could not match."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self[0]}, unexpected_keys={self[1]})"


def load(
    owner: str,
    own: Mapping[str, Tensor],
    state_dict: Mapping[str, Tensor],
    *,
    optional: Collection[str],
    strict: bool,
) -> IncompatibleKeys:
    """Copy `state_dict` into a module's `own` tensors, once all of it is known to fit."""
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"load_state_dict: expected a dict, got {type(state_dict).__name__}")
    missing = [name for name in own if name not in state_dict and name not in optional]
    unexpected = [name for name in state_dict if name not in own]
    pairs = [(name, own[name], value) for name, value in state_dict.items() if name in own]
    problems = [
        f"{kind} key(s) in state_dict: {', '.join(map(repr, names))}; strict=False allows this"
        for kind, names in (("Missing", missing), ("Unexpected", unexpected))
        if strict and names
    ]
    for name, target, value in pairs:
        if not isinstance(value, Tensor):
            problems.append(f"{name} is a {type(value).__name__}; use retape.tensor() on it")
        elif value.shape != target.shape:
            problems.append(
                f"size mismatch for {name}: the checkpoint has {list(value.shape)} and the "
                f"model {list(target.shape)}"
            )
    if problems:
        heading = f"Error(s) in loading state_dict for {owner}:"
        raise RuntimeError("\n\t".join([heading, *problems]))
    with no_grad():
        for _, target, value in pairs:
            conversion.copy_(target, value)
    return IncompatibleKeys(missing, unexpected)
