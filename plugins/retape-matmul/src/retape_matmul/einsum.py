"""Sums of products over labelled dimensions, as a chain of matrix products."""

from __future__ import annotations

import math
import re
import string
from collections.abc import Sequence
from typing import Any

from retape import Tensor
from retape.plugin import check_tensors, dimensions, export, integer

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")

_Labels = Sequence[str | int]
"""A name for each dimension. Those that an ellipsis stands for are numbered from its end."""


def _aligned(name: str, x: Tensor, labels: _Labels, order: _Labels) -> Tensor:
    """A view with one dimension for each label in `order`. A repeated label takes a diagonal."""
    labels = list(labels)
    for label in dict.fromkeys(labels):
        while len(dims := [dim for dim, other in enumerate(labels) if other == label]) > 1:
            if x.shape[dims[0]] != x.shape[dims[1]]:
                raise RuntimeError(
                    f"{name}: subscript {label} is repeated for dimensions {dims} of shape "
                    f"{list(x.shape)}, whose sizes differ"
                )
            x = x.diagonal(0, dims[0], dims[1])
            labels = [*(other for dim, other in enumerate(labels) if dim not in dims[:2]), label]
    sizes = dict(zip(labels, x.shape))
    x = x.permute([labels.index(label) for label in order if label in sizes])
    return x.view([sizes.get(label, 1) for label in order])


def _summed(x: Tensor, dims: Sequence[int]) -> Tensor:
    return x.sum(dims, keepdim=True, dtype=x.dtype) if dims else x


def _product(a: Tensor, b: Tensor, finished: Sequence[int]) -> Tensor:
    """`a * b`, summed along the dimensions `finished`, which keep a size of 1."""
    a = _summed(a, [dim for dim in finished if a.shape[dim] != 1 == b.shape[dim]])
    b = _summed(b, [dim for dim in finished if b.shape[dim] != 1 == a.shape[dim]])
    summed = [dim for dim in finished if a.shape[dim] != 1]
    if not summed:
        return a * b
    rows = [dim for dim in range(a.ndim) if b.shape[dim] == 1]
    columns = [dim for dim in range(a.ndim) if a.shape[dim] == 1 != b.shape[dim]]
    batch = [dim for dim in range(a.ndim) if dim not in (*rows, *columns, *summed)]

    def matrices(x: Tensor, first: list[int], second: list[int], absent: list[int]) -> Tensor:
        merged = [math.prod(x.shape[dim] for dim in group) for group in (first, second)]
        x = x.permute([*batch, *first, *second, *absent])
        return x.reshape(*x.shape[: len(batch)], *merged)

    out = matrices(a, rows, summed, columns) @ matrices(b, summed, columns, rows)
    sizes = [*(a.shape[dim] for dim in (*batch, *rows)), *(b.shape[dim] for dim in columns)]
    order = [*batch, *rows, *columns, *summed]
    return out.view([*sizes, *[1] * len(summed)]).permute([order.index(d) for d in range(a.ndim)])


def _contract(name: str, terms: Sequence[tuple[Tensor, _Labels]], output: _Labels) -> Tensor:
    """Multiply from left to right, and sum along each label once no later operand has it."""
    order = list(dict.fromkeys([*output, *(label for _, labels in terms for label in labels)]))
    result, *others = operands = [_aligned(name, x, labels, order) for x, labels in terms]
    for label, sizes in zip(order, zip(*(x.shape for x in operands))):
        if len(set(sizes) - {1}) > 1:
            raise RuntimeError(
                f"{name}: the sizes {sorted(set(sizes) - {1})} do not broadcast, for "
                f"{f'subscript {label}' if isinstance(label, str) else 'paired dimensions'} of "
                f"the shapes {[list(x.shape) for x, _ in terms]}"
            )
    inner = range(len(output), len(order))
    if inner and not others:
        return result.sum(tuple(inner))
    for done, other in enumerate(others, 1):
        finished = [dim for dim in inner if all(x.shape[dim] == 1 for x in others[done:])]
        result = _product(result, other, finished)
    return result.view(result.shape[: len(output)])


