"""The normalisations of `nn.functional`."""

from __future__ import annotations

from collections.abc import Sequence

import retape
from retape import Tensor
from retape.plugin import check_floating, export, in_place, integers, number, promote, reshaped
from retape_normalization import ops


def _check(name: str, input: Tensor, shape: tuple[int, ...], **operands: Tensor | None) -> None:
    for role, x in operands.items():
        if x is not None and x.shape != shape:
            raise RuntimeError(
                f"{name}: {role} has shape {list(x.shape)}, but an input of shape "
                f"{list(input.shape)} needs {list(shape)}"
            )
    check_floating(name, input, *operands.values())


def _epsilon(name: str, eps: float) -> float:
    if (value := float(number(name, eps))) < 0:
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
    if input.ndim < 2:
        raise ValueError(f"batch_norm: expected (batch, channel, ...), got {list(input.shape)}")
    channels, eps = input.shape[1:2], _epsilon("batch_norm", eps)
    statistics = {"running_mean": running_mean, "running_var": running_var}
    _check("batch_norm", input, channels, weight=weight, bias=bias, **statistics)
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise (ValueError if training else RuntimeError)(
            "batch_norm: running_mean and running_var must both be given; "
            "only with training=True may both be None"
        )
    column = (*channels, *[1] * (input.ndim - 2))

    def per_channel(*vectors: Tensor | None) -> list[Tensor | None]:
        return [x if x is None else x.reshape(column) for x in vectors]

    if training and not input.numel():  # has no statistics, and leaves the running ones alone
        training, running_mean, running_var = False, None, input.new_ones(channels)
    if not training:
        operands = per_channel(weight, bias, running_mean, running_var)
        return ops.frozen_batch_norm(input, *operands, eps=eps)

    count = input.numel() // channels[0]
    if count == 1:
        raise ValueError(
            "batch_norm: expected more than 1 value per channel when training, got input of shape "
            f"{list(input.shape)}; use a larger batch, or eval()"
        )
    dims = (0, *range(2, input.ndim))
    out, mean, var = ops.batch_norm(input, *per_channel(weight, bias), eps=eps, dims=dims)
    if running_mean is not None and running_var is not None:
        with retape.no_grad():
            running = running_mean, running_var
            news = promote(
                "batch_norm", reshaped(mean, channels), reshaped(var, channels), momentum
            )
            in_place(ops.running_statistics, running, *running, *news, count=count)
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
    shape, eps = integers("layer_norm", normalized_shape), _epsilon("layer_norm", eps)
    if not shape or input.shape[-len(shape) :] != shape:
        raise RuntimeError(
            f"layer_norm: normalized_shape={list(shape)} must be the last one or more sizes of "
            f"the input, whose shape is {list(input.shape)}"
        )
    _check("layer_norm", input, shape, weight=weight, bias=bias)
    dims = tuple(range(input.ndim - len(shape), input.ndim))
    return ops.layer_norm(input, weight, bias, eps=eps, dims=dims)
