"""The contraction on a CPU: `planning` cuts it into tasks, which `kernel` does with `simd`."""

from retape_matmul.cpu.planning import plan_tiled

__all__ = ["plan_tiled"]
