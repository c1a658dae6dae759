"""Reads the files of `torch.save`: zip archives, and the bare pickles from before PyTorch 1.6."""

from __future__ import annotations

import io
import os
import zipfile
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from retape._core import host
from retape._core.tensor import Tensor, allocate
from retape._runtime import dtypes
from retape._runtime.device import CPU
from retape._runtime.spec import Spec
from retape_torch._files.unpickling import RefusedError, expect, unpickle
from retape_torch._files.values import Storage, StorageType, TorchPolicy

_Place = Callable[[Tensor, str], Tensor]
_PIECE_BYTES, _LONGEST_PICKLE = 1 << 20, 1 << 31


class _Reader:
    """Each storage is made once, and is then moved by `place`."""

    def __init__(self, stream: IO[bytes], place: _Place, *, modules: bool) -> None:
        self._stream, self._place = stream, place
        self._policy = TorchPolicy(self._storage, modules=modules)
        self._storages: dict[str, Tensor] = {}
        start = stream.tell()
        self._size = stream.seek(0, os.SEEK_END) - start
        stream.seek(start)

    def read(self) -> Any:
        value = self._read()
        self._policy.check_built()
        return value

    def _read(self) -> Any:
        raise NotImplementedError

    def _new_storage(self, key: str, kind: dtypes.dtype, count: int) -> Tensor:
        raise NotImplementedError

    def _when_filled(self, action: Callable[[], object]) -> None:
        action()

    def _storage(self, identity: list[Any]) -> Storage:
        kind, key, location, count, window = (*identity, None)[:5]
        kind, key = expect(kind, StorageType).dtype, str(expect(key, str | int))
        if (count := expect(count, int)) < 0:
            raise ValueError(f"the storage {key} has {count} elements")
        if key not in self._storages or not count:
            made = self._new_storage(key, kind, count)
            self._storages[key] = self._place(made, expect(location, str)).detach().contiguous()
        flat = self._storages[key]
        if flat.dtype is not kind or flat.shape != (count,):
            raise ValueError(f"the storage {key} has two types or sizes")
        if window is not None:
            _, start, length = window
            flat = flat.narrow(0, expect(start, int), expect(length, int))
        return Storage(flat, self._when_filled)


def _blank(kind: dtypes.dtype, count: int) -> Tensor:
    return allocate(Spec((count,), (1,), kind, CPU))


def _filled(stream: IO[bytes], flat: Tensor, *, big_endian: bool = False) -> Tensor:
    values = host.as_array(flat, briefly=True)
    raw = values.view(np.uint8)
    for start in range(0, len(raw), _PIECE_BYTES):
        piece = raw[start : start + _PIECE_BYTES]
        if len(data := stream.read(len(piece))) < len(piece):
            raise ValueError("it ends inside a tensor")
        piece[:] = np.frombuffer(data, np.uint8)
    if big_endian:
        values.byteswap(inplace=True)
    if flat.dtype is dtypes.bool:
        np.minimum(raw, 1, out=raw)
    return flat


class ZipReader(_Reader):
    def _read(self) -> Any:
        with zipfile.ZipFile(self._stream) as self._archive:
            entries = self._archive.infolist()
            self._records = {x.filename.partition("/")[2]: x for x in entries}
            if "constants.pkl" in self._records:
                raise RefusedError("a TorchScript program; save its state_dict with PyTorch")
            if "data.pkl" not in self._records:
                raise RefusedError("no checkpoint, but other zipped files; unpack it first")
            if sum(x.compress_size for x in entries) > self._size:
                raise ValueError("its records overlap")
            if {x.compress_type for x in entries} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
                raise ValueError("it is compressed in a way that PyTorch does not read")
            self._big_endian = "byteorder" in self._records and self._whole("byteorder") == b"big"
            return unpickle(io.BytesIO(self._whole("data.pkl")), self._policy)

    def _open(self, name: str, least: int, most: int) -> IO[bytes]:
        """zipfile gives no more than a record declares, and checks its CRC at the end."""
        record = self._records[name]
        # Deflate shrinks nothing by more than this, so a false size allocates little.
        if not least <= record.file_size <= min(most, 1032 * record.compress_size):
            raise ValueError(f"its record {name} has the wrong size, {record.file_size} bytes")
        return self._archive.open(record)

    def _whole(self, name: str) -> bytes:
        with self._open(name, 0, _LONGEST_PICKLE) as record:
            return record.read(self._records[name].file_size)

    def _new_storage(self, key: str, kind: dtypes.dtype, count: int) -> Tensor:
        with self._open(f"data/{key}", count * kind.itemsize, count * kind.itemsize) as record:
            return _filled(record, _blank(kind, count), big_endian=self._big_endian)


class _Bounded:
    """A stream that a false length cannot make allocate more than the file's size."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        self._stream, self._size, self.readline = stream, size, stream.readline

    def read(self, count: int) -> bytes:
        return self._stream.read(min(count, self._size))


class LegacyReader(_Reader):
    """Five pickles, and then the storages. So tensors are made first, and filled at the end."""

    def _read(self) -> Any:
        self._room, self._waiting = self._size, list[Callable[[], object]]()
        bounded: Any = _Bounded(self._stream, self._size)
        *_, value, keys = (unpickle(bounded, self._policy) for _ in range(5))
        if sorted(keys := [str(expect(x, str | int)) for x in keys]) != sorted(self._storages):
            raise ValueError("it does not hold the storages that its tensors need")
        for flat in map(self._storages.__getitem__, keys):
            if int.from_bytes(self._stream.read(8), "little") != len(flat):
                raise ValueError("a storage has another size than its tensors expect")
            if flat.is_cpu:
                _filled(self._stream, flat)
            else:
                flat.copy_(_filled(self._stream, _blank(flat.dtype, len(flat))))
        for action in self._waiting:
            action()
        return value

    def _when_filled(self, action: Callable[[], object]) -> None:
        self._waiting.append(action)

    def _new_storage(self, key: str, kind: dtypes.dtype, count: int) -> Tensor:
        self._room -= count * kind.itemsize
        if self._room < 0:
            raise ValueError("its tensors are larger than it is")
        host.as_array(flat := _blank(kind, count), briefly=True).fill(0)
        return flat
