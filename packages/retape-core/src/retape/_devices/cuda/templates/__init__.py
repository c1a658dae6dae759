"""The map and reduce kernels, whose work on each element is a scalar program."""

from retape._devices.cuda.templates.mapping import launch_map
from retape._devices.cuda.templates.reducing import launch_reduce
from retape._devices.cuda.templates.teams import pieces

__all__ = ["launch_map", "launch_reduce", "pieces"]
