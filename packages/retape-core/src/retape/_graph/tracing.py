"""Runs a function under the recorder, notes what else it uses and changes, and can undo that."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import random
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from retape._core import host
from retape._core.hooks import Hooks, hook_functions
from retape._core.op import Attributes, Inputs, Op
from retape._core.origins import user_line
from retape._core.tape import Node, next_sequence
from retape._core.tensor import Edge, Tensor, wrap
from retape._devices.memory import Storage
from retape._devices.spec import Spec
from retape._graph.ir import Value
from retape._graph.recording import Place, Recorder, is_traced, listening, no_memory
from retape._graph.shared_gradients import SharedGradients
from retape._graph.watching import Watch
from retape.autograd._engine import key

FIELDS = ("_spec", "_storage", "_address", "_requires_grad", "_edge", "_viewing", "_grad")


def refuse(problem: str, remedy: str, line: str = "") -> NoReturn:
    raise RuntimeError(f"compile: {line or user_line()} {problem}; {remedy}")


@dataclasses.dataclass
class Touched:
    """A tensor from outside, and its fields as they were."""

    tensor: Tensor
    fields: dict[str, Any]
    grad_read: bool = False
    grad_set: bool = False
    differentiated: bool = False  # whether a backward pass inside went as far as its hooks

    @property
    def edge(self) -> Edge:
        return self.fields["_edge"] or (self.tensor, 0)

    def restore(self) -> None:
        vars(self.tensor).update(self.fields)


@dataclasses.dataclass
class Number:
    value: Value
    compute: Callable[[], float]
    first: float

    def tensor(self, number: float) -> Tensor:
        return host.constant(number, self.value.spec.dtype, self.value.spec.device)


def _global_generators() -> object:
    legacy: Any = np.random.get_state()
    return legacy[1].tobytes(), legacy[2:], random.getstate()


class Trace(Recorder):
    """The observer of one run of a function."""

    def __init__(self) -> None:
        super().__init__()
        self.python, self.numbers = Watch(), list[Number]()
        self.touched: dict[int, Touched] = {}
        self.crossed: set[Any] = set()  # the edges from outside that a backward pass reached
        self.goals: set[Any] = set()
        # The hooks and Functions that the trace put on its tape, each with the user's line.
        self.hooks = weakref.WeakKeyDictionary[Hooks, str]()
        self.functions = weakref.WeakKeyDictionary[Node, str]()
        self.hooked_leaves: list[Tensor] = []
        self.start = next_sequence()
        self._versions: dict[Storage, int] = {}
        self._gradients = SharedGradients(self)
        self._undoing: list[Callable[[], object]] = []
        self._generators, self._line = _global_generators(), ""

    def run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        with listening(self, self):
            result = function(*args, **kwargs)
        self._gradients.forget()
        self._check_generators(self._line)
        return result

    def call(
        self, op: Op, inputs: Inputs, attributes: Attributes, targets: tuple[Tensor, ...]
    ) -> tuple[Tensor, ...]:
        outputs = super().call(op, inputs, attributes, targets)
        for target in targets:
            self._gradients.note_write(target)
        if self.builder.origin != self._line:
            self._line = self.builder.origin
            self._check_generators(self._line)
        return outputs

    def _check_generators(self, line: str) -> None:
        if _global_generators() != self._generators:
            refuse(
                "or a line next to it draws from NumPy's or Python's global generator, and a graph "
                "would repeat those numbers",
                "use retape's random functions, or draw outside and pass the numbers as a tensor",
                line,
            )

    # What the core reports

    def touch(self, tensor: Tensor) -> None:
        if "_address" not in vars(tensor) or is_traced(tensor):
            self.made.append(weakref.ref(tensor))
        elif id(tensor) not in self.touched:
            with listening(None, None):
                tensor._gradient_edge()  # brings a view's history up to date
            self.touched[id(tensor)] = Touched(tensor, {f: getattr(tensor, f) for f in FIELDS})
            self._versions.setdefault(tensor._storage, tensor._storage.version)
            tensor._viewing = None  # its base may be another tensor on the next call

    def touch_grad(self, tensor: Tensor, *, reading: bool) -> None:
        self.touch(tensor)
        if touched := self.touched.get(id(tensor)):
            touched.grad_read |= reading and not touched.grad_set
            touched.grad_set |= not reading

    def sets_grad(self, tensor: Tensor) -> bool:
        return id(tensor) not in self.touched or self.touched[id(tensor)].grad_set

    def address_of(self, tensor: Tensor) -> Place:
        return self.place_of(tensor)

    def adopt(self, tensor: Tensor) -> None:
        real = wrap(tensor._spec, tensor._storage, tensor._address)
        place = self._own_place(Value(real._spec, constant=real), real._spec)
        vars(tensor).update(_storage=no_memory(), _address=place)
        self.touch(tensor)
        adopted = weakref.ref(tensor)

        def undo() -> None:
            """It may have been cached, as a default generator's seed is."""
            if (survivor := adopted()) is not None:
                vars(survivor).update({field: getattr(real, field) for field in FIELDS})

        self._undoing.append(undo)

    def refuse_reading(self) -> NoReturn:
        refuse(
            "reads a tensor's value (as .item(), .numpy(), print, an `if` or a shape that depends "
            "on values does), and a graph is recorded without values",
            "return the tensor and read it outside, or use retape.where or a mask of fixed shape",
        )

    def refuse_anomaly_mode(self) -> NoReturn:
        refuse(
            "turns on anomaly detection, which reads every gradient's values",
            "turn it on outside, and the compiled function will run eagerly",
        )

    def add_hook(self, tensor: Tensor, hooks: Hooks) -> None:
        self.touch(tensor)
        owner = tensor if tensor._edge is None else tensor._edge[0]
        older = (
            owner.sequence < self.start if isinstance(owner, Node) else id(owner) in self.touched
        )
        if older or id(tensor) in self.touched:
            refuse(
                "adds a hook to a tensor from outside the compiled function, or has it retain a "
                "new gradient, and a replay would not",
                "do that outside, or to a clone() of the tensor",
            )
        self.hooks[hooks] = user_line()
        self.hooked_leaves += [tensor] if owner is tensor else []

    def remove_hook(self, hooks: Hooks) -> None:
        if hooks not in self.hooks:
            refuse("removes a hook that was added outside the compiled function", "do that outside")

    def add_function(self, node: Node) -> None:
        self.functions[node] = user_line()

    def differentiate(
        self,
        seeds: Sequence[tuple[Edge, Tensor]],
        nodes: Sequence[Node],
        goals: Collection[Any],
        *,
        retain_graph: bool,
    ) -> dict[Any, Any]:
        outside = [node for node in nodes if node.sequence < self.start]
        if any(key(edge) in goals for node in outside for edge in node.edges if edge):
            refuse(
                "differentiates through a tensor that was computed outside the compiled function",
                "detach() that tensor, compute it inside, or call backward outside",
            )
        self.crossed.update(map(id, outside))
        self.goals.update(goals if outside else ())
        for touched in list(self.touched.values()):
            if key(touched.edge) in goals:
                touched.differentiated = True
                for hook in hook_functions(touched.edge):
                    self.watch(hook, "a hook")
        with self.backward_pass():
            inside = nodes[len(outside) :]
            return self._gradients.walk(seeds, inside, goals, retain_graph=retain_graph)

    def watch(self, thing: object, label: str) -> None:
        with listening(None, None):
            self.python.add(thing, label)

    def watch_item(self, holder: Any, key: Any, label: str, *, deep: bool = True) -> None:
        with listening(None, None):
            self.python.add_item(holder, key, label, deep=deep)

    def ask(self, question: Callable[[int], Any], label: str) -> Any:
        """`question(how many were asked before)`. It may involve other processes, so a later call
        asks again only when all other guards have passed, and stops at an answer that differs.
        """
        numbered = functools.partial(question, len(self.python.questions))
        self.python.questions.append((numbered, answer := numbered(), label))
        return answer

    def number(self, compute: Callable[[], float], like: Spec) -> Tensor:
        self.numbers.append(Number(Value(like), compute, compute()))
        return self.tensor(self.numbers[-1].value)

    @contextlib.contextmanager
    def aside(self, undo: Callable[[], object]) -> Iterator[None]:
        self._undoing.append(undo)
        with listening(None, None):
            yield

    # Afterwards

    def has_new_version(self, tensor: Tensor) -> bool:
        """Whether a tensor from outside was written, other than through its `.data`."""
        storage: Storage = self.touched[id(tensor)].fields["_storage"]
        return storage.version != self._versions[storage]

    def restore_tensors(self) -> None:
        for touched in self.touched.values():
            touched.restore()
        for storage, version in self._versions.items():
            storage.version = version

    def forget_tensors(self) -> None:
        """Let go of this call's tensors, and of the means to undo it."""
        self.forget_outside()
        self.python.forget_tensors()
        self.touched, self._versions, self._undoing, self.python = {}, {}, [], Watch()

    def roll_back(self) -> None:
        """Leave everything as it was before the trace."""
        self.restore_tensors()
        self.python.roll_back()
        for undo in reversed(self._undoing):
            undo()
