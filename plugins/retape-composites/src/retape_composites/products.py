"""Products of vectors and matrices, with a term added."""

from __future__ import annotations

import retape
from retape import Tensor
from retape.plugin import Number, check_tensors, export
from retape_composites.elements import in_place, public


def _vector(name: str, x: Tensor) -> Tensor:
    check_tensors(name, x)
    if x.ndim != 1:
        raise RuntimeError(f"{name}: expected a vector, got shape {list(x.shape)}; flatten it")
    return x


@public
def addmv(
    input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * mv(mat, vec)`"""
    check_tensors("addmv", input)
    column = _vector("addmv", vec).unsqueeze(1)
    return retape.addmm(input.unsqueeze(-1), mat, column, beta=beta, alpha=alpha).flatten()


@public
def addr(
    input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`"""
    column, row = _vector("addr", vec1).unsqueeze(1), _vector("addr", vec2).unsqueeze(0)
    return retape.addmm(input, column, row, beta=beta, alpha=alpha)


@export("F", "retape")
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]`, for each `k`."""
    check_tensors("bilinear", input1, input2, weight)
    sizes = *input1.shape[-1:], *input2.shape[-1:]
    if input1.shape[:-1] != input2.shape[:-1] or weight.ndim != 3 or weight.shape[1:] != sizes:
        raise RuntimeError(
            f"bilinear: got shapes {[list(x.shape) for x in (input1, input2, weight)]}; pass "
            "(..., m), (..., n) and (outputs, m, n)"
        )
    product = retape.einsum("...i,kij,...j->...k", input1, weight, input2)
    return product if bias is None else product + bias


addmv_, addr_ = in_place(addmv, "retape", "Tensor"), in_place(addr)
