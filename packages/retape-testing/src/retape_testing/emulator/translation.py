"""From the LLVM IR that would go into NVVM to host code that checks every memory access.

What the emulator does not model is refused here, never ignored.
"""

from __future__ import annotations

import functools
import itertools
import json
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import llvmlite.binding as llvm

from retape._runtime.cuda.calls import Variant
from retape._runtime.cuda.toolchain import compiler
from retape_testing.emulator import hardware_ops, machine, native

_VALUE = r'(?:[%@](?:"[^"]*"|[\w.$-]+))'
_POINTER = rf"(?P<at>{_VALUE}|getelementptr [^(]*\(.*\))"
_ALIGNED = r"align (?P<alignment>\d+)"
_TOUCHES_MEMORY = re.compile(r"  (\S+ = )?(load|store|atomicrmw|cmpxchg) |.*call .*@llvm\.mem")
_ACCESSES = {
    machine.READ: re.compile(rf"= load (?P<type>.+?), ptr {_POINTER}, {_ALIGNED}"),
    machine.WRITE: re.compile(rf"^  store (?P<type><.*?>|\w+) .*?, ptr {_POINTER}, {_ALIGNED}"),
    machine.ATOMIC: re.compile(rf"= atomicrmw \w+ ptr {_POINTER}, (?P<type>\w+) .*{_ALIGNED}"),
}
_GAP = 1024  # at least this lies between shared arrays


class Outline(NamedTuple):
    """What a launch needs to know about a translated kernel.

    Regions are numbered: the shared `arrays` (start and size), the dynamic shared memory, then
    the pointer parameters. `sites` are the source lines that checks and requests refer to.
    """

    cooperative: bool
    arrays: list[tuple[int, int]]
    dynamic_start: int
    cell_shift: int
    sites: list[str]


class Kernel:
    def __init__(self, variant: Variant, capability: int) -> None:
        key = compiler.identity(variant), capability
        stored = native.cached(
            variant.name, key, functools.partial(_translate, variant, capability)
        )
        outline, _, code = stored.partition(b"\n")
        self.outline = Outline(*json.loads(outline))
        self._code = native.Loaded(code)
        self.entry = self._code.address(hardware_ops.ENTRY)


def _translate(variant: Variant, capability: int) -> bytes:
    symbol = compiler.symbol(variant)
    module = _inlined(compiler.llvm_modules(variant, capability), symbol)
    parameters = list(module.get_function(symbol).arguments)
    text = str(module)

    newer = re.search(r"call .*@gpu\.(cp\.async|mma\S*(tf32|k16))", text)
    if capability < 80 and newer:
        raise NotImplementedError(f"{variant.name} uses {newer[1]}, which sm_{capability} lacks")
    text = _without_marks_of_rolled_loops(text)
    text, names, arrays, dynamic_start = _without_shared_arrays(text)
    regions = {name: min(index, len(arrays)) for index, name in enumerate(names)}
    pointers = [str(p).split(" ", 1)[1] for p in parameters if str(p.type) == "ptr"]
    regions |= {name: len(arrays) + 1 + index for index, name in enumerate(pointers)}
    checks = _Checks(text, regions, len(arrays))
    text = "\n".join(map(checks.instrument, _without_metadata_nodes(text).splitlines()))
    for name, region in list(regions.items())[: len(names)]:
        start = arrays[region][0] if region < len(arrays) else dynamic_start
        place = f"getelementptr (i8, ptr @emulator.shared, i64 {start})"
        text = re.sub(re.escape(name) + r"(?![\w.])", place, text)

    cooperative = bool(names) or any(f"@gpu.{name}(" in text for name in hardware_ops.COOPERATIVE)
    text = re.sub(
        r"(?m)^declare (.+?) @((?!llvm\.)[\w.]+)\((.*?)\).*",
        lambda found: hardware_ops.definition(found[1], found[2], re.findall(r"\w+", found[3])),
        _with_only_loop_metadata(text),
    )
    entry = hardware_ops.entry_point(symbol, [str(p.type) for p in parameters], cooperative)
    module = llvm.parse_assembly(text + hardware_ops.PRELUDE + entry)
    module.get_function(symbol).linkage = "internal"
    cell_shift = checks.smallest_shared.bit_length() - 1
    outline = Outline(cooperative, arrays, dynamic_start, cell_shift, list(checks.sites))
    return json.dumps(outline).encode() + b"\n" + native.object_code(module, 1)


