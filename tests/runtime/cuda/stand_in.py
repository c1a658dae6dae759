"""A stand-in for NVIDIA's libcuda, for `pytest --gpu -p tests.runtime.cuda.stand_in`.

The real bindings and retape's real driver run against it, and the emulator runs the kernels. It
holds work back until someone waits, and refuses calls that break the driver's documented rules.
"""

import ctypes
import functools
import itertools
import re
import subprocess
import tempfile
import threading
import traceback
from collections import Counter
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path

import numpy as np

from retape._runtime import dtypes
from retape._runtime.buffer import Buffer
from retape._runtime.cuda.calls import KernelCall
from retape._runtime.cuda.toolchain import compiler
from retape_testing.emulator import GPUS
from retape_testing.emulator.driver import Emulator

SOURCE = """
void *(*find)(const char *);
int cuGetProcAddress_v2(const char *name, void **function, int version, long flags, int *status) {
    *function = find(name);
    if (status) *status = !*function;
    return 0;
}
"""
INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT, NO_DEVICE, UNKNOWN = 1, 2, 201, 100, 999
NOT_READY = 600
# Multiprocessors, the compute capability, and shared memory for a multiprocessor and a block.
ATTRIBUTES = {16: 132, 75: 9, 76: 0, 81: 228 << 10, 97: 227 << 10}
MAX_DYNAMIC_SHARED_SIZE_BYTES, DEVICE_ORDINAL, MEMORY_TYPE = 8, 9, 2
Out = POINTER(c_size_t)


class NodeParameters(ctypes.Structure):
    _fields_ = (("function", c_size_t), ("geometry", c_uint * 7), ("parameters", c_void_p))


entry_points, counts, settings = {}, Counter(), {"init": 0, "version": 13000}
emulator, thread, lock = Emulator(GPUS["sm_90"]), threading.local(), threading.RLock()
queue, blocks, objects, variants, handles = [], {}, {}, {}, itertools.count(1000)
foreign_queue = []  # another library's stream


def entry(*kinds, needs_context=True):
    def register(function):
        def guarded(*arguments):
            if needs_context and not getattr(thread, "context", None):
                return INVALID_CONTEXT
            try:
                with lock:
                    counts[function.__name__] += 1
                    return function(*arguments) or 0
            except Exception:
                traceback.print_exc()
                return UNKNOWN

        callback = ctypes.CFUNCTYPE(c_int, *kinds)(guarded)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))  # it may be called at exit
        entry_points[function.__name__] = ctypes.cast(callback, c_void_p).value
        return function

    return register


def create(out, value):
    out[0] = next(handles)
    objects[out[0]] = value


@entry(c_uint, needs_context=False)
def cuInit(flags):
    return settings["init"]


@entry(c_int, POINTER(c_char_p), needs_context=False)
def cuGetErrorString(error, out):
    out[0] = b"refused by the stand-in"


@entry(POINTER(c_int), needs_context=False)
def cuDeviceGetCount(out):
    out[0] = 1


@entry(POINTER(c_int), c_int, needs_context=False)
def cuDeviceGet(out, index):
    out[0] = index


@entry(POINTER(c_int), c_int, c_int, needs_context=False)
def cuDeviceGetAttribute(out, attribute, device):
    out[0] = ATTRIBUTES[attribute]


@entry(c_void_p, c_int, c_int, needs_context=False)
def cuDeviceGetName(out, length, device):
    ctypes.memmove(out, b"Stand-in\0", 9)


@entry(Out, c_int, needs_context=False)
def cuDevicePrimaryCtxRetain(out, device):
    create(out, "context")


@entry(POINTER(c_int), needs_context=False)
def cuDriverGetVersion(out):
    out[0] = settings["version"]


@entry(c_size_t, needs_context=False)
def cuCtxSetCurrent(context):
    assert objects[context] == "context"
    thread.context = context


@entry(Out, needs_context=False)
def cuCtxGetCurrent(out):
    out[0] = getattr(thread, "context", None) or 0


@entry(c_size_t, needs_context=False)
def cuCtxPushCurrent(context):
    vars(thread).setdefault("below", []).append(getattr(thread, "context", None))
    cuCtxSetCurrent(context)


@entry(Out)
def cuCtxPopCurrent(out):
    out[0], thread.context = thread.context, thread.below.pop()


