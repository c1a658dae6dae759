"""Everything a plugin may use. Kernels also use `retape.plugin.cpu` or `retape.plugin.cuda`."""

from retape._api.arguments import (
    TensorOrNumber,
    bounds,
    check_floating,
    check_tensors,
    dimension,
    dimensions,
    integer,
    integers,
    number,
    promote,
    sizes,
)
from retape._api.autocasting import Autocast
from retape._api.functions.windows import overlapping
from retape._api.namespaces import namespace
from retape._api.registry import export, hookimpl
from retape._api.samples import Sample, Values
from retape._codegen.scalar import Over, Scalar
from retape._core.effects import Effect
from retape._core.fusable import elementwise, reduction
from retape._core.op import Op, op, takes_complex, takes_half
from retape._core.origins import warn
from retape._core.primitives import add, filled, narrow, permute, reshape, reshaped
from retape._core.tensor import spec_of
from retape._core.writes import in_place
from retape._runtime.buffer import Buffer, Pointer
from retape._runtime.dtypes import Number, compute_dtype
from retape._runtime.faults import fault_code
from retape._runtime.layout import broadcast_shapes, ceil_div, coalesce
from retape._runtime.locks import import_lazily
from retape._runtime.plan import Epilogue, Plan
from retape._runtime.spec import Spec
from retape._runtime.steps import Queue
from retape._trace.padding.rules import Padding, pad_apart
from retape._transforms.active import per_example
from retape._transforms.batched import batched_like
from retape._transforms.batching import Batch, batch_in_front, shifted, shifted_order
from retape.plugin import scalar

__all__ = [
    "Autocast",
    "Batch",
    "Buffer",
    "Effect",
    "Epilogue",
    "Number",
    "Op",
    "Over",
    "Padding",
    "Plan",
    "Pointer",
    "Queue",
    "Sample",
    "Scalar",
    "Spec",
    "TensorOrNumber",
    "Values",
    "add",
    "batch_in_front",
    "batched_like",
    "bounds",
    "broadcast_shapes",
    "ceil_div",
    "check_floating",
    "check_tensors",
    "coalesce",
    "compute_dtype",
    "dimension",
    "dimensions",
    "elementwise",
    "export",
    "fault_code",
    "filled",
    "hookimpl",
    "import_lazily",
    "in_place",
    "integer",
    "integers",
    "namespace",
    "narrow",
    "number",
    "op",
    "overlapping",
    "pad_apart",
    "per_example",
    "permute",
    "promote",
    "reduction",
    "reshape",
    "reshaped",
    "scalar",
    "shifted",
    "shifted_order",
    "sizes",
    "spec_of",
    "takes_complex",
    "takes_half",
    "warn",
]
