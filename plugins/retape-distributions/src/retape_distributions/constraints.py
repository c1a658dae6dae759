"""The sets that parameters and samples lie in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import retape
from retape import Tensor
from retape.plugin import TensorOrNumber, export

_public = export("distributions.constraints")


@_public
class Constraint:
    """A set of events, each of which takes the last `event_dim` dimensions."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        """Whether each event is in the set."""
        raise NotImplementedError(f"{type(self).__name__} has no check; define that method")

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"


class _Named(Constraint):
    """A set that takes no parameter."""

    def __init__(
        self, name: str, test: Callable[[Tensor], Tensor], event_dim: int, is_discrete: bool
    ) -> None:
        self._name, self._test = name, test
        self.event_dim, self.is_discrete = event_dim, is_discrete

    def check(self, value: Tensor) -> Tensor:
        return self._test(value)

    def __repr__(self) -> str:
        return self._name

    def __reduce__(self) -> str:
        return self._name


def _named(
    name: str, test: Callable[[Tensor], Tensor], event_dim: int = 0, *, discrete: bool = False
) -> Constraint:
    return _as(name, _Named(name, test, event_dim, discrete))


def _as(name: str, constraint: Constraint) -> Constraint:
    return export(f"distributions.constraints.{name}")(constraint)


@_public
class greater_than(Constraint):
    """The numbers above `lower_bound`."""

    def __init__(self, lower_bound: TensorOrNumber) -> None:
        self.lower_bound = lower_bound

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


@_public
class greater_than_eq(greater_than):
    """The numbers from `lower_bound` on."""

    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


@_public
class less_than(Constraint):
    """The numbers below `upper_bound`."""

    def __init__(self, upper_bound: TensorOrNumber) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


@_public
class interval(Constraint):
    """The numbers between two bounds, and both of those."""

    def __init__(self, lower_bound: TensorOrNumber, upper_bound: TensorOrNumber) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


@_public
class half_open_interval(interval):
    """An `interval` without its upper bound."""

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


@_public
class integer_interval(interval):
    """The whole numbers of an `interval`."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & (value % 1 == 0)


@_public
class multinomial(Constraint):
    """Vectors of counts that add up to at most `upper_bound`."""

    is_discrete, event_dim = True, 1

    def __init__(self, upper_bound: int) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


@_public
class independent(Constraint):
    """Blocks of events, all of which are in `base_constraint`."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint = base_constraint
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        valid = self.base_constraint.check(value)
        for _ in range(self.reinterpreted_batch_ndims):
            valid = valid.all(-1)
        return valid


@_public
class dependent_property(property):
    """A constraint that only an instance knows. It decorates with or without options."""

    def __init__(self, fn: Any = None, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        super().__init__(fn)
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, fn: Callable[[Any], Constraint]) -> dependent_property:
        return dependent_property(fn, is_discrete=self.is_discrete, event_dim=self.event_dim)


@_public
def is_dependent(constraint: object) -> bool:
    """Whether the constraint depends on other parameters, so that it cannot be checked alone."""
    return constraint is dependent or isinstance(constraint, dependent_property)


def _is_boolean(x: Tensor) -> Tensor:
    return (x == 0) | (x == 1)


def _is_lower_triangular(x: Tensor) -> Tensor:
    return (x == x.tril()).flatten(-2).all(-1)


def _is_symmetric(x: Tensor) -> Tensor:
    return x.isclose(x.mT, atol=1e-6).flatten(-2).all(-1)


dependent = _as("dependent", Constraint())
positive = _as("positive", greater_than(0.0))
nonnegative = _as("nonnegative", greater_than_eq(0.0))
unit_interval = _as("unit_interval", interval(0.0, 1.0))
real = _named("real", lambda x: x == x)
real_vector = _as("real_vector", independent(real, 1))
boolean = _named("boolean", _is_boolean, discrete=True)
nonnegative_integer = _named(
    "nonnegative_integer", lambda x: (x >= 0) & (x % 1 == 0), discrete=True
)
positive_integer = _named("positive_integer", lambda x: (x >= 1) & (x % 1 == 0), discrete=True)
one_hot = _named("one_hot", lambda x: _is_boolean(x).all(-1) & (x.sum(-1) == 1), 1, discrete=True)
simplex = _named("simplex", lambda x: (x >= 0).all(-1) & ((x.sum(-1) - 1).abs() < 1e-6), 1)
lower_triangular = _named("lower_triangular", _is_lower_triangular, 2)
lower_cholesky = _named(
    "lower_cholesky", lambda x: _is_lower_triangular(x) & (x.diagonal(0, -2, -1) > 0).all(-1), 2
)
symmetric = _named("symmetric", _is_symmetric, 2)
positive_definite = _named(
    "positive_definite", lambda x: _is_symmetric(x) & (retape.linalg.cholesky_ex(x).info == 0), 2
)