def _labels(term: str, spread: int) -> _Labels:
    """The labels of one side of a comma, where an ellipsis stands for `spread` dimensions."""
    if not (match := _TERM.fullmatch(term)):
        raise RuntimeError(f"einsum: {term!r} must consist of letters and at most one '...'")
    return [*match[1], *(range(-spread, 0) if match[2] else ()), *match[3]]


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[_Labels], _Labels]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(terms := left.split(",")) != len(ranks):
        raise RuntimeError(f"einsum: {equation!r} takes {len(terms)} operands, got {len(ranks)}")
    spreads = [rank - len(_labels(term, 0)) for term, rank in zip(terms, ranks)]
    inputs = list(map(_labels, terms, spreads))
    for term, labels, rank in zip(terms, inputs, ranks):
        if len(labels) != rank:
            raise RuntimeError(f"einsum: {term!r} does not fit an operand of {rank} dimensions")
    if not arrow:
        right = "..." + "".join(letter for letter in _LETTERS if left.count(letter) == 1)
    output = _labels(right, max(spreads))
    if len(set(output)) != len(output) or not set(output) <= set().union(*inputs):
        raise RuntimeError(
            f"einsum: each subscript of the output {right!r} must appear there once, and in an "
            f"operand of {left!r}"
        )
    return inputs, output


def _spelled(sublist: Any) -> str:
    if not isinstance(sublist, list | tuple | range):
        raise TypeError(f"einsum: expected a list of subscripts after a tensor, got {sublist!r}")
    if not all(item is ... or 0 <= integer("einsum", item) < len(_LETTERS) for item in sublist):
        raise ValueError(f"einsum: the subscripts {list(sublist)} must be from 0 to 51, or ...")
    return "".join("..." if item is ... else _LETTERS[item] for item in sublist)


@export("retape")
def einsum(*args: Any) -> Tensor:
    """`einsum("ij,jk->ik", a, b)`, or `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""
    if len(args) < 2:
        raise ValueError("einsum: pass an equation and operands, or operands and their subscripts")
    equation, *operands = args
    if isinstance(equation, Tensor):
        operands, equation = list(args[:-1:2]), ",".join(map(_spelled, args[1::2]))
        equation += f"->{_spelled(args[-1])}" if len(args) % 2 else ""
    elif len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = list(operands[0])
    if not isinstance(equation, str):
        raise TypeError(f"einsum: the equation must be a string, got {type(equation).__name__}")
    check_tensors("einsum", *operands)
    inputs, output = _parse(equation, [x.ndim for x in operands])
    return _contract("einsum", list(zip(operands, inputs)), output)


@export("retape")
def tensordot(
    a: Tensor, b: Tensor, dims: int | Sequence[int | Sequence[int]] | Tensor = 2
) -> Tensor:
    """Sum over the last `dims` dimensions of `a` and the first of `b`, or over two lists."""
    check_tensors("tensordot", a, b)
    if a.dtype is not b.dtype:
        raise RuntimeError(
            f"tensordot: expected one dtype, got {a.dtype.name} and {b.dtype.name}; use .to(dtype)"
        )
    given: Any = dims.tolist() if isinstance(dims, Tensor) else dims
    if isinstance(dims, Tensor) and dims.numel() == 1:
        given = int(dims)
    if not isinstance(given, Sequence):
        if not 0 <= integer("tensordot", given) <= min(a.ndim, b.ndim):
            raise RuntimeError(f"tensordot: dims={given} must be from 0 to {min(a.ndim, b.ndim)}")
        given = range(a.ndim - given, a.ndim), range(given)
    paired = [dimensions("tensordot", listed, x.ndim) for listed, x in zip(given, (a, b))]
    if len(given) != 2 or len(paired[0]) != len(paired[1]):
        raise RuntimeError(f"tensordot: dims={given} must be two equally long lists")
    shared = dict(zip(paired[1], paired[0]))
    left, right = range(a.ndim), [shared.get(dim, a.ndim + dim) for dim in range(b.ndim)]
    output = [label for label in (*left, *right) if label not in paired[0]]
    return _contract("tensordot", [(a, left), (b, right)], output).contiguous()
