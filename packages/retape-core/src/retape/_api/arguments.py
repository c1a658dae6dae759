"""Checking and converting the arguments of PyTorch-shaped functions."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from retape._core import host, primitives
from retape._core.tensor import Tensor, not_a_tensor
from retape._runtime import dtypes
from retape._runtime.device import CPU
from retape._runtime.dtypes import Number, dtype
from retape._runtime.layout import Shape

TensorOrNumber = Tensor | Number


def check_tensors(name: str, *values: object) -> None:
    for value in values:
        if not isinstance(value, Tensor):
            raise not_a_tensor(name, value)


def integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name}: expected an integer, got {value!r}") from None


def integers(name: str, values: Any, *, count: int | None = None) -> Shape:
    """One integer or a sequence as a tuple; with `count`, a single one is repeated that often."""
    listed = values if isinstance(values, tuple | list | range) else (values,)
    found = tuple([integer(name, value) for value in listed])
    if count is not None and len(found) not in (1, count):
        raise RuntimeError(f"{name}: expected one integer or {count}, got {list(found)}")
    return found * count if count is not None and len(found) == 1 else found


def sizes(name: str, arguments: Sequence[Any], *, keyword: Any = None) -> Shape:
    """The integers of `f(2, 3)`, of `f((2, 3))`, or of the `keyword` in `f(size=(2, 3))`."""
    if keyword is not None:
        if arguments:
            raise TypeError(f"{name}: got both {arguments} and the keyword {keyword}; pass one")
        return integers(name, keyword)
    return integers(name, arguments[0] if len(arguments) == 1 else arguments)


def bounds(name: str, first: Any, **named: Any) -> tuple[Any, Any]:
    """The bounds of `f(high)` or `f(low, high)`, given the first positional and both by name."""
    (low_name, low), (high_name, high) = named.items()
    if first is not None and low is not None:
        raise TypeError(f"{name}: got both {first} and {low_name}={low}; pass one")
    if first is not None:
        low, high = (None, first) if high is None else (first, high)
    if high is None:
        raise TypeError(
            f"{name}: {high_name} is missing; pass {high_name}, or {low_name} and {high_name}"
        )
    return 0 if low is None else low, high


def dimension(name: str, dim: int, rank: int) -> int:
    """`dim`, counted from the front. A 0-d tensor counts as having one dimension."""
    if type(dim) is not int:
        dim = _index_of_dimension(name, dim)
    rank = rank or 1
    if not -rank <= dim < rank:
        raise IndexError(
            f"{name}: dimension out of range (expected to be in range of "
            f"[{-rank}, {rank - 1}], but got {dim})"
        )
    return dim % rank


def _index_of_dimension(name: str, dim: Any) -> int:
    if isinstance(dim, bool):  # as in sum(x, True), which means keepdim
        raise TypeError(f"{name}: expected a dimension, got {dim}; pass flags by keyword")
    return integer(name, dim)


def dimensions(name: str, dims: int | Sequence[int], rank: int) -> Shape:
    """Distinct dimensions, counted from the front, in the order given."""
    listed = dims if isinstance(dims, tuple | list | range) else (dims,)
    found = tuple([dimension(name, dim, rank) for dim in listed])
    if len(set(found)) != len(found):
        raise RuntimeError(f"{name}: a dimension appears multiple times in {dims}; list it once")
    return found


def number(name: str, value: Any, *, stored_as: dtype | None = None) -> Number:
    """A Python number, complex ones included, which the dtype `stored_as` must be able to hold."""
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, complex):
        if stored_as is not None and not stored_as.is_complex and value.imag:
            raise RuntimeError(
                f"{name}: {value} cannot be converted to {stored_as.name}; use a complex dtype"
            )
        return cast("Number", value if stored_as is None or stored_as.is_complex else value.real)
    if not isinstance(value, Number):
        return number(name, _held_value(name, value), stored_as=stored_as)
    if stored_as is not None and stored_as._kind is dtypes.Kind.INTEGER:
        limits = np.iinfo(stored_as._numpy)
        # As in PyTorch, uint8 wraps a negative integer around.
        lowest = limits.min or (-limits.max if isinstance(value, int) else -0.5)
        if not lowest <= value <= limits.max:
            raise RuntimeError(
                f"{name}: {value} cannot be converted to {stored_as.name} without overflow; "
                "use a wider dtype"
            )
    return value


def _held_value(name: str, value: Any) -> Any:
    """As in PyTorch, a 0-d tensor that needs no gradient stands for its value."""
    if not isinstance(value, Tensor):
        raise TypeError(
            f"{name}: expected a Tensor or a number, got {type(value).__name__}; "
            "convert it with retape.tensor()"
        )
    if value.ndim or value.requires_grad:
        raise TypeError(
            f"{name}: expected a number, or a 0-d tensor that does not require grad, got a tensor "
            f"of shape {list(value.shape)}; use .item()"
        )
    return value.item()


def result_type(*operands: TensorOrNumber) -> dtype:
    """PyTorch's promotion: 0-d tensors, and then numbers, count only if of a higher kind."""
    tiers: list[dtype | None] = [None, None, None]
    for x in operands:
        tier, kind = (x.ndim == 0, x.dtype) if isinstance(x, Tensor) else (2, dtypes.of_number(x))
        tiers[tier] = dtypes.promote_types(tiers[tier] or kind, kind)
    found = max(filter(None, tiers), key=lambda kind: kind._kind)
    if found.is_complex:  # its precision is that of the first that has any
        return next(kind for kind in tiers if kind and kind._differentiable).to_complex()
    return found


