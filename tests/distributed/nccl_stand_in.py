"""A stand-in for NVIDIA's libnccl, as a pytest plugin to go with tests.runtime.cuda.stand_in.

Its C functions have the prototypes of nccl.h. Work waits on the stand-in's stream, and MPI then
moves the bytes.
"""

import ctypes
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import numpy as np

from tests.runtime.cuda import stand_in

SOURCE = """
#include <stddef.h>
typedef struct { char internal[128]; } ncclUniqueId;
int (*forward)(const char *name, long *words);
#define FORWARD(...) { long words[8] = {__VA_ARGS__}; return forward(__func__, words); }
const char *ncclGetErrorString(int result) { return "invalid usage"; }
int ncclGetUniqueId(ncclUniqueId *id) FORWARD((long) id)
int ncclCommInitRank(void **comm, int ranks, ncclUniqueId id, int rank)
    FORWARD((long) comm, ranks, (long) &id, rank)
int ncclCommAbort(void *comm) FORWARD((long) comm)
int ncclGroupStart(void) FORWARD(0)
int ncclGroupEnd(void) FORWARD(0)
int ncclAllReduce(void *send, void *receive, size_t count, int type, int op, void *comm, void *s)
    FORWARD((long) send, (long) receive, count, type, (long) comm, (long) s, op)
int ncclBroadcast(void *send, void *receive, size_t count, int type, int root, void *comm, void *s)
    FORWARD((long) send, (long) receive, count, type, (long) comm, (long) s, root)
int ncclAllGather(void *send, void *receive, size_t count, int type, void *comm, void *s)
    FORWARD((long) send, (long) receive, count, type, (long) comm, (long) s)
"""
TYPES = ["int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"]
REDUCTIONS = [np.add, np.multiply, np.fmax, np.fmin]  # which pass over NaN, as C's do
ID, COMMUNICATOR, INVALID_USAGE = bytes(range(128)), 0x7F1234567890, 5
counts, settings, group = Counter(), {"refuse": False}, []


def peers():
    from mpi4py import MPI

    return MPI.COMM_WORLD


def ncclGetUniqueId(out, *_):
    ctypes.memmove(out, ID, 128)


def ncclCommInitRank(out, ranks, given_id, rank, *_):
    assert (rank, ranks, ctypes.string_at(given_id, 128)) == (peers().rank, peers().size, ID)
    ctypes.c_void_p.from_address(out).value = COMMUNICATOR


def ncclCommAbort(communicator, *_):
    print("ncclCommAbort", communicator == COMMUNICATOR, file=sys.__stderr__, flush=True)
    time.sleep(0.5)  # for the launcher to pass that on


def ncclGroupStart(*_):
    assert not group


def ncclGroupEnd(*_):
    for stream, work in group:
        stand_in.objects[stream].append(work)
    group.clear()


def collective(combine):
    def enqueue(source, target, count, kind, communicator, stream, option, _):
        assert communicator == COMMUNICATOR

        def work():
            stand_in.emulator.download(sent := np.empty(count, TYPES[kind]), source)
            result = combine(np.stack(peers().allgather(sent)), option)
            stand_in.emulator.upload(target, result.astype(sent.dtype))

        group.append((stream, work))

    return enqueue


ncclAllReduce = collective(lambda everyone, op: REDUCTIONS[op].reduce(everyone))
ncclBroadcast = collective(lambda everyone, root: everyone[root])
ncclAllGather = collective(lambda everyone, _: everyone)


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_long))
def forward(name, words):
    try:
        assert stand_in.thread.context and not settings["refuse"]
        counts[name.decode()] += 1
        globals()[name.decode()](*words[:8])
    except Exception:
        traceback.print_exc()
        return INVALID_USAGE
    return 0


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    path = Path(folder.name, "libnccl.so.2")
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libnccl.so.2", "-xc", "-", "-o", path]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    library = ctypes.CDLL(str(path))  # NVIDIA's finder takes the one that is already loaded
    ctypes.c_void_p.in_dll(library, "forward").value = ctypes.cast(forward, ctypes.c_void_p).value
