"""Sharing a dataset among the ranks of a job."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import retape
from retape.utils.data._utils.checks import count
from retape.utils.data._utils.seeds import permutation
from retape.utils.data.sampler import Sampler

__all__ = ["DistributedSampler"]


class DistributedSampler(Sampler[int]):
    """This rank's share of the indices. Call `set_epoch` before each epoch, for a new shuffle.

    Shares are equally long: the first indices come again to fill them, unless `drop_last`.
    """

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        size = retape.distributed.get_world_size() if num_replicas is None else num_replicas
        self.num_replicas = count("DistributedSampler", "num_replicas", size)
        self.rank = retape.distributed.get_rank() if rank is None else rank
        if not 0 <= self.rank < size:
            raise ValueError(f"DistributedSampler: invalid rank {self.rank}; use 0 to {size - 1}")
        self.dataset, self.shuffle, self.seed, self.drop_last = dataset, shuffle, seed, drop_last
        self.num_samples = (len(dataset) + (0 if drop_last else size - 1)) // size
        self.total_size, self.epoch = self.num_samples * size, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        order = list(range(len(self.dataset)))
        if self.shuffle:
            order = permutation(len(order), retape.Generator().manual_seed(self.seed + self.epoch))
        endless = itertools.cycle(order)
        return itertools.islice(endless, self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples
