"""The map and reduce kernels, whose work on each element is a scalar program."""

from retape._codegen.cuda.mapping import launch_map
from retape._codegen.cuda.reducing import launch_reduce
from retape._codegen.cuda.thread_groups import pieces

__all__ = ["launch_map", "launch_reduce", "pieces"]
