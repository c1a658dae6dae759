"""Safetensors files with a checksum, and why one cannot be read.

Values move in small pieces, so that neither direction needs a second copy of them.
"""

from __future__ import annotations

import io
import json
import math
import os
import re
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from retape._checkpoints import atomic

File = str | os.PathLike[str] | IO[bytes]

DOCUMENT, CHECKSUM = "retape", "retape.crc32"  # keys of the metadata
CODES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "complex64": "C64",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}
_KINDS = {code: kind for kind, code in CODES.items()}
_LARGEST_HEADER = 100_000_000  # that safetensors reads
_PIECE_BYTES = 1 << 18
_PICKLE = "a pickle; only those of torch.save are read, from a file that can seek"
_STRANGERS = {
    rb"PK\x03\x04.{26}[^/]*\.npy": "a NumPy archive; read it with numpy.load",
    rb"\x93NUMPY": "a NumPy array; read it with numpy.load",
    rb"PK\x03\x04": "a zip archive, which is read only from a file that can seek; use io.BytesIO",
    rb"\x80[\x02-\x05]": _PICKLE,
    rb"\x1f\x8b": "compressed with gzip; unpack it first",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"": "not a checkpoint; expected a file from retape.save, torch.save, or any safetensors file",
}


class Entry(NamedTuple):
    """An array in a file. `kind` is NumPy's name for its type, or "bfloat16"."""

    name: str
    kind: str
    shape: tuple[int, ...]

    @property
    def stored_as(self) -> np.dtype[Any]:
        return np.dtype(self.kind.replace("bfloat16", "uint16"))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.stored_as.itemsize

    @property
    def title(self) -> str:
        """What its CRC covers ahead of its bytes."""
        return f"{self.name} {CODES[self.kind]} {list(self.shape)}"


Sources = dict[Entry, Callable[[], NDArray[Any]]]
"""Each entry's values, which are fetched from their device only when their turn comes."""


def _crc(text: str) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"))


def _checksum(document: str, crcs: list[int]) -> str:
    """A sum, so that it still holds after another tool has put the entries in another order."""
    return f"{(_crc(document) + sum(crcs)) % 2**32:08x}"


def _pieces(values: NDArray[Any], access: Literal["readonly", "writeonly"]) -> Iterator[Any]:
    """The elements of any array, row-major and little-endian."""
    with np.nditer(
        values,
        ["buffered", "external_loop", "zerosize_ok"],
        [access],
        values.dtype.newbyteorder("<"),
        order="C",
        buffersize=_PIECE_BYTES // values.itemsize,
    ) as pieces:
        yield from pieces


def is_path(name: str, file: File, method: str) -> bool:
    if isinstance(file, str | os.PathLike):
        return True
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(
            f"{name}: expected a path or a file opened in binary mode, got {type(file).__name__}; "
            "raw bytes go in io.BytesIO"
        )
    return False


# Writing


def write(file: Any, sources: Sources, document: str) -> None:
    # The widest types come first, so that every entry is aligned.
    sources = dict(sorted(sources.items(), key=lambda item: -item[0].stored_as.itemsize))
    blank = _header(sources, document, "0" * 8)

    def write_draft(draft: IO[bytes]) -> None:
        draft.write(blank)
        checksum = _write_values(draft.write, sources, document)
        draft.seek(0)
        draft.write(_header(sources, document, checksum))

    if not is_path("save", file, "write"):
        _write_in_order(file, sources, document)
    elif os.path.exists(file) and not os.path.isfile(file):  # a device or a pipe must stay one
        with open(file, "wb") as stream:
            _write_in_order(stream, sources, document)
    else:
        atomic.replace(file, write_draft)


