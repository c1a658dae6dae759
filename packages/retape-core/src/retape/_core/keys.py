"""Cache keys that tell apart all that Python takes for equal, and caches of a bounded size."""

from __future__ import annotations

from typing import Any

from retape._runtime.dtypes import dtype

_EXACT = frozenset([int, bool, str, type(None), dtype])  # types that are their own cache keys
_CACHED_PLANS = 512  # per op


def exact(value: Any) -> Any:
    """A cache key that tells 2 from 2.0 and 0.0 from -0.0, and finds NaN again."""
    if isinstance(value, tuple):
        return value if _EXACT.issuperset(map(type, value)) else tuple(map(exact, value))
    if isinstance(value, dict):
        return tuple(exact_items(value))
    if isinstance(value, complex):
        return complex, exact((value.real, value.imag))
    return (float, value.hex()) if isinstance(value, float) else value


def exact_items(attributes: dict[str, Any]) -> list[Any]:
    """The names and then the `exact` values, to be made part of a key."""
    key: list[Any] = [*attributes]
    for value in attributes.values():
        key.append(value if type(value) in _EXACT else exact(value))
    return key


def remember(cache: dict[Any, Any], key: Any, value: Any) -> Any:
    """Add to a cache, which loses its oldest entries when it is full."""
    if len(cache) >= _CACHED_PLANS:
        for oldest in list(cache)[: _CACHED_PLANS // 4]:
            cache.pop(oldest, None)
    cache[key] = value
    return value
