"""Three bilinear ops, which differentiate into each other."""

from __future__ import annotations

from dataclasses import dataclass

from retape import Tensor
from retape.plugin import Spec, op, takes_half

_Sizes = tuple[int, ...]


@dataclass(frozen=True)
class Window:
    """Output position `p` and tap `k` meet at input position `p * stride + k * dilation - padding`.

    `input` and `output` are spatial sizes; so padding after the input needs no number of its own.
    """

    input: _Sizes
    output: _Sizes
    kernel: _Sizes
    stride: _Sizes
    padding: _Sizes
    dilation: _Sizes
    groups: int
    tf32: bool
    tune: bool

    def __repr__(self) -> str:
        named = ("stride", self.stride), ("padding", self.padding), ("dilation", self.dilation)
        sizes = " ".join(f"{name} {'x'.join(map(str, values))}" for name, values in named)
        return f"<{sizes} groups {self.groups}{' tf32' * self.tf32}{' tuned' * self.tune}>"


def _order(image: Spec, other: Spec) -> _Sizes:
    """Channels-last if either operand is, as in PyTorch."""
    return max(image.image_order, other.image_order)


@op()
def convolution(x: Spec, weight: Spec, bias: Spec | None, *, window: Window) -> Spec:
    return x.like((x.shape[0], weight.shape[0], *window.output), order=_order(x, weight))


@op()
def convolution_transposed(y: Spec, weight: Spec, bias: Spec | None, *, window: Window) -> Spec:
    """From outputs to inputs: the input's gradient."""
    channels = weight.shape[1] * window.groups
    return y.like((y.shape[0], channels, *window.input), order=_order(y, weight))


@op()
def convolution_weights(x: Spec, y: Spec, *, window: Window, order: _Sizes) -> Spec:
    """From inputs and outputs to weights, whose dimensions lie in `order`: their gradient."""
    return x.like((y.shape[1], x.shape[1] // window.groups, *window.kernel), order=order)


def _weights(x: Tensor, y: Tensor, like: Spec, window: Window) -> Tensor:
    return convolution_weights(x, y, window=window, order=like.image_order)


@convolution.gradient("bias", depends_on=["x", "weight"])
@convolution_transposed.gradient("bias", depends_on=["y", "weight"])
def _(grad: Tensor) -> Tensor:
    """A bias has shape (channels, 1, ...), so the engine sums its gradient."""
    return grad


convolution.gradients(
    x=lambda grad, weight, window: convolution_transposed(grad, weight, None, window=window),
    weight=lambda grad, x, weight_spec, window: _weights(x, grad, weight_spec, window),
)
convolution_transposed.gradients(
    y=lambda grad, weight, window: convolution(grad, weight, None, window=window),
    weight=lambda grad, y, weight_spec, window: _weights(grad, y, weight_spec, window),
)
convolution_weights.gradients(
    x=lambda grad, y, window: convolution_transposed(y, grad, None, window=window),
    y=lambda grad, x, window: convolution(x, grad, None, window=window),
)
takes_half(convolution, convolution_transposed, convolution_weights)
