"""Scalar functions as kernels: their IR, its derivatives, and the loops of each device."""
