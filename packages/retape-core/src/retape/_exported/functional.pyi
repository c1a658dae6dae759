# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from retape import Tensor

def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """Each element, times `negative_slope` if it is negative."""
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Each element, or zero if it is negative."""
def sigmoid(input: Tensor) -> Tensor:
    """`sigmoid` of each element."""
def tanh(input: Tensor) -> Tensor:
    """`tanh` of each element."""
