"""Datasets, and the ways to join and split them."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import retape
from retape._api.arguments import check_tensors
from retape._core.origins import warn
from retape._core.tensor import Tensor
from retape.utils.data._utils.seeds import permutation

__all__ = [
    "ChainDataset",
    "ConcatDataset",
    "Dataset",
    "IterableDataset",
    "StackDataset",
    "Subset",
    "TensorDataset",
    "random_split",
]

_T_co = TypeVar("_T_co", covariant=True)


class Dataset(Generic[_T_co]):
    """Samples by index. Subclasses define `__getitem__`, and usually `__len__`.

    One that has `__getitems__(indices)` is asked for each batch's list of samples at once.
    """

    def __getitem__(self, index: Any) -> _T_co:
        raise NotImplementedError(f"{type(self).__name__} has no __getitem__; define one")

    def __add__(self, other: Dataset[_T_co]) -> Dataset[_T_co]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[_T_co], Iterable[_T_co]):
    """A stream of samples. Every worker iterates over its own copy; see `get_worker_info`."""

    def __add__(self, other: Dataset[_T_co]) -> Dataset[_T_co]:
        return ChainDataset([self, other])


def _common_length(name: str, parts: Iterable[Any]) -> int:
    lengths = [len(part) for part in parts]
    if len(set(lengths)) != 1:
        raise ValueError(f"{name}: size mismatch; pass parts of one length, not of {lengths}")
    return lengths[0]


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample `i` is row `i` of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        check_tensors("TensorDataset", *tensors)
        _common_length("TensorDataset", tensors)
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class StackDataset(Dataset[Any]):
    """Sample `i` is a tuple, or with keywords a dict, of each dataset's sample `i`."""

    def __init__(self, *datasets: Any, **named: Any) -> None:
        if datasets and named:
            raise ValueError("StackDataset: pass the datasets by position or by name, not both")
        self._length = _common_length("StackDataset", datasets or named.values())
        self.datasets = datasets or named

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {name: dataset[index] for name, dataset in self.datasets.items()}
        return tuple(dataset[index] for dataset in self.datasets)

    def __len__(self) -> int:
        return self._length


class ConcatDataset(Dataset[_T_co]):
    """Indexed datasets, end to end."""

    def __init__(self, datasets: Iterable[Dataset[_T_co]]) -> None:
        self.datasets: list[Any] = list(datasets)
        if not self.datasets:
            raise ValueError("ConcatDataset: got no datasets; pass at least one")
        if any(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise TypeError("ConcatDataset: an IterableDataset has no indices; use ChainDataset")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: int) -> _T_co:
        if not -len(self) <= index < len(self):
            raise IndexError(f"ConcatDataset: index {index} is outside its {len(self)} samples")
        index = int(index) % len(self)
        part = bisect.bisect_right(self.cumulative_sizes, index)
        sample: _T_co = self.datasets[part][index - (part and self.cumulative_sizes[part - 1])]
        return sample

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[_T_co]):
    """Iterable datasets, end to end."""

    def __init__(self, datasets: Iterable[Dataset[_T_co]]) -> None:
        self.datasets: list[Any] = list(datasets)
        if not all(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise TypeError("ChainDataset: expected only IterableDatasets; use ConcatDataset")

    def __iter__(self) -> Iterator[_T_co]:
        return itertools.chain.from_iterable(self.datasets)

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


def _samples_of(dataset: Any, indices: Sequence[Any]) -> Any:
    at_once = getattr(dataset, "__getitems__", None)
    return at_once(indices) if at_once else [dataset[index] for index in indices]


class Subset(Dataset[_T_co]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[_T_co], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> _T_co:
        listed = isinstance(index, list)
        return self.dataset[[self.indices[i] for i in index] if listed else self.indices[index]]

    def __getitems__(self, indices: Sequence[int]) -> Any:
        if type(self).__getitem__ is not Subset.__getitem__:  # a subclass must not be bypassed
            return [self[index] for index in indices]
        return _samples_of(self.dataset, [self.indices[index] for index in indices])

    def __len__(self) -> int:
        return len(self.indices)


def random_split(
    dataset: Dataset[_T_co],
    lengths: Sequence[int | float],
    generator: retape.Generator | None = None,
) -> list[Subset[_T_co]]:
    """Disjoint random subsets, of these lengths or of these fractions of the whole."""
    total, sizes = len(dataset), [int(length) for length in lengths]  # type: ignore[arg-type]
    if math.isclose(sum(lengths), 1) and min(lengths) >= 0:
        sizes = [math.floor(total * fraction) for fraction in lengths]
        for turn in range(total - sum(sizes)):
            sizes[turn % len(sizes)] += 1
        if 0 in sizes:
            warn(f"random_split: split {sizes.index(0)} is empty")
    elif sum(lengths) != total or min(lengths, default=0) < 0 or sizes != list(lengths):
        raise ValueError(
            f"random_split: cannot split {total} samples into {list(lengths)}; pass counts that "
            f"sum to {total}, or fractions that sum to 1"
        )
    order = permutation(total, generator)
    ends = itertools.accumulate(sizes)
    return [Subset(dataset, order[end - size : end]) for size, end in zip(sizes, ends)]