@entry(Out, c_uint)
def cuStreamCreate(out, flags):
    """The first is the one for kernels."""
    create(out, queue if counts["cuStreamCreate"] == 1 else [])


@entry(c_size_t)
def cuStreamSynchronize(stream):
    while objects[stream]:
        objects[stream].pop(0)()


@entry()
def cuCtxSynchronize():
    for stream in queue, foreign_queue:
        while stream:
            stream.pop(0)()


@entry(POINTER(c_int), c_int, c_size_t)
def cuPointerGetAttribute(out, attribute, address):
    assert attribute == DEVICE_ORDINAL
    out[0] = 0
    return 0 if block_around(address).numel else INVALID_VALUE


@entry(c_uint, POINTER(c_int), POINTER(POINTER(c_int)), c_size_t)
def cuPointerGetAttributes(count, attributes, outs, address):
    assert attributes[:count] == [MEMORY_TYPE]  # only asked of the host's addresses
    outs[0][0] = emulator.is_pinned(address)


@entry(Out, c_size_t)
def cuMemAlloc(out, nbytes):
    if nbytes == 0 or nbytes > 1 << 32:
        return OUT_OF_MEMORY if nbytes else INVALID_VALUE
    block = emulator.allocate(nbytes)
    emulator.hand_out(block.address, nbytes)
    out[0], blocks[block.address] = block.address, (block, nbytes)
    return 0


@entry(c_size_t)
def cuMemFree(address):
    del blocks[address]


@entry(Out, c_size_t, c_uint)
def cuMemHostAlloc(out, nbytes, flags):
    block = emulator.allocate_pinned(nbytes)
    out[0], objects[block.address] = block.address, block


@entry(c_size_t)
def cuMemFreeHost(address):
    del objects[address]


@entry(c_size_t, c_void_p, c_size_t, c_size_t)
def cuMemcpyHtoDAsync(target, source, nbytes, stream):
    """Pinned memory is read when the copy runs, and any other at once."""
    host = np.frombuffer((ctypes.c_char * nbytes).from_address(source), np.uint8)
    staged = host if emulator.is_pinned(source) else host.copy()
    objects[stream].append(lambda: emulator.upload(target, staged))


@entry(c_size_t, c_size_t, c_size_t, c_size_t)
def cuMemcpyDtoDAsync(target, source, nbytes, stream):
    passing = np.empty(nbytes, np.uint8)
    objects[stream].append(lambda: emulator.download(passing, source))
    objects[stream].append(lambda: emulator.upload(target, passing))


@entry(c_size_t, c_uint, c_size_t, c_size_t)
def cuMemsetD32Async(target, word, count, stream):
    assert target % 4 == 0
    objects[stream].append(lambda: emulator.upload(target, np.full(count, word, np.uint32)))


@entry(c_void_p, c_size_t, c_size_t, c_size_t)
def cuMemcpyDtoHAsync(target, source, nbytes, stream):
    host = np.frombuffer((ctypes.c_char * nbytes).from_address(target), np.uint8)
    objects[stream].append(lambda: emulator.download(host, source))


@entry(Out, c_void_p)
def cuModuleLoadData(out, image):
    create(out, variants[ctypes.string_at(image, settings["image bytes"])])


