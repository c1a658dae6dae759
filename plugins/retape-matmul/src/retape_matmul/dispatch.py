"""Chooses the kernels for a contraction."""

import dataclasses
import itertools
from typing import Any

import retape
from retape.plugin import Epilogue, Plan, Scalar, import_lazily
from retape.plugin import scalar as s
from retape_matmul.contraction import Contraction, plan_as_reduction


def contract(plan: Plan, problem: Contraction, *, tf32: bool = False, tune: bool = False) -> None:
    """Plan a contraction.

    On a GPU, `tf32` allows tensor cores to round float32 operands to 10 bits, and `tune` chooses
    the tiles by timing them.
    """
    batches, m, n, k = problem.sizes
    if batches * m * n == 0:
        return
    if problem.out.dtype.is_complex and k > 1 and min(m, n) > 1:
        _plan_by_parts(plan, problem, tf32)
        return
    narrow = plan.loops_only or k <= 1 or min(m, n) == 1 or (batches > 1 and m * n <= 16)
    floating = problem.out.dtype.is_floating_point
    flat = problem if m == 1 else problem.transposed()
    slides = flat.sizes[1] == 1 and k > 1 and flat.b.numel > flat.b.extent
    is_half = floating and problem.out.dtype.itemsize == 2
    if is_half and plan.device_type == "cpu" and (slides or not narrow):
        _plan_in_float32(plan, problem)
    elif slides and floating and plan.device_type == "cpu":
        import_lazily("retape_matmul.cpu").plan_sliding(plan, flat)
    elif narrow or not floating:
        plan_as_reduction(plan, problem)
    elif plan.device_type == "cpu":
        import_lazily("retape_matmul.cpu").plan_tiled(plan, problem)
    else:
        import_lazily("retape_matmul.cuda").plan_tiled(plan, problem, tf32, tune)


def _plan_in_float32(plan: Plan, problem: Contraction) -> None:
    """A CPU's tiles keep their partial sums in the output, where half precision would not do."""
    epilogue, out = problem.epilogue, problem.out
    sums = plan.scratch(out.shape, retape.float32, order=out.order)
    contract(plan, dataclasses.replace(problem.widened(plan), epilogue=Epilogue.storing(sums)))
    plan.map(epilogue.function, [sums, *epilogue.operands], epilogue.outputs)


def _plan_by_parts(plan: Plan, problem: Contraction, tf32: bool) -> None:
    """A complex product is four real ones."""
    epilogue, out = problem.epilogue, problem.out
    terms = [plan.scratch(out.shape, out.dtype.to_real()) for _ in range(4)]
    for (a, b), term in zip(itertools.product(problem.a.parts, problem.b.parts), terms):
        real = dataclasses.replace(problem, a=a, b=b, epilogue=Epilogue.storing(term))
        contract(plan, real, tf32=tf32)

    def combine(rr: Scalar, ri: Scalar, ir: Scalar, ii: Scalar, *operands: Scalar) -> Any:
        return epilogue.function(s.complex(rr - ii, ri + ir), *operands)

    plan.map(combine, [*terms, *epilogue.operands], epilogue.outputs)