def _inlined(sources: Sequence[str], symbol: str) -> llvm.ModuleRef:
    """One function, optimised just enough that only the kernel's own accesses remain."""
    module, *helpers = map(_parse_for_host, sources)
    for helper in helpers:
        module.link_in(helper)
    target = native.target_machine()
    module.triple, module.data_layout = target.triple, str(target.target_data)
    for function in module.functions:
        if not function.is_declaration and function.name != symbol:
            function.linkage = "internal"
            function.add_function_attribute("alwaysinline")
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_sroa_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options(1)))
    return module


def _parse_for_host(text: str) -> llvm.ModuleRef:
    """GPU-only constructs become calls of `gpu.*`, and shared arrays globals in a section."""
    declarations: dict[str, str] = {}

    def call_instead(assembly: re.Match[str]) -> str:
        result, template, arguments = assembly.groups()
        if template.count(";") != 1:
            raise NotImplementedError(f"the emulator needs one instruction per asm: {template}")
        name = "dynamic_smem_size" if "%dynamic_smem_size" in template else template.split()[0]
        name = name.rstrip(";")
        kinds = ", ".join(argument.split()[0] for argument in arguments.split(", ") if argument)
        declarations[name] = f'\ndeclare {result} @"gpu.{name}"({kinds})'
        return f'call {result} @"gpu.{name}"({arguments})'

    atomic_add = r"llvm\.nvvm\.atomic\.load\.add[\w.]+"
    text = re.sub(r'call (.+?) asm +(?:sideeffect )?"(.*?)", ".*?"\s*\((.*?)\)', call_instead, text)
    text = re.sub(rf'call \w+ @"{atomic_add}"\((.*?)\)', r"atomicrmw fadd \1 monotonic", text)
    text = re.sub(rf'(?m)^(target |!nvvm|@"llvm.used"|declare .*{atomic_add}).*', "", text)
    text = re.sub(
        r"(?m)^(@.*) = (?:external )?addrspace\(3\) global (\[.*\])(?: undef)?(, align \d+)",
        r'\1 = global \2 undef, section "shared"\3',
        text,
    )
    text = re.sub(r" addrspace\(\d\)", "", text).replace("addrspacecast", "bitcast")
    return llvm.parse_assembly(text.replace("llvm.nvvm.", "gpu.") + "".join(declarations.values()))


def _size_of(kind: str) -> int:
    if "{" in kind:
        raise NotImplementedError(f"the emulator does not model memory of type {kind}")
    scalar = re.findall(r"\w+", kind)[-1]
    size = {"half": 2, "float": 4, "double": 8, "ptr": 8}.get(scalar) or (int(scalar[1:]) + 7) // 8
    return size * math.prod(map(int, re.findall(r"(\d+) x", kind)))


def _without_shared_arrays(text: str) -> tuple[str, list[str], list[tuple[int, int]], int]:
    """Also their names, dynamic ones last; the others' places; and where the dynamic ones start."""
    pattern = rf'(?m)^({_VALUE}) = global (.+) undef, section "shared", align (\d+).*'
    found = sorted(re.findall(pattern, text), key=lambda array: -_size_of(array[1]))
    arrays, free, dynamic_alignment = [], _GAP, 16
    for _, kind, alignment in found:
        if size := _size_of(kind):
            arrays.append((free + int(alignment), size))  # no better aligned than it asked to be
            free = (sum(arrays[-1]) + 2 * _GAP) // _GAP * _GAP
        else:
            dynamic_alignment = max(dynamic_alignment, int(alignment))
    return (
        re.sub(pattern, "", text),
        [name for name, _, _ in found],
        arrays,
        free + dynamic_alignment,
    )


def _without_metadata_nodes(text: str) -> str:
    return re.sub(r"(?m)^(!|\s+#dbg_).*\n", "", text)


