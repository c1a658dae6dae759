"""A graph as an op on the tape outside it. Its gradient is another such graph, to any order.

A trace keeps its own, inner tape. Walking that under the recorder gives a backward graph, which
reads what the forward graph saved and computes again whatever else it needs. A `terminal` is an
edge of the inner tape that stands for an edge of the outer one.
"""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from retape._core.state import GradMode, state
from retape._core.tape import Node
from retape._core.tensor import Edge, Tensor
from retape._devices.locks import process_lock
from retape._devices.spec import Spec
from retape._graph.ir import Builder, Call, Graph, Value, ancestry, effects_among
from retape._graph.program import Program
from retape._graph.recording import Place, Recorder, listening
from retape._graph.tapes import End, saved_by
from retape.autograd._engine import history, key, walk
from retape.autograd._zeros import ZERO, Tie, Zero


@dataclasses.dataclass(eq=False)
class _Level:
    """Results that make one outer node, as positions among a stage's ends.

    A result that another is computed from lies on a lower level, and is a terminal for it.
    `reaches` has a bit mask for each result, of the terminals that it depends on. The outputs of a
    `custom` node, whose backward is the user's, have a level to themselves.
    """

    results: list[int]
    terminals: list[int]
    reaches: list[int]
    custom: Node | None
    backwards: dict[Any, _Backward] = dataclasses.field(default_factory=dict)
    ties: dict[Any, dict[int, list[int]]] = dataclasses.field(default_factory=dict)


class _Backward(NamedTuple):
    """`outputs` has a position for each terminal, or None where its gradient is zero."""

    stage: Stage
    outputs: list[int | None]
    edges: list[int | None]


@dataclasses.dataclass
class Recording:
    """What all stages of one trace share."""

    name: str
    recorder: Recorder
    lock: Callable[[], threading.RLock] = dataclasses.field(default_factory=process_lock)


