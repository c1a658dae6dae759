"""Distributions of shares of a whole."""

from __future__ import annotations

from collections.abc import Mapping

import retape
from retape import Tensor
from retape.plugin import TensorOrNumber
from retape_distributions import constraints, gamma
from retape_distributions.constraints import Constraint
from retape_distributions.distribution import Family, Shape, public


@public
class Dirichlet(Family):
    """Proportions along the last dimension, whose means are as `concentration` is."""

    has_rsample, support = True, constraints.simplex
    arg_constraints: Mapping[str, Constraint] = {
        "concentration": constraints.independent(constraints.positive, 1)
    }

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if not concentration.ndim:
            raise ValueError("Dirichlet: concentration is 0-d; give one for each category")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, True)

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        first = retape.arange(excess.shape[-1], device=excess.device) == 0
        return (excess / excess.sum(-1, True)).where(~(self.concentration < 1).all(-1, True), first)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, True) + 1)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        weights = gamma.log_sample(self.concentration.expand(self._extended_shape(sample_shape)))
        limits = retape.finfo(weights.dtype)
        return weights.softmax(-1).clamp(limits.tiny, 1 - limits.eps / 2)

    def _log_normalizer(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def _mean_log(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, True).digamma()

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.concentration - 1).xlogy(self._checked(value)).sum(-1) - self._log_normalizer()

    def entropy(self) -> Tensor:
        return self._log_normalizer() - ((self.concentration - 1) * self._mean_log()).sum(-1)


@public
class Beta(Family):
    """The first of two proportions, in a `Dirichlet` of the two concentrations."""

    has_rsample, support = True, constraints.unit_interval
    arg_constraints = dict.fromkeys(("concentration1", "concentration0"), constraints.positive)
    concentration1: Tensor
    concentration0: Tensor

    def __init__(
        self,
        concentration1: TensorOrNumber,
        concentration0: TensorOrNumber,
        validate_args: bool | None = None,
    ) -> None:
        self._set(validate_args, concentration1=concentration1, concentration0=concentration0)

    def _pair(self) -> Dirichlet:
        return Dirichlet(retape.stack([self.concentration1, self.concentration0], -1), False)

    @property
    def mean(self) -> Tensor:
        return self._pair().mean[..., 0]

    @property
    def mode(self) -> Tensor:
        return self._pair().mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._pair().variance[..., 0]

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._pair().rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        return self._pair().log_prob(retape.stack([self._checked(value), 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._pair().entropy()
