"""Collectives of Python objects, which travel as pickles: trust every rank of the job."""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np

import retape
from retape import Tensor
from retape.plugin import export
from retape_collectives import ops
from retape_collectives.differentiable import checked_rank
from retape_collectives.groups import check_group
from retape_collectives.world import world


def _pickled(value: object) -> Tensor:
    return retape.tensor(np.frombuffer(pickle.dumps(value), np.uint8), device="cpu")


def _unpickled(data: Tensor) -> Any:
    return pickle.loads(data.numpy().tobytes())  # which stops before any padding


def _length(data: Tensor) -> Tensor:
    return data.new_full((1,), len(data), dtype=retape.int64)


def _everyones(value: object) -> Tensor:
    data = _pickled(value)
    longest = int(ops.all_gather(_length(data)).numpy().max())
    padded = data.new_zeros(longest)
    padded.narrow(0, 0, len(data)).copy_(data)
    return ops.all_gather(padded)  # type: ignore[no-any-return]


def _from(root: int, value: object) -> Any:
    data = _pickled(value if world.rank == root else None)
    length = int(ops.broadcast(_length(data), root=root))
    return _unpickled(
        ops.broadcast(data if world.rank == root else data.new_zeros(length), root=root)
    )


def _check_list(name: str, given: list[Any] | None) -> list[Any]:
    if not isinstance(given, list) or len(given) != world.size:
        raise ValueError(
            f"{name}: expected a list of {world.size} items, one a rank, got {given!r}"
        )
    return given


@export("distributed")
def all_gather_object(object_list: list[Any], obj: object, group: object = None) -> None:
    """Fill `object_list` with each rank's object."""
    check_group("all_gather_object", group)
    _check_list("all_gather_object", object_list)[:] = map(_unpickled, _everyones(obj))


@export("distributed")
def gather_object(
    obj: object, object_gather_list: list[Any] | None = None, dst: int = 0, group: object = None
) -> None:
    """As `all_gather_object`, for the rank `dst` alone."""
    check_group("gather_object", group)
    is_mine, gathered = checked_rank("gather_object", dst) == world.rank, _everyones(obj)
    if is_mine:
        _check_list("gather_object", object_gather_list)[:] = map(_unpickled, gathered)


@export("distributed")
def broadcast_object_list(
    object_list: list[Any], src: int = 0, group: object = None, device: object = None
) -> None:
    """Give every rank the objects of the rank `src`. They travel on the CPU, whatever `device`."""
    check_group("broadcast_object_list", group)
    objects = _from(checked_rank("broadcast_object_list", src), list(object_list))
    if world.rank != src:
        object_list[:] = objects


@export("distributed")
def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: list[Any] | None = None,
    src: int = 0,
    group: object = None,
) -> None:
    """Put each rank's object, from the list of the rank `src`, first in its output list."""
    name = "scatter_object_list"
    check_group(name, group)
    objects = _check_list(name, _from(checked_rank(name, src), scatter_object_input_list))
    scatter_object_output_list[0] = objects[world.rank]
