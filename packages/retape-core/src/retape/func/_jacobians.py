"""Whole Jacobians and Hessians: a linear map, applied to a batch of all unit vectors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import retape
from retape._core import primitives
from retape._core.tensor import Tensor
from retape.autograd._linear import LinearMap
from retape.func._evaluation import Argnums, Evaluation, Nest
from retape.func._vmap import vmap

_Function = Callable[..., Any]


def _matrix(
    apply: LinearMap, domain: Nest, codomain: Nest, chunk_size: int | None = None
) -> list[list[Tensor]]:
    """Blocks `[i][j]`, with the dimensions of the domain's `i` and then the codomain's `j`."""
    xs, sizes = domain.tensors, [x.numel() for x in domain.tensors]
    total = sum(sizes)

    def column(*seeds: Tensor) -> list[Tensor]:
        return codomain.filled(apply(seeds))

    if sizes == [1]:
        found = column(primitives.filled(xs[0]._spec, 1))
        return [[y.reshape(xs[0].shape + y.shape) for y in found]]
    step, chunks = chunk_size or max(total, 1), []
    for start in range(0, max(total, 1), step):
        chunks.append(vmap(column)(*_unit_vectors(xs, start, min(start + step, total))))
    stacks = chunks[0] if len(chunks) == 1 else list(map(retape.cat, zip(*chunks)))
    blocks = zip(*(stack.split(sizes) if len(xs) > 1 else [stack] for stack in stacks))
    return [[y.reshape(x.shape + y.shape[1:]) for y in row] for x, row in zip(xs, blocks)]


def _unit_vectors(xs: Sequence[Tensor], start: int, stop: int) -> list[Tensor]:
    """Some rows of the identity, cut into a batch like each of `xs`."""
    parts = []
    for x in xs:
        rows = retape.zeros(stop - start, x.numel(), dtype=x.dtype, device=x.device)
        rows.diagonal(start).fill_(1)
        parts.append(rows.view(stop - start, *x.shape))
        start, stop = start - x.numel(), stop - x.numel()
    return parts


def _result(call: Evaluation, blocks: Sequence[Sequence[Tensor]]) -> Any:
    jacobian = call.outputs.of([call.inputs.of(row) for row in blocks])
    return (jacobian, *aux) if (aux := call.aux()) else jacobian


def jacrev(
    func: _Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> _Function:
    """A function that gives the Jacobian of `func` by reverse mode, which suits few outputs.

    It is nested as the outputs are, and inside that as the inputs. `chunk_size` bounds the number
    of rows at a time.
    """
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"jacrev: chunk_size must be None or at least 1, not {chunk_size}")

    @functools.wraps(func, updated=())
    def jacobian(*args: Any) -> Any:
        call = Evaluation("jacrev", func, args, {}, argnums, has_aux=has_aux)
        pull = call.linear.pullback(call.outputs.tensors)
        return _result(call, _matrix(pull, call.outputs, call.inputs, chunk_size))

    return jacobian


def jacfwd(
    func: _Function, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> _Function:
    """As `jacrev`, but by forward mode, which suits few inputs. All columns share one call."""
    if randomness not in ("error", "same"):
        raise NotImplementedError(
            f"jacfwd: randomness={randomness!r} is not supported, as all columns share one call; "
            "use 'same'"
        )

    @functools.wraps(func, updated=())
    def jacobian(*args: Any) -> Any:
        call = Evaluation("jacfwd", func, args, {}, argnums, has_aux=has_aux, forward=True)
        columns = _matrix(call.linear.pushforward(call.outputs.tensors), call.inputs, call.outputs)
        blocks = [
            [
                block.permute(*range(x.ndim, block.ndim), *range(x.ndim))
                for block, x in zip(row, call.inputs.tensors)
            ]
            for row in zip(*columns)
        ]
        return _result(call, blocks)

    return jacobian


def hessian(func: _Function, argnums: Argnums = 0) -> _Function:
    """A function that gives the second derivatives of `func`."""
    return jacrev(jacrev(func, argnums), argnums)
