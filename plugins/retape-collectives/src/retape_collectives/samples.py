"""Inputs for the conformance kit, which runs them in a world of one."""

from typing import Any

import numpy as np

from retape import Tensor
from retape.plugin import Sample, Values
from retape_collectives import ops


def all_reduce(x: Tensor) -> Any:
    return ops.all_reduce(x, how="sum")


def broadcast(x: Tensor) -> Any:
    return ops.broadcast(x, root=0)


def all_gather(x: Tensor) -> Any:
    return ops.all_gather(x)


SAMPLES = [
    Sample(all_reduce, Values(3, 4)).against(np.copy),
    Sample(broadcast, Values(3, 4)).against(np.copy),
    Sample(all_gather, Values(3, 4)).against(lambda x: x[None]),
]
