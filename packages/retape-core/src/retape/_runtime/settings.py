"""Limits that the environment sets."""

import os


def megabytes(name: str) -> int | None:
    """The variable's value in bytes, if it is set."""
    setting = os.environ.get(name, "")
    if setting and not setting.isdecimal():
        raise ValueError(f"{name}={setting!r} is not a size; use a whole number of MiB")
    return int(setting) << 20 if setting else None
