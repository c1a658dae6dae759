"""Safetensors files: writing one atomically, and saying why one cannot be read."""

from __future__ import annotations

import contextlib
import errno
import io
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from numpy.typing import NDArray

File = str | os.PathLike[str] | IO[bytes]

_LARGEST_HEADER = 100_000_000  # that safetensors reads
_DRAFT, _ABANDONED_AFTER = ".retape-partial-", 3600  # seconds
_PICKLE = (
    "a pickle, as PyTorch saves them, and loading one could run code. Convert it where PyTorch is "
    "installed: safetensors.torch.save_file(torch.load(old, weights_only=True), new) for a "
    "state_dict; docs/data.md has nested checkpoints"
)
_STRANGERS = {
    rb"PK\x03\x04.{26}[^/]*\.npy": "a NumPy archive; read it with numpy.load",
    rb"\x93NUMPY": "a NumPy array; read it with numpy.load",
    rb"PK\x03\x04": f"a zip archive, probably with {_PICKLE}",
    rb"\x80[\x02-\x05]": _PICKLE,
    rb"\x1f\x8b": "compressed with gzip; unpack it first",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"": "not a checkpoint; expected a file from retape.save, or any safetensors file",
}


class Entry(NamedTuple):
    """Row-major, little-endian `values`, and their type's name, which may be "bfloat16"."""

    kind: str
    values: NDArray[Any]


def is_path(name: str, file: File, method: str) -> bool:
    if isinstance(file, str | os.PathLike):
        return True
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(
            f"{name}: expected a path or a file opened in binary mode, got {type(file).__name__}; "
            "raw bytes go in io.BytesIO"
        )
    return False


def write(file: Any, entries: dict[str, Entry], metadata: dict[str, str]) -> None:
    import safetensors

    outline = {name: (entry.values.shape, " " * 80) for name, entry in entries.items()}
    if (size := len(json.dumps([metadata, outline]))) > _LARGEST_HEADER:
        raise ValueError(
            f"save: the plain values take {size // 10**6} MB, and a file has room for "
            f"{_LARGEST_HEADER // 10**6}; turn long lists into tensors"
        )
    specs = {
        name: safetensors.TensorSpec(
            dtype=kind, shape=values.shape, data_ptr=values.ctypes.data, data_len=values.nbytes
        )
        for name, (kind, values) in entries.items()
    }
    if not is_path("save", file, "write"):
        _write_all(file, safetensors.serialize(specs, metadata))
    elif os.path.exists(file) and not os.path.isfile(file):  # a device or a pipe must stay one
        with open(file, "wb") as stream:
            _write_all(stream, safetensors.serialize(specs, metadata))
    else:
        with _replacing(file) as draft:
            try:
                safetensors.serialize_file(specs, draft, metadata)
            except safetensors.SafetensorError as error:
                code = int(found[1]) if (found := re.search(r"os error (\d+)", str(error))) else 0
                raise OSError(
                    code or errno.EIO, os.strerror(code) if code else str(error)
                ) from None


def _write_all(stream: Any, content: bytes) -> None:
    written = stream.write(content)
    while isinstance(stream, io.RawIOBase) and written < len(content):  # it may take only a part
        written += stream.write(memoryview(content)[written:])
    if hasattr(stream, "flush"):
        stream.flush()


@contextlib.contextmanager
def _replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A draft that takes the place of `path` once it is whole and on the disk."""
    target = Path(os.path.realpath(path))  # a link keeps pointing at the checkpoint
    try:
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        _remove_abandoned_drafts(target.parent)
        with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=target.parent) as folder:
            (draft := Path(folder, "draft")).touch()
            mode = (target if target.exists() else draft).stat().st_mode
            yield draft
            _flush(draft)
            draft.chmod(mode)
            draft.replace(target)
    except OSError as error:
        remedy = (
            "create its folder" if error.errno == errno.ENOENT else "any earlier file is intact"
        )
        message = f"save: cannot write {os.fspath(path)!r}: {error.strerror}; {remedy}"
        raise OSError(error.errno, message) from None
    with contextlib.suppress(OSError):  # some file systems cannot do this for a folder
        _flush(target.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove_abandoned_drafts(folder: Path) -> None:
    """Those of killed processes. A recent one may be another process's work in progress."""
    for draft in folder.glob(f"{_DRAFT}*"):
        with contextlib.suppress(OSError):
            touched = max(path.stat().st_mtime for path in (draft, *draft.iterdir()))
            if time.time() - touched > _ABANDONED_AFTER:
                shutil.rmtree(draft)


def damaged(label: str, detail: object) -> RuntimeError:
    return RuntimeError(
        f"load: {label} is damaged ({detail}); copy it again, or use an earlier one"
    )


class Reader:
    """Reads the header at once, and stops at the file's last byte, so that files can be chained."""

    def __init__(self, stream: IO[bytes], label: str) -> None:
        self._stream, self._label, self._content = stream, label, io.BytesIO()
        self._read_to(9)
        start = self._content.getvalue()
        length = int.from_bytes(start[:8], "little")
        if length > _LARGEST_HEADER or start[8:] not in (b"{", b""):
            self._read_to(256)
            head = self._content.getvalue()
            what = next(v for k, v in _STRANGERS.items() if re.match(k, head, re.DOTALL))
            raise RuntimeError(f"load: {label} is {what}")
        self._require(8 + length)
        try:
            header = json.loads(self._content.getvalue()[8:])
            self.metadata: dict[str, str] = dict(header.pop("__metadata__", None) or {})
            self._ends = {name: int(entry["data_offsets"][1]) for name, entry in header.items()}
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
            raise damaged(label, f"its header is unreadable: {error}") from None

    def entries(self) -> dict[str, dict[str, Any]]:
        """Each entry's "dtype", "shape" and "data", by name."""
        import safetensors

        deserialize: Any = safetensors.deserialize  # its stub has no types
        self._require(self._content.tell() + max(self._ends.values(), default=0))
        try:
            with self._content:
                found = dict(deserialize(self._content.getvalue()))
        except safetensors.SafetensorError as error:
            raise damaged(self._label, error) from None
        return {name: found[name] for name in self._ends}

    def _read_to(self, end: int) -> None:
        # In pieces, since a damaged header may claim any length.
        while piece := self._stream.read(min(max(end - self._content.tell(), 0), 1 << 24)):
            self._content.write(piece)

    def _require(self, end: int) -> None:
        self._read_to(end)
        if (size := self._content.tell()) < end:
            remedy = "copy or download it again, or use an earlier one"
            raise RuntimeError(
                f"load: {self._label} is truncated: it has {size:,} of at least {end:,} bytes; "
                + (remedy if size else f"seek(0) a file object, or else {remedy}")
            )
