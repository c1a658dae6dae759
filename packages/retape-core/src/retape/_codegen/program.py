"""A scalar expression as a flat, hashable list of instructions: the identity of a kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from retape._codegen.scalar import Scalar, topological
from retape._runtime.dtypes import Number, dtype


class Instruction(NamedTuple):
    """`args` are positions of earlier instructions. `detail` depends on `op`:

    input: which input; number: which run-time number; literal: its value, as text;
    reduce: its start value, as text, and its combining program.
    """

    op: str
    dtype: dtype
    args: tuple[int, ...]
    detail: Any
    varies: bool


class Program(NamedTuple):
    """A scalar function as a list of instructions, and the indices of its results."""

    instructions: tuple[Instruction, ...]
    results: tuple[int, ...]

    @property
    def reports_faults(self) -> bool:
        return any(instruction.op == "check" for instruction in self.instructions)

    def stages(self) -> list[list[int]]:
        """The reductions, grouped so that each group needs only the totals of earlier ones."""
        depths: list[int] = []
        groups: dict[int, list[int]] = {}
        for index, instruction in enumerate(self.instructions):
            depth = max((depths[arg] for arg in instruction.args), default=0)
            if instruction.op == "reduce":
                groups.setdefault(depth, []).append(index)
            depths.append(depth + (instruction.op == "reduce"))
        return [groups[depth] for depth in sorted(groups)]

    def needed(self, wanted: Iterable[int], known: Iterable[int] = ()) -> list[int]:
        """The instructions to run, in order, to get `wanted` from `known`."""
        missing, given = set(wanted), set(known)
        for index in reversed(range(len(self.instructions))):
            if index in missing and index not in given:
                missing.update(self.instructions[index].args)
        return sorted(missing - given)

    def __str__(self) -> str:
        lines = []
        for index, (op, kind, args, detail, _) in enumerate(self.instructions):
            words = [f"v{arg}" for arg in args]
            if op == "reduce":
                words.append(f"from {detail[0]} by {detail[1].instructions[-1].op}")
            elif detail is not None:
                words.append(str(detail))
            lines.append(f"v{index}: {kind.name} = {op}({', '.join(words)})")
        return "\n".join([*lines, "return " + ", ".join(f"v{index}" for index in self.results)])


def linearize(
    results: tuple[Scalar, ...], known: Mapping[Scalar, Any], *, compile_in: bool = False
) -> tuple[Program, list[Any], list[Number]]:
    """The program for `results`, what its inputs stand for, and its run-time numbers.

    Nodes in `known` become inputs too. Repeated subexpressions appear once.
    """
    instructions: dict[Instruction, int] = {}
    places: dict[Scalar, int] = {}
    inputs: dict[Any, int] = {}
    numbers: list[Number] = []
    for node in topological(results, known):
        op, args, detail = node._op, node._args, node._detail
        if node in known or op == "input":
            op, args, detail = "input", (), inputs.setdefault(known.get(node, detail), len(inputs))
        elif op in ("detach", "same"):  # these matter only to differentiation
            places[node] = places[args[0]]
            continue
        elif op == "literal" or (op == "number" and compile_in):
            op, detail = "literal", repr(detail)
        elif op == "number":
            numbers.append(detail)
            detail = len(numbers) - 1
        elif op == "reduce":
            detail = repr(detail[0]), program_of(detail[1], node.dtype, node.dtype)
        instruction = Instruction(
            op, node.dtype, tuple(map(places.__getitem__, args)), detail, node._varies
        )
        places[node] = instructions.setdefault(instruction, len(instructions))
    program = Program(tuple(instructions), tuple(places[node] for node in results))
    return program, list(inputs), numbers


@functools.lru_cache(maxsize=256)
def program_of(function: Callable[..., Scalar], *kinds: dtype) -> Program:
    """A helper function as a program whose inputs are its arguments, with no run-time numbers."""
    arguments = tuple(Scalar("input", kind, detail=index) for index, kind in enumerate(kinds))
    program, _, _ = linearize((*arguments, function(*arguments)), {}, compile_in=True)
    return program._replace(results=program.results[-1:])
