"""Pooling layers. Each calls the function of `nn.functional` that `_function` names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from retape._api.arguments import integers
from retape._core.tensor import Tensor
from retape.nn import functional as F
from retape.nn._module import Module

_Sizes = int | Sequence[int]
_OutputSize = int | Sequence[int | None] | None


class _Pool(Module):
    _function: ClassVar[str]
    _unprinted_options: ClassVar[tuple[str, ...]] = ()

    def __init__(self, **options: Any) -> None:
        super().__init__()
        vars(self).update(options)

    def forward(self, input: Tensor) -> Any:
        names = *self._printed_attributes, *self._unprinted_options
        options = {name: getattr(self, name) for name in names}
        return getattr(F, self._function)(input, **options)


class _MaxPool(_Pool):
    _printed_attributes = ("kernel_size", "stride", "padding", "dilation", "ceil_mode")
    _unprinted_options = ("return_indices",)

    def __init__(
        self,
        kernel_size: _Sizes,
        stride: _Sizes | None = None,
        padding: _Sizes = 0,
        dilation: _Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            stride=kernel_size if stride is None else stride,
            padding=padding,
            dilation=dilation,
            return_indices=return_indices,
            ceil_mode=ceil_mode,
        )


class _AvgPool(_Pool):
    _printed_attributes = ("kernel_size", "stride", "padding")
    _unprinted_options = "ceil_mode", "count_include_pad", "divisor_override"

    def __init__(
        self,
        kernel_size: _Sizes,
        stride: _Sizes | None = None,
        padding: _Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            stride=kernel_size if stride is None else stride,
            padding=padding,
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
            divisor_override=divisor_override,
        )


class _AdaptiveMaxPool(_Pool):
    _printed_attributes = ("output_size",)
    _unprinted_options = ("return_indices",)

    def __init__(self, output_size: _OutputSize, return_indices: bool = False) -> None:
        super().__init__(output_size=output_size, return_indices=return_indices)


class _AdaptiveAvgPool(_Pool):
    _printed_attributes = ("output_size",)

    def __init__(self, output_size: _OutputSize) -> None:
        super().__init__(output_size=output_size)


class MaxPool1d(_MaxPool):
    """The maximum of each 1-D window."""

    _function = "max_pool1d"


class MaxPool2d(_MaxPool):
    """The maximum of each 2-D window."""

    _function = "max_pool2d"


class MaxPool3d(_MaxPool):
    """The maximum of each 3-D window."""

    _function = "max_pool3d"


class AvgPool1d(_Pool):
    """The mean of each 1-D window."""

    _function = "avg_pool1d"
    _printed_attributes = _AvgPool._printed_attributes
    _unprinted_options = "ceil_mode", "count_include_pad"

    def __init__(
        self,
        kernel_size: _Sizes,
        stride: _Sizes | None = None,
        padding: _Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(
            kernel_size=integers("AvgPool1d", kernel_size),
            stride=integers("AvgPool1d", kernel_size if stride is None else stride),
            padding=integers("AvgPool1d", padding),
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
        )


class AvgPool2d(_AvgPool):
    """The mean of each 2-D window."""

    _function = "avg_pool2d"


class AvgPool3d(_AvgPool):
    """The mean of each 3-D window."""

    _function = "avg_pool3d"


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """The maxima of 1-D windows that give `output_size`."""

    _function = "adaptive_max_pool1d"


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """The maxima of 2-D windows that give `output_size`."""

    _function = "adaptive_max_pool2d"


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """The maxima of 3-D windows that give `output_size`."""

    _function = "adaptive_max_pool3d"


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """The means of 1-D windows that give `output_size`."""

    _function = "adaptive_avg_pool1d"


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """The means of 2-D windows that give `output_size`."""

    _function = "adaptive_avg_pool2d"


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """The means of 3-D windows that give `output_size`."""

    _function = "adaptive_avg_pool3d"
