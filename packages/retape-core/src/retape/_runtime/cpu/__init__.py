"""The CPU: kernels are serial functions of a range, which a native runner spreads over threads."""
