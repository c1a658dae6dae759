"""How a factorisation that has failed becomes an exception."""

from __future__ import annotations

import retape
from retape.plugin import Buffer, Over, Plan, Scalar, export
from retape.plugin import scalar as s

SINGULAR = "is singular: its pivot {value} is zero; regularise it, or use lstsq or pinv"
INDEFINITE = (
    "is not positive-definite: its leading minor of order {value} is not; add to its diagonal"
)
DIVERGED = "has non-finite values, or the algorithm failed to converge; check it with isfinite"


@export("linalg")
class LinAlgError(RuntimeError):
    """A matrix is singular, is not positive-definite, or could not be decomposed."""


def report(plan: Plan, info: Buffer, caller: str | None, problem: str) -> None:
    """Fault in the name of `caller`, if there is one, at the first matrix whose `info` is not 0."""
    if caller is None:
        return
    which = "matrix {limit} of the batch" if info.ndim else "the matrix"
    message = f"{caller}: {which} {problem}"

    def check(over: Over, code: Scalar) -> Scalar:
        first = over.min(s.where(code != 0, over.position, over.size))
        fine = (code == 0) | (over.position != first)
        return s.checked(code, fine, error=LinAlgError, message=message, limit=over.position)

    codes = info.reshape([info.numel])
    plan.reduce(check, [codes], [plan.scratch(codes.shape, retape.int32)], dims=[0])
