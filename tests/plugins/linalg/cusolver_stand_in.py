"""A stand-in for libcusolver and libcublas, as a pytest plugin to go with the driver's stand-in.

Its C functions have the prototypes of cusolverDn.h and cublas_v2.h. Work waits on the stand-in's
stream, and LAPACK then does it, column-major, on the emulator's memory.
"""

import ctypes
import subprocess
import tempfile
import traceback
from collections import Counter
from ctypes import c_size_t
from pathlib import Path

import numpy as np
from scipy.linalg import blas, lapack

from tests.runtime.cuda import stand_in

PROTOTYPES = {
    "getrf_bufferSize": "int m, int n, T *a, int lda, int *lwork",
    "getrf": "int m, int n, T *a, int lda, T *work, int *pivots, int *info",
    "potrf_bufferSize": "int uplo, int n, T *a, int lda, int *lwork",
    "potrf": "int uplo, int n, T *a, int lda, T *work, int lwork, int *info",
    "geqrf_bufferSize": "int m, int n, T *a, int lda, int *lwork",
    "geqrf": "int m, int n, T *a, int lda, T *tau, T *work, int lwork, int *info",
    "orgqr_bufferSize": "int m, int n, int k, T *a, int lda, T *tau, int *lwork",
    "orgqr": "int m, int n, int k, T *a, int lda, T *tau, T *work, int lwork, int *info",
    "syevd_bufferSize": "int jobz, int uplo, int n, T *a, int lda, T *w, int *lwork",
    "syevd": "int jobz, int uplo, int n, T *a, int lda, T *w, T *work, int lwork, int *info",
    "gesvd_bufferSize": "int m, int n, int *lwork",
    "gesvd": "signed char jobu, signed char jobvt, int m, int n, T *a, int lda, T *s, T *u, "
    "int ldu, T *vt, int ldvt, T *work, int lwork, T *rwork, int *info",
    "trsm": "int side, int uplo, int trans, int diag, int m, int n, T *alpha, T *a, int lda, "
    "T *b, int ldb",
}
GEEV = (
    "void *params, int jobvl, int jobvr, long n, int a_type, void *a, long lda, int w_type, "
    "void *w, int vl_type, void *vl, long ldvl, int vr_type, void *vr, long ldvr, int compute_type"
)
GENERIC = {
    "CreateParams": "void **params",
    "Xgeev_bufferSize": f"void *handle, {GEEV}, long *on_device, long *on_host",
    "Xgeev": f"void *handle, {GEEV}, void *work, long lwork, void *host, long lhost, int *info",
}
SPELLINGS = {"libcusolver.so.12": "cusolverDn{}", "libcublas.so.13": "cublas{}_v2"}
SPELLINGS |= dict.fromkeys(
    ["libcusparse.so.12", "libcublasLt.so.13"], "unused{}"
)  # they need these
LOWER, RIGHT, WORKSPACE, INVALID_VALUE = 0, 1, 1234, 3
counts, streams, workspaces, settings = Counter(), {}, set(), {"refuse": False}


@stand_in.entry(stand_in.Out, c_size_t, c_size_t)
def cuMemAllocAsync(out, nbytes, stream):
    status = stand_in.cuMemAlloc(out, nbytes)
    workspaces.add(out[0])
    return status


@stand_in.entry(c_size_t, c_size_t)
def cuMemFreeAsync(address, stream):
    stand_in.objects[stream].append(lambda: stand_in.cuMemFree(address))
    workspaces.remove(address)


