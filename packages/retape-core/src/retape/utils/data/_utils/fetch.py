"""Making one batch, in a worker or in the calling process."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import retape
from retape._core.tensor import Tensor
from retape.utils.data._utils.collate import default_collate
from retape.utils.data.dataset import IterableDataset, Subset, TensorDataset, _samples_of


class Exhausted(Exception):
    """An iterable dataset has no further batch."""


def _rows(dataset: Any, indices: Any) -> list[Tensor] | None:
    """A batch of a plain TensorDataset, by one gather for each tensor and not a view per sample."""
    while type(dataset) is Subset:
        dataset, indices = dataset.dataset, [dataset.indices[index] for index in indices]
    if type(dataset) is not TensorDataset or set(map(type, indices)) != {int}:
        return None
    chosen = retape.tensor(list(indices), device="cpu")
    return [tensor[chosen.to(tensor.device)].contiguous() for tensor in dataset.tensors]


@dataclass
class Fetcher:
    dataset: Any
    collate: Callable[[Any], Any]
    batched: bool
    drop_last: bool
    _stream: Iterator[Any] | None = None

    def restart(self) -> None:
        if isinstance(self.dataset, IterableDataset):
            self._stream = iter(self.dataset)

    def fetch(self, key: Any) -> Any:
        """`key` is an index or, if batched, a list of them. A stream only looks at its length."""
        if self.batched and self.collate is default_collate and (rows := _rows(self.dataset, key)):
            return rows
        try:
            stream = self._stream
            return self.collate(
                self._indexed(key) if stream is None else self._streamed(stream, key)
            )
        except StopIteration as error:  # it would pass for the end of the epoch
            raise RuntimeError(
                "DataLoader: the dataset or collate_fn raised StopIteration"
            ) from error

    def _indexed(self, key: Any) -> Any:
        return _samples_of(self.dataset, key) if self.batched else self.dataset[key]

    def _streamed(self, stream: Iterator[Any], key: Any) -> Any:
        wanted = len(key) if self.batched else 1
        samples = list(itertools.islice(stream, wanted))
        if len(samples) < wanted:
            self._stream = iter(())
            if self.drop_last or not samples:
                raise Exhausted
        return samples if self.batched else samples[0]
