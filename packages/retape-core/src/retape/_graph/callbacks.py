"""The user's code on a tape that outlives its trace: hooks, and the backward of Functions.

None of it goes into a backward graph. The inner tape is cut around it, and each replay puts it on
the outer tape, where it runs on real gradients as it does in eager mode.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from retape._core.hooks import Hooks
from retape._core.tape import Node
from retape._core.tensor import Edge, Tensor, alias
from retape._graph import nests
from retape._graph.exits import Exits
from retape._graph.recording import listening
from retape._graph.tapes import End
from retape._graph.tracing import Trace, refuse
from retape.autograd._engine import history, key
from retape.autograd._function_node import FunctionNode, with_edge
from retape.autograd.function import Function, FunctionCtx


def _refuse_later(line: str, what: str, *_: object) -> NoReturn:
    refuse(
        f"{what} that holds on to a tensor or an object of one call, and a replay has no way to "
        "give it those of another",
        "call backward inside the compiled function, or use a Function that keeps tensors on ctx",
        line,
    )


class _Refusing(Function):
    @staticmethod
    def backward(ctx: Any, *grads: Any) -> NoReturn:
        _refuse_later(ctx.line, "applies a Function")


@dataclasses.dataclass
class _Held:
    """A tensor on a ctx. Its history is that of an input or of an output, if it has any."""

    alias: Tensor | None
    input: int | None
    output: int | None
    stale: bool = False
    number: int = -1  # among the exits

    def real(self, made: Sequence[Tensor], node: Node) -> Tensor:
        edge = None if self.input is None else node.edges[self.input]
        return with_edge(made[self.number], edge if self.output is None else (node, self.output))


class _Context(NamedTuple):
    """A ctx with no tensors in it. `saved` is None once a backward pass has freed them."""

    function: type[Function]
    attributes: dict[str, tuple[nests.Structure, list[Any]]]
    saved: list[_Held | None] | None

    def held(self) -> list[_Held]:
        leaves = [x for _, found in self.attributes.values() for x in found]
        return [x for x in (*leaves, *(self.saved or ())) if isinstance(x, _Held)]


def _context(node: FunctionNode, trace: Trace) -> _Context | None:
    """What the node needs for its backward, unless a replay could not provide that."""
    inputs = {key(edge): at for at, edge in enumerate(node.edges) if edge}

    def hold(x: Tensor, output: int | None = None, stale: bool = False) -> _Held | Tensor:
        if (edge := x._gradient_edge()) is None:
            return _Held(alias(x), None, output, stale)
        if edge[0] is node:
            return _Held(alias(x), None, edge[1], stale)
        return _Held(alias(x), inputs[key(edge)], None, stale) if key(edge) in inputs else x

    attributes, needed = {}, [node.function]
    for name, value in vars(node.ctx).items():
        leaves: list[Any] = []
        if isinstance(value, list | dict) and (trace.python.knows(value) or not value):
            structure, leaves = None, [value]  # backward may write to it, so a copy will not do
        else:
            structure = nests.flatten(value, leaves)
        leaves = [hold(x) if isinstance(x, Tensor) else x for x in leaves]
        attributes[name] = structure, leaves
        needed += leaves
    saved: list[Any] = [
        x and hold(x.alias, output, x.alias._storage.version != x.version)
        for x, output in zip(node.inputs.values(), node.produced)
    ]
    if not all(isinstance(x, _Held) or trace.python.outlasts_call(x) for x in (*needed, *saved)):
        return None
    return _Context(node.function, attributes, saved if len(saved) == len(node.produced) else None)


class Callbacks:
    """`hooks` has each inner edge that had any."""

    def __init__(self) -> None:
        self.hooks: list[tuple[Edge, Hooks]] = []
        self._contexts: dict[Any, _Context] = {}

    def take_over(self, trace: Trace) -> None:
        """Once the function has returned, let go of whatever belongs to this call alone."""
        for hooks, line in trace.hooks.items():
            for handle, hook in hooks.functions.items():
                if not trace.python.outlasts_call(hook):
                    hooks.functions[handle] = functools.partial(_refuse_later, line, "adds a hook")
        for node, line in list(trace.functions.items()):
            assert isinstance(node, FunctionNode)
            with listening(trace, trace):
                context = _context(node, trace)
            self._contexts[node] = context or _Context(_Refusing, {"line": (None, [line])}, [])
        for node in self._contexts:
            node.release()
            node.function, node.ctx = self._contexts[node].function, FunctionCtx()

    def cut_out(self, results: Sequence[End], exits: Exits) -> list[End]:
        """The ends that set the user's code apart from the rest of the tape behind `results`."""
        nodes, ends = history([end.edge for end in results])[0], []
        self._contexts = {node: self._contexts[node] for node in nodes if node.custom}
        for node, context in self._contexts.items():
            inputs = zip(node.edges, node.input_specs)
            ends += [End(edge, spec) for edge, spec in inputs if edge and isinstance(edge[0], Node)]
            ends += [End((node, at), spec) for at, spec in enumerate(node.output_specs) if spec]
            for held in context.held():
                assert held.alias is not None
                held.number, held.alias = exits.alias(held.alias), None
        for node in nodes:
            for index, hooks in (node._hooks or {}).items():
                if hooks.functions:
                    self.hooks.append(((node, index), hooks))
                    ends.append(End((node, index), hooks.spec))
            node._hooks = None
        return ends

    def twin(self, made: Sequence[Tensor], inner: Any, edges: list[Edge | None]) -> Node:
        """The node that eager mode would have recorded in place of `inner`."""
        function, attributes, saved = self._contexts[inner]
        node = FunctionNode(function, FunctionCtx(), edges, inner.input_specs)
        node.expect(inner.output_specs)
        for name, (structure, leaves) in attributes.items():
            real = (x.real(made, node) if isinstance(x, _Held) else x for x in leaves)
            setattr(node.ctx, name, nests.unflatten(structure, real))
        if saved is None:
            node.produced = inner.produced
            return node
        tensors = [None if held is None else held.real(made, node) for held in saved]
        pairs = zip(tensors, saved)
        node.save(tensors, {id(x): h.output for x, h in pairs if h and h.output is not None})
        for at, held in enumerate(saved):
            if held and held.stale and (kept := node.inputs[at]):
                node.inputs[at] = kept._replace(version=kept.version - 1)
        return node
