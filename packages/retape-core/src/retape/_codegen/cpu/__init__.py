"""Scalar programs as SIMD loops."""
