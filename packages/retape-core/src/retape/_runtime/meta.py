"""The "meta" device, whose tensors have shapes and dtypes, but no memory and no values."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from retape._runtime.memory import Storage

if TYPE_CHECKING:
    from retape._runtime.device import device


def skip(*arguments: Any, **attributes: Any) -> None:
    """Every op's planner and kernel here."""


def _allocate() -> Storage:
    storage = Storage()
    storage.address, storage.owner, storage.version = 0, object(), 0
    return storage


class _MetaBackend:
    """As much of a backend as eager calls need. No call on this device is deferred."""

    upload = synchronize = staticmethod(skip)

    def __init__(self, place: device) -> None:
        self.device = place

    def supplier(self, nbytes: int) -> Callable[[], Storage]:
        return _allocate

    def link(self, plan: object) -> Callable[..., None]:
        return skip

    def download(self, *arguments: Any) -> NoReturn:
        raise NotImplementedError(
            "a tensor on the meta device has no values to read or copy; use Module.to_empty, or "
            "load_state_dict with assign=True"
        )


open_backend = _MetaBackend