def _without_marks_of_rolled_loops(text: str) -> str:
    wish = re.search(r'(?m)^(!\d+) = !\{!"llvm.loop.unroll.disable"', text)
    rolled = set(re.findall(rf"(?m)^(!\d+) = .*, {wish[1]}\}}", text) if wish else ())
    return re.sub(r", !llvm\.loop (!\d+)", lambda mark: mark[0] * (mark[1] not in rolled), text)


def _with_only_loop_metadata(text: str) -> str:
    """Drop the references to metadata. A loop that had any was asking to be unrolled."""
    loops = sorted(set(re.findall(r"!llvm\.loop (!\d+)", text)))
    text = re.sub(r",? !(?!llvm\.loop)[\w.]+ !\d+", "", text)
    nodes = (f'\n{loop} = distinct !{{{loop}, !{{!"llvm.loop.unroll.full"}}}}' for loop in loops)
    return text + "".join(nodes)


class _Checks:
    """Puts a check before each memory access, and gives each request its call site."""

    def __init__(self, text: str, regions: dict[str, int], last_shared_region: int) -> None:
        self.sites: dict[str, int] = {}
        self.smallest_shared = 4
        self._regions, self._last_shared_region = regions, last_shared_region
        self._names = itertools.count()
        self._nodes = dict(re.findall(r"(?m)^(!\d+) = (.*)", text))
        self._constants = set(re.findall(rf"(?m)^({_VALUE}) = .*\bconstant ", text))
        self._local_sizes = {
            name: _size_of(kind) for name, kind in re.findall(rf"({_VALUE}) = alloca (.+?), ", text)
        }
        if sum(self._local_sizes.values()) > 4 * machine.STACK_WORDS:
            raise NotImplementedError("local arrays are too large for the emulator's stacks")
        self._derivations = dict(re.findall(rf"({_VALUE}) = (?:getelementptr|select) (.*)", text))

    def instrument(self, line: str) -> str:
        call = "@gpu." in line and re.search(r"call .*@gpu\.([\w.]+)\((.*)\)", line)
        if call and call[1] in hardware_ops.COOPERATIVE:
            site = f"{', ' if call[2] else ''}i32 {self._site(line)}"
            return line[: call.end(2)] + site + line[call.end(2) :]
        if not _TOUCHES_MEMORY.match(line):
            return line
        for kind, pattern in _ACCESSES.items():
            if access := pattern.search(line):
                return self._check(kind, access, self._site(line)) + line
        raise NotImplementedError(f"the emulator cannot check: {line}")

    def _check(self, kind: int, access: re.Match[str], site: int) -> str:
        at, size = access["at"], _size_of(access["type"])
        origin = self._origin(at)
        if origin in self._constants:
            return ""
        if origin in self._local_sizes:
            last = self._local_sizes[origin] - size
            return f"call void @emulator.local(ptr {at}, ptr {origin}, i64 {last}, i64 {site})\n"
        region = self._regions.get(origin, machine.ANY_REGION)
        if maybe_shared := region <= self._last_shared_region:
            self.smallest_shared = min(self.smallest_shared, size)
        address = f"%checked.{next(self._names)}"
        arguments = address, size, access["alignment"], kind, region, site
        listed = ", ".join(f"i64 {argument}" for argument in arguments)
        # Global memory keeps no history, so its check is short enough to inline.
        check = "access(ptr @emulator.machine, " if maybe_shared else "global("
        return f"{address} = ptrtoint ptr {at} to i64\ncall void @emulator.{check}{listed})\n"

    def _origin(self, pointer: str) -> str:
        """The parameter or array that a pointer derives from; itself, if that is not just one."""
        derivation = self._derivations.get(pointer, pointer)
        origins = set(map(self._origin, re.findall(rf"ptr ({_VALUE})", derivation)))
        return origins.pop() if len(origins) == 1 else pointer

    def _site(self, line: str) -> int:
        def follow(text: str, pattern: str) -> str:
            found = re.search(pattern, text)
            return self._nodes.get(str(found[1]), str(found[1])) if found else ""

        location = follow(line, r"!dbg (!\d+)")
        file = follow(follow(location, r"scope: (!\d+)"), r"file: (!\d+)")
        name, number = follow(file, r'filename: "(.*?)"'), follow(location, r"line: (\d+)")
        return self.sites.setdefault(f"{name}:{number}", len(self.sites))
