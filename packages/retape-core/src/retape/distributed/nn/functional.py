"""Collectives that return their result, and can be differentiated to any order."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from retape._exported.collectives import *
