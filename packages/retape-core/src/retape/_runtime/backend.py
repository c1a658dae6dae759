"""What a device must provide."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from retape._runtime.steps import Queue

if TYPE_CHECKING:
    from retape._codegen.loops import Cuts, Loop
    from retape._runtime.compilers import Job
    from retape._runtime.memory import Allocator, Storage
    from retape._runtime.plan import Plan


class Backend(Queue, Protocol):
    allocator: Allocator
    workers: int
    """Threads of a CPU, or multiprocessors of a GPU."""
    compilers: int
    """Processes that may compile a graph's kernels at once."""
    overlap: int
    """Over how many neighbouring kernels a replay may run independent ones side by side."""

    @property
    def traits(self) -> object:
        """All that a compiler's pass may know of the device."""

    def supplier(self, nbytes: int) -> Callable[[], Storage]:
        """A function that allocates `nbytes`."""

    def synchronize(self) -> None:
        """Wait for all launched work, and raise a fault that a kernel has reported."""

    def compilations(self, plan: Plan) -> list[Job]:
        """What `link_graph` would compile, in small steps."""

    def link(self, plan: Plan) -> Callable[..., None]:
        """Compile a plan into a thread-safe function of its operands' addresses.

        Its caller must first wait for the graph that runs in the background.
        """

    def link_graph(self, plan: Plan) -> Callable[..., None]:
        """`link`, for a long plan that will be run many times. Nothing runs after a fault."""

    def cuts(self, loop: Loop) -> Cuts:
        """How to cut this loop's reduction, for parallelism or accuracy.

        A short reduction must be one piece, since the pieces are combined by another loop.
        """

    def launch_loop(self, plan: Plan, loop: Loop) -> None:
        """Add to `plan` one launch of the map or reduce template."""
