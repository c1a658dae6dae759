"""PyTorch's functions that draw random tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import retape
from retape import Tensor
from retape.plugin import (
    Spec,
    TensorOrNumber,
    bounds,
    broadcast_shapes,
    check_floating,
    check_tensors,
    export,
    in_place,
    integer,
    number,
    promote,
    sizes,
    spec_of,
)
from retape_random import ops
from retape_random.generators import Device, Generator, draw

_UNIT, _STANDARD = ops.Uniform(0.0, 1.0), ops.Normal(0.0, 1.0)
_WHOLE_NUMBERS = {
    retape.bool: range(2),
    retape.uint8: range(2**8),
    retape.int8: range(-(2**7), 2**7),
    retape.int16: range(-(2**15), 2**15),
    retape.int32: range(-(2**31), 2**31),
    retape.int64: range(-(2**63), 2**63),
    retape.bfloat16: range(-(2**8), 2**8 + 1),
    retape.float16: range(-(2**11), 2**11 + 1),
    retape.float32: range(-(2**24), 2**24 + 1),
    retape.float64: range(-(2**53), 2**53 + 1),
}


def _new(name: str, size: Any, dtype: retape.dtype | None, device: Device | None) -> Spec:
    return spec_of(retape.empty((), dtype=dtype, device=device)).like(sizes(name, [size]))


def _like(name: str, x: Tensor, **changes: Any) -> Spec:
    check_tensors(name, x)
    return spec_of(retape.empty_like(x, **changes) if changes else x)


def _draw_floats(
    name: str, distribution: ops.Distribution, like: Spec, generator: Generator | None
) -> Tensor:
    if like.dtype.is_complex and isinstance(distribution, ops.Uniform | ops.Normal):
        if isinstance(distribution, ops.Normal):  # each part has half of the variance
            distribution = ops.Normal(distribution.mean, distribution.std * math.sqrt(0.5))
        pairs = like.like((*like.shape, 2), dtype=like.dtype.to_real())
        return retape.view_as_complex(draw(name, distribution, pairs, generator)).detach()
    if not like.dtype.is_floating_point:
        raise NotImplementedError(
            f"{name}: cannot draw {like.dtype.name} values; use a floating-point dtype, or randint"
        )
    return draw(name, distribution, like, generator)


def _family(name: str, distribution: ops.Distribution, contents: str) -> tuple[Any, Any]:
    def plain(
        *shape: int | Sequence[int],
        size: Sequence[int] | None = None,
        generator: Generator | None = None,
        dtype: retape.dtype | None = None,
        device: Device | None = None,
        requires_grad: bool = False,
    ) -> Tensor:
        spec = _new(name, sizes(name, shape, keyword=size), dtype, device)
        return _draw_floats(name, distribution, spec, generator).requires_grad_(requires_grad)

    def like(
        input: Tensor,
        *,
        generator: Generator | None = None,
        dtype: retape.dtype | None = None,
        device: Device | None = None,
        requires_grad: bool = False,
        memory_format: retape.memory_format = retape.preserve_format,
    ) -> Tensor:
        label = like.__name__
        spec = _like(label, input, dtype=dtype, device=device, memory_format=memory_format)
        return _draw_floats(label, distribution, spec, generator).requires_grad_(requires_grad)

    plain.__name__, plain.__doc__ = name, f"A tensor of {contents}."
    like.__name__, like.__doc__ = f"{name}_like", f"A tensor of {contents}, like `input`."
    return export("retape")(plain), export("retape")(like)


rand, rand_like = _family("rand", _UNIT, "numbers that are uniform in [0, 1)")
randn, randn_like = _family("randn", _STANDARD, "standard normal numbers")


def _from_and_to(name: str, values: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
    """Those that were given. No signature can have them, as `from` is a word of Python's."""
    given = dict(zip(("from", "to"), values))
    if len(values) > 2 or not named.keys() <= {"from", "to"} - given.keys():
        raise TypeError(f"{name}: takes from and to, once each, but got {values} and {named}")
    return given | named


