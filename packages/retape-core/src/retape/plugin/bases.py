"""What a plugin's optimizers and layers may build on, beside `Optimizer` and `Module`."""

from retape._api.diagnosis import explained
from retape.nn._normalization import _BatchNorm as BatchNorm
from retape.optim._fused import (
    FusedOptimizer,
    Options,
    Update,
    at_once,
    counter,
    moving_average,
    slope,
)
from retape.optim._optimizer import Params, check_betas, check_not_negative, check_options

__all__ = [
    "BatchNorm",
    "FusedOptimizer",
    "Options",
    "Params",
    "Update",
    "at_once",
    "check_betas",
    "check_not_negative",
    "check_options",
    "counter",
    "explained",
    "moving_average",
    "slope",
]
