"""`torch.save`, which writes what PyTorch reads: a zip archive of a pickle and its storages."""

from __future__ import annotations

import collections
import io
import pickle
import struct
import sys
import zipfile
from typing import IO, Any, NamedTuple

import numpy as np

import retape
from retape import Tensor, nn
from retape._api.functions.conversion import attached
from retape._checkpoints import atomic, container
from retape._core import host
from retape._core.tensor import place_of
from retape._runtime import layout
from retape_torch._files.values import STORAGE_NAMES

_ALIGNMENT = 64  # of records, which PyTorch may map into memory
_HEADER_BYTES = 30 + 20 + 4  # a record's own, that of its 64-bit sizes, and the padding's


class _Name(NamedTuple):
    """Is pickled as a global of PyTorch's, which need not exist here."""

    module: str
    name: str

    def __call__(self) -> None:
        """A pickler reduces only to what can be called."""


class _Storage(NamedTuple):
    key: str
    tensor: Tensor


_TYPES: dict[Any, _Name] = {
    Tensor: _Name("torch", "Tensor"),
    nn.Parameter: _Name("torch.nn.parameter", "Parameter"),
    nn.Buffer: _Name("torch", "Tensor"),
    retape.Size: _Name("torch", "Size"),
    retape.device: _Name("torch", "device"),
}


def _name_of(value: Any) -> _Name | None:
    if isinstance(value, retape.dtype | retape.memory_format):
        return _Name("torch", str(value).rpartition(".")[2])
    if isinstance(value, type) and value in _TYPES:
        return _TYPES[value]
    if callable(value) and isinstance(name := getattr(value, "__name__", None), str):
        for home in "retape.nn", "retape.nn.functional", "retape_vision.models":
            if getattr(sys.modules.get(home), "__dict__", {}).get(name) is value:
                return _Name(home.replace("_", "").replace("retape", "torch"), name)
    return value if isinstance(value, _Name) else None


class _Pickler(pickle._Pickler):
    """The pickler written in Python, since the other checks that each global can be imported."""

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream, 2)
        self.storages: dict[Any, _Storage] = {}

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        if name := _name_of(obj):
            self.write(pickle.GLOBAL + f"{name.module}\n{name.name}\n".encode())  # type: ignore[attr-defined]
        else:
            super().save(obj, save_persistent_id)  # type: ignore[misc]

    def persistent_id(self, obj: Any) -> Any:
        if not isinstance(obj, _Storage):
            return None
        key, x = obj
        kind = _Name("torch", f"{STORAGE_NAMES[x.dtype.name]}Storage")
        return "storage", kind, key, str(x.device), x.numel()

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, retape.device):
            return retape.device, (str(obj),)
        if isinstance(obj, retape.Size):
            return retape.Size, (tuple(obj),)
        return self._reduce_tensor(obj) if isinstance(obj, Tensor) else NotImplemented

    def _reduce_tensor(self, x: Tensor) -> Any:
        hooks: dict[Any, Any] = collections.OrderedDict()
        state = attached(x)
        if isinstance(x, nn.Parameter):
            make = _Name("torch._utils", "_rebuild_parameter" + "_with_state" * bool(state))
            return make, (x.detach(), x.requires_grad, hooks, *[state] * bool(state))
        storage = self.storages.setdefault(place_of(x), _Storage(str(len(self.storages)), x))
        strides = layout.dense_strides(x.shape, x._spec.order)
        make = _Name("torch._utils", "_rebuild_tensor_v2")
        arguments = storage, 0, tuple(x.shape), strides, x.requires_grad, hooks
        if type(x) in (Tensor, nn.Buffer) and not state:
            return make, arguments
        return _Name("torch._tensor", "_rebuild_from_type_v2"), (make, type(x), arguments, state)


def _add(archive: zipfile.ZipFile, name: str, contents: Any) -> None:
    record, stream = zipfile.ZipInfo(f"archive/{name}"), archive.fp
    padding = -(stream.tell() + _HEADER_BYTES + len(record.filename)) % _ALIGNMENT  # type: ignore[union-attr]
    record.extra = struct.pack("<2sH", b"FB", padding) + bytes(padding)
    with archive.open(record, "w", force_zip64=True) as file:
        file.write(contents)


def save(
    obj: Any,
    f: container.File,
    pickle_module: Any = pickle,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Write to a path, atomically, or to a binary file. The other arguments change nothing."""
    is_path, pickled = container.is_path("save", f, "write"), io.BytesIO()
    (pickler := _Pickler(pickled)).dump(obj)

    def write(stream: IO[bytes]) -> None:
        with zipfile.ZipFile(stream, "w") as archive:
            _add(archive, "data.pkl", pickled.getbuffer())
            _add(archive, "byteorder", sys.byteorder.encode())
            for key, x in pickler.storages.values():
                values = host.as_array(x, briefly=True).transpose(x._spec.order)
                _add(
                    archive, f"data/{key}", np.ascontiguousarray(values).reshape(-1).view(np.uint8)
                )
            _add(archive, "version", b"3\n")

    target: Any = f
    atomic.replace(target, write) if is_path else write(target)
