"""The functions and methods that the core itself exports."""

from retape._api.functions import (
    conversion,
    creation,
    defaults,
    diagonals,
    exchange,
    legacy,
    printing,
    reading,
    resources,
    views,
    windows,
)

MODULES = (
    conversion,
    creation,
    defaults,
    diagonals,
    exchange,
    legacy,
    printing,
    reading,
    resources,
    views,
    windows,
)
