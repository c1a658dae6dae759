"""Batch norm over the batches of all ranks."""

from __future__ import annotations

from typing import Any

import retape
from retape import Tensor, distributed
from retape.nn import Module
from retape.plugin import export
from retape.plugin.bases import BatchNorm
from retape_collectives.differentiable import all_reduce


@export("nn")
class SyncBatchNorm(BatchNorm):
    """In training, it takes each channel's statistics from all ranks, whose batches may differ."""

    _ranks = tuple(range(2, 17))

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: object = None,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )
        self.process_group = process_group

    def forward(self, input: Tensor) -> Tensor:
        joined = self.training and distributed.is_initialized()
        if not joined or distributed.get_world_size(self.process_group) == 1:
            return super().forward(input)
        self._check_input_dim(input)
        if input.shape[1] != self.num_features:
            raise RuntimeError(
                f"SyncBatchNorm: expected {self.num_features} channels, got shape "
                f"{list(input.shape)}"
            )
        dims, column = (0, *range(2, input.ndim)), (-1, *[1] * (input.ndim - 2))
        sums = input.sum(dims, dtype=retape.float64)
        own_count = sums.new_full((1,), input.numel() // self.num_features)
        sums, count = all_reduce(retape.cat([sums, own_count])).split(self.num_features)
        centered = (input - (mean := sums / count).view(column)).to(input.dtype)
        squares = all_reduce(centered.double().square().sum(dims))
        self._track(mean.detach(), (squares / (count - 1)).detach())
        out = centered * (squares / count + self.eps).rsqrt().to(input.dtype).view(column)
        out = out if self.weight is None else out * self.weight.view(column)
        return out if self.bias is None else out + self.bias.view(column)

    def _track(self, *statistics: Tensor) -> None:
        if not self.track_running_stats or (count := self.num_batches_tracked) is None:
            return
        count.add_(1)
        rate = count.double().reciprocal() if self.momentum is None else self.momentum
        running: Any
        for running, new in zip((self.running_mean, self.running_var), statistics):
            running.copy_((1 - rate) * running + rate * new)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: object = None) -> Module:
        """The module, with each batch norm replaced by one of these that has the same tensors."""
        made: Module = module
        if isinstance(module, BatchNorm):
            options = module.eps, module.momentum, module.affine, module.track_running_stats
            made = cls(module.num_features, *options, process_group).train(module.training)
            for name, tensor in (module._parameters | module._buffers).items():
                if hasattr(made, name):
                    setattr(made, name, tensor)
        for name, child in module.named_children():
            made.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return made
