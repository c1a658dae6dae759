"""What code in a worker can learn about that worker."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from retape.utils.data._utils.shared_memory import ShmWriter


@dataclass(frozen=True)
class WorkerInfo:
    """`dataset` is this worker's own copy, and `seed` is this epoch's."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


info: WorkerInfo | None = None
writer: ShmWriter | None = None


def get_worker_info() -> WorkerInfo | None:
    """The loader's worker that this code runs in, or None outside one."""
    return info
