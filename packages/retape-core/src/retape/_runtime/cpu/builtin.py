"""Native functions that Python calls as it calls built-ins, several times sooner than by ctypes."""

from __future__ import annotations

import ctypes
from collections.abc import Callable

from llvmlite import ir

from retape._codegen.emitter import I64, declare
from retape._runtime.cpu import target

_FASTCALL = 0x80  # METH_FASTCALL

_api = ctypes.PyDLL(None)
_api.PyMem_RawCalloc.restype, _api.PyCFunction_NewEx.restype = ctypes.c_void_p, ctypes.py_object


def of_words(call: Callable[[ir.IRBuilder, ir.Value], None]) -> ir.Module:
    """A built-in's code, which takes integers. Without the GIL, `call` gets their address."""
    signature = ir.FunctionType(I64, [I64, I64.as_pointer(), I64])
    entry = ir.Function(ir.Module(), signature, target.ENTRY)
    none, objects, count = entry.args
    first, loop, body, done = (entry.append_basic_block() for _ in range(4))
    builder = ir.IRBuilder(first)
    words = builder.alloca(I64, count)
    builder.branch(loop)

    builder.position_at_end(loop)
    (at := builder.phi(I64)).add_incoming(I64(0), first)
    builder.cbranch(builder.icmp_signed("<", at, count), body, done)
    builder.position_at_end(body)
    word = declare(builder, "PyLong_AsLongLong", I64, builder.load(builder.gep(objects, [at])))
    builder.store(word, builder.gep(words, [at]))
    at.add_incoming(builder.add(at, I64(1)), body)
    builder.branch(loop)

    builder.position_at_end(done)
    error = declare(builder, "PyErr_Occurred", I64)
    with builder.if_then(builder.icmp_signed("!=", error, I64(0))):
        builder.ret(I64(0))
    thread = declare(builder, "PyEval_SaveThread", I64)
    call(builder, builder.ptrtoint(words, I64))
    declare(builder, "PyEval_RestoreThread", ir.VoidType(), thread)
    declare(builder, "Py_IncRef", ir.VoidType(), none)
    builder.ret(none)
    return builder.module


def at(address: int, name: str) -> Callable[..., None]:
    """The built-in whose code `of_words` made. Its definition is never freed."""
    text, words = name.encode(), 4  # of a PyMethodDef, after which its name lies
    memory = _api.PyMem_RawCalloc(ctypes.c_size_t(1), ctypes.c_size_t(8 * words + len(text) + 1))
    ctypes.memmove(memory + 8 * words, text, len(text))
    (ctypes.c_int64 * words).from_address(memory)[:3] = [memory + 8 * words, address, _FASTCALL]
    return _api.PyCFunction_NewEx(ctypes.c_void_p(memory), ctypes.py_object(None), None)  # type: ignore[no-any-return]
