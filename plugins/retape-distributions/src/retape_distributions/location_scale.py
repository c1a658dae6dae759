"""Distributions of real numbers that are a standard one, stretched and moved."""

from __future__ import annotations

import math
from collections.abc import Mapping

import retape
from retape import Tensor
from retape.plugin import TensorOrNumber
from retape_distributions import constraints, gamma
from retape_distributions.constraints import Constraint
from retape_distributions.distribution import Family, Shape, public
from retape_distributions.utils import log_beta

_LOG_ROOT_TAU = math.log(math.tau) / 2
_EULER = 0.5772156649015329


class _LocationScale(Family):
    """`loc + scale * z`. Subclasses describe z."""

    has_rsample, support = True, constraints.real
    arg_constraints: Mapping[str, Constraint] = {
        "loc": constraints.real,
        "scale": constraints.positive,
    }
    loc: Tensor
    scale: Tensor
    _MEAN = 0.0
    _VARIANCE: float
    _ENTROPY: float

    def __init__(
        self, loc: TensorOrNumber, scale: TensorOrNumber, validate_args: bool | None = None
    ) -> None:
        self._set(validate_args, loc=loc, scale=scale)

    def _log_density(self, z: Tensor) -> Tensor:
        raise self._lacks("log_prob")

    def _cdf(self, z: Tensor) -> Tensor:
        raise self._lacks("cdf")

    def _quantile(self, p: Tensor) -> Tensor:
        raise self._lacks("icdf")

    def _draw(self, sample_shape: Shape) -> Tensor:
        return self._quantile(self._uniform(sample_shape, self.scale))

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale * self._MEAN if self._MEAN else self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * self._VARIANCE

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.loc + self.scale * self._draw(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_density((self._checked(value) - self.loc) / self.scale) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._cdf((self._checked(value) - self.loc) / self.scale)

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._quantile(value)

    def entropy(self) -> Tensor:
        return self.scale.log() + self._ENTROPY


@public
class Normal(_LocationScale):
    """The normal distribution, whose standard deviation is `scale`."""

    _VARIANCE, _ENTROPY = 1.0, 0.5 + _LOG_ROOT_TAU

    @property
    def stddev(self) -> Tensor:
        return self.scale

    def _draw(self, sample_shape: Shape) -> Tensor:
        return self._noise(retape.randn, sample_shape, self.scale)

    def _log_density(self, z: Tensor) -> Tensor:
        return z.square() * -0.5 - _LOG_ROOT_TAU

    def _cdf(self, z: Tensor) -> Tensor:
        return retape.special.ndtr(z)

    def _quantile(self, p: Tensor) -> Tensor:
        return retape.special.ndtri(p)


@public
class Laplace(_LocationScale):
    """The density `exp(-|x - loc| / scale) / (2 scale)`."""

    _VARIANCE, _ENTROPY = 2.0, 1 + math.log(2)

    def _log_density(self, z: Tensor) -> Tensor:
        return -z.abs() - math.log(2)

    def _cdf(self, z: Tensor) -> Tensor:
        tail = z.where(z < 0, -z).exp() / 2
        return tail.where(z < 0, 1 - tail)

    def _quantile(self, p: Tensor) -> Tensor:
        below = (2 * p.where(p < 0.5, 1 - p)).log()
        return below.where(p < 0.5, -below)


@public
class Cauchy(_LocationScale):
    """The ratio of two normal numbers, which has no mean."""

    _MEAN, _VARIANCE, _ENTROPY = math.nan, math.inf, math.log(4 * math.pi)

    def _log_density(self, z: Tensor) -> Tensor:
        return -z.square().log1p() - math.log(math.pi)

    def _cdf(self, z: Tensor) -> Tensor:
        return z.atan() / math.pi + 0.5

    def _quantile(self, p: Tensor) -> Tensor:
        return ((p - 0.5) * math.pi).tan()


@public
class Gumbel(_LocationScale):
    """The limit of the largest of many draws."""

    _MEAN, _VARIANCE, _ENTROPY = _EULER, math.pi**2 / 6, 1 + _EULER

    def _log_density(self, z: Tensor) -> Tensor:
        return -z - (-z).exp()

    def _cdf(self, z: Tensor) -> Tensor:
        return (-(-z).exp()).exp()

    def _quantile(self, p: Tensor) -> Tensor:
        return -(-p.log()).log()


@public
class StudentT(_LocationScale):
    """Student's t distribution with `df` degrees of freedom."""

    arg_constraints: Mapping[str, Constraint] = {
        "df": constraints.positive,
        **_LocationScale.arg_constraints,
    }
    df: Tensor

    def __init__(
        self,
        df: TensorOrNumber,
        loc: TensorOrNumber = 0.0,
        scale: TensorOrNumber = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        self._set(validate_args, df=df, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.loc.where(self.df > 1, math.nan)

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / (self.df - 2).where(self.df > 2, 1)
        return finite.where(self.df > 2, math.inf).where(self.df > 1, math.nan)

    def _draw(self, sample_shape: Shape) -> Tensor:
        half = self.df.expand(self._extended_shape(sample_shape)) / 2
        spread = ((half.log() - gamma.log_sample(half)) / 2).exp()
        return self._noise(retape.randn, sample_shape, self.df) * spread

    def _log_normalizer(self) -> Tensor:
        return self.df.log() / 2 + log_beta(self.df / 2, self.df.new_full((), 0.5))

    def _log_density(self, z: Tensor) -> Tensor:
        return (z.square() / self.df).log1p() * (self.df + 1) / -2 - self._log_normalizer()

    def entropy(self) -> Tensor:
        half = (self.df + 1) / 2
        spread = half * (half.digamma() - (self.df / 2).digamma())
        return self.scale.log() + spread + self._log_normalizer()


@public
class Uniform(Family):
    """Equal density from `low` up to `high`."""

    has_rsample = True
    low: Tensor
    high: Tensor

    def __init__(
        self, low: TensorOrNumber, high: TensorOrNumber, validate_args: bool | None = None
    ) -> None:
        self._set(validate_args, low=low, high=high)

    @property
    def arg_constraints(self) -> Mapping[str, Constraint]:  # type: ignore[override]
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @constraints.dependent_property
    def support(self) -> Constraint:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return self.high * math.nan

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(self._noise(retape.rand, sample_shape, self.low))

    def log_prob(self, value: Tensor) -> Tensor:
        inside = (self._checked(value) >= self.low) & (value < self.high)
        return inside.to(self.low.dtype).log() - self.entropy()

    def cdf(self, value: Tensor) -> Tensor:
        return ((self._checked(value) - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()