class Lapack:
    """Each method is the work of the routine of its name."""

    def __init__(self, letter):
        self.letter, self.dtype = letter.lower(), np.dtype(dict(zip("SDCZ", "fdFD"))[letter])

    def run(self, name, *arguments, **options):
        return getattr(blas if name == "trsm" else lapack, self.letter + name)(
            *arguments, **options
        )

    def read(self, address, rows, columns=1, leading=None):
        assert leading in (None, rows)
        stand_in.emulator.download(array := np.empty((columns, rows), self.dtype), address)
        return array.T

    def write(self, address, values, dtype=None):
        stand_in.emulator.upload(address, np.array(values, dtype or self.dtype).flatten("F"))

    def finish(self, info, code, work, lwork=WORKSPACE):
        assert lwork == WORKSPACE and stand_in.blocks[work][1] >= lwork * self.dtype.itemsize
        self.write(info, code, np.int32)

    def getrf(self, m, n, a, lda, work, pivots, info):
        lu, from_zero, code = self.run("getrf", self.read(a, m, n, lda))
        self.write(a, lu)
        self.write(pivots, from_zero + 1, np.int32)
        self.finish(info, code, work)

    def potrf(self, uplo, n, a, lda, work, lwork, info):
        factor, code = self.run("potrf", self.read(a, n, n, lda), lower=uplo == LOWER, clean=False)
        self.write(a, factor)
        self.finish(info, code, work, lwork)

    def geqrf(self, m, n, a, lda, tau, work, lwork, info):
        packed, scales, _, code = self.run("geqrf", self.read(a, m, n, lda))
        self.write(a, packed)
        self.write(tau, scales)
        self.finish(info, code, work, lwork)

    def orgqr(self, m, n, k, a, lda, tau, work, lwork, info):
        assert m >= n >= k
        q, _, code = self.run("orgqr", self.read(a, m, n, lda), self.read(tau, k).ravel())
        self.write(a, q)
        self.finish(info, code, work, lwork)

    def syevd(self, jobz, uplo, n, a, lda, w, work, lwork, info):
        values, v, code = self.run("syevd", self.read(a, n, n, lda), lower=uplo == LOWER)
        self.write(w, values)
        self.write(a, v if jobz else np.full_like(v, np.nan))
        self.finish(info, code, work, lwork)

    def gesvd(self, jobu, jobvt, m, n, a, lda, s, u, ldu, vt, ldvt, work, lwork, rwork, info):
        assert m >= n and (ldu, ldvt) == (m, n) and {chr(jobu), chr(jobvt)} <= set("ASN")
        matrix = self.read(a, m, n, lda)
        left, values, right, code = self.run("gesvd", matrix, full_matrices=chr(jobu) == "A")
        self.write(a, np.full_like(matrix, np.nan))
        self.write(s, values)
        for job, address, vectors in (jobu, u, left), (jobvt, vt, right):
            if chr(job) != "N":
                self.write(address, vectors)
        self.finish(info, code, work, lwork)

    def geev(self, jobvl, jobvr, n, a, lda, w, vr, ldvr, work, lwork, info):
        assert not jobvl and ldvr == n and lwork == WORKSPACE <= stand_in.blocks[work][1]
        values, _, v, code = self.run("geev", self.read(a, n, n, lda))
        self.write(w, values)
        if jobvr:
            self.write(vr, v)
        self.write(info, code, np.int32)

    def trsm(self, side, uplo, trans, diag, m, n, alpha, a, lda, b, ldb):
        size = n if side == RIGHT else m
        operands = self.read(a, size, size, lda), self.read(b, m, n, ldb)
        options = {"side": side, "lower": uplo == LOWER, "trans_a": trans, "diag": diag}
        self.write(b, self.run("trsm", alpha, *operands, **options))


def serve(name, handle, *words):
    if name in ("Create", "CreateParams"):
        ctypes.c_void_p.from_address(handle).value = next(stand_in.handles) << 32
    elif name == "SetStream":
        streams[handle] = words[0]
    elif name == "Xgeev_bufferSize":
        for address in words[-2:]:
            ctypes.c_size_t.from_address(address).value = WORKSPACE
    elif name == "Xgeev":
        (kind,) = {words[at] for at in (4, 7, 9, 12, 15)}
        given = [words[at] for at in (1, 2, 3, 5, 6, 8, 13, 14, 16, 17, 20)]
        library = Lapack({4: "C", 5: "Z"}[kind])
        stand_in.objects[streams[handle]].append(lambda: library.geev(*given))
    elif name.endswith("_bufferSize"):
        ctypes.c_int.from_address(words[-1]).value = WORKSPACE
    else:
        library, words = Lapack(name[0]), list(words)
        if name.endswith("trsm"):  # alpha is on the host, and is read at once
            words[6] = np.frombuffer(
                ctypes.string_at(words[6], library.dtype.itemsize), library.dtype
            )[0]
        stand_in.objects[streams[handle]].append(lambda: getattr(library, name[1:])(*words))


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_long), ctypes.c_int)
def forward(name, words, count):
    try:
        assert stand_in.thread.context and not settings["refuse"]
        counts[name.decode()] += 1
        serve(name.decode(), *words[:count])
    except Exception:
        traceback.print_exc()
        return INVALID_VALUE
    return 0


def source(spelling):
    functions = {"Create": "void **handle", "SetStream": "void *handle, void *stream"}
    functions |= GENERIC if spelling.startswith("cusolver") else {}
    for name, parameters in PROTOTYPES.items():
        if (name == "trsm") == spelling.startswith("cublas"):
            for letter, kind in ("S", "float"), ("D", "double"):
                functions[letter + name] = "void *handle, " + parameters.replace("T", kind)
    lines = ["int (*forward)(const char *name, long *words, int count);"]
    for name, parameters in functions.items():
        words = [f"(long) {x.split()[-1].lstrip('*')}" for x in parameters.split(",")]
        body = (
            f'long words[] = {{{", ".join(words)}}}; return forward("{name}", words, {len(words)});'
        )
        lines.append(f"int {spelling.format(name)}({parameters}) {{ {body} }}")
    return "\n".join(lines)


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    for name, spelling in SPELLINGS.items():
        path = Path(folder.name, name)
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-xc", "-", "-o", path]
        subprocess.run(command, input=source(spelling), text=True, check=True)
        library = ctypes.CDLL(str(path))  # NVIDIA's finder takes the one that is already loaded
        address = ctypes.cast(forward, ctypes.c_void_p).value
        ctypes.c_void_p.in_dll(library, "forward").value = address
