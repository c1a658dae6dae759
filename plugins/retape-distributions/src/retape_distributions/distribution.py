"""What every distribution has: shapes, checks of its arguments, and the methods' names."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

import retape
from retape import Size, Tensor
from retape.plugin import TensorOrNumber, broadcast_shapes, export
from retape_distributions import constraints, ops
from retape_distributions.constraints import Constraint
from retape_distributions.utils import broadcast_all, lazy_property, leading

Shape = Sequence[int]
public = export("distributions")


@public
class Distribution:
    """A batch of distributions of `batch_shape`, over events of `event_shape`.

    `validate_args`, which is on by default, checks parameters and values against their constraints.
    """

    has_rsample = has_enumerate_support = False
    arg_constraints: Mapping[str, Constraint]
    support: Any
    _validate_args = __debug__

    def __init__(
        self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        for name, constraint in self._given().items() if self._validate_args else ():
            self._require(f"parameter {name}", getattr(self, name), constraint)
        super().__init__()

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Switch the checks on or off, for distributions that do not choose."""
        Distribution._validate_args = bool(value)

    def _given(self) -> dict[str, Constraint]:
        """The parameters' constraints, but for those that wait to be derived from others."""
        return {
            name: constraint
            for name, constraint in getattr(self, "arg_constraints", {}).items()
            if name in vars(self) or not isinstance(getattr(type(self), name, None), lazy_property)
        }

    def _require(self, role: str, value: Tensor, constraint: Constraint) -> None:
        if constraints.is_dependent(constraint):
            return
        valid = constraint.check(value.detach() if isinstance(value, Tensor) else value)
        try:
            ops.satisfied(retape.as_tensor(valid))
        except ValueError:
            raise ValueError(
                f"{type(self).__name__}: expected {role} to satisfy the constraint "
                f"{constraint!r}, but found invalid values in\n{value}"
            ) from None

    def _validate_sample(self, value: Tensor) -> None:
        name, shape = type(self).__name__, self._batch_shape + self._event_shape
        if not isinstance(value, Tensor):
            raise ValueError(f"{name}: the value is a {type(value).__name__}; use retape.tensor()")
        fits = all(1 in pair or len(set(pair)) == 1 for pair in zip(value.shape[::-1], shape[::-1]))
        batch = leading(value.shape, len(self._event_shape))
        if not fits or batch + self._event_shape != value.shape:
            raise ValueError(
                f"{name}: a value of shape {list(value.shape)} does not fit the batch shape "
                f"{list(self._batch_shape)} and the event shape {list(self._event_shape)}"
            )
        if (support := getattr(self, "support", None)) is not None:
            self._require("the value", value, support)

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _extended_shape(self, sample_shape: Shape = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _get_checked_instance(self, cls: type, _instance: Any = None) -> Any:
        """The instance that a subclass's `expand` should fill."""
        if _instance is None and type(self).__init__ is not cls.__init__:  # type: ignore[misc]
            raise self._lacks("expand")
        return object.__new__(type(self)) if _instance is None else _instance

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {name}")

    @property
    def batch_shape(self) -> Size:
        """The shape along which the parameters vary."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one draw from one distribution."""
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        """The mean."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        """The most likely value."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        """The variance of each element."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The square root of `variance`."""
        return self.variance.sqrt()

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Self:
        """The same distributions, broadcast to a larger batch."""
        raise self._lacks("expand")

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        """Draws with no history, of shape `sample_shape + batch_shape + event_shape`."""
        with retape.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        """Draws that gradients flow through to the parameters, if `has_rsample`."""
        raise self._lacks("rsample")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density or the probability of each event."""
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw of at most `value`."""
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        raise self._lacks("icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first dimension, if `has_enumerate_support`."""
        raise self._lacks("enumerate_support")

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """`exp(entropy())`"""
        return self.entropy().exp()

    def __repr__(self) -> str:
        given = {name: vars(self)[name] for name in self._given() if name in vars(self)}
        shown = {name: x if x.numel() == 1 else x.shape for name, x in given.items()}
        return f"{type(self).__name__}({', '.join(f'{k}: {v}' for k, v in shown.items())})"


class Family(Distribution):
    """A distribution whose state is the parameters in `arg_constraints`."""

    def _set(self, validate_args: bool | None, **parameters: TensorOrNumber) -> None:
        """Begin as a distribution of numbers, whose parameters broadcast."""
        vars(self).update(zip(parameters, tensors := broadcast_all(*parameters.values())))
        Distribution.__init__(self, tensors[0].shape, (), validate_args)

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Self:
        name, batch = type(self).__name__, Size(batch_shape)
        if broadcast_shapes(name, [self._batch_shape, batch]) != batch:
            raise RuntimeError(f"{name}: cannot expand {list(self._batch_shape)} to {list(batch)}")
        twin = copy.copy(self) if _instance is None else _instance
        vars(twin).update(vars(self) | vars(twin), _batch_shape=batch)
        for name in self.arg_constraints.keys() & vars(self).keys():
            x = getattr(self, name)
            setattr(twin, name, x.expand(*batch, *x.shape[len(self._batch_shape) :]))
        return twin

    def _noise(self, draw: Any, sample_shape: Shape, like: Tensor) -> Tensor:
        """What `retape.rand` or `retape.randn` gives for these draws."""
        noise: Tensor = draw(
            self._extended_shape(sample_shape), dtype=like.dtype, device=like.device
        )
        return noise

    def _uniform(self, sample_shape: Shape, like: Tensor) -> Tensor:
        """Strictly between 0 and 1."""
        least = retape.finfo(like.dtype).eps / 4
        return self._noise(retape.rand, sample_shape, like).clamp(min=least)
