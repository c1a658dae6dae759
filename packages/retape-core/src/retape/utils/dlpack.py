"""Sharing memory with other libraries."""

from retape._api.functions.exchange import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
