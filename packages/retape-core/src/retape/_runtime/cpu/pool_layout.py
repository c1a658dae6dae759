"""The layout of the memory that the thread pool shares with `runner`.

A table is rows of four words. The first holds the pool's address and the number of launches;
each other holds a kernel's address, the address of its words, a count and a grain.
"""

# Words of the shared state; those that different threads write are on different cache lines.
BUSY, THREADS, WANTED, ROW, BASES, CHUNKS, DONE = 0, 8, 9, 16, 17, 18, 24
# A job is a call of `lead` that waits for a thread to take it.
JOB, UNFINISHED, SLOTS = 32, 33, 40
# Words of each worker's slot. It sleeps by waiting for its wake-up lock.
UNCLAIMED, ASLEEP, WAKE_LOCK, POOL, NUMBER, SLOT_WORDS = 0, 8, 9, 10, 11, 16
# The bases that come before a plan's operands.
ABSOLUTE_BASE, FAULTS_BASE, FIRST_OPERAND_BASE = 0, 1, 2
