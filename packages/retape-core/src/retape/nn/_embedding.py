"""The embedding layer."""

from __future__ import annotations

from typing import Any, Self

import retape
from retape._api.diagnosis import explained
from retape._core.tensor import Tensor
from retape._runtime.device import DeviceLike
from retape._runtime.dtypes import dtype
from retape.nn import functional as F
from retape.nn import init
from retape.nn._module import Module
from retape.nn.parameter import Parameter

_DEFAULTS = {
    "padding_idx": None,
    "max_norm": None,
    "norm_type": 2,
    "scale_grad_by_freq": False,
    "sparse": False,
}


class Embedding(Module):
    """A table of vectors, looked up by index. Row `padding_idx` starts at zero and never learns."""

    @explained
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        *,
        device: DeviceLike | None = None,
        dtype: dtype | None = None,
    ) -> None:
        super().__init__()
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise AssertionError(
                f"Embedding: padding_idx={padding_idx} must be within {num_embeddings} rows"
            )
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        table = retape.empty(num_embeddings, embedding_dim, device=device, dtype=dtype)
        self.weight = Parameter(table)
        self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, *args: Any, **kwargs: Any
    ) -> Self:
        """A layer on this table's memory. Other arguments are those from `padding_idx` on."""
        if embeddings.ndim != 2:
            raise AssertionError(f"Embedding: expected a matrix, got {list(embeddings.shape)}")
        layer = cls(len(embeddings), 0, *args, **kwargs)
        layer.embedding_dim, layer.weight = embeddings.shape[1], Parameter(embeddings, not freeze)
        return layer

    def reset_parameters(self) -> None:
        """Draw every value from the standard normal distribution."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach().select(0, self.padding_idx))

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(input, self.weight, *[getattr(self, name) for name in _DEFAULTS])

    def extra_repr(self) -> str:
        changed = [f"{n}={getattr(self, n)}" for n, x in _DEFAULTS.items() if getattr(self, n) != x]
        return ", ".join([str(self.num_embeddings), str(self.embedding_dim), *changed])