@export("Tensor")
def uniform_(
    self: Tensor, *from_and_to: float, generator: Generator | None = None, **named: float
) -> Tensor:
    """Overwrite this tensor with numbers that are uniform in [from, to), by default [0, 1)."""
    given = {"from": 0, "to": 1} | _from_and_to("uniform_", from_and_to, named)
    start, stop = (float(number("uniform_", bound)) for bound in given.values())
    widest = math.inf if self.dtype is retape.float64 else 2.0**128
    if not 0 <= stop - start < widest:
        raise RuntimeError(f"uniform_: [{start}, {stop}) must be a finite range, with from <= to")
    return self.copy_(_draw_floats("uniform_", ops.Uniform(start, stop), spec_of(self), generator))


@export("Tensor")
def exponential_(self: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Overwrite this tensor with exponential numbers, whose mean is `1 / lambd`."""
    if not number("exponential_", lambd) > 0:
        raise RuntimeError(f"exponential_: lambd must be greater than 0, not {lambd}")
    distribution = ops.Exponential(float(lambd))
    return self.copy_(_draw_floats("exponential_", distribution, spec_of(self), generator))


def _normal(name: str, mean: Any, std: Any) -> ops.Normal:
    if not number(name, std) >= 0:
        raise RuntimeError(f"{name}: std must be at least 0, not {std}")
    return ops.Normal(float(number(name, mean)), float(std))


@export("Tensor")
def normal_(
    self: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None
) -> Tensor:
    """Overwrite this tensor with normal numbers."""
    distribution = _normal("normal_", mean, std)
    return self.copy_(_draw_floats("normal_", distribution, spec_of(self), generator))


@export("retape")
def normal(
    mean: TensorOrNumber,
    std: TensorOrNumber = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    dtype: retape.dtype | None = None,
    device: Device | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Normal numbers: one for each element of `mean` and `std`, or a tensor of `size`."""
    given_tensors = isinstance(mean, Tensor) or isinstance(std, Tensor)
    if size is not None and not given_tensors:
        spec, distribution = _new("normal", size, dtype, device), _normal("normal", mean, std)
        return _draw_floats("normal", distribution, spec, generator).requires_grad_(requires_grad)
    if not given_tensors or requires_grad or (size, dtype, device) != (None, None, None):
        raise TypeError("normal: pass two numbers and a size, or a tensor and no size or options")
    centre, spread = promote("normal", mean, std)
    check_floating("normal", centre)
    spec = spec_of(centre).like(broadcast_shapes("normal", [centre.shape, spread.shape]))
    return ops.normal(centre, spread, draw("normal", _STANDARD, spec, generator))


# Integers


def _whole_numbers(name: str, dtype: retape.dtype) -> range:
    if dtype.is_complex:
        raise RuntimeError(f"{name}: cannot draw integers as {dtype.name}; draw each part")
    return _WHOLE_NUMBERS[dtype]


def _draw_integers(
    name: str, low: int, high: int, like: Spec, generator: Generator | None
) -> Tensor:
    low, high, exact = integer(name, low), integer(name, high), _whole_numbers(name, like.dtype)
    if low >= high:
        raise RuntimeError(f"{name}: low={low} must be less than high={high}")
    if low < exact.start or high > exact.stop:
        raise RuntimeError(
            f"{name}: [{low}, {high}) is out of bounds for {like.dtype.name}; use a wider dtype"
        )
    return draw(name, ops.Integers(low, min(high - low, 2**64 - 1)), like, generator)


@export("retape")
def randint(
    low_or_high: int | None = None,
    /,
    high: int | Sequence[int] | None = None,
    size: Sequence[int] | None = None,
    *,
    low: int | None = None,
    generator: Generator | None = None,
    dtype: retape.dtype | None = None,
    device: Device | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Integers that are uniform in [low, high). `randint(high, size)` starts from 0."""
    if size is None and isinstance(high, Sequence):
        high, size = None, high
    if size is None or isinstance(high, Sequence):
        raise TypeError("randint: pass (high, size) or (low, high, size), where size is a tuple")
    start, stop = bounds("randint", low_or_high, low=low, high=high)
    spec = _new("randint", size, dtype or retape.int64, device)
    return _draw_integers("randint", start, stop, spec, generator).requires_grad_(requires_grad)


@export("retape")
def randint_like(
    input: Tensor,
    low_or_high: int | None = None,
    high: int | None = None,
    *,
    low: int | None = None,
    generator: Generator | None = None,
    dtype: retape.dtype | None = None,
    device: Device | None = None,
    requires_grad: bool = False,
    memory_format: retape.memory_format = retape.preserve_format,
) -> Tensor:
    """Integers that are uniform in [low, high), like `input`. A single bound is `high`."""
    start, stop = bounds("randint_like", low_or_high, low=low, high=high)
    spec = _like("randint_like", input, dtype=dtype, device=device, memory_format=memory_format)
    drawn = _draw_integers("randint_like", start, stop, spec, generator)
    return drawn.requires_grad_(requires_grad)


@export("Tensor")
def random_(
    self: Tensor, *from_and_to: int | None, generator: Generator | None = None, **named: int | None
) -> Tensor:
    """Overwrite this tensor with integers in [from, to). A single bound is `to`.

    With no `to`, or None, they go as high as the dtype holds every integer.
    """
    given = _from_and_to("random_", from_and_to, named)
    if given.keys() == {"from"}:
        if named:
            raise TypeError("random_: to is missing; pass to=None for the dtype's own limit")
        given = {"to": given["from"]}
    start, stop = given.get("from", 0), given.get("to")
    stop = _whole_numbers("random_", self.dtype).stop if stop is None else stop
    return self.copy_(_draw_integers("random_", start, stop, spec_of(self), generator))


@export("retape")
def randperm(
    n: int,
    *,
    generator: Generator | None = None,
    dtype: retape.dtype | None = None,
    device: Device | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """The integers from 0 to `n - 1`, in random order."""
    spec = _new("randperm", n := integer("randperm", n), dtype or retape.int64, device)
    if n > _whole_numbers("randperm", spec.dtype).stop:
        raise RuntimeError(f"randperm: n={n} is too large for {spec.dtype.name}; use int64")
    keys = draw("randperm", ops.Integers(0, 2**63), spec.like(dtype=retape.int64), generator)
    return keys.argsort().to(spec.dtype).requires_grad_(requires_grad)


# Coin flips


def _probability(name: str, p: Any, error: type[Exception] = RuntimeError) -> float:
    if not 0 <= number(name, p) <= 1:
        raise error(f"{name}: the probability has to be between 0 and 1, but got {p}")
    return float(p)


def _flip(name: str, p: TensorOrNumber, like: Spec, generator: Generator | None) -> Tensor:
    if not isinstance(p, Tensor):
        return draw(name, ops.Bernoulli(_probability(name, p)), like, generator)
    check_floating(name, p)
    if broadcast_shapes(name, [like.shape, p.shape]) != like.shape:
        raise RuntimeError(f"{name}: p {list(p.shape)} does not broadcast to {list(like.shape)}")
    return ops.bernoulli(p, draw(name, _UNIT, like.like(dtype=p.dtype), generator))


@export("retape", "Tensor")
def bernoulli(
    input: Tensor, p: float | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Zeros and ones: each is 1 with the probability in `input`, or with probability `p`."""
    return _flip("bernoulli", input if p is None else p, _like("bernoulli", input), generator)


@export("Tensor")
def bernoulli_(
    self: Tensor, p: TensorOrNumber = 0.5, *, generator: Generator | None = None
) -> Tensor:
    """Overwrite this tensor with zeros and ones, each 1 with probability `p`."""
    return self.copy_(_flip("bernoulli_", p, spec_of(self), generator))


@export("F")
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and scale the others to keep the mean."""
    like, keep = _like("dropout", input), 1 - _probability("dropout", p, ValueError)
    if not training or keep == 1:
        return input
    check_floating("dropout", input)
    mask = like.like(dtype=retape.bool, order=like.order)
    kept, scale = draw("dropout", ops.Bernoulli(keep), mask, None), 1 / keep if keep else 0.0
    if not inplace:
        return ops.dropout(input, kept, scale=scale)
    in_place(ops.dropout, input, input, kept, scale=scale)
    return input


def _channel_dropout(rank: int) -> Any:
    name = f"dropout{rank}d"

    def function(
        input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> Tensor:
        # As in PyTorch, `dropout2d` never takes its input for one without a batch.
        kept = 1 if input.ndim == rank + 1 and rank != 2 else 2
        if not _probability(name, p, ValueError) or not training:
            return input
        scales = dropout(input.new_ones(*input.shape[:kept], *[1] * (input.ndim - kept)), p)
        return input.mul_(scales) if inplace else input * scales

    function.__name__, function.__doc__ = name, "`dropout` of whole channels."
    return export("F")(function)


dropout1d, dropout2d, dropout3d = map(_channel_dropout, (1, 2, 3))
