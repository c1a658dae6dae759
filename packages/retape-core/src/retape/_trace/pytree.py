"""Values nested in tuples, lists, dicts and named tuples."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

Structure = tuple[type, tuple[Any, ...] | None, tuple["Structure", ...]] | None
"""A container's type, its keys if it is a dict, and its items' structures; None for a leaf."""


def flatten(nest: Any, leaves: list[Any]) -> Structure:
    """Append the nest's leaves to `leaves`."""
    kind = type(nest)
    if kind is dict or kind is OrderedDict:
        return kind, tuple(nest), tuple([flatten(item, leaves) for item in nest.values()])
    if kind is list or kind is tuple or (isinstance(nest, tuple) and hasattr(kind, "_make")):
        return kind, None, tuple([flatten(item, leaves) for item in nest])
    leaves.append(nest)
    return None


def leaves(nest: Any) -> list[Any]:
    flatten(nest, found := list[Any]())
    return found


def count(structure: Structure) -> int:
    """The number of leaves."""
    return 1 if structure is None else sum(map(count, structure[2]))


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, structures = structure
    items = [unflatten(inner, leaves) if inner else next(leaves) for inner in structures]
    return getattr(kind, "_make", kind)(items if keys is None else zip(keys, items))
