"""The normal distribution of vectors."""

from __future__ import annotations

import math
from collections.abc import Mapping

import retape
from retape import Tensor, linalg
from retape.plugin import broadcast_shapes
from retape_distributions import constraints
from retape_distributions.constraints import Constraint
from retape_distributions.distribution import Family, Shape, public
from retape_distributions.utils import lazy_property


@public
class MultivariateNormal(Family):
    """Takes one of three matrices. `scale_tril`, the covariance's Cholesky factor, is cheapest."""

    has_rsample, support = True, constraints.real_vector
    arg_constraints: Mapping[str, Constraint] = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        offered = zip(
            list(self.arg_constraints)[1:], (covariance_matrix, precision_matrix, scale_tril)
        )
        given = {name: x for name, x in offered if x is not None}
        if len(given) != 1:
            raise ValueError(
                "MultivariateNormal: give exactly one of covariance_matrix, precision_matrix and "
                "scale_tril"
            )
        ((name, matrix),) = given.items()
        if not loc.ndim or matrix.shape[-2:] != loc.shape[-1:] * 2:
            raise ValueError(
                f"MultivariateNormal: loc {list(loc.shape)} and {name} {list(matrix.shape)} must "
                "end in a vector and a square matrix of its size"
            )
        batch = broadcast_shapes("MultivariateNormal", [loc.shape[:-1], matrix.shape[:-2]])
        self.loc, vars(self)[name] = loc.expand(*batch, -1), matrix.expand(*batch, -1, -1)
        super().__init__(batch, loc.shape[-1:], validate_args)
        if precision_matrix is not None:  # the reversed matrix has the factor that inverts to ours
            upper = linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1)
            matrix = linalg.solve_triangular(upper.mT, self._identity(), upper=False)
        self._factor = matrix if covariance_matrix is None else linalg.cholesky(matrix)

    def _identity(self) -> Tensor:
        return retape.eye(self._event_shape[0], dtype=self.loc.dtype, device=self.loc.device)

    def _for_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self._batch_shape, -1, -1)

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower-triangular factor of the covariance."""
        return self._for_batch(self._factor)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance."""
        return self._for_batch(self._factor @ self._factor.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        return self._for_batch(self._factor.cholesky_inverse())

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def variance(self) -> Tensor:
        return self._factor.square().sum(-1).expand(self.loc.shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = self._noise(retape.randn, sample_shape, self.loc)
        return self.loc + (noise.unsqueeze(-2) @ self._factor.mT).squeeze(-2)

    def _squared_distance(self, offsets: Tensor) -> Tensor:
        """Mahalanobis's. Offsets that share a factor are the columns of one solve."""
        shared = offsets.shape[: offsets.ndim + 1 - self._factor.ndim]
        own = offsets.shape[len(shared) :]
        columns = offsets.reshape(math.prod(shared), *own).movedim(0, -1)
        whitened = linalg.solve_triangular(self._factor, columns, upper=False)
        return whitened.square().sum(-2).movedim(-1, 0).reshape(offsets.shape[:-1])

    def _log_volume(self) -> Tensor:
        return self._factor.diagonal(0, -2, -1).log().sum(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        distance = self._squared_distance(self._checked(value) - self.loc)
        return (distance + self._event_shape[0] * math.log(math.tau)) / -2 - self._log_volume()

    def entropy(self) -> Tensor:
        standard = self._event_shape[0] * (1 + math.log(math.tau)) / 2
        return (self._log_volume() + standard).expand(self._batch_shape)
