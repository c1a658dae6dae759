"""The functions and methods that the core itself exports."""

from retape._api.functions import (
    complexes,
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
    complexes,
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
