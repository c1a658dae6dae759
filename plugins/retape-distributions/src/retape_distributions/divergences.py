"""Kullback-Leibler divergences in closed form."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

from retape import Tensor, linalg
from retape.nn import functional as F
from retape_distributions.composite import Independent, TransformedDistribution
from retape_distributions.discrete import Bernoulli, Categorical, OneHotCategorical, Poisson
from retape_distributions.distribution import Distribution, public
from retape_distributions.location_scale import Cauchy, Laplace, Normal, Uniform
from retape_distributions.multivariate import MultivariateNormal
from retape_distributions.positive import Exponential, Gamma, HalfNormal
from retape_distributions.proportions import Beta, Dirichlet
from retape_distributions.utils import sum_last

_F = TypeVar("_F", bound=Callable[[Any, Any], Tensor])
_formulas: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


@public
def register_kl(type_p: type, type_q: type) -> Callable[[_F], _F]:
    """Declare `formula(p, q)` for two classes and their subclasses."""
    if not all(isinstance(x, type) and issubclass(x, Distribution) for x in (type_p, type_q)):
        raise TypeError(f"register_kl: expected two Distribution classes, got {type_p}, {type_q}")

    def declare(formula: _F) -> _F:
        _formulas[type_p, type_q] = formula
        return formula

    return declare


@public
def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean under `p` of `log p - log q`, by the formula for the nearest pair of classes."""
    for first in type(p).__mro__:
        for second in type(q).__mro__:
            if formula := _formulas.get((first, second)):
                return formula(p, q)
    raise NotImplementedError(
        f"kl_divergence: there is no formula for {type(p).__name__} and {type(q).__name__}; add "
        "one with register_kl, or average log_prob over draws"
    )


@register_kl(Normal, Normal)
def _normals(p: Normal, q: Normal) -> Tensor:
    ratio, offset = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return (ratio.square() + offset.square() - 1) / 2 - ratio.log()


@register_kl(Uniform, Normal)
@register_kl(Laplace, Normal)
@register_kl(Exponential, Normal)
@register_kl(Gamma, Normal)
@register_kl(Beta, Normal)
def _to_normal(p: Distribution, q: Normal) -> Tensor:
    spread = (p.variance + (p.mean - q.loc).square()) / q.variance
    return (spread - 1) / 2 + q.entropy() - p.entropy()


@register_kl(HalfNormal, HalfNormal)
def _half_normals(p: HalfNormal, q: HalfNormal) -> Tensor:
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normals(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    _check_events(p, q)
    spread = linalg.solve_triangular(q._factor, p._factor, upper=False).square().sum((-2, -1))
    distance = q._squared_distance(p.loc - q.loc)
    return (spread + distance - p.event_shape[0]) / 2 + q._log_volume() - p._log_volume()


@register_kl(Laplace, Laplace)
def _laplaces(p: Laplace, q: Laplace) -> Tensor:
    ratio, gap = p.scale / q.scale, (p.loc - q.loc).abs()
    return ratio * (-gap / p.scale).exp() + gap / q.scale - ratio.log() - 1


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    return (
        ((p.scale + q.scale).square() + (p.loc - q.loc).square()) / (4 * p.scale * q.scale)
    ).log()


@register_kl(Uniform, Uniform)
def _uniforms(p: Uniform, q: Uniform) -> Tensor:
    return (q.entropy() - p.entropy()).masked_fill((p.low < q.low) | (p.high > q.high), math.inf)


@register_kl(Exponential, Exponential)
def _exponentials(p: Exponential, q: Exponential) -> Tensor:
    return (ratio := q.rate / p.rate) - ratio.log() - 1


@register_kl(Gamma, Gamma)
def _gammas(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * a.digamma() - a.lgamma() + b.lgamma() - b * ratio.log() + a * (ratio - 1)


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    excess = ((p.concentration - q.concentration) * p._mean_log()).sum(-1)
    return excess + q._log_normalizer() - p._log_normalizer()


@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    return _dirichlets(p._pair(), q._pair())


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return p.rate.xlogy(p.rate) - p.rate.xlogy(q.rate) + q.rate - p.rate


def _term(chance: Tensor, other: Tensor, log_ratio: Tensor) -> Tensor:
    """An outcome's part of a divergence, which is nothing if it never comes."""
    term = chance * log_ratio.where(chance > 0, 0)
    return term.where((other > 0) | (chance == 0), math.inf)


@register_kl(Bernoulli, Bernoulli)
def _bernoullis(p: Bernoulli, q: Bernoulli) -> Tensor:
    won = _term(p.probs, q.probs, F.logsigmoid(p.logits) - F.logsigmoid(q.logits))
    return won + _term(1 - p.probs, 1 - q.probs, F.logsigmoid(-p.logits) - F.logsigmoid(-q.logits))


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _categoricals(p: Categorical, q: Categorical) -> Tensor:
    return _term(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("kl_divergence: both must reinterpret equally many dimensions")
    return sum_last(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise NotImplementedError("kl_divergence: both must have the same transforms and events")
    return kl_divergence(p.base_dist, q.base_dist)


def _check_events(p: Distribution, q: Distribution) -> None:
    if p.event_shape != q.event_shape:
        raise ValueError(
            f"kl_divergence: events of shapes {list(p.event_shape)} and {list(q.event_shape)} "
            "cannot be compared"
        )