def _header(sources: Sources, document: str, checksum: str) -> bytes:
    fields: dict[str, Any] = {"__metadata__": {DOCUMENT: document, CHECKSUM: checksum}}
    end = 0
    for entry in sources:
        start, end = end, end + entry.nbytes
        field = {"dtype": CODES[entry.kind], "shape": entry.shape, "data_offsets": (start, end)}
        fields[entry.name] = field
    text = json.dumps(fields, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _LARGEST_HEADER:
        raise ValueError(
            f"save: the plain values take {len(text) // 10**6} MB, and a file has room for "
            f"{_LARGEST_HEADER // 10**6}; turn long lists into tensors"
        )
    return len(text).to_bytes(8, "little") + text


def _write_values(put: Callable[[bytes], object], sources: Sources, document: str) -> str:
    """Gives the checksum of what was `put`, even if another thread is changing the values."""
    crcs = []
    for entry, fetch in sources.items():
        crc = _crc(entry.title)
        for piece in _pieces(fetch(), "readonly"):
            put(content := piece.tobytes())
            crc = zlib.crc32(content, crc)
        crcs.append(crc)
    return _checksum(document, crcs)


def _write_in_order(stream: Any, sources: Sources, document: str) -> None:
    """A stream may not let us return to the header, so a first pass finds the checksum."""
    checksum = _write_values(lambda content: None, sources, document)
    _write_all(stream, _header(sources, document, checksum))
    if _write_values(lambda content: _write_all(stream, content), sources, document) != checksum:
        raise RuntimeError(
            "save: a tensor changed while it was being written, so the stream will not load; save "
            "a copy.deepcopy() of the state, or save to a path"
        )
    if hasattr(stream, "flush"):
        stream.flush()


def _write_all(stream: Any, content: bytes) -> None:
    written = stream.write(content)
    while isinstance(stream, io.RawIOBase) and written < len(content):  # it may take only a part
        written += stream.write(memoryview(content)[written:])


# Reading


def damaged(label: str, detail: object) -> RuntimeError:
    return RuntimeError(
        f"load: {label} is damaged ({detail}); copy it again, or use an earlier one"
    )


def unsupported(label: str, name: str, kind: str) -> NotImplementedError:
    return NotImplementedError(
        f"load: {label} cannot be read: {name!r} is of type {kind}, which retape lacks; have the "
        "tool that wrote it use another, such as float32 or int64"
    )


class Reader:
    """Reads the header at once, and stops at the file's last byte, so that files can be chained."""

    def __init__(self, stream: IO[bytes], label: str) -> None:
        self._stream, self._label = stream, label
        self._position, self._end = 0, 8
        start = self._read_up_to(9)
        length = int.from_bytes(start[:8], "little")
        if length > _LARGEST_HEADER or start[8:] not in (b"{", b""):
            head = start + self._read_up_to(256)
            what = next(v for k, v in _STRANGERS.items() if re.match(k, head, re.DOTALL))
            raise RuntimeError(f"load: {label} is {what}")
        self._end += length
        text = start[8:] + self._read(self._end - self._position)
        try:
            fields = json.loads(text)
            metadata = dict(fields.pop("__metadata__", None) or {})
            self.document: str | None = metadata.get(DOCUMENT)
            self.checksum: str | None = metadata.get(CHECKSUM)
            self._fields: dict[str, Any] = fields
        except (ValueError, TypeError, RecursionError) as error:
            raise damaged(label, f"its header is unreadable: {error}") from None

    def entries(self) -> list[Entry]:
        """In the order of the header."""
        try:
            return [self._entry(name, **field) for name, field in self._fields.items()]
        except (ValueError, TypeError) as error:
            raise damaged(self._label, f"its header is unreadable: {error}") from None

    def _entry(
        self, name: str, dtype: str, shape: list[int], data_offsets: list[int], **others: object
    ) -> Entry:
        if dtype not in _KINDS:
            raise unsupported(self._label, name, dtype)
        entry, (start, end) = Entry(name, _KINDS[dtype], tuple(shape)), data_offsets
        counts = all(type(n) is int and n >= 0 for n in (*shape, start, end))
        if not counts or end - start != entry.nbytes:
            raise ValueError(f"{entry.title} does not fit bytes {start} to {end}")
        return entry

    def read_values(self, allocate: Callable[[Entry], NDArray[Any]]) -> None:
        """Fill the array that `allocate` gives for each entry, and check the checksum."""
        entries = sorted(self.entries(), key=lambda x: self._fields[x.name]["data_offsets"])
        origin, crcs = self._end, []
        self._end += sum(entry.nbytes for entry in entries)
        for entry in entries:
            if origin + self._fields[entry.name]["data_offsets"][0] != self._position:
                raise damaged(self._label, f"{entry.name!r} does not follow the entry before it")
            crc = _crc(entry.title)
            for piece in _pieces(allocate(entry), "writeonly"):
                piece[...] = np.frombuffer(content := self._read(piece.nbytes), piece.dtype)
                crc = crc if self.checksum is None else zlib.crc32(content, crc)
            crcs.append(crc)
        if self.checksum not in (None, _checksum(self.document or "", crcs)):
            raise damaged(self._label, "its contents do not match its checksum")

    def _read_up_to(self, count: int) -> bytes:
        pieces = []  # since a damaged header may claim any length, and a pipe may give less
        while count > 0 and (piece := self._stream.read(min(count, _PIECE_BYTES))):
            pieces.append(piece)
            count, self._position = count - len(piece), self._position + len(piece)
        return b"".join(pieces)

    def _read(self, count: int) -> bytes:
        if len(content := self._read_up_to(count)) < count:
            remedy = "copy or download it again, or use an earlier one"
            raise RuntimeError(
                f"load: {self._label} is truncated: it has {self._position:,} of at least "
                f"{self._end:,} bytes; "
                + (remedy if self._position else f"seek(0) a file object, or else {remedy}")
            )
        return content
