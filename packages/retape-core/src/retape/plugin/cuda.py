"""The language of CUDA kernels. A plugin's `cuda.py` needs no import from Numba:

    from retape.plugin import Buffer, Plan, Pointer, cuda

    @cuda.jit
    def halve(x: Pointer, out: Pointer, count: int) -> None:
        index = cuda.global_index()
        if index < count:
            out[index] = x[index] * cuda.element_type(x)(0.5)

    def plan_halve(plan: Plan, x: Buffer, out: Buffer) -> None:
        plan.launch(halve, plan.dense(x), out, x.numel, grid=-(-x.numel // 256), block=256)

`jit`, `threadIdx`, `blockIdx`, `blockDim`, `gridDim`, `shared.array`, `local.array`,
`syncthreads` and the shuffles are numba-cuda's. `math` functions and NumPy's scalar types work too.

Numba widens silently: `x * 0.5` and `x / count` compute in float64, and int32 arithmetic in int64.
Cast constants with `element_type`, and divide indices with `divmod32`. A kernel that means to
widen says so with `jit(widens=True)`. A product and a sum are one instruction only through `fma`.
"""

from retape._codegen.cuda.addressing import offset_at, walk
from retape._codegen.cuda.epilogue import epilogue_routine
from retape._runtime.cuda.backend import properties
from retape._runtime.cuda.driver import DeviceProperties
from retape._runtime.cuda.selftest import passes_trial
from retape._runtime.cuda.toolchain.intrinsics import (
    atomic_add,
    divmod32,
    element_type,
    fma,
    global_index,
    load_pair,
    load_vector,
    store_vector,
    syncwarp,
    unroll,
)
from retape._runtime.cuda.toolchain.language import (
    blockDim,
    blockIdx,
    gridDim,
    jit,
    local,
    shared,
    shfl_down_sync,
    shfl_sync,
    shfl_up_sync,
    shfl_xor_sync,
    syncthreads,
    threadIdx,
)
from retape._runtime.cuda.toolchain.tiles import (
    commit_copies,
    copy_async,
    keep,
    load_matrices,
    mma_bfloat16,
    mma_float16,
    mma_tf32,
    wait_for_copies,
)
from retape._runtime.cuda.tuning import fastest

__all__ = [
    "DeviceProperties",
    "atomic_add",
    "blockDim",
    "blockIdx",
    "commit_copies",
    "copy_async",
    "divmod32",
    "element_type",
    "epilogue_routine",
    "fastest",
    "fma",
    "global_index",
    "gridDim",
    "jit",
    "keep",
    "load_matrices",
    "load_pair",
    "load_vector",
    "local",
    "mma_bfloat16",
    "mma_float16",
    "mma_tf32",
    "offset_at",
    "passes_trial",
    "properties",
    "shared",
    "shfl_down_sync",
    "shfl_sync",
    "shfl_up_sync",
    "shfl_xor_sync",
    "store_vector",
    "syncthreads",
    "syncwarp",
    "threadIdx",
    "unroll",
    "wait_for_copies",
    "walk",
]
