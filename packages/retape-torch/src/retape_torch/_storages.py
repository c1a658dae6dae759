"""Tensors' memory as bytes, which is how safetensors and its users reach it."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

import retape
from retape import Tensor
from retape._core.tensor import wrap
from retape._runtime.spec import Spec


class UntypedStorage:
    """Bytes on a device."""

    def __init__(self, size: int | Tensor = 0, *, device: Any = None) -> None:
        given = isinstance(size, Tensor)
        self._bytes: Any = size if given else retape.empty(size, dtype=retape.uint8, device=device)  # type: ignore[arg-type]

    @classmethod
    def from_file(
        cls, filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0
    ) -> UntypedStorage:
        """The file mapped into memory. Writes reach the file only if it is `shared`."""
        mapped = np.memmap(filename, np.uint8, "r+" if shared else "c", shape=nbytes or None)
        return cls(retape.from_numpy(np.asarray(mapped)))

    def __getitem__(self, index: int | slice) -> Any:
        part = self._bytes[index]
        return UntypedStorage(part) if isinstance(index, slice) else int(part)

    def __len__(self) -> int:
        return len(self._bytes)

    size = nbytes = __len__

    def untyped(self) -> UntypedStorage:
        return self

    @property
    def device(self) -> Any:
        return self._bytes.device

    def data_ptr(self) -> Any:
        return self._bytes.data_ptr()


def untyped_storage(x: Tensor) -> UntypedStorage:
    """The memory up to the end of the tensor that `x` is a view of, or else of `x`."""
    x.data_ptr()  # computes the values
    whole = x._view_info.base if x._view_info else x
    size = max(whole._offset + whole._spec.nbytes, x._offset + x._spec.nbytes)
    return UntypedStorage(wrap(Spec((size,), (1,), retape.uint8, x.device, False), x._storage))


def frombuffer(
    buffer: Any,
    *,
    dtype: retape.dtype,
    count: int = -1,
    offset: int = 0,
    requires_grad: bool = False,
) -> Tensor:
    """A vector on the buffer's own memory, or on a copy if that is not aligned for `dtype`."""
    raw = np.frombuffer(buffer, np.uint8, max(count * dtype.itemsize, -1), offset)
    return _retyped(retape.from_numpy(raw), dtype).requires_grad_(requires_grad)


def _retyped(data: Tensor, kind: retape.dtype) -> Tensor:
    return (data.clone() if data.data_ptr() % kind.itemsize else data).view(kind)


def asarray(
    obj: Any,
    *,
    dtype: Any = None,
    device: Any = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """`as_tensor`, which also takes a storage or a buffer as elements of `dtype`."""
    kind = dtype or retape.get_default_dtype()
    if isinstance(obj, UntypedStorage):  # a copy, so that any dtype can view it
        obj = obj._bytes.clone().view(kind)
    elif isinstance(obj, bytes | bytearray | memoryview):
        obj = frombuffer(obj, dtype=kind)
    x = retape.as_tensor(obj, dtype=dtype, device=device)
    x = x.clone() if copy else x
    if requires_grad is None or requires_grad == x.requires_grad:
        return x
    return x.detach().requires_grad_(requires_grad)
