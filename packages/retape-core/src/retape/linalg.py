"""Linear algebra. Plugins provide its functions."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from retape._exported.linalg import *