class Stage:
    """`ends` lists the terminals that a call supplies, and then the differentiable results."""

    def __init__(
        self, recording: Recording, graph: Graph, terminals: Sequence[End], results: Sequence[End]
    ) -> None:
        self._recording, self._graph = recording, graph
        self.ends = list(terminals)
        self._positions = {key(end.edge): at for at, end in enumerate(terminals)}
        for end in results:
            if self._positions.setdefault(key(end.edge), len(self.ends)) == len(self.ends):
                self.ends.append(end)
        stops = {key(end.edge) for end in terminals}
        self._nodes = history([end.edge for end in results], stops)[0]
        self._levels = self._find_levels(len(terminals))
        # The values that a backward graph may read, with their places in the inputs and outputs.
        self._saved: dict[Value, tuple[int, Spec]] = {}
        self.program: Program

    def position(self, edge: Edge) -> int:
        return self._positions[key(edge)]

    def _find_levels(self, given: int) -> list[_Level]:
        masks: dict[object, int] = {}  # of the ends that lie right behind each node
        for node in self._nodes:
            masks[node] = 0
            for edge in filter(None, node.edges):
                at = self._positions.get(key(edge))
                masks[node] |= masks.get(edge[0], 0) if at is None else 1 << at
        reaches = {at: masks[self.ends[at].edge[0]] for at in range(given, len(self.ends))}
        depths: dict[int, int] = {}
        grouped: dict[tuple[int, Node | None], list[int]] = {}
        for at in sorted(reaches, key=lambda at: self.ends[at].edge[0].sequence):  # type: ignore[union-attr]
            depths[at] = 1 + max((d for x, d in depths.items() if reaches[at] >> x & 1), default=0)
            maker: Any = self.ends[at].edge[0]
            grouped.setdefault((depths[at], maker if maker.custom else None), []).append(at)
        levels, terminals = [], list(range(given))
        for (_, custom), results in sorted(grouped.items(), key=lambda group: group[0][0]):
            bits = [
                sum(1 << i for i, at in enumerate(terminals) if reaches[result] >> at & 1)
                for result in results
            ]
            levels.append(_Level(results, terminals, bits, custom))
            terminals = terminals + results
        return levels

    def link(self, specs: Sequence[Spec] = ()) -> None:
        """Compile the graph, with what the usual backward pass will read as more outputs.

        The inputs of a backward graph were made by an earlier one, and arrive with these `specs`.
        """
        graph, outputs, name = self._graph, list(self._graph.outputs), self._recording.name
        overwritten = graph.overlapping.union(target for target, _ in graph.writes)
        calls, sources = self._behind_tape()
        readable = sources - overwritten
        for at, value in enumerate(graph.inputs):
            if value in readable:
                self._saved[value] = at, specs[at] if specs else value.spec
        places = {value: at for at, (value, _) in enumerate(outputs)}
        for value in (*self._read_by_backward(), *effects_among(calls)):  # never computed again
            if value not in self._saved:
                if places.setdefault(value, len(outputs)) == len(outputs):
                    outputs.append((value, value.spec.like(order=value.spec.order)))
                self._saved[value] = len(graph.inputs) + places[value], outputs[places[value]][1]
        graph = dataclasses.replace(graph, outputs=outputs)
        if specs:
            graph = Builder().rebuild(graph, dict(zip(graph.inputs, map(Value, specs))))
        self.program = Program(f"the gradient of {name}" if specs else name, graph)

    def _behind_tape(self) -> tuple[list[Call], set[Value]]:
        """The calls that make everything that the tape still holds, and their inputs."""
        places: list[Any] = [x._address for node in self._nodes for x in saved_by(node)]
        values = [x for at in places if type(at) is Place for x in (at.value, at.cell.value)]
        return ancestry(values, set(self._graph.inputs))

    def _read_by_backward(self) -> list[Value]:
        """The values that a backward pass from every result reads, and the inputs behind them."""
        inputs = set(self._graph.inputs)
        forward = [*self._graph.inputs, *(x for call in self._graph.calls for x in call.outputs)]
        known, needed = set(forward), set[Value]()
        for level in (level for level in self._levels if not level.custom):
            sources = ancestry(self._usual_gradients(level, level.results), known)[1]
            read = [x if x in inputs else x._root for x in sources]
            needed.update(read, ancestry(read, inputs)[1])
        return [value for value in forward if value in needed]

    def _usual_gradients(self, level: _Level, results: Sequence[int]) -> list[Value]:
        """Those of all terminals, from as many of `results` as can still be differentiated."""
        seeds = [
            (self.ends[at].spec.like(), False) if at in results else None for at in level.results
        ]
        try:
            grads = self._record(level, seeds, [True] * len(level.terminals), False)[2]
        except RuntimeError:  # raised again if anyone does ask for this gradient
            singles = [[at] for at in results if len(results) > 1]
            return [value for one in singles for value in self._usual_gradients(level, one)]
        return [value for value, _ in filter(None, grads)]

    def _record(
        self, level: _Level, seeds: Sequence[Any], wanted: Sequence[bool], create_graph: bool
    ) -> tuple[list[Value], list[End], list[Any], list[End | None]]:
        """Trace a backward pass: its seeds, those that are terminals, its results, their ends."""
        recorder = self._recording.recorder
        stops = [key(self.ends[at].edge) for at in level.terminals]
        with self._recording.lock(), listening(recorder, None), GradMode(create_graph):
            given = [
                (at, Value(seed[0]), seed[1]) for at, seed in zip(level.results, seeds) if seed
            ]
            tensors = [recorder.tensor(value).requires_grad_(flag) for _, value, flag in given]
            roots = [(self.ends[at].edge, x) for (at, _, _), x in zip(given, tensors)]
            nodes, _ = history([edge for edge, _ in roots], set(stops))
            goals = {stop for stop, want in zip(stops, wanted) if want}
            found = walk(roots, nodes, goals, release=None, stops=set(stops))
            grads = [found.get(stop, ZERO) for stop in stops]
            results = [
                None
                if isinstance(x, Zero)
                else (recorder.read(x), x._spec.like(order=x._spec.order))
                for x in grads
            ]
            ends = [_end_of(x, self.ends[at].spec) for x, at in zip(grads, level.terminals)]
        terminals = [End((x, 0), x._spec) for x in tensors if x._requires_grad]
        return [value for _, value, _ in given], terminals, results, ends

    def _backward(self, level: _Level, pattern: Any) -> _Backward:
        if pattern not in level.backwards:
            seeds, terminals, results, ends = self._record(level, *pattern)
            outputs = list(filter(None, results))
            inputs = [*self._saved, *seeds]
            calls, sources = ancestry([value for value, _ in outputs], set(inputs))
            if any(x.constant is None for x in sources.difference(inputs)):
                raise RuntimeError(
                    f"compile: this gradient of {self._recording.name} needs a tensor that the "
                    "function overwrote; differentiate inside it, or clone() that tensor"
                )
            known = [self.ends[at] for at in (*level.terminals, *level.results)]
            stage = Stage(
                self._recording,
                Graph(inputs, calls, outputs),
                [*known, *terminals],
                list(filter(None, ends)),
            )
            stage.link([*(spec for _, spec in self._saved.values()), *(x.spec for x in seeds)])
            numbers = iter(range(len(outputs)))
            level.backwards[pattern] = _Backward(
                stage,
                [result and next(numbers) for result in results],
                [end and stage.position(end.edge) for end in ends],
            )
        return level.backwards[pattern]

    def _ties(self, level: _Level, zeros: tuple[int, ...]) -> dict[int, list[int]]:
        """For terminals, what their gradients depend on when these results' gradients are zero.

        Those are positions among the level's terminals and then its results.
        """
        if zeros not in level.ties:
            known = {
                key(self.ends[at].edge): i for i, at in enumerate(level.terminals + level.results)
            }
            stops = set(list(known)[: len(level.terminals)])
            roots = [self.ends[level.results[index]].edge for index in zeros]
            seeds, nodes = [(edge, ZERO) for edge in roots], history(roots, stops)[0]
            found = walk(seeds, nodes, stops, release=None, stops=stops)
            level.ties[zeros] = {
                known[stop]: _first_behind(x.edge, known)
                for stop, x in found.items()
                if isinstance(x, Zero) and x.edge
            }
        return level.ties[zeros]

    def join_tape(
        self,
        inputs: Sequence[Any],
        outputs: Sequence[Tensor],
        edges: list[Any],
        twin: Callable[[Node, list[Edge | None]], Node] | None = None,
    ) -> list[Any]:
        """Given the outer edge of each terminal, that of each end.

        `twin` makes the outer node for a custom one, from its outer edges.
        """
        if self._levels:
            edges = edges + [None] * (len(self.ends) - len(edges))
            tensors = [*inputs, *outputs]
            saved = [_Kept.of(tensors[at]) for at, _ in self._saved.values()]
            for level in self._levels:
                if level.custom and twin:
                    places = [
                        edge and self._positions.get(key(edge)) for edge in level.custom.edges
                    ]
                    node = twin(level.custom, [None if at is None else edges[at] for at in places])
                    for at in level.results:
                        edges[at] = node, self.ends[at].edge[1]
                else:
                    node = _GraphNode(self, level, [edges[at] for at in level.terminals], saved)
                    for index, at in enumerate(level.results):
                        edges[at] = node, index
        return edges


