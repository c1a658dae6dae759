"""`torch.utils._pytree`: nested containers, whose kinds libraries can add to."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

PyTree = Context = Any
_IsLeaf = Callable[[Any], bool] | None


class NodeDef(NamedTuple):
    """`flatten_fn` gives a container's items and a context, which `unflatten_fn` takes back."""

    type: Any
    flatten_fn: Callable[[Any], tuple[Sequence[Any], Any]]
    unflatten_fn: Callable[[Iterable[Any], Any], Any]


SUPPORTED_NODES: dict[Any, NodeDef] = {}


def register_pytree_node(cls: Any, flatten_fn: Any, unflatten_fn: Any, **for_export: Any) -> None:
    SUPPORTED_NODES[cls] = NodeDef(cls, flatten_fn, unflatten_fn)


def _register_builtins() -> None:
    def mapping(kind: Any) -> tuple[Any, ...]:
        return kind, lambda x: ([*x.values()], [*x]), lambda items, keys: kind(zip(keys, items))

    def sequence(kind: Any) -> tuple[Any, ...]:
        return kind, lambda x: ([*x], None), lambda items, _: kind(items)

    named = collections.namedtuple, lambda x: ([*x], type(x)), lambda items, kind: kind(*items)
    for node in (
        named,
        *map(mapping, (dict, collections.OrderedDict)),
        *map(sequence, (list, tuple)),
    ):
        register_pytree_node(*node)


_register_builtins()


def _get_node_type(tree: Any) -> Any:
    is_named = isinstance(tree, tuple) and hasattr(tree, "_fields")
    return collections.namedtuple if is_named and type(tree) not in SUPPORTED_NODES else type(tree)


@dataclasses.dataclass
class TreeSpec:
    """A nest without its leaves. A leaf's `type` is None."""

    type: Any
    context: Any
    children_specs: list[TreeSpec]

    def is_leaf(self) -> bool:
        return self.type is None

    @property
    def num_leaves(self) -> int:
        return 1 if self.is_leaf() else sum(child.num_leaves for child in self.children_specs)

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        if len(listed := list(leaves)) != self.num_leaves:
            raise ValueError(f"tree_unflatten: got {len(listed)} leaves; give {self.num_leaves}")
        return self._around(iter(listed))

    def _around(self, leaves: Iterator[Any]) -> Any:
        if self.is_leaf():
            return next(leaves)
        items = [child._around(leaves) for child in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(items, self.context)

    def flatten_up_to(self, tree: Any) -> list[Any]:
        """What another nest has in the places of these leaves."""
        if self.is_leaf():
            return [tree]
        items, context = (
            SUPPORTED_NODES[self.type].flatten_fn(tree)
            if _get_node_type(tree) is self.type
            else ((), self)
        )
        if isinstance(tree, dict) and isinstance(context, list) and {*context} == {*self.context}:
            items, context = [tree[key] for key in self.context], self.context
        if context != self.context or len(items) != len(self.children_specs):
            raise ValueError(f"tree_map: a {type(tree).__name__} does not match the first nest")
        return [
            x for child, item in zip(self.children_specs, items) for x in child.flatten_up_to(item)
        ]


class LeafSpec(TreeSpec):
    def __init__(self) -> None:
        super().__init__(None, None, [])


def tree_flatten(tree: Any, is_leaf: _IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    if (kind := _get_node_type(tree)) not in SUPPORTED_NODES or (is_leaf and is_leaf(tree)):
        return [tree], LeafSpec()
    items, context = SUPPORTED_NODES[kind].flatten_fn(tree)
    parts = [tree_flatten(item, is_leaf) for item in items]
    return [x for leaves, _ in parts for x in leaves], TreeSpec(
        kind, context, [x for _, x in parts]
    )


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> Any:
    return treespec.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: _IsLeaf = None) -> list[Any]:
    return tree_flatten(tree, is_leaf)[0]


def tree_map(func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: _IsLeaf = None) -> Any:
    leaves, spec = tree_flatten(tree, is_leaf)
    return spec.unflatten(map(func, leaves, *map(spec.flatten_up_to, rests)))


def tree_map_only(kind: Any, /, func: Callable[[Any], Any], tree: Any) -> Any:
    return tree_map(lambda x: func(x) if isinstance(x, kind) else x, tree)


def _dict_flatten_with_keys(mapping: Any) -> tuple[list[tuple[Any, Any]], Any]:
    return [*mapping.items()], [*mapping]


_, _dict_flatten, _dict_unflatten = SUPPORTED_NODES[dict]
