"""Linear and convolution layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import retape
from retape._api.arguments import integers
from retape._api.diagnosis import explained
from retape._core.tensor import Tensor
from retape._runtime.device import DeviceLike
from retape._runtime.dtypes import dtype
from retape.nn import functional as F
from retape.nn import init
from retape.nn._module import Module
from retape.nn.parameter import Parameter

_Sizes = int | Sequence[int]


class _Affine(Module):
    """A weight, and optionally a bias for each of the outputs."""

    weight: Parameter
    bias: Parameter | None

    def __init__(self, shape: Sequence[int], outputs: int, bias: bool, **placement: Any) -> None:
        super().__init__()
        self.weight = Parameter(retape.empty(shape, **placement))
        self.register_parameter("bias", None)
        if bias:
            self.bias = Parameter(retape.empty(outputs, **placement))

    def reset_parameters(self) -> None:
        """Draw every value uniformly from within 1 / sqrt(inputs per output) of zero."""
        fan_in = math.prod(self.weight.shape[1:])
        bound = 1 / math.sqrt(fan_in) if fan_in else 0
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)


class Linear(_Affine):
    """`input @ weight.T + bias`"""

    _printed_attributes = ("in_features", "out_features")

    @explained
    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: dtype | None = None,
    ) -> None:
        super().__init__(
            (out_features, in_features), out_features, bias, device=device, dtype=dtype
        )
        self.in_features, self.out_features = in_features, out_features
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, bias={self.bias is not None}"


class _Conv(_Affine):
    _rank: ClassVar[int]
    _padding_modes: ClassVar[tuple[str, ...]] = ("zeros", "reflect", "replicate", "circular")
    transposed: ClassVar[bool] = False
    _printed_attributes = ("kernel_size", "stride")

    @explained
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Sizes,
        stride: _Sizes = 1,
        padding: _Sizes | str = 0,
        dilation: _Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: dtype | None = None,
    ) -> None:
        name = type(self).__name__
        kernel_size, stride, dilation = (
            integers(name, sizes, count=self._rank) for sizes in (kernel_size, stride, dilation)
        )
        if groups <= 0 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: groups={groups} must be positive and divide both "
                f"in_channels={in_channels} and out_channels={out_channels}"
            )
        if not isinstance(padding, str):
            padding = integers(name, padding, count=self._rank)
        elif padding not in ("valid", "same"):
            raise ValueError(f"{name}: padding={padding!r} must be 'valid', 'same' or integers")
        elif padding == "same" and set(stride) != {1}:
            raise ValueError(f"{name}: padding='same' needs a stride of 1, not {stride}")
        if padding_mode not in self._padding_modes:
            raise ValueError(
                f"{name}: padding_mode={padding_mode!r} is not one of {list(self._padding_modes)}"
            )
        rows, columns = (
            (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        )
        shape = (rows, columns // groups, *kernel_size)
        super().__init__(shape, out_channels, bias, device=device, dtype=dtype)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = kernel_size, stride, dilation
        self.padding, self.padding_mode = padding, padding_mode
        self.output_padding = (0,) * self._rank
        self.reset_parameters()

    def _margins(self) -> list[int]:
        """The padding as `F.pad` takes it."""
        if not isinstance(self.padding, str):
            return [size for size in reversed(self.padding) for _ in range(2)]
        reach = [(taps - 1) * gap for taps, gap in zip(self.kernel_size, self.dilation)]
        totals = reach[::-1] if self.padding == "same" else [0] * self._rank
        return [size for total in totals for size in (total // 2, total - total // 2)]

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """The convolution with other weights, which subclasses call or override."""
        convolve: Callable[..., Tensor] = getattr(F, f"conv{self._rank}d")
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._margins(), self.padding_mode), "valid"
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._rank, (1,) * self._rank
        defaults = {"padding": zeros, "dilation": ones, "output_padding": zeros, "groups": 1}
        words = [str(self.in_channels), str(self.out_channels), super().extra_repr()]
        words += [f"{n}={getattr(self, n)}" for n in defaults if getattr(self, n) != defaults[n]]
        words += ["bias=False"] * (self.bias is None)
        words += [f"padding_mode={self.padding_mode}"] * (self.padding_mode != "zeros")
        return ", ".join(words)


class Conv1d(_Conv):
    """Convolution over (batch, channel, length)."""

    _rank = 1


class Conv2d(_Conv):
    """Convolution over (batch, channel, height, width)."""

    _rank = 2


class Conv3d(_Conv):
    """Convolution over (batch, channel, depth, height, width)."""

    _rank = 3


class _ConvTranspose(_Conv):
    _padding_modes = ("zeros",)
    transposed = True
    padding: tuple[int, ...]

    @explained
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Sizes,
        stride: _Sizes = 1,
        padding: _Sizes = 0,
        output_padding: _Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: _Sizes = 1,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: dtype | None = None,
    ) -> None:
        name = type(self).__name__
        window = kernel_size, stride, integers(name, padding), dilation
        options = groups, bias, padding_mode
        super().__init__(in_channels, out_channels, *window, *options, device, dtype)
        self.output_padding = integers(name, output_padding, count=self._rank)

    def _padding_to(self, output_size: Sequence[int], input: Tensor) -> tuple[int, ...]:
        output_size = integers(type(self).__name__, output_size)
        along = zip(
            input.shape[-self._rank :], self.kernel_size, self.stride, self.padding, self.dilation
        )
        least = [(n - 1) * s + (k - 1) * d + 1 - 2 * p for n, k, s, p, d in along]
        extra = tuple(size - low for size, low in zip(output_size[-self._rank :], least))
        in_reach = all(0 <= more < step for more, step in zip(extra, self.stride))
        if len(output_size) not in (self._rank, input.ndim) or not in_reach:
            most = [low + step - 1 for low, step in zip(least, self.stride)]
            raise ValueError(
                f"{type(self).__name__}: output_size={list(output_size)} must be from {least} to "
                f"{most} for an input of shape {list(input.shape)}"
            )
        return extra

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        convolve: Callable[..., Tensor] = getattr(F, f"conv_transpose{self._rank}d")
        extra = self.output_padding if output_size is None else self._padding_to(output_size, input)
        options = self.stride, self.padding, extra, self.groups, self.dilation
        return convolve(input, self.weight, self.bias, *options)


class ConvTranspose1d(_ConvTranspose):
    """The adjoint of `Conv1d`, which enlarges its input by the stride."""

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """The adjoint of `Conv2d`, which enlarges its input by the stride."""

    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    """The adjoint of `Conv3d`, which enlarges its input by the stride."""

    _rank = 3
