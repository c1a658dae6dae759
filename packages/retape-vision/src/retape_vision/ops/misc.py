"""Batch norm that does not learn."""

from __future__ import annotations

from typing import Any

import retape
from retape import Tensor, nn


class FrozenBatchNorm2d(nn.Module):
    """Batch norm whose statistics, scale and shift are all buffers that stay as they are loaded."""

    def __init__(self, num_features: int, eps: float = 1e-5) -> None:
        super().__init__()
        self.eps = eps
        for name, start in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            self.register_buffer(name, retape.full((num_features,), float(start)))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        state_dict.pop(f"{prefix}num_batches_tracked", None)  # so that it loads a BatchNorm2d's
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def forward(self, x: Tensor) -> Tensor:
        buffers = self.running_mean, self.running_var, self.weight, self.bias
        return nn.functional.batch_norm(x, *buffers, eps=self.eps)

    def extra_repr(self) -> str:
        return f"{len(self.weight)}, eps={self.eps}"
