"""The tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from typing import Self

import retape
from retape._api.arguments import check_tensors
from retape._api.overrides import disabled_function
from retape._core.tensor import Tensor


class Parameter(Tensor):
    """A leaf that shares the memory of `data`, and that a module registers when it is assigned."""

    __torch_function__ = disabled_function

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        if data is not None:
            check_tensors(cls.__name__, data)
        self = super().__new__(cls)
        self.data = retape.empty(0) if data is None else data
        return self.requires_grad_(requires_grad)

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        pass

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """A tensor that shares the memory of `data`, and that a module registers as a buffer."""

    __torch_function__ = disabled_function
    persistent = True

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        data = retape.empty(0) if data is None else data
        check_tensors(cls.__name__, data)
        self = super().__new__(cls)
        self.data = data
        return self.requires_grad_(data.requires_grad)

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        if not persistent:  # a trace pins any tensor that has attributes of its own
            self.persistent = False
