"""The loader: a dataset, an order, and the processes that make its batches."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import retape
from retape._core.origins import warn
from retape._runtime.locks import import_lazily
from retape.utils.data._utils.checks import count
from retape.utils.data._utils.collate import default_collate, default_convert, pinned
from retape.utils.data._utils.fetch import Exhausted, Fetcher
from retape.utils.data._utils.seeds import fresh_seed
from retape.utils.data._utils.worker import get_worker_info
from retape.utils.data.dataset import IterableDataset
from retape.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler

if TYPE_CHECKING:
    from retape.utils.data._utils.pool import WorkerPool

__all__ = ["DataLoader", "default_collate", "default_convert", "get_worker_info"]

_T_co = TypeVar("_T_co", covariant=True)
_FIXED = ("dataset", "batch_size", "drop_last", "sampler", "batch_sampler", "persistent_workers")


def _refuse(reason: str, **given: object) -> None:
    if names := [name for name, is_given in given.items() if is_given]:
        raise ValueError(f"DataLoader: {reason}; leave out {' and '.join(names)}")


class DataLoader(Generic[_T_co]):
    """Iterates over a dataset in batches, which `num_workers` processes prepare ahead of time."""

    _pool: WorkerPool | None = None
    _built = False

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        generator: retape.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        self.num_workers = count("DataLoader", "num_workers", num_workers, least=0)
        if timeout < 0:
            raise ValueError(f"DataLoader: timeout={timeout} is negative; use 0 for no limit")
        if pin_memory_device and retape.device(pin_memory_device).type != "cuda":
            raise ValueError(f"DataLoader: cannot pin for {pin_memory_device!r}; use 'cuda'")
        if num_workers:
            ahead = 2 if prefetch_factor is None else prefetch_factor
            prefetch_factor = count("DataLoader", "prefetch_factor", ahead)
        else:
            _refuse(
                "num_workers=0 starts no workers",
                prefetch_factor=prefetch_factor is not None,
                persistent_workers=persistent_workers,
                multiprocessing_context=multiprocessing_context,
                timeout=timeout,
            )
        if isinstance(multiprocessing_context, str):
            multiprocessing = import_lazily("multiprocessing")
            multiprocessing_context = multiprocessing.get_context(multiprocessing_context)

        ordering = {"shuffle": shuffle, "sampler": sampler is not None}
        if isinstance(dataset, IterableDataset):
            reason = "an IterableDataset has an order of its own"
            _refuse(reason, **ordering, batch_sampler=batch_sampler is not None)
            sampler = itertools.repeat(None)
        elif sampler is not None:
            _refuse("sampler sets the order", shuffle=shuffle)
        elif shuffle:
            sampler = RandomSampler(dataset, generator=generator)
        else:
            sampler = SequentialSampler(dataset)
        if batch_sampler is not None:
            reason = "batch_sampler makes the batches"
            _refuse(reason, **ordering, batch_size=batch_size != 1, drop_last=drop_last)
            batch_size = None
        elif batch_size is None:
            _refuse("batch_size=None makes no batches", drop_last=drop_last)
        else:
            batch_size = count("DataLoader", "batch_size", batch_size)
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)

        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.sampler: Any = sampler
        self.batch_sampler: Any = batch_sampler
        default = default_convert if batch_sampler is None else default_collate
        self.collate_fn: Callable[[Any], Any] = default if collate_fn is None else collate_fn
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        self.generator, self.worker_init_fn, self.timeout = generator, worker_init_fn, timeout
        self.multiprocessing_context, self.in_order = multiprocessing_context, in_order
        self.prefetch_factor, self.persistent_workers = prefetch_factor, persistent_workers
        self._built = True

    def __setattr__(self, name: str, value: Any) -> None:
        if self._built and name in _FIXED:
            raise ValueError(f"DataLoader: {name} cannot be changed; make a new loader")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pool": None}  # a copy starts workers of its own

    def __len__(self) -> int:
        if not isinstance(self.dataset, IterableDataset):
            return len(self._keys)
        return len(BatchSampler(self.dataset, self.batch_size or 1, self.drop_last))

    @property
    def _keys(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __iter__(self) -> Iterator[Any]:
        pin = self.pin_memory and retape.cuda.is_available()
        if self.pin_memory and not pin:
            warn("DataLoader: pin_memory has no effect without a GPU")
        # Drawn with no workers too, so that their number has no bearing on the order.
        keys, seed = iter(self._keys), fresh_seed(self.generator)
        batched = self.batch_sampler is not None
        fetcher = Fetcher(self.dataset, self.collate_fn, batched, self.drop_last)
        if not self.num_workers:
            fetcher.restart()
            return _Epoch(self, lambda: fetcher.fetch(next(keys)), pin)
        pool = self._pool
        if pool is None or not pool.running:
            pool = import_lazily("retape.utils.data._utils.pool").WorkerPool(self, fetcher)
            self._pool = pool if self.persistent_workers else None
        return _Epoch(self, pool.begin(keys, seed), pin)


class _Epoch:
    """One pass over a loader. It can go on after a batch that raised an exception."""

    def __init__(self, loader: DataLoader[Any], produce: Callable[[], Any], pin: bool) -> None:
        self._loader, self._produce, self._pin = loader, produce, pin

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        try:
            batch = self._produce()
        except Exhausted:
            raise StopIteration from None
        return pinned(batch) if self._pin else batch
