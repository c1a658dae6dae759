"""The RETAPE_DEBUG dial."""

import os
import sys

COMPILES, TIMINGS, SOURCE = 1, 2, 3

_setting = os.environ.get("RETAPE_DEBUG") or "0"
if not _setting.isdecimal():
    raise ValueError(f"RETAPE_DEBUG={_setting!r} is not a level; use 0, 1, 2 or 3")
LEVEL = int(_setting)


def log(level: int, message: str) -> None:
    if level <= LEVEL:
        print(f"[retape] {message}", file=sys.stderr)