def promote(
    name: str, *operands: Any, floating: bool = False, unrounded: bool = False
) -> Sequence[Tensor]:
    """Tensors and numbers as tensors of one dtype; with `floating`, integers become floats.

    With `unrounded`, a number or a 0-d tensor beside half precision is float32, for a scalar op.
    """
    first = operands[0] if isinstance(operands[0], Tensor) else operands[-1]
    if isinstance(first, Tensor) and (like := first._spec.single).dtype.is_floating_point:
        ready = []
        for x in operands:
            if isinstance(x, Tensor):
                if x._spec.single is not like:
                    break
            elif (type(x) is float or type(x) is int) and like.dtype.itemsize > 2:
                x = host.constant(x, like.dtype, like.device)
            else:
                break
            ready.append(x)
        else:
            return ready
    return _promote_mixed(name, operands, floating, unrounded)


def _promote_mixed(
    name: str, operands: Sequence[Any], floating: bool, unrounded: bool
) -> list[Tensor]:
    values = [_operand(name, x) for x in operands]
    kind = result_type(*values)
    if floating and not kind._differentiable:
        kind = dtypes.get_default_dtype()
    place = next((x.device for x in values if isinstance(x, Tensor) and x.device is not CPU), CPU)
    unrounded = unrounded and any(isinstance(x, Tensor) and x.dtype is kind for x in values)
    single = dtypes.compute_dtype(kind) if unrounded else kind

    def converted(x: TensorOrNumber) -> Tensor:
        if not isinstance(x, Tensor):
            try:
                return host.constant(x, single, place)
            except OverflowError as error:
                raise OverflowError(f"{name}: {error}") from None
        if x.ndim == 0 and x.device is CPU and place is not CPU:
            x = primitives.transfer(x, to=place)
        return primitives.cast(x, kind if x.ndim or x.dtype is kind else single)

    return [converted(x) for x in values]


def _operand(name: str, x: Any) -> TensorOrNumber:
    if isinstance(x, np.ndarray) and x.ndim:
        return host.upload(x, host.dtype_of(name, x), CPU)
    return x if isinstance(x, Tensor) else number(name, x)


def check_floating(name: str, *specs: Any) -> None:
    """Check that tensors or specs all have one floating-point dtype. None is skipped."""
    kinds = list(dict.fromkeys(spec.dtype for spec in specs if spec is not None))
    for kind in kinds:
        if kind.is_complex:
            raise RuntimeError(f"{name}: {kind.name} is not supported; work on .real and .imag")
    if len(kinds) > 1 or not kinds[0].is_floating_point:
        raise RuntimeError(
            f"{name}: expected floating-point tensors of one dtype, got "
            f"{' and '.join(kind.name for kind in kinds)}; convert with .float() or .double()"
        )