@entry(Out, c_size_t, c_char_p)
def cuModuleGetFunction(out, module, name):
    variant = objects[module]
    declared = re.search(rf"\.entry {name.decode()}\((.*?)\)", compiler.ptx(variant), re.DOTALL)
    sizes = [int(bits) // 8 for bits in re.findall(r"\.param \.[a-z](\d+)", declared[1])]
    create(out, {"variant": variant, "sizes": sizes, "shared": 48 << 10})


@entry(c_size_t, c_int, c_int)
def cuFuncSetAttribute(function, attribute, value):
    assert attribute == MAX_DYNAMIC_SHARED_SIZE_BYTES
    objects[function]["shared"] = value


def block_around(address):
    """All of the allocation that holds `address`, as a Buffer that starts there."""
    for start, (_, nbytes) in list(blocks.items()):
        if start <= address < start + nbytes:
            return Buffer(0, (address - start + 1, start + nbytes - address), (-1, 1), dtypes.uint8)
    return Buffer(0, (0,), (1,), dtypes.uint8)


def work_of(handle, geometry, table):
    """Copy the parameters now, at the sizes that the PTX declares; run later."""
    function = objects[handle]
    assert geometry[6] <= function["shared"], "large shared memory must be asked for"
    kinds = [*re.findall(r"'(.+?)'", repr(function["variant"].signature)), "*int64"]
    places = (c_void_p * len(kinds)).from_address(table)
    words = [
        int.from_bytes(ctypes.string_at(place, size), "little")
        for place, size in zip(places, function["sizes"], strict=True)
    ]

    def run():
        pairs = [(kind.startswith("*"), word) for kind, word in zip(kinds, words)]
        parameters = tuple(
            block_around(word) if pointer else np.dtype(f"u{size}").type(word)
            for (pointer, word), size in zip(pairs, function["sizes"])
        )
        call = KernelCall(function["variant"], geometry[:3], geometry[3:6], geometry[6], parameters)
        emulator.load(call)([word for pointer, word in pairs if pointer])

    return run


@entry(c_size_t, *[c_uint] * 7, c_size_t, c_void_p, c_void_p)
def cuLaunchKernel(function, *arguments):
    *geometry, stream, table, extra = arguments
    assert extra is None
    objects[stream].append(work_of(function, tuple(geometry), table))


def node_work(pointer):
    return work_of(pointer[0].function, tuple(pointer[0].geometry), pointer[0].parameters)


@entry(Out, c_uint)
def cuGraphCreate(out, flags):
    create(out, {})


@entry(Out, c_size_t, Out, c_size_t, POINTER(NodeParameters))
def cuGraphAddKernelNode(out, graph, before, count, parameters):
    nodes = objects[graph]
    assert len(nodes.keys() & before[:count]) == count, "a node waits for distinct, earlier ones"
    out[0] = next(handles)
    nodes[out[0]] = node_work(parameters)


@entry(Out, c_size_t, c_size_t)
def cuGraphInstantiateWithFlags(out, graph, flags):
    create(out, (graph, dict(objects[graph])))


@entry(c_size_t, c_size_t, POINTER(NodeParameters))
def cuGraphExecKernelNodeSetParams(executable, node, parameters):
    graph, nodes = objects[executable]
    assert node in objects[graph], "the graph must outlive the updates of its nodes"
    nodes[node] = node_work(parameters)


@entry(c_size_t, c_size_t)
def cuGraphLaunch(executable, stream):
    objects[stream].extend(objects[executable][1].values())


@entry(c_size_t)
def cuGraphExecDestroy(executable):
    del objects[executable]


@entry(c_size_t)
def cuGraphDestroy(graph):
    del objects[graph]


@entry(Out, c_uint)
def cuEventCreate(out, flags):
    create(out, {})


@entry(c_size_t, c_size_t)
def cuEventRecord(event, stream):
    record = objects[event] = {"stream": objects[stream]}
    objects[stream].append(lambda: record.update(time=emulator.counts["kernel"]))


def reach(record):
    while record and "time" not in record:
        record["stream"].pop(0)()


@entry(c_size_t)
def cuEventSynchronize(event):
    reach(objects[event])


@entry(c_size_t)
def cuEventQuery(event):
    return NOT_READY if objects[event] and "time" not in objects[event] else 0


@entry(c_size_t, c_size_t, c_uint)
def cuStreamWaitEvent(stream, event, flags):
    objects[stream].append(functools.partial(reach, objects[event]))


@entry(POINTER(c_float), c_size_t, c_size_t)
def cuEventElapsedTime(out, start, stop):
    """Every kernel takes a millisecond."""
    out[0] = objects[stop]["time"] - objects[start]["time"]


@entry(c_size_t)
def cuEventDestroy(event):
    del objects[event]


def remembered_cubin(variant, capability, cubin=compiler.cubin):
    """Machine code cannot be emulated, so note which kernel each image came from."""
    image = cubin(variant, capability)
    assert image.startswith(b"\x7fELF") and capability == 90
    variants[image], settings["image bytes"] = variant, len(image)
    return image


find = ctypes.CFUNCTYPE(c_void_p, c_char_p)(lambda name: entry_points.get(name.decode()))


def pytest_configure():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "libcuda.so.1")
        command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", path]
        subprocess.run(command, input=SOURCE, text=True, check=True)
        library = ctypes.CDLL(str(path))  # the bindings take the one that is already loaded
    c_void_p.in_dll(library, "find").value = ctypes.cast(find, c_void_p).value
    compiler.cubin = remembered_cubin
