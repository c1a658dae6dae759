"""The emulated multiprocessor: one record that kernels, the runtime and Python all address."""

from __future__ import annotations

import numpy as np

WARP, MOST_THREADS = 32, 1024
MOST_PARAMETERS = 1024
VECTOR_BYTES = 16
MOST_COPIES = 128  # of one thread, in flight
SHARED_BYTES = 1 << 18  # with room for gaps between arrays
STACK_WORDS = 8192 + 40  # not a power of two, so that the stacks spread over the cache

# What a thread waits for. The operations of a warp come last.
READY, EXIT, BARRIER, SYNCWARP, SHUFFLE, MMA, LDMATRIX = range(7)
MMA_BFLOAT16, MMA_FLOAT16, SHORT_MMA_FLOAT16 = range(7, 10)
# Kinds of access.
READ, WRITE, ATOMIC = range(3)
ANY_REGION = -1

BOUNDS, MISALIGNED, UNWRITTEN, RACE, IN_FLIGHT, DIVERGED, INACTIVE, OVERFLOW = range(1, 9)
FAULTS = {
    BOUNDS: "out-of-bounds access",
    MISALIGNED: "misaligned access",
    UNWRITTEN: "read of unwritten shared memory",
    RACE: "race on shared memory",
    IN_FLIGHT: "use of shared memory before its asynchronous copy was waited for",
    DIVERGED: "divergent synchronisation",
    INACTIVE: "shuffle from an inactive lane",
    OVERFLOW: f"more than {MOST_COPIES} asynchronous copies in flight",
}

# A request's integer and float operands, and its results, travel in `ints` and `floats`.
THREAD = np.dtype(
    [
        ("stack_pointer", "i8"),
        ("request", "i4"),
        ("site", "i4"),
        ("ints", "i4", 6),
        ("floats", "f4", 4),
        ("tid", "i4", 3),
        ("synced", "i4"),  # the clock at its last syncwarp
        ("landed", "i4"),  # how many of its copies have been waited for
        ("started", "i4"),
        ("groups", "i4"),
    ],
    align=True,
)
COPY = np.dtype([("offset", "u4"), ("size", "u4"), ("group", "i4")])
# The history of one cell of shared memory. Times are readings of the machine's clock.
CELL = np.dtype(
    [("writer", "i2"), ("reader", "i2"), ("written", "i4"), ("read", "i4"), ("atomic", "i4")]
)
# Which warp last read a whole vector of cells and when, as one number; and which of its threads.
VECTOR = np.dtype([("when", "i8"), ("reader", "i8")])
REGION = np.dtype([("start", "i8"), ("stop", "i8")])

MACHINE = np.dtype(
    [
        ("stack_pointer", "i8"),  # the scheduler's
        ("entry", "i8"),
        ("stacks", "i8"),
        ("shared", "i8"),
        ("nctaid", "i4", 3),
        ("ntid", "i4", 3),
        ("ctaid", "i4", 3),
        ("thread_count", "i4"),
        ("dynamic_bytes", "i4"),
        ("region_count", "i4"),
        ("cell_shift", "u4"),  # a cell is as small as the kernel's smallest shared access
        ("backwards", "i4"),
        ("running", "u4"),
        ("fault", "i4"),
        ("clock", "i4"),  # ticks at each barrier and syncwarp
        ("block_began", "i4"),
        ("last_barrier", "i4"),
        ("parameters", "i8", MOST_PARAMETERS),
        ("regions", REGION, 2 * MOST_PARAMETERS),
        ("matrices", "f4", 320),
        ("threads", THREAD, MOST_THREADS),
        ("copies", COPY, MOST_THREADS * MOST_COPIES),
        ("cells", CELL, SHARED_BYTES),
        ("vectors", VECTOR, SHARED_BYTES // VECTOR_BYTES),
    ],
    align=True,
)

# Saves the stack pointer at (%rdi) and resumes the one at (%rsi). Every register is declared
# clobbered, so the compiler saves the live ones; the 128 bytes skip the red zone.
SWITCH = (
    "sub $$128, %rsp; push %rbp; lea 1f(%rip), %rax; push %rax; mov %rsp, (%rdi); "
    "mov (%rsi), %rsp; pop %rax; jmp *%rax; 1: pop %rbp; add $$128, %rsp"
)
_CLOBBERED = [
    *("rax", "rbx", "rcx", "rdx", "memory", "flags"),
    *(f"r{number}" for number in range(8, 16)),
    *(f"xmm{number}" for number in range(32)),
    *(f"k{number}" for number in range(8)),
]
SWITCH_CONSTRAINTS = "={di},={si},0,1," + ",".join(f"~{{{name}}}" for name in _CLOBBERED)


def offset_of(record: np.dtype[np.void], field: str) -> int:
    assert record.fields is not None
    return record.fields[field][1]
