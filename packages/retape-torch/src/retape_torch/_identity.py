"""What libraries look at to tell that they have PyTorch: its version, and its types' names."""

from __future__ import annotations

import importlib.metadata
import operator
import pkgutil
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import retape

FOLLOWED = "2.13.0"  # the release of PyTorch whose behaviour retape has


def _release(version: Any) -> tuple[int, ...]:
    text = ".".join(map(str, version)) if isinstance(version, tuple) else str(version)
    numbers = re.match(r"v?([\d.]*)", text)[1]  # type: ignore[index]
    return tuple(map(int, [*filter(None, numbers.split(".")), "0", "0", "0"][:3]))


def _comparison(compare: Callable[[Any, Any], bool]) -> Any:
    return lambda self, other: compare(_release(self), _release(other))


class Version(str):
    """A string that compares as a version does, with other strings and with tuples."""

    __slots__ = ()
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __hash__ = str.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


VERSION = Version(f"{FOLLOWED}+retape.{retape.__version__}")
VERSIONS = {"torch": VERSION, "torchvision": Version(f"0.28.0+retape.{retape.__version__}")}


class Distribution(importlib.metadata.Distribution):
    """The package metadata of `torch` or `torchvision`."""

    def __init__(self, package: str) -> None:
        self._package = package

    def read_text(self, filename: str) -> str | None:
        metadata = (
            f"Metadata-Version: 2.1\nName: {self._package}\nVersion: {VERSIONS[self._package]}\n"
        )
        return metadata if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / "_aliases" / path


class _OwnName:
    """Is pickled as one of our types, under the name that it has without the launcher."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self._name,)


def rename_types() -> None:
    """Make tensors' types, dtypes, sizes and memory formats read as PyTorch's."""
    tensor: Any = retape.Tensor
    own = {kind: _OwnName(f"{kind.__module__}:{kind.__name__}") for kind in _TENSOR_TYPES}
    reduce = tensor.__reduce_ex__

    def reduce_with_own_name(self: Any, protocol: int) -> tuple[Any, ...]:
        rebuild, (kind, *contents), attached = reduce(self, protocol)
        return rebuild, (own.get(kind, kind), *contents), attached

    tensor.__reduce_ex__ = reduce_with_own_name
    for kind in _TENSOR_TYPES:
        kind.__module__ = kind.__module__.replace("retape", "torch")
    printed: Any
    for printed in retape.dtype, retape.Size, retape.memory_format:
        printed.__repr__ = printed.__str__ = _renamed(printed.__repr__)


_TENSOR_TYPES = retape.Tensor, retape.nn.Parameter, retape.nn.Buffer


def _renamed(text_of: Callable[[Any], str]) -> Callable[[Any], str]:
    return lambda self: text_of(self).replace("retape.", "torch.")
