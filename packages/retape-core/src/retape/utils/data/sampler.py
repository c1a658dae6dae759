"""The orders in which a loader visits a dataset."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Generic, TypeVar

import retape
from retape._core.tensor import Tensor
from retape.utils.data._utils.checks import count, flag
from retape.utils.data._utils.seeds import device_of, fresh_seed, permutation

__all__ = [
    "BatchSampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "SubsetRandomSampler",
    "WeightedRandomSampler",
]

_T_co = TypeVar("_T_co", covariant=True)
_DRAWN_AT_ONCE = 4096


class Sampler(Generic[_T_co]):
    """Yields indices. Subclasses define `__iter__`, and usually `__len__`."""

    def __init__(self, data_source: Sized | None = None) -> None:
        """Older programs pass their dataset, which the base class has no use for."""

    def __iter__(self) -> Iterator[_T_co]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__; define one")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """`num_samples` random indices; without `replacement`, none recurs before all have come."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: retape.Generator | None = None,
    ) -> None:
        self.data_source, self._num_samples, self.generator = data_source, num_samples, generator
        self.replacement = flag("RandomSampler", "replacement", replacement, TypeError)
        self._choices()
        count("RandomSampler", "num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def _choices(self) -> int:
        if not len(self.data_source):
            raise ValueError(
                "RandomSampler: the dataset is empty (num_samples=0); check its source"
            )
        return len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        choices, left = self._choices(), self.num_samples
        # With a stream of its own, the order does not depend on how far ahead a loader reads.
        source = self.generator or retape.Generator().manual_seed(fresh_seed(None))
        while left > 0:
            if self.replacement:
                size, place = (_DRAWN_AT_ONCE,), device_of(source)
                drawn = retape.randint(0, choices, size, generator=source, device=place).tolist()
            else:
                drawn = permutation(choices, source)
            yield from drawn[:left]
            left -= len(drawn)

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """These indices, in random order."""

    def __init__(self, indices: Sequence[int], generator: retape.Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        for position in permutation(len(self), self.generator):
            yield self.indices[position]

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each as likely as its weight. The weights need not sum to 1."""

    def __init__(
        self,
        weights: Sequence[float] | Tensor,
        num_samples: int,
        replacement: bool = True,
        generator: retape.Generator | None = None,
    ) -> None:
        name = "WeightedRandomSampler"
        self.weights = retape.as_tensor(weights, retape.float64, device_of(generator))
        if self.weights.ndim != 1:
            raise ValueError(
                f"{name}: weights has shape {list(self.weights.shape)}; pass one for each sample"
            )
        self.num_samples = count(name, "num_samples", num_samples)
        self.replacement, self.generator = flag(name, "replacement", replacement), generator

    def __iter__(self) -> Iterator[int]:
        yield from retape.multinomial(
            self.weights, self.num_samples, self.replacement, generator=self.generator
        ).tolist()

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Another sampler's indices, in lists of `batch_size`."""

    def __init__(self, sampler: Iterable[int], batch_size: int, drop_last: bool) -> None:
        self.sampler, self.batch_size = sampler, count("BatchSampler", "batch_size", batch_size)
        self.drop_last = flag("BatchSampler", "drop_last", drop_last)

    def __iter__(self) -> Iterator[list[int]]:
        indices, least = iter(self.sampler), self.batch_size if self.drop_last else 1
        while len(batch := list(itertools.islice(indices, self.batch_size))) >= least:
            yield batch

    def __len__(self) -> int:
        whole, rest = divmod(len(self.sampler), self.batch_size)  # type: ignore[arg-type]
        return whole + bool(rest and not self.drop_last)
