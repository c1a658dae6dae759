"""PyTorch's convolutions and transposed convolutions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import retape
from retape import Tensor
from retape.plugin import Op, check_floating, check_tensors, export, integer, integers
from retape_conv import ops
from retape_conv.ops import Window

_Sizes = int | Sequence[int]
_Shape = tuple[int, ...]

_LIMIT = 2**30  # of an option, as in pooling; a plan's tables grow with padding and stride


def _check_operands(name: str, rank: int, x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    check_tensors(name, x, weight, x if bias is None else bias)
    check_floating(name, x, weight, bias)
    if x.ndim not in (rank + 1, rank + 2) or weight.ndim != rank + 2:
        raise RuntimeError(
            f"{name}: expected a {rank + 1}-D (unbatched) or {rank + 2}-D (batched) input and a "
            f"{rank + 2}-D weight, got shapes {list(x.shape)} and {list(weight.shape)}"
        )


def _check_options(name: str, weight: _Shape, padding: _Shape, **positive: _Shape) -> None:
    for option, values in (*positive.items(), ("the weight's shape", weight)):
        if min(values) < 1:
            raise RuntimeError(f"{name}: {option} must be positive, got {list(values)}")
    if min(padding) < 0:
        raise RuntimeError(f"{name}: padding must not be negative, got {list(padding)}")
    for option, values in (*positive.items(), ("padding", padding)):
        if max(values) > _LIMIT:
            raise RuntimeError(f"{name}: {option} must be at most {_LIMIT}, got {list(values)}")


def _check_channels(name: str, x: _Shape, weight: _Shape, groups: int, expected: int) -> None:
    if weight[0] % groups:
        raise RuntimeError(
            f"{name}: groups={groups} must divide the first size of the weight {list(weight)}"
        )
    if x[1] != expected:
        raise RuntimeError(
            f"{name}: with groups={groups} and a weight of shape {list(weight)}, expected the "
            f"input {list(x)} to have {expected} channels, but it has {x[1]}"
        )
    if x[0] and 0 in x[2:]:
        raise RuntimeError(f"{name}: only the batch may be empty, got an input of shape {list(x)}")


def _padding(name: str, padding: _Shape | str, reach: _Shape, stride: _Shape) -> tuple[_Shape, ...]:
    """The padding before the input, and in all."""
    if not isinstance(padding, str):
        return padding, tuple(2 * size for size in padding)
    if padding == "valid" or (padding == "same" and max(stride) == 1):
        total = tuple(size if padding == "same" else 0 for size in reach)
        return tuple(size // 2 for size in total), total
    raise RuntimeError(
        f"{name}: padding={padding!r} with stride {list(stride)} is not supported; "
        "use 'valid', 'same' with a stride of 1, or numbers"
    )


@functools.lru_cache(maxsize=1024)
def _window(
    name: str,
    x: _Shape,
    weight: _Shape,
    stride: _Shape,
    padding: _Shape | str,
    dilation: _Shape,
    groups: int,
    tf32: bool,
    tune: bool,
) -> Window:
    reach = tuple((taps - 1) * gap for taps, gap in zip(weight[2:], dilation))
    before, total = _padding(name, padding, reach, stride)
    _check_options(name, weight, before, stride=stride, dilation=dilation, groups=(groups,))
    _check_channels(name, x, weight, groups, weight[1] * groups)
    padded = [size + extra for size, extra in zip(x[2:], total)]
    output = tuple((size - span - 1) // step + 1 for size, span, step in zip(padded, reach, stride))
    if min(output) < 1:
        raise RuntimeError(
            f"{name}: the kernel spans {[span + 1 for span in reach]}, more than the padded input "
            f"size {padded}; use more padding or a smaller kernel"
        )
    return Window(x[2:], output, weight[2:], stride, before, dilation, groups, tf32, tune)


def _transposed_window(
    name: str,
    y: _Shape,
    weight: _Shape,
    stride: _Shape,
    padding: _Shape,
    dilation: _Shape,
    extra: _Shape,
    groups: int,
    tf32: bool,
    tune: bool,
) -> Window:
    _check_options(
        name, weight, padding + extra, stride=stride, dilation=dilation, groups=(groups,)
    )
    _check_channels(name, y, weight, groups, weight[0])
    if any(more >= max(step, gap) for more, step, gap in zip(extra, stride, dilation)):
        raise RuntimeError(
            f"{name}: output_padding {list(extra)} must be smaller than the stride or the dilation"
        )
    along = zip(y[2:], weight[2:], stride, padding, dilation, extra)
    sizes = tuple((n - 1) * s + (k - 1) * d + 1 - 2 * p + more for n, k, s, p, d, more in along)
    if min(sizes) < 1:
        raise RuntimeError(f"{name}: the output size would be {list(sizes)}; use less padding")
    return Window(sizes, y[2:], weight[2:], stride, padding, dilation, groups, tf32, tune)


def _convolve(
    op: Op,
    make_window: Callable[..., Window],
    name: str,
    operands: tuple[Tensor, Tensor, Tensor | None],
    options: Sequence[Any],
    groups: int,
) -> Tensor:
    (x, weight, bias), rank = operands, int(name[-2])
    _check_operands(name, rank, x, weight, bias)
    batch = x if x.ndim == weight.ndim else x.unsqueeze(0)
    options = [o if isinstance(o, str) else integers(name, o, count=rank) for o in options]
    cudnn = retape.backends.cudnn
    wishes = cudnn.allow_tf32, cudnn.benchmark and not cudnn.deterministic
    switches = [bool(x.is_cuda and wish) for wish in wishes]
    window = make_window(
        name, batch.shape, weight.shape, *options, integer(name, groups), *switches
    )
    if bias is not None:
        channels = weight.shape[0] if op is ops.convolution else weight.shape[1] * groups
        if bias.shape != (channels,):
            raise RuntimeError(
                f"{name}: expected a bias of shape [{channels}], got {list(bias.shape)}"
            )
        bias = bias.view(channels, *[1] * rank)
    out: Tensor = op(batch, weight, bias, window=window)
    return out if batch is x else out.squeeze(0)


def _convolution(name: str) -> Callable[..., Tensor]:
    def function(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: _Sizes = 1,
        padding: _Sizes | str = 0,
        dilation: _Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """Slide filters (out channels, in channels / groups, *kernel) over the input."""
        options = stride, padding, dilation
        return _convolve(ops.convolution, _window, name, (input, weight, bias), options, groups)

    function.__name__ = function.__qualname__ = name
    return export("retape", "F")(function)


def _transposed_convolution(name: str) -> Callable[..., Tensor]:
    def function(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: _Sizes = 1,
        padding: _Sizes = 0,
        output_padding: _Sizes = 0,
        groups: int = 1,
        dilation: _Sizes = 1,
    ) -> Tensor:
        """The adjoint of a convolution, with filters (in channels, out channels / groups, ...)."""
        options = [integers(name, o) for o in (stride, padding, dilation, output_padding)]
        op, operands = ops.convolution_transposed, (input, weight, bias)
        return _convolve(op, _transposed_window, name, operands, options, groups)

    function.__name__ = function.__qualname__ = name
    return export("retape", "F")(function)


conv1d, conv2d, conv3d = (_convolution(f"conv{rank}d") for rank in (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = (
    _transposed_convolution(f"conv_transpose{rank}d") for rank in (1, 2, 3)
)
