"""`vmap`: from a function of one example to a function of a batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import retape
from retape._api.arguments import integer
from retape._core.tensor import Tensor
from retape._trace import pytree
from retape._transforms.active import inside
from retape._transforms.batched import Level, batch, levels_of, unbatch


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """A function that gives what a loop of `func` over examples would, by one call of each op.

    `in_dims` says along which dimension each positional argument holds its examples, or with None
    that they share it; `out_dims` says the same of the results. One entry serves all that is nested
    under it. `randomness` is "different" or "same", for a function that draws. `chunk_size` bounds
    the number of examples at a time.
    """
    if randomness not in ("error", "different", "same"):
        raise RuntimeError(
            f"vmap: randomness must be 'error', 'different' or 'same', not {randomness!r}"
        )
    if chunk_size is not None and integer("vmap", chunk_size) < 1:
        raise ValueError(f"vmap: chunk_size must be None or at least 1, not {chunk_size}")

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        structure = pytree.flatten(args, leaves := list[Any]())
        dims = _spread("in_dims", in_dims, structure)
        leaves = [x if dim is None else _in_front(x, dim) for x, dim in zip(leaves, dims)]
        size = _batch_size([x for x, dim in zip(leaves, dims) if dim is not None])

        def run(start: int, length: int) -> tuple[pytree.Structure, list[Any]]:
            levels = (Level(length, randomness),)
            given = (
                x
                if dim is None
                else batch(x.narrow(0, start, length) if length < size else x, levels)
                for x, dim in zip(leaves, dims)
            )
            with inside(levels):
                result = func(*pytree.unflatten(structure, given), **kwargs)
                shape = pytree.flatten(result, outputs := list[Any]())
                places = _spread("out_dims", _unwrapped(out_dims, shape), shape)
                return shape, [_output(y, dim, levels) for y, dim in zip(outputs, places)]

        if chunk_size is None or size <= chunk_size:
            shape, outputs = run(0, size)
        else:
            shape, outputs = _in_chunks(run, size, chunk_size, randomness, out_dims)
        return pytree.unflatten(shape, iter(outputs))

    return mapped


def _in_chunks(
    run: Callable[[int, int], Any], size: int, chunk_size: int, randomness: str, out_dims: Any
) -> tuple[pytree.Structure, list[Any]]:
    gpus = [retape.cuda] if retape.cuda.is_initialized() else []
    homes: list[Any] = [retape, *gpus] if randomness == "same" else []
    states, chunks = [home.get_rng_state() for home in homes], []
    for start in range(0, size, chunk_size):
        for home, rng_state in zip(homes, states):
            home.set_rng_state(rng_state)
        shape, outputs = run(start, min(chunk_size, size - start))
        chunks.append(outputs)
    dims = _spread("out_dims", _unwrapped(out_dims, shape), shape)
    return shape, [ys[0] if d is None else retape.cat(ys, d) for ys, d in zip(zip(*chunks), dims)]


def _unwrapped(dims: Any, structure: pytree.Structure) -> Any:
    """A single result may have its dimension in a tuple of one."""
    return dims[0] if structure is None and isinstance(dims, tuple) and len(dims) == 1 else dims


def _spread(name: str, dims: Any, structure: pytree.Structure) -> list[int | None]:
    """A dimension for each leaf, from a nest of them that may stop short."""
    if dims is None or isinstance(dims, int):
        return [dims] * pytree.count(structure)
    _, keys, inners = structure or (None, None, None)
    if keys is not None and isinstance(dims, dict) and dims.keys() == set(keys):
        dims = [dims[key] for key in keys]
    if inners is None or not isinstance(dims, tuple | list) or len(dims) != len(inners):
        found = "one value" if inners is None else f"{len(inners)} values"
        raise ValueError(
            f"vmap: {name} has {dims!r} for {found}; give an int or None for each, or for all"
        )
    return [dim for part, inner in zip(dims, inners) for dim in _spread(name, part, inner)]


def _in_front(x: object, dim: int) -> Tensor:
    if not isinstance(x, Tensor):
        raise ValueError(
            f"vmap: in_dims has {dim} for an input of type {type(x).__name__}; use None for "
            "anything but a tensor"
        )
    if not -x.ndim <= dim < x.ndim:
        raise ValueError(
            f"vmap: in_dims has {dim} for an input with {x.ndim} dimensions; use None to share it"
        )
    return x.movedim(dim, 0) if dim else x


def _batch_size(mapped: Sequence[Tensor]) -> int:
    if not mapped:
        raise ValueError("vmap: no input is mapped; give a positional tensor an int in in_dims")
    if len(sizes := {len(x) for x in mapped}) > 1:
        raise ValueError(
            f"vmap: the mapped dimensions must have the same size, not {list(map(len, mapped))}"
        )
    return sizes.pop()


def _output(y: object, dim: int | None, levels: tuple[Level]) -> Any:
    if dim is None:
        if levels[0] in levels_of(y):
            raise ValueError("vmap: out_dims has None for a result that varies; give a dimension")
        return y
    if not isinstance(y, Tensor):
        raise ValueError(
            f"vmap: the function returned a {type(y).__name__}; return tensors, or give it None "
            "in out_dims"
        )
    return unbatch(y, levels).movedim(0, dim) if dim else unbatch(y, levels)
