# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from collections.abc import Mapping
from collections.abc import Sequence
from datetime import timedelta
from retape import Tensor
from retape._runtime.device import device
from retape_collectives.differentiable import ReduceOp as _differentiable_ReduceOp
from retape_collectives.functions import Work as _functions_Work
from retape_collectives.groups import group as _groups_group
from typing import Any

ReduceOp = _differentiable_ReduceOp
Work = _functions_Work
def _agree(flags: tuple[bool, ...]) -> tuple[bool, ...]: ...
def _average_all(parameters: Mapping[int, Tensor], label: str, bucket: int) -> None:
    """Average the `.grad` of these numbered parameters, each of which has one."""
def _broadcast_all(tensors: Sequence[Tensor], label: str, bucket: int) -> None: ...
def all_gather(tensor_list: Sequence[Tensor], tensor: Tensor, group: object = None, async_op: bool = False) -> _functions_Work | None:
    """Fill `tensor_list` with each rank's tensor. All must have one shape."""
def all_gather_into_tensor(output_tensor: Tensor, input_tensor: Tensor, group: object = None, async_op: bool = False) -> _functions_Work | None:
    """Fill `output_tensor` with the ranks' tensors, stacked or joined along the first dimension."""
def all_gather_object(object_list: list[Any], obj: object, group: object = None) -> None:
    """Fill `object_list` with each rank's object."""
def all_reduce(tensor: Tensor, op: _differentiable_ReduceOp = ..., group: object = None, async_op: bool = False) -> _functions_Work | None:
    """Combine all ranks' tensors, and give each rank the result."""
def barrier(group: object = None, async_op: bool = False, device_ids: Sequence[int] | None = None) -> _functions_Work | None:
    """Wait until every rank has come here. It runs on the host, and so needs no `device_ids`."""
def broadcast(tensor: Tensor, src: int, group: object = None, async_op: bool = False) -> _functions_Work | None:
    """Give every rank the values of the rank `src`."""
def broadcast_object_list(object_list: list[Any], src: int = 0, group: object = None, device: object = None) -> None:
    """Give every rank the objects of the rank `src`. They travel on the CPU, whatever `device`."""
def destroy_process_group(group: object = None) -> None:
    """Close the group, which can be opened again. Ranks wait for each other when they exit."""
def gather_object(obj: object, object_gather_list: list[Any] | None = None, dst: int = 0, group: object = None) -> None:
    """As `all_gather_object`, for the rank `dst` alone."""
def get_backend(group: object = None) -> str:
    """The name that `init_process_group` was given."""
def get_rank(group: object = None) -> int:
    """This process's number, from 0."""
def get_world_size(group: object = None) -> int:
    """The number of ranks."""
group = _groups_group
def init_process_group(backend: str | None = None, init_method: str | None = None, timeout: timedelta | None = None, world_size: int = -1, rank: int = -1, *, device_id: device | int | None = None) -> None:
    """Join the ranks that mpiexec has started; without it, make a world of one.

    CPU tensors travel by MPI. CUDA tensors travel by NCCL, unless `backend` is "gloo" or "mpi".
    A rank that waits longer than `timeout` (30 minutes) for the others ends the job."""
def is_available() -> bool:
    """True, since a world of one needs no library."""
def is_initialized() -> bool:
    """Whether the process group is open."""
def reduce(tensor: Tensor, dst: int, op: _differentiable_ReduceOp = ..., group: object = None, async_op: bool = False) -> _functions_Work | None:
    """Combine all ranks' tensors, and give the rank `dst` the result."""
def scatter_object_list(scatter_object_output_list: list[Any], scatter_object_input_list: list[Any] | None = None, src: int = 0, group: object = None) -> None:
    """Put each rank's object, from the list of the rank `src`, first in its output list."""
