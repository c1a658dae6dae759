# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from collections.abc import Callable
from collections.abc import Iterable
from retape import Tensor
from retape.nn._module import Module
from retape_composites.averaging import AveragedModel as _averaging_AveragedModel
from retape_composites.averaging import SWALR as _averaging_SWALR
from typing import Any

AveragedModel = _averaging_AveragedModel
SWALR = _averaging_SWALR
def get_ema_avg_fn(decay: float = 0.999) -> Callable[..., Tensor]:
    """An `avg_fn` for an exponential moving average."""
def get_ema_multi_avg_fn(decay: float = 0.999) -> Callable[..., None]:
    """A `multi_avg_fn` for an exponential moving average."""
def get_swa_avg_fn() -> Callable[..., Tensor]:
    """An `avg_fn` for the plain mean."""
def get_swa_multi_avg_fn() -> Callable[..., None]:
    """A `multi_avg_fn` for the plain mean."""
def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Take the running statistics of each batch norm afresh, as plain means over `loader`."""
