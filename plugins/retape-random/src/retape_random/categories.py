"""Drawing indices in proportion to weights."""

from __future__ import annotations

import retape
from retape import Tensor
from retape.plugin import check_floating, export, integer, spec_of
from retape_random import ops
from retape_random.generators import Generator, draw


def _with_replacement(weights: Tensor, count: int, generator: Generator | None) -> Tensor:
    """Bisect the running sums for the first one that passes a uniform share of the total."""
    ends, last = weights.cumsum(-1, dtype=retape.float64), weights.shape[-1] - 1
    like = spec_of(ends).like((*ends.shape[:-1], count))
    targets = draw("multinomial", ops.Uniform(0.0, 1.0), like, generator) * ends[..., -1:]
    found = retape.zeros_like(targets, dtype=retape.int64)
    for bit in reversed(range(last.bit_length())):
        further = (found + 2**bit).clamp(max=last)
        found = further.where(ends.gather(-1, further - 1) <= targets, found)
    return found


def _without_replacement(weights: Tensor, count: int, generator: Generator | None) -> Tensor:
    """Each category waits for an exponential time at its own rate, and the earliest are taken."""
    waits = draw("multinomial", ops.Exponential(1.0), spec_of(weights), generator)
    speeds = weights.log() - waits.log()
    return speeds.argmax(-1, keepdim=True) if count == 1 else speeds.topk(count).indices


@export("retape", "Tensor")
def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """`num_samples` indices for each row of weights, which need not sum to 1."""
    if input.ndim not in (1, 2) or not input.shape[-1]:
        raise RuntimeError(
            f"multinomial: expected a vector or a matrix of weights, with at least one category; "
            f"got shape {list(input.shape)}"
        )
    check_floating("multinomial", input)
    if integer("multinomial", num_samples) < 1:
        raise RuntimeError(f"multinomial: num_samples must be at least 1, got {num_samples}")
    if not replacement and num_samples > input.shape[-1]:
        raise RuntimeError(
            f"multinomial: cannot draw {num_samples} of {input.shape[-1]} categories without "
            "replacement; pass replacement=True"
        )
    weights = ops.checked_weights(input.detach(), dims=(input.ndim - 1,))
    return (_with_replacement if replacement else _without_replacement)(
        weights, num_samples, generator
    )
