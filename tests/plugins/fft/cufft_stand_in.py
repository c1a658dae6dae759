"""A stand-in for libcufft, as a pytest plugin to go with the driver's stand-in.

Its C functions have the prototypes of cufft.h. Work waits on the stand-in's stream, and NumPy then
does it, on the emulator's memory.
"""

import ctypes
import itertools
import subprocess
import tempfile
import traceback
from pathlib import Path

import numpy as np

from tests.runtime.cuda import stand_in

KINDS = {0x2A: "R2C", 0x2C: "C2R", 0x29: "C2C", 0x6A: "D2Z", 0x6C: "Z2D", 0x69: "Z2Z"}
DTYPES = {"R": np.float32, "D": np.float64, "C": np.complex64, "Z": np.complex128}
PROTOTYPES = {
    "PlanMany": "int *plan, int rank, int *n, int *inembed, int istride, int idist, int *onembed, "
    "int ostride, int odist, int type, int batch",
    "SetStream": "int plan, void *stream",
    "Destroy": "int plan",
    **{
        f"Exec{kind}": "int plan, void *idata, void *odata" + ", int sign" * (kind[0] == kind[2])
        for kind in KINDS.values()
    },
}
INVALID_VALUE = 4
plans, streams, handles = {}, {}, itertools.count(1)


def execute(kind, sizes, batch, source, target, sign=None):
    half, axes = (*sizes[:-1], sizes[-1] // 2 + 1), range(1, len(sizes) + 1)
    x = np.empty((batch, *(half if kind[2] in "RD" else sizes)), DTYPES[kind[0]])
    stand_in.emulator.download(x, source)
    if kind[2] in "RD":
        result = np.fft.irfftn(x, sizes, axes, norm="forward")
        again = np.fft.rfftn(result, axes=axes, norm="forward")
        assert np.allclose(again, x, atol=1e-4 * abs(x).max()), "no real signal has this spectrum"
        stand_in.emulator.upload(source, np.full_like(x, np.nan))
    elif sign == 1:
        result = np.fft.ifftn(x, axes=axes, norm="forward")
    else:
        result = (np.fft.fftn if sign == -1 else np.fft.rfftn)(x, axes=axes)
    stand_in.emulator.upload(target, np.ascontiguousarray(result, DTYPES[kind[2]]))


def serve(name, plan, *words):
    if name == "PlanMany":
        rank, n, inembed, _, _, onembed, _, _, kind, batch = words
        assert 1 <= rank <= 3 and not inembed and not onembed
        ctypes.c_int.from_address(plan).value = handle = next(handles)
        plans[handle] = KINDS[kind], tuple((ctypes.c_int * rank).from_address(n)), batch
    elif name == "SetStream":
        streams[plan] = words[0]
    elif name == "Destroy":
        del plans[plan]
    else:
        problem = plans[plan]
        assert name == f"Exec{problem[0]}"
        stand_in.objects[streams[plan]].append(lambda: execute(*problem, *words))


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_long), ctypes.c_int)
def forward(name, words, count):
    try:
        assert stand_in.thread.context
        serve(name.decode(), *words[:count])
    except Exception:
        traceback.print_exc()
        return INVALID_VALUE
    return 0


def pytest_configure(config):
    lines = ["int (*forward)(const char *name, long *words, int count);"]
    for name, parameters in PROTOTYPES.items():
        words = [f"(long) {x.split()[-1].lstrip('*')}" for x in parameters.split(",")]
        call = f'forward("{name}", (long[]) {{{", ".join(words)}}}, {len(words)})'
        lines.append(f"int cufft{name}({parameters}) {{ return {call}; }}")
    folder, name = tempfile.TemporaryDirectory(), "libcufft.so.12"
    config.add_cleanup(folder.cleanup)
    path = Path(folder.name, name)
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-xc", "-", "-o", path]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)
    library = ctypes.CDLL(str(path))  # NVIDIA's finder takes the one that is already loaded
    ctypes.c_void_p.in_dll(library, "forward").value = ctypes.cast(forward, ctypes.c_void_p).value
