"""Collectives between the processes of a job. The plugin retape-collectives provides them."""

from typing import TYPE_CHECKING

from retape.distributed import nn as nn

if TYPE_CHECKING:
    from retape._exported.distributed import *
    from retape._exported.distributed import _agree as _agree
    from retape._exported.distributed import _average_all as _average_all
    from retape._exported.distributed import _broadcast_all as _broadcast_all