def _end_of(grad: Tensor | Zero, spec: Spec) -> End | None:
    if isinstance(grad, Zero):
        return grad.edge and End((Tie([None, grad.edge]), 0), spec)
    edge = grad._gradient_edge()
    return edge and End(edge, grad._spec)


def _first_behind(root: Edge, known: dict[Any, int]) -> list[int]:
    """The numbers of the `known` edges that lie behind `root` and behind no other."""
    edges = [root, *(edge for node in history([root], known)[0] for edge in node.edges if edge)]
    return sorted({known[at] for at in map(key, edges) if at in known})


class _Kept(NamedTuple):
    alias: Tensor
    version: int

    @staticmethod
    def of(tensor: Tensor) -> _Kept:
        return _Kept(tensor.detach(), tensor._storage.version)


class _GraphNode(Node):
    __slots__ = ("_level", "_saved", "_stage")

    def __init__(self, stage: Stage, level: _Level, edges: list[Any], saved: list[_Kept]) -> None:
        self._stage, self._level = stage, level
        self._saved: list[_Kept] | None = saved
        reached = 0
        for mask in level.reaches:
            reached |= mask
        self._begin([edge if reached >> i & 1 else None for i, edge in enumerate(edges)])
        self.input_specs = [stage.ends[at].spec for at in level.terminals]
        self.output_count = len(level.results)

    def reaching(self, arrived: Sequence[bool], wanted: list[bool]) -> list[bool]:
        reached = 0
        for mask, here in zip(self._level.reaches, arrived):
            reached |= mask if here else 0
        return [want and bool(reached >> i & 1) for i, want in enumerate(wanted)]

    def backward(self, grads: Sequence[Tensor | None], wanted: Sequence[bool]) -> list[Any]:
        create_graph, name = state.grad_enabled, self._stage._recording.name
        seeds = tuple(
            x if x is None else (x._spec, create_graph and x.requires_grad) for x in grads
        )
        stage, places, ends = self._stage._backward(
            self._level, (seeds, tuple(wanted), create_graph)
        )
        given = [x for x in grads if x is not None]
        inputs: list[Any] = [*self._unpacked(stage, name), *given]
        outputs = stage.program(inputs)
        own = [(self, index) for index in range(self.output_count)]
        seeded = [x._gradient_edge() for x in given if create_graph and x.requires_grad]
        edges = stage.join_tape(inputs, outputs, [*self.edges, *own, *seeded])
        results: list[Any] = [None if place is None else outputs[place] for place in places]
        for at, end in enumerate(ends):
            if end is not None and results[at] is None:
                results[at] = Zero(edges[end])
            elif end is not None:
                results[at]._set_edge(edges[end])
        return results

    def ties(self, zeros: Collection[int]) -> dict[int, list[Edge]]:
        edges = [*self.edges, *((self, index) for index in range(self.output_count))]
        found = self._stage._ties(self._level, tuple(zeros))
        return {at: [edge for i in behind if (edge := edges[i])] for at, behind in found.items()}

    def _unpacked(self, backward: Stage, name: str) -> list[Tensor]:
        if self._saved is None:
            raise RuntimeError(
                f"{name}: trying to backward through the graph a second time, but its saved "
                "tensors were freed by the first; pass retain_graph=True to the first call"
            )
        program = backward.program
        for value, (alias, version) in zip(program.graph.inputs, self._saved):
            if alias._storage.version != version and value in program.used:
                raise RuntimeError(
                    f"{name}: a tensor needed for its gradient ({alias._spec}) has been modified "
                    "by an inplace operation; use the out-of-place form, or clone it first"
                )
        return [kept.alias for kept in self._saved]

    def release(self) -> None:
        if self._saved:  # like any node, one that saved nothing can be walked again
            self._saved = None

    def name(self) -> str:
        return "CompiledFunctionBackward"
