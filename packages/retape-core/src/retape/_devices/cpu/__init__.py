"""The CPU: kernels are serial functions of a range, which one native runner spreads over threads."""
