"""A small deep-learning framework with PyTorch's API and gradients of any order."""

from math import e as e, inf as inf, nan as nan, pi as pi
from typing import TYPE_CHECKING

from retape import (
    accelerator as accelerator,
    amp as amp,
    autograd as autograd,
    backends as backends,
    compiler as compiler,
    cuda as cuda,
    distributed as distributed,
    func as func,
    linalg as linalg,
    nn as nn,
    optim as optim,
    overrides as overrides,
    plugin as plugin,
    return_types as return_types,
    utils as utils,
)
from retape._checkpoints import load as load, save as save
from retape._core import complexes as _complexes, primitives as _primitives, shortcuts as _shortcuts  # noqa: F401
from retape._api.registry import CORE as _CORE, registry as _registry
from retape._core.state import (
    enable_grad as enable_grad,
    inference_mode as inference_mode,
    is_grad_enabled as is_grad_enabled,
    no_grad as no_grad,
    set_grad_enabled as set_grad_enabled,
)
from retape._core.tensor import Tensor as Tensor
from retape._runtime.device import device as device
from retape._runtime.dtypes import (
    bfloat16 as bfloat16,
    bool as bool,
    complex64 as complex64,
    complex128 as complex128,
    dtype as dtype,
    finfo as finfo,
    float16 as float16,
    float32 as float32,
    float64 as float64,
    get_default_dtype as get_default_dtype,
    iinfo as iinfo,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    promote_types as promote_types,
    set_default_dtype as set_default_dtype,
    uint8 as uint8,
)
from retape._runtime.layout import Size as Size
from retape._runtime.memory import OutOfMemoryError as OutOfMemoryError
from retape._api.functions import MODULES as _MODULES
from retape._api.functions.conversion import (
    channels_last as channels_last,
    channels_last_3d as channels_last_3d,
    contiguous_format as contiguous_format,
    memory_format as memory_format,
    preserve_format as preserve_format,
)
from retape._api.functions.legacy import (
    BFloat16Tensor as BFloat16Tensor,
    BoolTensor as BoolTensor,
    ByteTensor as ByteTensor,
    CharTensor as CharTensor,
    DoubleTensor as DoubleTensor,
    FloatTensor as FloatTensor,
    HalfTensor as HalfTensor,
    IntTensor as IntTensor,
    LongTensor as LongTensor,
    ShortTensor as ShortTensor,
)
from retape.amp import autocast as autocast
from retape.amp import get_autocast_dtype as get_autocast_dtype
from retape.amp import is_autocast_enabled as is_autocast_enabled
from retape.autograd._anomaly import is_anomaly_enabled as is_anomaly_enabled
from retape.compiler import compile as compile
from retape.func import vmap as vmap

if TYPE_CHECKING:
    from retape._exported.retape import *

__version__ = "0.1.0"

half, float, double, short, int, long = float16, float32, float64, int16, int32, int64
cfloat, cdouble = complex64, complex128

_registry.install(_CORE, [_primitives, _complexes, autograd._gradients, backends.cuda, *_MODULES])
_registry.load_entry_points()

from retape import _moved as _moved  # noqa: E402
