"""Joining samples into a batch, whatever their nesting."""

from __future__ import annotations

import contextlib
import copy
import ctypes
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

import retape
from retape._core import host
from retape._core.state import state
from retape._core.tensor import Tensor, allocate, wrap
from retape._runtime import dtypes, layout
from retape._runtime.device import CPU
from retape._runtime.memory import Borrowed
from retape._runtime.spec import Spec
from retape.utils.data._utils import worker

_TEXT = (str, bytes)


def default_collate(batch: Sequence[Any]) -> Any:
    """Samples of one structure as that structure, with a new first dimension on each leaf.

    Arrays and numbers become tensors, strings stay as they are, and plain tuples become lists.
    """
    if not len(batch):
        raise IndexError("default_collate: the batch is empty; pass at least one sample")
    first = batch[0]
    if isinstance(first, _TEXT):
        return batch
    if isinstance(first, Tensor):
        return _stacked_tensors(list(batch))
    if isinstance(first, np.ndarray):
        return _stacked_arrays(list(batch))
    if isinstance(first, np.generic | float | int):
        kind = dtypes.float64 if isinstance(first, float) else None
        return retape.tensor(list(batch), dtype=kind, device=CPU)
    if isinstance(first, Mapping):
        return _like(first, {key: default_collate([x[key] for x in batch]) for key in first})
    if isinstance(first, Sequence):
        if len(lengths := {len(sample) for sample in batch}) > 1:
            raise RuntimeError(
                "default_collate: each element in the batch should be of equal size, but their "
                f"lengths are {sorted(lengths)}; pad them, or pass a collate_fn"
            )
        return _like(first, [default_collate(column) for column in zip(*batch)])
    raise TypeError(
        "default_collate: a batch must contain tensors, NumPy arrays, numbers, strings, dicts or "
        f"lists, not {type(first).__name__}; convert it in the dataset, or pass a collate_fn"
    )


def default_convert(data: Any) -> Any:
    """One sample, with its numeric arrays as tensors."""
    if isinstance(data, np.ndarray | np.generic) and data.dtype.kind not in "OSU":
        return retape.tensor(data, device=CPU)
    return _mapped(default_convert, data)


def pinned(data: Any) -> Any:
    """A batch with `pin_memory()` called on each part that has it."""
    return data.pin_memory() if hasattr(data, "pin_memory") else _mapped(pinned, data)


def _mapped(function: Callable[[Any], Any], data: Any) -> Any:
    if isinstance(data, Mapping):
        return _like(data, {key: function(value) for key, value in data.items()})
    if isinstance(data, Sequence) and not isinstance(data, _TEXT):
        return _like(data, [function(item) for item in data])
    return data


def _like(model: Any, contents: Any) -> Any:
    """A dict or a list as the container that `model` is, if one can be built from it."""
    if isinstance(model, tuple):
        return type(model)(*contents) if hasattr(model, "_fields") else contents
    with contextlib.suppress(TypeError):
        if not isinstance(model, MutableMapping):
            return type(model)(contents)
        twin = copy.copy(model)  # keeps a default factory, and any attributes
        twin.update(contents)
        return twin
    return contents


def _blank(shape: Sequence[int], kind: dtypes.dtype) -> Tensor:
    """In a worker, a large batch is built in the memory where the caller will read it."""
    spec = Spec(tuple(shape), layout.dense_strides(tuple(shape)), kind, CPU)
    if worker.writer is None or spec.nbytes < worker.writer.SMALLEST:
        return allocate(spec)
    memory = worker.writer.allocate(spec.nbytes)
    return wrap(spec, Borrowed(memory.ctypes.data, memory))


def _stacked_tensors(samples: list[Tensor]) -> Tensor:
    if strangers := {type(x).__name__ for x in samples if not isinstance(x, Tensor)}:
        raise TypeError(
            f"default_collate: a batch mixes tensors with {', '.join(sorted(strangers))}; "
            "return one type from the dataset, or pass a collate_fn"
        )
    first, specs = samples[0], {x._spec for x in samples}
    _check_shapes({tuple(spec.shape) for spec in specs})
    mixed = any(spec.dtype is not first.dtype or spec.device is not CPU for spec in specs)
    if mixed or state.tracer.watches or any(x.requires_grad for x in samples):
        return retape.stack(samples)
    batch = _blank((len(samples), *first.shape), first.dtype)
    dense, nbytes = {s for s in specs if s.is_dense()}, first.numel() * first.element_size()
    for row, sample in enumerate(samples):
        if sample._spec in dense:
            ctypes.memmove(batch._address + row * nbytes, sample._address, nbytes)
        else:
            batch[row].copy_(sample)
    return batch


def _stacked_arrays(samples: list[Any]) -> Tensor:
    arrays = [np.asarray(sample) for sample in samples]
    _check_shapes({array.shape for array in arrays})
    kinds = {host.dtype_of("default_collate", x) for x in {a.dtype: a for a in arrays}.values()}
    if len(kinds) > 1 or dtypes.bfloat16 in kinds:
        return retape.stack([retape.tensor(array, device=CPU) for array in arrays])
    batch = _blank((len(arrays), *arrays[0].shape), kinds.pop())
    np.stack(arrays, out=host.as_array(batch))
    return batch


def _check_shapes(shapes: set[tuple[int, ...]]) -> None:
    if len(shapes) > 1:
        one, other = map(list, sorted(shapes)[:2])
        raise RuntimeError(
            f"default_collate: stack expects each tensor to be equal size, but got {one} and "
            f"{other}; resize or pad the samples, or pass a collate_fn"
        )
