"""Parameters as one vector, and a sparse start for them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import retape
from retape import Tensor
from retape.plugin import check_tensors, export, namespace

namespace("nn.init")
namespace("nn.utils")


@export("nn.utils")
def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """All the parameters' elements, one after another."""
    return retape.cat([x.reshape(-1) for x in parameters])


@export("nn.utils")
def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make each parameter's `data` its part of `vec`, whose memory it then shares."""
    check_tensors("vector_to_parameters", vec)
    listed, start = list(parameters), 0
    if vec.ndim != 1 or len(vec) < sum(x.numel() for x in listed):
        raise RuntimeError(
            f"vector_to_parameters: got shape {list(vec.shape)}; pass a vector with the "
            f"parameters' {sum(x.numel() for x in listed)} elements"
        )
    for x in listed:
        x.data = vec.detach()[start : (start := start + x.numel())].view_as(x)


@export("nn.init")
def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Any = None) -> Tensor:
    """Normal values, with zeros in the part `sparsity` of each column, at random."""
    if tensor.ndim != 2 or not 0 <= sparsity <= 1:
        raise ValueError(
            f"sparse_: got shape {list(tensor.shape)} and sparsity {sparsity}; pass a matrix, and "
            "a part from 0 to 1"
        )
    with retape.no_grad():
        rows = tensor.new_empty(tensor.shape).uniform_(generator=generator).argsort(0)
        retape.nn.init.normal_(tensor, 0, std, generator)
        return tensor.scatter_(0, rows[: math.ceil(sparsity * len(rows))], 0)
