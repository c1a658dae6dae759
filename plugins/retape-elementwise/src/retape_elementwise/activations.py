"""The activations of `nn.functional`."""

from __future__ import annotations

from retape import Tensor
from retape.plugin import check_floating, export, in_place, number
from retape_elementwise import ops


@export("F")
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Each element, or zero if it is negative."""
    return input.relu_() if inplace else input.relu()


@export("F")
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """Each element, times `negative_slope` if it is negative."""
    check_floating("leaky_relu", input)
    slope = float(number("leaky_relu", negative_slope))
    if not inplace:
        return ops.leaky_relu(input, slope=slope)
    in_place(ops.leaky_relu, input, input, slope=slope)
    return input
