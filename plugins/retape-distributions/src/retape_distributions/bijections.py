"""Transforms from unconstrained numbers onto a constraint."""

from __future__ import annotations

from retape.plugin import export
from retape_distributions import constraints, transforms
from retape_distributions.constraints import Constraint
from retape_distributions.transforms import AffineTransform, ComposeTransform, Transform


def _onto(name: str, constraint: Constraint, special: dict[Constraint, Transform]) -> Transform:
    if constraint is constraints.real:
        return transforms.identity_transform
    if constraint in special:
        return special[constraint]
    if constraint in (constraints.positive, constraints.nonnegative):
        return transforms.ExpTransform()
    if constraint is constraints.unit_interval:
        return transforms.SigmoidTransform()
    match constraint:
        case constraints.independent(base_constraint=base, reinterpreted_batch_ndims=count):
            return transforms.IndependentTransform(_onto(name, base, special), count)
        case constraints.greater_than(lower_bound=low):
            return ComposeTransform([transforms.ExpTransform(), AffineTransform(low, 1)])
        case constraints.less_than(upper_bound=high):
            return ComposeTransform([transforms.ExpTransform(), AffineTransform(high, -1)])
        case constraints.interval(lower_bound=low, upper_bound=high, is_discrete=False):
            stretch = AffineTransform(low, high - low)
            return ComposeTransform([transforms.SigmoidTransform(), stretch])
    raise NotImplementedError(f"{name}: there is no transform onto {constraint!r}")


@export("distributions")
def biject_to(constraint: Constraint) -> Transform:
    """A bijection onto the constraint, with a Jacobian, as sampling needs."""
    return _onto(
        "biject_to", constraint, {constraints.simplex: transforms.StickBreakingTransform()}
    )


@export("distributions")
def transform_to(constraint: Constraint) -> Transform:
    """A map onto the constraint, which may have spare inputs, as suits optimization."""
    special: dict[Constraint, Transform] = {
        constraints.simplex: transforms.SoftmaxTransform(),
        constraints.lower_cholesky: transforms.LowerCholeskyTransform(),
    }
    return _onto("transform_to", constraint, special)
