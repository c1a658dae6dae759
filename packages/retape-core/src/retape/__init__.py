"""A small deep-learning framework with PyTorch's API and gradients of any order."""

from typing import TYPE_CHECKING

from retape import autograd, backends, linalg, nn, plugin, return_types
from retape._core import primitives as _primitives
from retape._core.registry import CORE as _CORE
from retape._core.registry import registry as _registry
from retape._core.state import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from retape._core.tensor import Tensor
from retape._devices.device import device
from retape._devices.dtypes import (
    bfloat16,
    bool,
    dtype,
    float16,
    float32,
    float64,
    get_default_dtype,
    int32,
    int64,
    promote_types,
    set_default_dtype,
    uint8,
)
from retape._devices.layout import Size
from retape._devices.memory import OutOfMemoryError
from retape._functions import MODULES as _MODULES
from retape._functions.conversion import (
    channels_last,
    channels_last_3d,
    contiguous_format,
    memory_format,
    preserve_format,
)

if TYPE_CHECKING:
    from retape._exported.retape import *

__version__ = "0.1.0"

half, float, double, int, long = float16, float32, float64, int32, int64

_registry.install(_CORE, [_primitives, autograd._gradients, backends.cuda, *_MODULES])
_registry.load_entry_points()
