# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from retape import Tensor
from retape_distributions.utils import lazy_property as _utils_lazy_property

def _sum_rightmost(x: Tensor, count: int) -> Tensor: ...
def broadcast_all(*values: Tensor | bool | int | float) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers take the dtype and device of the first tensor."""
def clamp_probs(probs: Tensor) -> Tensor:
    """Probabilities that are at least one rounding error away from 0 and 1."""
lazy_property = _utils_lazy_property
def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """The inverse of `probs_to_logits`."""
def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """Log-odds if `is_binary`, and otherwise log-probabilities. Both are finite."""
