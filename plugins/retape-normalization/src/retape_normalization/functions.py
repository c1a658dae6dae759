"""The normalisations of `nn.functional`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import retape
from retape import Tensor
from retape.plugin import (
    broadcast_shapes,
    check_floating,
    compute_dtype,
    dimension,
    dimensions,
    export,
    in_place,
    integer,
    integers,
    number,
    promote,
    reshaped,
    spec_of,
)
from retape_normalization import ops


def _check(name: str, input: Tensor, shape: tuple[int, ...], **operands: Tensor | None) -> None:
    for role, x in operands.items():
        if x is not None and x.shape != shape:
            raise RuntimeError(
                f"{name}: {role} has shape {list(x.shape)}, but an input of shape "
                f"{list(input.shape)} needs {list(shape)}"
            )
    wide = compute_dtype(input.dtype)  # as under autocast, where weights keep their precision
    check_floating(name, input, *(x for x in operands.values() if x is None or x.dtype is not wide))


def _epsilon(name: str, eps: float) -> float:
    if (value := float(number(name, eps))) < 0 and name == "batch_norm":  # as in PyTorch
        raise ValueError(f"{name}: eps must be non-negative, but got {eps}")
    return value


@export("F")
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel by the batch's statistics in training, else by the running ones."""
    operands = input, running_mean, running_var, weight, bias
    return _channel_norm("batch_norm", *operands, training, momentum, eps, across_batch=True)


@export("F")
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel of each sample by its own statistics, or by the running ones."""
    if input.shape[:1] == (0,) and not (weight is None and bias is None):
        raise IndexError("instance_norm: the batch is empty; skip it, or pass no weight and bias")
    operands = input.contiguous(), running_mean, running_var, weight, bias
    options = use_input_stats, momentum, eps
    return _channel_norm("instance_norm", *operands, *options, across_batch=False)


def _channel_norm(
    name: str,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float | Tensor,
    eps: float,
    *,
    across_batch: bool,
) -> Tensor:
    if input.ndim < 2:
        raise ValueError(f"{name}: expected (batch, channel, ...), got {list(input.shape)}")
    channels, eps = input.shape[1:2], _epsilon(name, eps)
    statistics = {"running_mean": running_mean, "running_var": running_var}
    _check(name, input, channels, weight=weight, bias=bias, **statistics)
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise (ValueError if training else RuntimeError)(
            f"{name}: running_mean and running_var must both be given; "
            "both may be None only when the input's own statistics are used"
        )
    column = (*channels, *[1] * (input.ndim - 2))

    def per_channel(*vectors: Tensor | None) -> list[Tensor | None]:
        return [x if x is None else reshaped(x, column) for x in vectors]

    if training and not input.numel():  # has no statistics, and leaves the running ones alone
        training, running_mean, running_var = False, None, input.new_ones(channels)
    if not training:
        operands = per_channel(weight, bias, running_mean, running_var)
        return ops.frozen_batch_norm(input, *operands, eps=eps)

    dims = (*([0] if across_batch else []), *range(2, input.ndim))
    samples = tuple([input.shape[dim] for dim in dims])
    if math.prod(samples) == 1:
        raise ValueError(
            f"{name}: expected more than 1 value per channel when training, got input of shape "
            f"{list(input.shape)}; use a larger input, or eval()"
        )
    out, mean, _, var = ops.batch_norm(input, *per_channel(weight, bias), eps=eps, dims=dims)
    if running_mean is not None and running_var is not None:
        with retape.no_grad():
            if not across_batch:
                mean, var = mean.mean(0), var.mean(0)
            running = running_mean, running_var
            news = promote(name, reshaped(mean, channels), reshaped(var, channels), momentum)
            in_place(ops.running_statistics, running, *running, *news, shape=samples)
    return out


@export("F")
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise over the last dimensions, which must have `normalized_shape`."""
    dims = _last_dims("layer_norm", input, normalized_shape, weight=weight, bias=bias)
    return ops.layer_norm(input, weight, bias, eps=_epsilon("layer_norm", eps), dims=dims)


@export("F")
def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Divide by the root mean square over the last dimensions. `eps` defaults to the dtype's."""
    dims = _last_dims("rms_norm", input, normalized_shape, weight=weight)
    eps = retape.finfo(compute_dtype(input.dtype)).eps if eps is None else _epsilon("rms_norm", eps)
    return ops.rms_norm(input, weight, eps=eps, dims=dims)


def _last_dims(
    name: str, input: Tensor, normalized_shape: Sequence[int], **operands: Tensor | None
) -> tuple[int, ...]:
    shape = integers(name, normalized_shape)
    if not shape or input.shape[-len(shape) :] != shape:
        raise RuntimeError(
            f"{name}: normalized_shape={list(shape)} must be the last one or more sizes of "
            f"the input, whose shape is {list(input.shape)}"
        )
    _check(name, input, shape, **operands)
    return tuple(range(input.ndim - len(shape), input.ndim))


@export("F")
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each sample's channels in `num_groups` groups, then scale and shift each."""
    name, groups = "group_norm", integer("group_norm", num_groups)
    if input.ndim < 2 or groups < 1 or input.shape[1] % groups:
        raise RuntimeError(
            f"{name}: expected (batch, channel, ...) with channels divisible by "
            f"num_groups={groups}, got shape {list(input.shape)}"
        )
    if input.numel() == 1:
        raise ValueError(f"{name}: expected more than 1 value, got shape {list(input.shape)}")
    _check(name, input, input.shape[1:2], weight=weight, bias=bias)
    channels = groups, input.shape[1] // groups
    rows = input.reshape(len(input), *channels, math.prod(input.shape[2:]))
    affine = [x if x is None else x.reshape(*channels, 1) for x in (weight, bias)]
    out = reshaped(ops.layer_norm(rows, *affine, eps=_epsilon(name, eps), dims=(2, 3)), input.shape)
    if input.ndim > 2 and spec_of(input).image_order[-1] == 1:
        layout = retape.channels_last if input.ndim == 4 else retape.channels_last_3d
        return out.contiguous(memory_format=layout)
    return out


@export("F")
def normalize(
    input: Tensor, p: float = 2.0, dim: int | Sequence[int] | None = 1, eps: float = 1e-12
) -> Tensor:
    """Divide by the `p`-norm along `dim` or of all elements, or by `eps` if that is larger."""
    check_floating("normalize", input)
    dim = None if dim is None else dimensions("normalize", dim, input.ndim)
    return input / input.norm(p, dim, keepdim=True).clamp(min=eps)


@export("F")
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. No length counts as below `eps`."""
    name = "cosine_similarity"
    if number(name, eps) < 0:
        raise RuntimeError(f"{name}: eps must be non-negative, but got {eps}")
    x1, x2 = promote(name, x1, x2)
    check_floating(name, x1)
    shape = broadcast_shapes(name, [x1.shape, x2.shape])
    dim = dimension(name, dim, len(shape))

    def unit(x: Tensor) -> Tensor:  # broadcast along `dim` only, to measure each vector once
        own = (*[1] * (len(shape) - x.ndim), *x.shape)
        return normalize(
            x.expand([shape[d] if d == dim else n for d, n in enumerate(own)]), 2, dim, eps
        )

    return (unit(x1) * unit(x2)).sum(dim)
