"""Rules for `vmap`. Examples are more images, or more channels of one."""

from __future__ import annotations

import functools
from typing import Any

from retape import Tensor
from retape.plugin import Batch, Op
from retape_pooling import ops


def _merged(op: Op, batch: Batch, *inputs: Tensor, **attributes: Any) -> Any:
    wholes = list(map(batch.expand, inputs))
    results, sizes = op(*(x.flatten(0, 1) for x in wholes), **attributes), wholes[0].shape[:2]
    if isinstance(results, Tensor):
        return results.unflatten(0, sizes)
    return [y.unflatten(0, sizes) for y in results]


_MAXIMA = ops.max_pool, ops.max_pool_backward, ops.max_pool_double_grad
for _op in *_MAXIMA, ops.avg_pool, ops.avg_pool_backward:
    _op.batching(functools.partial(_merged, _op))
