"""Private functions of PyTorch that libraries import, made from retape's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import retape
from retape import Tensor
from retape._api.functions.conversion import destination
from retape.nn import init
from retape.optim._line_search import Point, _cubic_minimum, strong_wolfe


def fans(tensor: Tensor) -> tuple[int, ...]:
    return tuple(init._fans(tensor).values())


def drop_prefix(state_dict: dict[str, Any], prefix: str) -> None:
    """Rename the keys in place, as those of a DistributedDataParallel need."""
    for table in state_dict, getattr(state_dict, "_metadata", {}):
        for key in [key for key in table if f"{key}.".startswith(prefix)]:
            table[key[len(prefix) :]] = table.pop(key)


def parse_to(
    *targets: Any,
    device: Any = None,
    dtype: Any = None,
    non_blocking: bool = False,
    memory_format: Any = None,
) -> tuple[Any, ...]:
    """What the arguments of a `to` ask for."""
    return *destination("to", targets, device, dtype), non_blocking, memory_format


def cubic_interpolate(*points: Any, bounds: Sequence[Any] | None = None) -> float:
    """From the place, value and slope of each of two points."""
    a, b = (Point(*map(float, points[at : at + 3]), retape.empty(0)) for at in (0, 3))  # type: ignore[call-arg, arg-type]
    return _cubic_minimum(a, b, *map(float, bounds or sorted([a.length, b.length])))


def search_line(
    obj_func: Callable[..., Any], x: Any, t: Any, d: Tensor, f: Any, g: Tensor, gtd: Any,
    max_ls: int = 25, **options: float,
) -> tuple[float, Tensor, float, int]:  # fmt: skip
    """The loss, the gradient and the length that a line search finds, and its number of trials."""
    if options != {name: _SEARCH_CONSTANTS.get(name) for name in options}:
        raise NotImplementedError(f"_strong_wolfe: got {options}; it has only {_SEARCH_CONSTANTS}")
    trials = []

    def probe(length: float) -> Point:
        loss, gradient = obj_func(x, length, d)
        trials.append(length)
        return Point(length, float(loss), float(gradient.dot(d)), gradient.clone())

    origin = Point(0.0, float(f), float(gtd), g.clone())
    found = strong_wolfe(probe, origin, float(t), float(d.abs().max()), max_ls)
    return found.loss, found.gradient, found.length, len(trials)


_SEARCH_CONSTANTS = {"c1": 1e-4, "c2": 0.9, "tolerance_change": 1e-9}


def as_tuple(given: Any, *names: str) -> tuple[bool, tuple[Any, ...]]:
    is_tuple = isinstance(given, tuple)
    return is_tuple, given if is_tuple else (given,)


def standard_basis(tensors: Sequence[Tensor], counts: Sequence[int]) -> tuple[Tensor, ...]:
    """The columns of one identity matrix that belong to each tensor."""
    identity = retape.eye(sum(counts), device=tensors[0].device)
    return tuple(part.to(x.dtype) for x, part in zip(tensors, identity.split(list(counts), 1)))


def detached(results: Any, create_graph: bool) -> Any:
    if isinstance(results, Tensor):
        return results if create_graph else results.detach()
    return tuple(detached(x, create_graph) for x in results)


def unpacked(results: Any, are_tuples: bool | tuple[bool, bool]) -> Any:
    """Without the tuples of one that `as_tuple` made, at one level or at two."""
    outer, *inner = are_tuples if isinstance(are_tuples, tuple) else (are_tuples,)
    rows = tuple(unpacked(row, inner[0]) for row in results) if inner else results
    return rows if outer else rows[0]


def flatten_dense_tensors(tensors: Sequence[Tensor]) -> Tensor:
    return retape.nn.utils.parameters_to_vector(tensors)


def unflatten_dense_tensors(flat: Tensor, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    parts = flat.split([x.numel() for x in tensors])
    return tuple(part.view_as(x) for part, x in zip(parts, tensors))


class _Named:
    """A constant that is compared by identity."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


REQUIRED, STRIDED = _Named("<required parameter>"), _Named("torch.strided")
_FOR_EACH = """
    abs add addcdiv addcmul clamp_max clamp_min copy div exp lerp maximum mul neg norm pow
    reciprocal sign sqrt sub zero
"""


def for_each() -> dict[str, Callable[..., Any]]:
    """The `_foreach_` functions, which call a method of each tensor in a list."""

    def of(method: str) -> Callable[..., Any]:
        def each(tensors: Sequence[Tensor], *args: Any, **kwargs: Any) -> Any:
            lists = [x if isinstance(x, list | tuple) else [x] * len(tensors) for x in args]
            results = []
            for x, *own in zip(tensors, *lists, strict=True):
                factor = {"value": own.pop()} if method.startswith("addc") and own[2:] else {}
                results.append(getattr(x, method)(*own, **factor, **kwargs))
            return tensors if method.endswith("_") else tuple(results)

        return each

    methods = (name + end for name in _FOR_EACH.split() for end in ("", "_"))
    return {f"_foreach_{name}": of(name) for name in methods if hasattr(Tensor, name)}
