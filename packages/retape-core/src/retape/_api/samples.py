"""The inputs that a plugin offers to the conformance kit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, init=False)
class Values:
    """A tensor of seeded random values between `low` and `high`, which the kit makes.

    With no `dtype` it is made in float32 and in float64, and is differentiated; its values are
    all distinct, so that finite differences meet no ties. Integers stay below `high`.
    """

    shape: tuple[int, ...]
    low: float
    high: float
    dtype: str | None

    def __init__(
        self, *shape: int, low: float = -2, high: float = 2, dtype: str | None = None
    ) -> None:
        vars(self).update(shape=shape, low=low, high=high, dtype=dtype)


class Sample:
    """One call, `function(*args, **kwargs)`, for the conformance kit.

    `function` is a name such as `"sum"`, `"F.relu"` or `"Tensor.view"`, whose reference is
    PyTorch's function of that name, or a callable. Arguments may nest in lists and tuples; each
    `Values` and each NumPy array becomes a tensor, and arrays are never differentiated.
    """

    def __init__(self, function: str | Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self._reference: Callable[..., Any] | None = None
        self._error: tuple[type[Exception], str] | None = None
        self._full = False

    def against(self, reference: Callable[..., Any]) -> Sample:
        """Take the expected values from `reference`, which gets and returns NumPy arrays."""
        self._reference = reference
        return self

    def raises(self, error: type[Exception], match: str) -> Sample:
        """Expect this call to raise, with a message that the regular expression `match` finds."""
        self._error = error, match
        return self

    def full_only(self) -> Sample:
        """Leave this sample out of quick runs, because it is large or adds no kernel."""
        self._full = True
        return self
