"""Maps of samples, with their inverses and Jacobians."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any, Self

import retape
from retape import Size, Tensor
from retape.nn import functional as F
from retape.plugin import TensorOrNumber, broadcast_shapes, export
from retape_distributions import constraints
from retape_distributions.constraints import Constraint
from retape_distributions.utils import broadcast_all, leading, sum_last

_public = export("distributions", "distributions.transforms")


@_public
class Transform:
    """Subclasses define `_call`, `_inverse`, `log_abs_det_jacobian`, `domain` and `codomain`.

    With `cache_size=1` it remembers its latest pair, so that inverting a result is exact.
    """

    bijective = False
    domain: Constraint
    codomain: Constraint

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"{type(self).__name__}: cache_size must be 0 or 1, not {cache_size}")
        self._cache_size = cache_size
        self._latest: tuple[Any, Any] = None, None
        super().__init__()  # a subclass may also be a Module

    def __call__(self, x: Tensor) -> Tensor:
        if not self._cache_size:
            return self._call(x)
        if x is not self._latest[0]:
            self._latest = x, self._call(x)
        return self._latest[1]  # type: ignore[no-any-return]

    def _inv_call(self, y: Tensor) -> Tensor:
        if not self._cache_size:
            return self._inverse(y)
        if y is not self._latest[1]:
            self._latest = self._inverse(y), y
        return self._latest[0]  # type: ignore[no-any-return]

    def _call(self, x: Tensor) -> Tensor:
        raise self._lacks("_call")

    def _inverse(self, y: Tensor) -> Tensor:
        raise self._lacks("_inverse")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """`log |det dy/dx|` for each event, where `y` is this transform of `x`."""
        raise self._lacks("log_abs_det_jacobian")

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {name}")

    @property
    def sign(self) -> TensorOrNumber:
        """1 where the transform of a number increases, and -1 where it decreases."""
        raise self._lacks("sign")

    @property
    def event_dim(self) -> int:
        """How many of the last dimensions make one event."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError("event_dim: it differs; use domain.event_dim or codomain.event_dim")
        return self.domain.event_dim

    @property
    def inv(self) -> Transform:
        """The inverse transform."""
        return _InverseTransform(self)

    def with_cache(self, cache_size: int = 1) -> Self:
        """The same transform with another `cache_size`."""
        twin = copy.copy(self)
        twin._cache_size, twin._latest = cache_size, (None, None)
        return twin

    def forward_shape(self, shape: Sequence[int]) -> Size:
        """The shape of the result, for an input of `shape`."""
        return Size(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        """The shape of the input, for a result of `shape`."""
        return Size(shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _Builtin(Transform):
    """Equals any other of its class that has the same public attributes."""

    def __eq__(self, other: object) -> bool:
        def same(a: Any, b: Any) -> bool:
            return a is b or bool(
                verdict.all() if isinstance(verdict := a == b, Tensor) else verdict
            )

        if type(other) is not type(self):
            return False
        names = [name for name in vars(self) if name[0] != "_" and "domain" not in name]
        return all(same(getattr(self, name), getattr(other, name)) for name in names)

    __hash__ = Transform.__hash__


@export("distributions.transforms")
class _InverseTransform(_Builtin):
    def __init__(self, transform: Transform) -> None:
        super().__init__()
        self.transform, self.bijective = transform, transform.bijective
        self.domain, self.codomain = transform.codomain, transform.domain

    def _call(self, x: Tensor) -> Tensor:
        return self.transform._inv_call(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.transform(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self.transform.log_abs_det_jacobian(y, x)

    @property
    def sign(self) -> TensorOrNumber:
        return self.transform.sign

    @property
    def inv(self) -> Transform:
        return self.transform

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return self.transform.inverse_shape(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        return self.transform.forward_shape(shape)


def widened(constraint: Constraint, event_dim: int) -> Constraint:
    """The constraint for events of at least so many dimensions."""
    more = event_dim - constraint.event_dim
    return constraints.independent(constraint, more) if more > 0 else constraint


@_public
class ComposeTransform(_Builtin):
    """Each of `parts` in turn."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache(cache_size) if cache_size else part for part in parts]
        self.bijective = all(part.bijective for part in parts)
        first = gained = 0  # the dimensions of an event on entry, and how many more it has by now
        for part in parts:
            first = max(first, part.domain.event_dim - gained)
            gained += part.codomain.event_dim - part.domain.event_dim
        self.domain = widened(parts[0].domain if parts else constraints.real, first)
        self.codomain = widened(parts[-1].codomain if parts else constraints.real, first + gained)

    def _call(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        for part in reversed(self.parts):
            y = part.inv(y)
        return y

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        event_dim = self.domain.event_dim
        total = x.new_zeros(leading(x.shape, event_dim))
        for count, part in enumerate(self.parts, 1):
            after = y if count == len(self.parts) else part(x)
            event_dim -= part.domain.event_dim
            total = total + sum_last(part.log_abs_det_jacobian(x, after), event_dim)
            x, event_dim = after, event_dim + part.codomain.event_dim
        return total

    @property
    def sign(self) -> Any:
        return math.prod(part.sign for part in self.parts)

    def forward_shape(self, shape: Sequence[int]) -> Size:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return Size(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        for part in reversed(self.parts):
            shape = part.inverse_shape(shape)
        return Size(shape)


identity_transform = export(
    "distributions.identity_transform", "distributions.transforms.identity_transform"
)(ComposeTransform([]))


@_public
class IndependentTransform(ComposeTransform):
    """`base_transform`, with more of the last dimensions counted as one event."""

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__([base_transform], cache_size)
        self.base_transform = self.parts[0]
        self.reinterpreted_batch_ndims = more = reinterpreted_batch_ndims
        self.domain = constraints.independent(self.domain, more)
        self.codomain = constraints.independent(self.codomain, more)


@_public
class ReshapeTransform(_Builtin):
    """Gives events of `in_shape` the `out_shape`."""

    bijective = True

    def __init__(
        self, in_shape: Sequence[int], out_shape: Sequence[int], cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        if math.prod(in_shape) != math.prod(out_shape):
            raise ValueError(f"ReshapeTransform: {in_shape} and {out_shape} differ in size")
        self.domain = constraints.independent(constraints.real, len(in_shape))
        self.codomain = constraints.independent(constraints.real, len(out_shape))

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(leading(x.shape, len(self.in_shape)))

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return _replaced(Size(shape), self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        return _replaced(Size(shape), self.out_shape, self.in_shape)


def _replaced(shape: Size, old: Size, new: Size) -> Size:
    if (batch := leading(shape, len(old))) + old != shape:
        raise ValueError(f"ReshapeTransform: shape {list(shape)} does not end in {list(old)}")
    return Size(batch + new)


# Transforms of each number


class _Increasing(_Builtin):
    bijective, domain = True, constraints.real

    @property
    def sign(self) -> TensorOrNumber:
        return 1


@_public
class ExpTransform(_Increasing):
    """`exp(x)`"""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


def _inside_unit_interval(y: Tensor) -> Tensor:
    limits = retape.finfo(y.dtype)
    return y.clamp(limits.tiny, 1 - limits.eps)


@_public
class SigmoidTransform(_Increasing):
    """`sigmoid(x)`, kept away from 0 and 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _inside_unit_interval(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return _inside_unit_interval(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return F.logsigmoid(x) + F.logsigmoid(-x)


@_public
class SoftplusTransform(_Increasing):
    """`softplus(x)`"""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return F.softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return F.logsigmoid(x)


@_public
class TanhTransform(_Increasing):
    """`tanh(x)`. A result that rounds to 1 can be inverted only with `cache_size=1`."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return math.log(4) + F.logsigmoid(2 * x) + F.logsigmoid(-2 * x)


@_public
class AbsTransform(_Builtin):
    """`abs(x)`"""

    domain, codomain = constraints.real, constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class _Broadcasting(_Builtin):
    """Its tensors broadcast against its input."""

    bijective = True

    def forward_shape(self, shape: Sequence[int]) -> Size:
        own = [x.shape for x in vars(self).values() if isinstance(x, Tensor)]
        return Size(broadcast_shapes(type(self).__name__, [tuple(shape), *own]))

    inverse_shape = forward_shape


@_public
class PowerTransform(_Broadcasting):
    """`x ** exponent`"""

    domain = codomain = constraints.positive

    def __init__(self, exponent: TensorOrNumber, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.exponent * y / x).abs().log()

    @property
    def sign(self) -> Tensor:
        return self.exponent.sign()


@_public
class AffineTransform(_Broadcasting):
    """`loc + scale * x`"""

    def __init__(
        self, loc: TensorOrNumber, scale: TensorOrNumber, event_dim: int = 0, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.loc, self.scale, self.reinterpreted_batch_ndims = loc, scale, event_dim
        self.domain = self.codomain = widened(constraints.real, event_dim)

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        _, scale = broadcast_all(x, self.scale)
        return sum_last(scale.abs().log(), self.event_dim)

    @property
    def sign(self) -> TensorOrNumber:
        scale = self.scale
        return scale.sign() if isinstance(scale, Tensor) else (scale > 0) - (scale < 0)


# Transforms of vectors and matrices


@_public
class SoftmaxTransform(_Builtin):
    """`softmax(x)`, which is not bijective."""

    domain, codomain = constraints.real_vector, constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


@_public
class StickBreakingTransform(_Builtin):
    """From n numbers to n + 1 proportions, each a share of what is left. Zeros give equal ones."""

    bijective, domain, codomain = True, constraints.real_vector, constraints.simplex

    @staticmethod
    def _offsets(like: Tensor) -> Tensor:
        return retape.arange(like.shape[-1], 0, -1, dtype=like.dtype, device=like.device).log()

    def _call(self, x: Tensor) -> Tensor:
        shares = _inside_unit_interval((x - self._offsets(x)).sigmoid())
        return F.pad(shares, (0, 1), value=1) * F.pad((1 - shares).cumprod(-1), (1, 0), value=1)

    def _inverse(self, y: Tensor) -> Tensor:
        taken = y[..., :-1]
        left = (1 - taken.cumsum(-1)).clamp(min=retape.finfo(y.dtype).tiny)
        return taken.log() - left.log() + self._offsets(taken)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (F.logsigmoid(self._offsets(x) - x) + y[..., :-1].log()).sum(-1)

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return Size((*shape[:-1], shape[-1] + 1))

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        return Size((*shape[:-1], shape[-1] - 1))


@_public
class LowerCholeskyTransform(_Builtin):
    """The lower triangle of a matrix, with `exp` of its diagonal."""

    domain = constraints.independent(constraints.real, 2)
    codomain = constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()
