"""Distributions of choices and of counts."""

from __future__ import annotations

import math
from collections.abc import Mapping

import retape
from retape import Size, Tensor
from retape.nn import functional as F
from retape.plugin import TensorOrNumber
from retape_distributions import constraints, gamma
from retape_distributions.constraints import Constraint
from retape_distributions.distribution import Family, Shape, public
from retape_distributions.utils import lazy_property, logits_to_probs, probs_to_logits


class _Chances(Family):
    """Is given either `probs` or `logits`, and derives the other when it is needed."""

    _is_binary = True

    def _one_of(self, probs: TensorOrNumber | None, logits: TensorOrNumber | None) -> str:
        if (probs is None) == (logits is None):
            raise ValueError(f"{type(self).__name__}: give either probs or logits, and not both")
        self._given_name = "logits" if probs is None else "probs"
        return self._given_name

    def _set_binary(
        self,
        probs: TensorOrNumber | None,
        logits: TensorOrNumber | None,
        validate_args: bool | None,
        **others: TensorOrNumber,
    ) -> None:
        name = self._one_of(probs, logits)
        self._set(validate_args, **{name: logits if probs is None else probs}, **others)  # type: ignore[arg-type]

    @lazy_property
    def probs(self) -> Tensor:
        """The probabilities."""
        return logits_to_probs(self.logits, self._is_binary)

    @lazy_property
    def logits(self) -> Tensor:
        """The log-odds of a trial, or the log-probabilities of categories."""
        return probs_to_logits(self.probs, self._is_binary)

    @property
    def _param(self) -> Tensor:
        given: Tensor = getattr(self, self._given_name)
        return given

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and of `logits`."""
        return self._param.shape

    def _enumerated(self, values: Tensor, expand: bool) -> Tensor:
        values = values.view(len(values), *[1] * len(self._batch_shape), *self._event_shape)
        return values.expand(self._extended_shape([len(values)])) if expand else values

    def _counts(self, stop: int) -> Tensor:
        return retape.arange(stop, dtype=self._param.dtype, device=self._param.device)


def _log_chance(logits: Tensor, successes: TensorOrNumber, failures: TensorOrNumber) -> Tensor:
    """What did not happen counts for nothing, even if it is impossible."""
    least = retape.finfo(logits.dtype).min
    won, lost = (F.logsigmoid(x).clamp(min=least) for x in (logits, -logits))
    return won * successes + lost * failures


_TRIAL: Mapping[str, Constraint] = {"probs": constraints.unit_interval, "logits": constraints.real}


@public
class Bernoulli(_Chances):
    """1 with probability `probs`, and otherwise 0."""

    has_enumerate_support, support, arg_constraints = True, constraints.boolean, _TRIAL

    def __init__(
        self,
        probs: TensorOrNumber | None = None,
        logits: TensorOrNumber | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._set_binary(probs, logits, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).to(self.probs.dtype).where(self.probs != 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return (self._noise(retape.rand, sample_shape, self.probs) < self.probs).to(
            self.probs.dtype
        )

    def log_prob(self, value: Tensor) -> Tensor:
        return _log_chance(self.logits, self._checked(value), 1 - value)

    def entropy(self) -> Tensor:
        return -_log_chance(self.logits, self.probs, 1 - self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(self._counts(2), expand)


@public
class Geometric(_Chances):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer
    arg_constraints = _TRIAL

    def __init__(
        self,
        probs: TensorOrNumber | None = None,
        logits: TensorOrNumber | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._set_binary(probs, logits, validate_args)
        if self._validate_args and probs is not None:
            self._require("parameter probs", self.probs, constraints.positive)

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Tensor:
        return retape.zeros_like(self.probs)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        probs = self.probs.detach()
        return (self._uniform(sample_shape, probs).log() / (-probs).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        return retape.special.xlog1py(self._checked(value), -self.probs) + self.probs.log()

    def entropy(self) -> Tensor:
        return -_log_chance(self.logits, 1, self.mean)


def _binomial(trials: Tensor, chance: Tensor) -> Tensor:
    """Counts the uniform numbers below `chance`, by drawing their median and keeping one half."""
    count = retape.zeros_like(trials)
    while (running := trials > 0).any():
        rank = (trials / 2).floor() + 1
        odds = gamma.log_sample(rank) - gamma.log_sample((trials + 1 - rank).clamp(min=1))
        below = (median := odds.sigmoid()) < chance
        count = count + rank * (below & running)
        trials = (trials - rank).where(below, rank - 1).clamp(min=0)
        chance = ((chance - median) / (1 - median)).where(below, chance / median)
    return count


def _poisson(rate: Tensor) -> Tensor:
    """Skips to about the expected event. If that is too late, the earlier ones are uniform."""
    count = retape.zeros_like(rate)
    while (running := rate > 0).any():
        events = rate.floor() + 1
        early = (wait := gamma.log_sample(events).exp()) < rate
        before = _binomial((events - 1) * (running & ~early), rate / wait)
        count, rate = count + events.where(early, before), (rate - wait).clamp(min=0)
    return count


@public
class Binomial(_Chances):
    """The number of successes in `total_count` trials."""

    has_enumerate_support = True
    arg_constraints: Mapping[str, Constraint] = {
        "total_count": constraints.nonnegative_integer,
        **_TRIAL,
    }
    total_count: Tensor

    def __init__(
        self,
        total_count: TensorOrNumber = 1,
        probs: TensorOrNumber | None = None,
        logits: TensorOrNumber | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._set_binary(probs, logits, validate_args, total_count=total_count)
        self.total_count = self.total_count.to(self._param.dtype)

    @constraints.dependent_property
    def support(self) -> Constraint:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        trials, chance = (x.detach().double().expand(shape) for x in (self.total_count, self.probs))
        return _binomial(trials, chance).to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        n, k = self.total_count, self._checked(value)
        ways = (n + 1).lgamma() - (k + 1).lgamma() - (n - k + 1).lgamma()
        return ways + _log_chance(self.logits, k, n - k)

    def entropy(self) -> Tensor:
        logarithms = self.log_prob(self.enumerate_support(expand=False))
        return -(logarithms.exp() * logarithms).sum(0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if (most := int(self.total_count.max())) != int(self.total_count.min()):
            raise NotImplementedError("Binomial: enumerating needs one total_count for the batch")
        return self._enumerated(self._counts(most + 1), expand)


@public
class Poisson(Family):
    """The number of events in a time in which `rate` are expected."""

    support = constraints.nonnegative_integer
    arg_constraints: Mapping[str, Constraint] = {"rate": constraints.nonnegative}
    rate: Tensor

    def __init__(self, rate: TensorOrNumber, validate_args: bool | None = None) -> None:
        self._set(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        rate = self.rate.detach().double().expand(self._extended_shape(sample_shape))
        return _poisson(rate).where(rate.isfinite(), rate).to(self.rate.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._checked(value).xlogy(self.rate) - self.rate - (value + 1).lgamma()


class _Categories(_Chances):
    """Its weights are along the last dimension, and need not be normalised."""

    _is_binary, _is_vector = False, True
    arg_constraints: Mapping[str, Constraint] = {
        "probs": constraints.simplex,
        "logits": constraints.real_vector,
    }

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, given = self._one_of(probs, logits), logits if probs is None else probs
        if given is None or not given.ndim:
            raise ValueError(f"{type(self).__name__}: {name} is 0-d; give one for each category")
        vars(self)[name] = given.log_softmax(-1) if probs is None else given / given.sum(-1, True)
        self._num_events = given.shape[-1]
        super().__init__(given.shape[:-1], given.shape[-1:] * self._is_vector, validate_args)

    def _choices(self, sample_shape: Shape) -> Tensor:
        rows = self.probs.reshape(-1, self._num_events)
        drawn = retape.multinomial(rows, max(count := math.prod(sample_shape), 1), True)
        return drawn[:, :count].T.reshape((*sample_shape, *self._batch_shape))

    def _one_hot(self, choices: Tensor) -> Tensor:
        return F.one_hot(choices, self._num_events).to(self._param.dtype)

    def _log_chance(self, choices: Tensor) -> Tensor:
        index, logits = retape.broadcast_tensors(choices.long().unsqueeze(-1), self.logits)
        return logits.gather(-1, index[..., :1]).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.probs * self.logits.clamp(min=retape.finfo(self.logits.dtype).min)).sum(-1)


@public
class Categorical(_Categories):
    """The index of one category."""

    has_enumerate_support, _is_vector = True, False

    @constraints.dependent_property
    def support(self) -> Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Tensor:
        return self._param.new_full(self._batch_shape, math.nan)

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._choices(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_chance(self._checked(value))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(retape.arange(self._num_events, device=self._param.device), expand)


@public
class OneHotCategorical(_Categories):
    """A vector that is 1 for one category."""

    has_enumerate_support, support = True, constraints.one_hot

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._one_hot(self.probs.argmax(-1))

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._one_hot(self._choices(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_chance(self._checked(value).argmax(-1))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(self._one_hot(self._counts(self._num_events).long()), expand)


@public
class Multinomial(_Categories):
    """How often each category comes in `total_count` draws."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError(
                f"Multinomial: total_count must be one int, not {total_count}"
            )
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    @constraints.dependent_property
    def support(self) -> Constraint:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.probs * self.total_count

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        choices = self._choices((self.total_count, *sample_shape)).movedim(0, -1)
        counts = self._param.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_add(-1, choices, counts.new_ones(choices.shape))

    def log_prob(self, value: Tensor) -> Tensor:
        ways = (self._checked(value).sum(-1) + 1).lgamma() - (value + 1).lgamma().sum(-1)
        return ways + (self.logits.where(value != 0, 0) * value).sum(-1)

    def entropy(self) -> Tensor:
        n, each = self.total_count, Binomial(self.total_count, self.probs, validate_args=False)
        counts = each.enumerate_support(expand=False)
        orderings = (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return n * super().entropy() - math.lgamma(n + 1) + orderings
