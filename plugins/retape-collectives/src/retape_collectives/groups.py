"""Joining and leaving the process group. There is one, which holds every rank."""

from __future__ import annotations

import datetime
import os
import shlex
import sys

import retape
from retape.plugin import export, import_lazily
from retape_collectives import launch
from retape_collectives.world import world

_BOTH = "cpu:gloo,cuda:nccl"
_BACKENDS = ("gloo", "mpi", "nccl", _BOTH)


def _how_to_start(ranks: object) -> str:
    return f"start the job with: mpiexec -n {ranks} python {shlex.join(sys.orig_argv[1:])}"


@export("distributed")
class group:
    """`WORLD` stands for all ranks, as None does."""

    WORLD = None


def check_group(name: str, group: object) -> None:
    world.check_open(name)
    if group is not None:
        raise NotImplementedError(f"{name}: the only group is that of all ranks, not {group!r}")


@export("distributed")
def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: datetime.timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    *,
    device_id: retape.device | int | None = None,
) -> None:
    """Join the ranks that mpiexec has started; without it, make a world of one.

    CPU tensors travel by MPI. CUDA tensors travel by NCCL, unless `backend` is "gloo" or "mpi".
    A rank that waits longer than `timeout` (30 minutes) for the others ends the job.
    """
    name = "init_process_group"
    if world.backend is not None:
        raise ValueError(f"{name}: the group is open already; call destroy_process_group first")
    if backend is not None and str(backend).lower() not in _BACKENDS:
        raise ValueError(f"{name}: backend {backend!r} is unknown; use None or one of {_BACKENDS}")
    if init_method not in (None, "env://"):
        remedy = _how_to_start(world_size if world_size > 0 else "N")
        raise ValueError(f"{name}: init_method={init_method!r} is unsupported; {remedy}")
    if not isinstance(timeout, datetime.timedelta | None):
        raise TypeError(f"{name}: timeout must be a datetime.timedelta, not {timeout!r}")
    seconds = 1800 if timeout is None else timeout.total_seconds()
    if seconds <= 0:
        raise ValueError(f"{name}: timeout must be positive, not {timeout}")
    if launch.is_launched():
        _join(seconds)
    claims = [("world_size", world_size, world.size), ("rank", rank, world.rank)]
    claims.append(("WORLD_SIZE", int(os.environ.get("WORLD_SIZE") or -1), world.size))
    ranks = max(world_size, claims[-1][1], rank + 1)
    for what, claimed, found in claims:
        if claimed not in (-1, found):
            raise ValueError(
                f"{name}: {what} is {claimed}, but this is rank {world.rank} of {world.size}; "
                f"{_how_to_start(ranks)} (the mpiexec of the MPI library that mpi4py loads)"
            )
    job = world.job
    places = world.rank, world.size, *((job.local_rank, job.local_size) if job else (0, 1))
    os.environ.update(zip(launch.VARIABLES, map(str, places)))
    if device_id is not None and retape.device(device_id).type == "cuda":
        retape.cuda.set_device(device_id)
    world.backend = _BOTH if backend is None else backend.lower()


def _join(timeout: float) -> None:
    if world.job is None:
        world.job = import_lazily("retape_collectives.mpi").Job(timeout)
        world.rank, world.size = world.job.rank, world.job.size
        affinity = getattr(os, "sched_getaffinity", lambda _: set(range(os.cpu_count() or 1)))
        share = world.job.share_of(cores := affinity(0))
        # A count that the user has chosen stays.
        if not os.environ.get("OMP_NUM_THREADS") and retape.get_num_threads() == len(cores):
            retape.set_num_threads(share)
    world.job.timeout = timeout


@export("distributed")
def destroy_process_group(group: object = None) -> None:
    """Close the group, which can be opened again. Ranks wait for each other when they exit."""
    check_group("destroy_process_group", group)
    world.backend = None


@export("distributed")
def is_available() -> bool:
    """True, since a world of one needs no library."""
    return True


@export("distributed")
def is_initialized() -> bool:
    """Whether the process group is open."""
    return world.backend is not None


@export("distributed")
def get_rank(group: object = None) -> int:
    """This process's number, from 0."""
    check_group("get_rank", group)
    return world.rank


@export("distributed")
def get_world_size(group: object = None) -> int:
    """The number of ranks."""
    check_group("get_world_size", group)
    return world.size


@export("distributed")
def get_backend(group: object = None) -> str:
    """The name that `init_process_group` was given."""
    check_group("get_backend", group)
    return str(world.backend)
