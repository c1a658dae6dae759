# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from retape import Tensor
from retape_collectives.differentiable import ReduceOp

def all_gather(tensor: Tensor, group: object = None) -> tuple[Tensor, ...]:
    """Each rank's tensor."""
def all_reduce(tensor: Tensor, op: ReduceOp = ..., group: object = None) -> Tensor:
    """All ranks' tensors, combined. A sum and an average have gradients."""
def broadcast(tensor: Tensor, src: int, group: object = None) -> Tensor:
    """The tensor of the rank `src`."""
