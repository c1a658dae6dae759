"""What a GPU provides, written as host LLVM IR: registers, requests, libdevice and the entry."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Sequence

from retape_testing.emulator import machine, runtime
from retape_testing.emulator.machine import MACHINE, THREAD, offset_of

ENTRY = "emulator.entry"
_LIBM = ctypes.CDLL("libm.so.6")

# Served by the scheduler. Inline PTX is named after its opcode.
_REQUESTS = {
    "barrier0": machine.BARRIER,
    "bar.warp.sync": machine.SYNCWARP,
    "shfl.sync.i32": machine.SHUFFLE,
    "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32": machine.MMA,
    "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32": machine.MMA_BFLOAT16,
    "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32": machine.MMA_FLOAT16,
    "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32": machine.SHORT_MMA_FLOAT16,
    "ldmatrix.sync.aligned.m8n8.x4.shared.b16": machine.LDMATRIX,
}
COPIES = ("cp.async.ca.shared.global", "cp.async.cg.shared.global")
COOPERATIVE = (*_REQUESTS, *COPIES)
"""These get their call site as a last argument, and need a fiber for each thread."""


def _field(name: str, extra: int = 0) -> str:
    return f"getelementptr (i8, ptr @emulator.machine, i64 {offset_of(MACHINE, name) + extra})"


def _own(result: str, name: str, extra: int = 0) -> str:
    return f"%{result} = getelementptr i8, ptr %me, i64 {offset_of(THREAD, name) + extra}"


_ME = f"""%running = load i32, ptr {_field("running")}
  %me = getelementptr [{THREAD.itemsize} x i8], ptr {_field("threads")}, i32 %running"""

PRELUDE = f"""
@emulator.machine = external global [0 x i8]
@emulator.shared = external global [0 x i8]
{runtime.declarations()}
define internal void @emulator.request(i32 %request, i32 %site) alwaysinline {{
  {_ME}
  {_own("request.at", "request")}
  store i32 %request, ptr %request.at
  {_own("site.at", "site")}
  store i32 %site, ptr %site.at
  call {{ptr, ptr}} asm sideeffect "{machine.SWITCH}", "{machine.SWITCH_CONSTRAINTS}"
      (ptr %me, ptr @emulator.machine)
  ret void
}}
define internal void @emulator.local(ptr %at, ptr %array, i64 %last, i64 %site) alwaysinline {{
  %address = ptrtoint ptr %at to i64
  %start = ptrtoint ptr %array to i64
  %offset = sub i64 %address, %start
  %outside = icmp ugt i64 %offset, %last
  br i1 %outside, label %fault, label %done
fault:
  call void @emulator.fail(ptr @emulator.machine, i64 {machine.BOUNDS}, i64 %site)
  unreachable
done:
  ret void
}}
define internal void @emulator.global(
    i64 %at, i64 %size, i64 %alignment, i64 %kind, i64 %region, i64 %site) alwaysinline {{
  %start.at = getelementptr [2 x i64], ptr {_field("regions")}, i64 %region, i64 0
  %stop.at = getelementptr [2 x i64], ptr {_field("regions")}, i64 %region, i64 1
  %start = load i64, ptr %start.at
  %stop = load i64, ptr %stop.at
  %below = sub i64 %at, %start
  %end = add i64 %at, %size
  %above = sub i64 %stop, %end
  %outside = or i64 %below, %above
  %mask = sub i64 %alignment, 1
  %skew = and i64 %at, %mask
  %skewed = sub i64 0, %skew
  %any = or i64 %outside, %skewed
  %wrong = icmp slt i64 %any, 0
  br i1 %wrong, label %fault, label %done
fault:
  call void @emulator.access(
      ptr @emulator.machine, i64 %at, i64 %size, i64 %alignment, i64 %kind, i64 %region, i64 %site)
  unreachable
done:
  ret void
}}
"""


def _bodies() -> dict[str, str]:
    """Operations that a thread does by itself: from the arguments %a0, %a1... to the result %r."""
    copy = """%target = zext i32 %a0 to i64
        %size = zext i32 %a2 to i64
        %wanted = zext i32 %a3 to i64
        %site = zext i32 %a4 to i64
        call void @emulator.start_copy(
            ptr @emulator.machine, i64 %target, i64 %a1, i64 %size, i64 %wanted, i64 %site)"""
    bodies = dict.fromkeys(COPIES, copy) | {
        "cp.async.commit_group": f"""{_ME}
            {_own("groups", "groups")}
            %old = load i32, ptr %groups
            %new = add i32 %old, 1
            store i32 %new, ptr %groups""",
        "cp.async.wait_group": """%pending = zext i32 %a0 to i64
            call void @emulator.finish_copies(ptr @emulator.machine, i64 %pending)""",
        "cvt.rn.tf32.f32": """%bits = bitcast float %a0 to i32
            %kept = lshr i32 %bits, 13
            %odd = and i32 %kept, 1
            %half = add i32 %odd, 4095
            %raised = add i32 %bits, %half
            %cut = and i32 %raised, -8192
            %nan = fcmp uno float %a0, %a0
            %r = select i1 %nan, i32 2147475456, i32 %cut""",
        "__nv_umulhi": """%x = zext i32 %a0 to i64
            %y = zext i32 %a1 to i64
            %product = mul i64 %x, %y
            %high = lshr i64 %product, 32
            %r = trunc i64 %high to i32""",
        "mov.b32": "%r = freeze i32 %a0",
        "mov.b64": "%r = freeze i64 %a0",
        "dynamic_smem_size": f"%r = load i32, ptr {_field('dynamic_bytes')}",
    }
    for axis, letter in enumerate("xyz"):
        own = _own("at", "tid", 4 * axis)
        bodies[f"read.ptx.sreg.tid.{letter}"] = f"{_ME}\n{own}\n%r = load i32, ptr %at"
        for name in "ntid", "ctaid", "nctaid":
            bodies[f"read.ptx.sreg.{name}.{letter}"] = (
                f"%r = load i32, ptr {_field(name, 4 * axis)}"
            )
    for kind, suffix in ("float", "f"), ("double", ""):
        bodies[f"__nv_powi{suffix}"] = (
            f"%n = sitofp i32 %a1 to {kind}\n%r = call {kind} @llvm.pow({kind} %a0, {kind} %n)"
        )
    not_a_number, infinite, finite = 3, 516, 504  # masks of LLVM's classes
    for name, kind, classes in (
        *(("isnanf", "float", not_a_number), ("isnand", "double", not_a_number)),
        *(("isinff", "float", infinite), ("isinfd", "double", infinite)),
        *(("finitef", "float", finite), ("isfinited", "double", finite)),
    ):
        bodies[f"__nv_{name}"] = (
            f"%is = call i1 @llvm.is.fpclass({kind} %a0, i32 {classes})\n%r = zext i1 %is to i32"
        )
    return bodies


_BODIES = _bodies()


def _request(request: int, result: str, operands: Sequence[str]) -> str:
    def place(name: str, kinds: Sequence[str], index: int) -> str:
        field = "floats" if kinds[index] == "float" else "ints"
        earlier = sum((kind == "float") == (field == "floats") for kind in kinds[:index])
        return _own(f"{name}{index}", field, 4 * earlier)

    lines = [_ME]
    for index, kind in enumerate(operands):
        lines += [place("in", operands, index), f"store {kind} %a{index}, ptr %in{index}"]
    lines.append(f"call void @emulator.request(i32 {request}, i32 %a{len(operands)})")
    results, value = re.findall(r"i\d+|float", result), "undef"
    for index, kind in enumerate(results):
        lines += [
            place("out", results, index),
            *_result(request, kind, index, site=len(operands)),
            f"%s{index} = insertvalue {result} {value}, {kind} %v{index}, {index}",
        ]
        value = f"%s{index}"
    return "\n".join([*lines, f"%r = freeze {result} {value}"] if results else lines)


def _result(request: int, kind: str, index: int, site: int) -> list[str]:
    """ldmatrix is answered with addresses, which the thread then reads by itself."""
    if request != machine.LDMATRIX:
        return [f"%v{index} = load {kind}, ptr %out{index}"]
    text = f"""%low# = load i32, ptr %out#
        %base# = ptrtoint ptr @emulator.shared to i32
        %offset# = sub i32 %low#, %base#
        %at# = getelementptr i8, ptr @emulator.shared, i32 %offset#
        %address# = ptrtoint ptr %at# to i64
        %site# = zext i32 %a{site} to i64
        call void @emulator.access(ptr @emulator.machine, i64 %address#, i64 4, i64 4,
            i64 {machine.READ}, i64 {machine.ANY_REGION}, i64 %site#)
        %v# = load i32, ptr %at#"""
    return [text.replace("#", str(index))]


def definition(result: str, symbol: str, operands: list[str]) -> str:
    """Host code in place of the declaration of an NVVM intrinsic or a libdevice function."""
    name, imported = symbol.removeprefix("gpu."), ""
    parameters = [*operands, "i32"] if name in COOPERATIVE else operands
    header = ", ".join(f"{kind} %a{index}" for index, kind in enumerate(parameters))
    if name in _REQUESTS:
        body = _request(_REQUESTS[name], result, operands)
    elif name in _BODIES:
        body = _BODIES[name]
    elif name.startswith("__nv_") and hasattr(_LIBM, host := name.removeprefix("__nv_")):
        imported = f"declare {result} @{host}({header})\n"
        body = f"%r = call {result} @{host}({header})"
    else:
        raise NotImplementedError(f"the emulator does not model {name}")
    ending = "ret void" if result == "void" else f"ret {result} %r"
    signature = f"{result} @{symbol}({header})"
    return f"{imported}define internal {signature} alwaysinline {{\n{body}\n{ending}\n}}"


def entry_point(symbol: str, kinds: Sequence[str], cooperative: bool) -> str:
    """What a fiber runs: for each block, its own thread; or every thread, if they never meet."""
    loads = "\n".join(
        f"%a{index} = load {kind}, ptr {_field('parameters', 8 * index)}"
        for index, kind in enumerate(kinds)
    )
    arguments = ", ".join(f"{kind} %a{index}" for index, kind in enumerate(kinds))
    call = f'{loads}\ncall void @"{symbol}"({arguments})'
    every_thread = f"""
          %count = load i32, ptr {_field("thread_count")}
          %flag = load i32, ptr {_field("backwards")}
          %backwards = trunc i32 %flag to i1
          br label %thread
        thread:
          %turn = phi i32 [0, %block], [%next, %thread]
          %next = add i32 %turn, 1
          %opposite = sub i32 %count, %next
          %running = select i1 %backwards, i32 %opposite, i32 %turn
          store i32 %running, ptr {_field("running")}
          {call}
          %more = icmp slt i32 %next, %count
          br i1 %more, label %thread, label %done
        done:
          store i32 0, ptr {_field("running")}"""
    return f"""
        define void @{ENTRY}() {{
          br label %block
        block:
          {call if cooperative else every_thread}
          call void @emulator.request(i32 {machine.EXIT}, i32 0)
          br label %block
        }}"""
