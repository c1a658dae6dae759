"""From `@cuda.jit` functions to cubins.

Every use of numba-cuda is in this package: its internals, our intrinsics and the workarounds.
numba-cuda is in maintenance mode, and replacing it must touch nothing else.
"""
