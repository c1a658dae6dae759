"""Functions for neural networks."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from retape._exported.functional import *
