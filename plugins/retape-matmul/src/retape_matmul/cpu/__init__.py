"""The contraction on a CPU: `planning` cuts it into tasks, which `kernel` does with `simd`."""

from retape_matmul.cpu.planning import plan_tiled
from retape_matmul.cpu.sliding import plan_sliding

__all__ = ["plan_sliding", "plan_tiled"]
