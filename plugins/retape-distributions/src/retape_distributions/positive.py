"""Distributions of positive numbers."""

from __future__ import annotations

import math
from collections.abc import Mapping

import retape
from retape import Tensor
from retape.plugin import TensorOrNumber
from retape_distributions import constraints, gamma
from retape_distributions.composite import TransformedDistribution
from retape_distributions.constraints import Constraint
from retape_distributions.distribution import Family, Shape, public
from retape_distributions.location_scale import Cauchy, Gumbel, Normal
from retape_distributions.transforms import ExpTransform


def _positive(*names: str) -> Mapping[str, Constraint]:
    return dict.fromkeys(names, constraints.positive)


@public
class Exponential(Family):
    """The wait for an event that comes at `rate`."""

    has_rsample, support, arg_constraints = True, constraints.nonnegative, _positive("rate")
    rate: Tensor

    def __init__(self, rate: TensorOrNumber, validate_args: bool | None = None) -> None:
        self._set(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def mode(self) -> Tensor:
        return retape.zeros_like(self.rate)

    @property
    def variance(self) -> Tensor:
        return self.rate**-2

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return -self._uniform(sample_shape, self.rate).log() / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * self._checked(value)

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * self._checked(value)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


@public
class Gamma(Family):
    """The wait for `concentration` events that come at `rate`."""

    has_rsample, support = True, constraints.nonnegative
    arg_constraints = _positive("concentration", "rate")
    concentration: Tensor
    rate: Tensor

    def __init__(
        self, concentration: TensorOrNumber, rate: TensorOrNumber, validate_args: bool | None = None
    ) -> None:
        self._set(validate_args, concentration=concentration, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return ((self.concentration - 1) / self.rate).clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.concentration / self.rate.square()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        unit = gamma.log_sample(self.concentration.expand(self._extended_shape(sample_shape))).exp()
        return (unit / self.rate).clamp(min=retape.finfo(unit.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        a, x = self.concentration, self._checked(retape.as_tensor(value, self.rate.dtype))
        return a * self.rate.log() + (a - 1).xlogy(x) - self.rate * x - a.lgamma()

    def cdf(self, value: Tensor) -> Tensor:
        return gamma.cdf(self.concentration, self.rate * self._checked(value))

    def entropy(self) -> Tensor:
        a = self.concentration
        return a - self.rate.log() + a.lgamma() + (1 - a) * a.digamma()


@public
class Chi2(Gamma):
    """The sum of the squares of `df` standard normal numbers."""

    def __init__(self, df: TensorOrNumber, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        """The degrees of freedom."""
        return self.concentration * 2


@public
class Weibull(Family):
    """`scale` times an exponential number to the power of `1 / concentration`."""

    has_rsample, support = True, constraints.positive
    arg_constraints = _positive("scale", "concentration")
    scale: Tensor
    concentration: Tensor

    def __init__(
        self,
        scale: TensorOrNumber,
        concentration: TensorOrNumber,
        validate_args: bool | None = None,
    ) -> None:
        self._set(validate_args, scale=scale, concentration=concentration)

    def _moment(self, order: int) -> Tensor:
        return self.scale**order * (1 + order / self.concentration).lgamma().exp()

    @property
    def mean(self) -> Tensor:
        return self._moment(1)

    @property
    def mode(self) -> Tensor:
        return self.scale * (1 - 1 / self.concentration).clamp(min=0) ** (1 / self.concentration)

    @property
    def variance(self) -> Tensor:
        return self._moment(2) - self._moment(1).square()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(self._uniform(sample_shape, self.scale))

    def log_prob(self, value: Tensor) -> Tensor:
        k, z = self.concentration, self._checked(value) / self.scale
        return (k / self.scale).log() + (k - 1) * z.log() - z**k

    def cdf(self, value: Tensor) -> Tensor:
        return -(-((self._checked(value) / self.scale) ** self.concentration)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * (-(-value).log1p()) ** (1 / self.concentration)

    def entropy(self) -> Tensor:
        k = self.concentration
        return Gumbel._MEAN * (1 - 1 / k) + (self.scale / k).log() + 1


@public
class LogNormal(TransformedDistribution):
    """`exp` of a `Normal(loc, scale)`."""

    arg_constraints = Normal.arg_constraints
    base_dist: Normal

    def __init__(
        self, loc: TensorOrNumber, scale: TensorOrNumber, validate_args: bool | None = None
    ) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    @property
    def loc(self) -> Tensor:
        """The mean of the logarithm."""
        return self.base_dist.loc

    @property
    def scale(self) -> Tensor:
        """The standard deviation of the logarithm."""
        return self.base_dist.scale

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        return self.scale.square().expm1() * self.mean.square()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class _Half(Family):
    """The magnitude of a draw from a `_WHOLE` distribution that is centred on zero."""

    has_rsample, support, arg_constraints = True, constraints.nonnegative, _positive("scale")
    scale: Tensor
    _WHOLE: type[Normal | Cauchy]
    _MEAN: float
    _VARIANCE: float

    def __init__(self, scale: TensorOrNumber, validate_args: bool | None = None) -> None:
        self._set(validate_args, scale=scale)

    @property
    def base_dist(self) -> Normal | Cauchy:
        """The distribution before its sign is dropped."""
        return self._WHOLE(0, self.scale, validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self.scale * self._MEAN

    @property
    def mode(self) -> Tensor:
        return retape.zeros_like(self.scale)

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * self._VARIANCE

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape).abs()

    def log_prob(self, value: Tensor) -> Tensor:
        doubled = self.base_dist.log_prob(self._checked(value)) + math.log(2)
        return doubled.where(value >= 0, -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return 2 * self.base_dist.cdf(self._checked(value)) - 1

    def icdf(self, value: Tensor) -> Tensor:
        return self.base_dist.icdf((value + 1) / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


@public
class HalfNormal(_Half):
    """The magnitude of a `Normal(0, scale)`."""

    _WHOLE, _MEAN, _VARIANCE = Normal, math.sqrt(2 / math.pi), 1 - 2 / math.pi


@public
class HalfCauchy(_Half):
    """The magnitude of a `Cauchy(0, scale)`."""

    _WHOLE, _MEAN, _VARIANCE = Cauchy, math.inf, math.inf
