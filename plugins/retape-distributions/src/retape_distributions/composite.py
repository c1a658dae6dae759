"""Distributions that are made of others."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

import retape
from retape import Size, Tensor
from retape.plugin import broadcast_shapes
from retape_distributions import constraints
from retape_distributions.constraints import Constraint
from retape_distributions.discrete import Categorical
from retape_distributions.distribution import Distribution, Shape, public
from retape_distributions.transforms import ComposeTransform, Transform, widened
from retape_distributions.utils import leading, sum_last


class _Composite(Distribution):
    """`_PARTS` names the distributions inside, whose batch shapes begin with this one's."""

    arg_constraints: Mapping[str, Constraint] = {}
    _PARTS: tuple[str, ...] = ("base_dist",)

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Self:
        twin = copy.copy(self) if _instance is None else _instance
        vars(twin).update(vars(self) | vars(twin), _batch_shape=Size(batch_shape))
        for name in self._PARTS:
            part = getattr(self, name)
            setattr(
                twin, name, part.expand((*batch_shape, *part.batch_shape[len(self._batch_shape) :]))
            )
        return twin

    def __repr__(self) -> str:
        parts = ", ".join(repr(getattr(self, name)) for name in self._PARTS)
        return f"{type(self).__name__}({parts})"


@public
class Independent(_Composite):
    """A batch whose last dimensions count as one event, so that `log_prob` sums along them."""

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        base, count = base_distribution, reinterpreted_batch_ndims
        if not 0 <= count <= len(base.batch_shape):
            raise ValueError(
                f"Independent: cannot take {count} dimensions from the batch shape "
                f"{list(base.batch_shape)}"
            )
        self.base_dist, self.reinterpreted_batch_ndims = base, count
        self.has_rsample = base.has_rsample
        batch = leading(base.batch_shape, count)
        super().__init__(batch, base.batch_shape[len(batch) :] + base.event_shape, validate_args)

    @constraints.dependent_property
    def support(self) -> Constraint:
        return widened(self.base_dist.support, len(self._event_shape))

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return sum_last(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return sum_last(self.base_dist.entropy(), self.reinterpreted_batch_ndims)


@public
class TransformedDistribution(_Composite):
    """Draws from `base_distribution`, passed through each of `transforms`."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        base, whole = base_distribution, ComposeTransform(self.transforms)
        drawn = base._extended_shape()
        if len(drawn) < (needed := whole.domain.event_dim):
            raise ValueError(
                f"TransformedDistribution: the transforms need events of {needed} dimensions, but "
                f"a draw has shape {list(drawn)}"
            )
        shape = whole.forward_shape(drawn)
        if (wider := whole.inverse_shape(shape)) != drawn:
            base = base.expand(leading(wider, len(base.event_shape)))
        if needed > len(base.event_shape):
            base = Independent(base, needed - len(base.event_shape))
        self.base_dist, self.has_rsample = base, base.has_rsample
        batch = leading(shape, len(base.event_shape) + whole.codomain.event_dim - needed)
        super().__init__(batch, shape[len(batch) :], validate_args)

    @constraints.dependent_property
    def support(self) -> Constraint:
        last = self.transforms[-1].codomain if self.transforms else self.base_dist.support
        return widened(last, len(self._event_shape))

    def _forward(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform(x)
        return x

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with retape.no_grad():
            return self._forward(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._forward(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        y, event_dim, changes = self._checked(value), len(self._event_shape), []
        for transform in reversed(self.transforms):
            x = transform.inv(y)
            event_dim -= transform.codomain.event_dim
            changes.append(-sum_last(transform.log_abs_det_jacobian(x, y), event_dim))
            y, event_dim = x, event_dim + transform.domain.event_dim
        return sum(changes, self.base_dist.log_prob(y))

    def _oriented(self, chance: Tensor) -> Tensor:
        """A decreasing transform exchanges the two tails."""
        sign = ComposeTransform(self.transforms).sign
        return chance if isinstance(sign, int) and sign == 1 else (chance - 0.5) * sign + 0.5

    def cdf(self, value: Tensor) -> Tensor:
        return self._oriented(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return self._forward(self.base_dist.icdf(self._oriented(value)))


class _AnyComponent(Constraint):
    """The union of the supports along the last batch dimension."""

    def __init__(self, base_constraint: Constraint) -> None:
        self.base_constraint = base_constraint
        self.is_discrete, self.event_dim = base_constraint.is_discrete, base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).any(-1)


@public
class MixtureSameFamily(_Composite):
    """A draw from one of the components, which lie along the last dimension of their batch."""

    _PARTS = "mixture_distribution", "component_distribution"

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        weights, parts = mixture_distribution, component_distribution
        if (
            not isinstance(weights, Categorical)
            or weights.param_shape[-1:] != parts.batch_shape[-1:]
        ):
            raise ValueError(
                "MixtureSameFamily: expected a Categorical with a weight for each component along "
                f"the end of {list(parts.batch_shape)}, got {weights!r}"
            )
        batch = broadcast_shapes("MixtureSameFamily", [weights.batch_shape, parts.batch_shape[:-1]])
        self.mixture_distribution = (
            weights if weights.batch_shape == batch else weights.expand(batch)
        )
        whole = (*batch, parts.batch_shape[-1])
        self.component_distribution = parts if parts.batch_shape == whole else parts.expand(whole)
        self._dim = -1 - len(parts.event_shape)  # of the components, in a draw from all of them
        super().__init__(batch, parts.event_shape, validate_args)

    @constraints.dependent_property
    def support(self) -> Constraint:
        return _AnyComponent(self.component_distribution.support)

    def _average(self, x: Tensor) -> Tensor:
        weights = self.mixture_distribution.probs
        return (x * weights.reshape(*weights.shape, *[1] * len(self._event_shape))).sum(self._dim)

    @property
    def mean(self) -> Tensor:
        return self._average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        parts = self.component_distribution
        return self._average(
            parts.variance + (parts.mean - self.mean.unsqueeze(self._dim)).square()
        )

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        chosen = self.mixture_distribution.sample(sample_shape)
        index = chosen.reshape(*chosen.shape, *[1] * -self._dim)
        draws = self.component_distribution.sample(sample_shape)
        return draws.take_along_dim(index, self._dim).squeeze(self._dim)

    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(self._checked(value).unsqueeze(self._dim))
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._average(self.component_distribution.cdf(value.unsqueeze(self._dim)))
