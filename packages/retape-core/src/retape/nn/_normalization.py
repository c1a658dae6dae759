"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import retape
from retape._api.arguments import integers
from retape._api.diagnosis import explained
from retape._core.origins import warn
from retape._core.tensor import Tensor
from retape._runtime.device import DeviceLike
from retape._runtime.dtypes import dtype
from retape.nn import functional as F
from retape.nn import init
from retape.nn._module import Module
from retape.nn.parameter import Parameter


class _Norm(Module):
    """An optional scale and shift, which start as the identity."""

    weight: Parameter | None
    bias: Parameter | None

    def __init__(self, shape: Sequence[int], weight: bool, bias: bool, **placement: Any) -> None:
        super().__init__()
        for name, present in ("weight", weight), ("bias", weight and bias):
            self.register_parameter(
                name, Parameter(retape.empty(shape, **placement)) if present else None
            )

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, bias={self.bias is not None}"


class _ChannelNorm(_Norm):
    """A norm that can keep running statistics of each channel."""

    _ranks: ClassVar[tuple[int, ...]]
    _printed_attributes = ("eps", "momentum", "affine")
    _version = 2
    _optional_state = ("num_batches_tracked",)
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    @explained
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike | None = None,
        dtype: dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__((num_features,), affine, bias, device=device, dtype=dtype)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        for name, shape, kind in (
            ("running_mean", (num_features,), dtype),
            ("running_var", (num_features,), dtype),
            ("num_batches_tracked", (), retape.int64),
        ):
            buffer = retape.empty(shape, dtype=kind, device=device)
            self.register_buffer(name, buffer if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Forget every batch seen so far."""
        starts = (self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0)
        for buffer, value in starts:
            if buffer is not None:
                init.constant_(buffer, value)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in self._ranks:
            expected = " or ".join(f"{rank}D" for rank in self._ranks)
            raise ValueError(
                f"{type(self).__name__}: expected {expected} input, with the batch first, "
                f"got shape {list(input.shape)}"
            )

    def extra_repr(self) -> str:
        tracking = f"track_running_stats={self.track_running_stats}"
        return f"{self.num_features}, {super().extra_repr()}, {tracking}"


class _BatchNorm(_ChannelNorm):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, var, count = self.running_mean, self.running_var, self.num_batches_tracked
        momentum: float | Tensor = self.momentum or 0.0
        if self.training and not self.track_running_stats:
            mean = var = None
        elif self.training and count is not None:
            count.add_(1)
            if self.momentum is None:  # the plain average of all batches
                momentum = count.to(input.dtype).reciprocal()
        from_batch = self.training or mean is None
        return F.batch_norm(
            input, mean, var, self.weight, self.bias, from_batch, momentum, self.eps
        )


class BatchNorm1d(_BatchNorm):
    """Normalises each channel of (batch, channel) or (batch, channel, length)."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of (batch, channel, height, width)."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Normalises each channel of (batch, channel, depth, height, width)."""

    _ranks = (5,)


class _InstanceNorm(_ChannelNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike | None = None,
        dtype: dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        options = eps, momentum, affine, track_running_stats
        super().__init__(num_features, *options, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        batch = input.unsqueeze(0) if input.ndim == self._ranks[0] else input
        if batch.shape[1] != self.num_features:
            problem = (
                f"{type(self).__name__}: the input has {batch.shape[1]} channels, "
                f"but num_features={self.num_features}"
            )
            if self.affine:
                raise ValueError(problem)
            warn(problem)
        operands = self.running_mean, self.running_var, self.weight, self.bias
        from_input = self.training or not self.track_running_stats
        out = F.instance_norm(batch, *operands, from_input, self.momentum or 0.0, self.eps)
        return out if batch is input else out.squeeze(0)


class InstanceNorm1d(_InstanceNorm):
    """Normalises each channel of each sample of ([batch,] channel, length)."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Normalises each channel of each sample of ([batch,] channel, height, width)."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Normalises each channel of each sample of ([batch,] channel, depth, height, width)."""

    _ranks = (4, 5)


class GroupNorm(_Norm):
    """Normalises each sample of (batch, channel, ...) in `num_groups` groups of channels."""

    _printed_attributes = ("eps", "affine")

    @explained
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike | None = None,
        dtype: dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(
                f"GroupNorm: num_groups={num_groups} must divide num_channels={num_channels}"
            )
        super().__init__((num_channels,), affine, bias, device=device, dtype=dtype)
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, {super().extra_repr()}"


class LayerNorm(_Norm):
    """Normalises each sample over its last dimensions, which have `normalized_shape`."""

    _printed_attributes = ("eps", "elementwise_affine")

    @explained
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: dtype | None = None,
    ) -> None:
        shape = integers("LayerNorm", normalized_shape)
        super().__init__(shape, elementwise_affine, bias, device=device, dtype=dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {super().extra_repr()}"


class RMSNorm(_Norm):
    """Divides each sample by its root mean square over the last dimensions."""

    _printed_attributes = ("eps", "elementwise_affine")

    @explained
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike | None = None,
        dtype: dtype | None = None,
    ) -> None:
        shape = integers("RMSNorm", normalized_shape)
        super().__init__(shape, elementwise_affine, False, device=device, dtype=dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {Module.extra_repr(self)}"
