"""Chooses the kernels for a contraction."""

from retape.plugin import Plan, import_lazily
from retape_matmul.contraction import Contraction, plan_as_reduction


def contract(plan: Plan, problem: Contraction, *, tf32: bool = False) -> None:
    """Plan a contraction. `tf32` allows tensor cores to round float32 operands to 10 bits."""
    batches, m, n, k = problem.sizes
    if batches * m * n == 0:
        return
    narrow = k <= 1 or min(m, n) == 1 or (batches > 1 and m * n <= 16)
    floating = problem.out.dtype.is_floating_point
    flat = problem if m == 1 else problem.transposed()
    slides = flat.sizes[1] == 1 and k > 1 and flat.b.numel > flat.b.extent
    if slides and floating and plan.device_type == "cpu":
        import_lazily("retape_matmul.cpu").plan_sliding(plan, flat)
    elif narrow or not floating:
        plan_as_reduction(plan, problem)
    else:
        import_lazily(f"retape_matmul.{plan.device_type}").plan_tiled(plan, problem, tf32)
