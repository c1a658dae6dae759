"""One call of a function that is being differentiated, with its nests of tensors made flat."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from retape._core.state import GradMode
from retape._core.tensor import Tensor
from retape._trace import pytree
from retape.autograd._linear import Linearization

Argnums = int | tuple[int, ...]


class Nest:
    """Tensors in tuples, lists and dicts. `name` is the transform's, and `role` says what for."""

    def __init__(self, name: str, role: str, value: Any) -> None:
        self._name, self._role = name, role
        self.tensors: list[Tensor] = []
        self._structure = pytree.flatten(value, self.tensors)
        if not self.tensors or not all(isinstance(x, Tensor) for x in self.tensors):
            kinds = [type(x).__name__ for x in self.tensors]
            raise RuntimeError(f"{name}: the {role} must be one or more tensors, not {kinds}")

    def of(self, values: Sequence[Any]) -> Any:
        """The same nest around other values."""
        return pytree.unflatten(self._structure, iter(values))

    def filled(self, values: Sequence[Tensor | None]) -> list[Tensor]:
        """Zeros in place of None."""
        return [x.new_zeros(x.shape) if v is None else v for v, x in zip(values, self.tensors)]

    def matching(self, role: str, value: Any) -> list[Tensor]:
        """The tensors of a nest that must be like this one."""
        other = Nest(self._name, role, value)
        found, expected = (x.of([list(y.shape) for y in x.tensors]) for x in (other, self))
        if found != expected:
            raise RuntimeError(
                f"{self._name}: the {role} have shapes {found}, and the {self._role} {expected}; "
                "they must be nested and shaped alike"
            )
        return pytree.leaves(_in_order_of(self._structure, value))


def _in_order_of(structure: pytree.Structure, value: Any) -> Any:
    """Equal dicts may list their keys in different orders."""
    if structure is None:
        return value
    _, keys, inners = structure
    items = value if keys is None else [value[key] for key in keys]
    return [_in_order_of(inner, item) for inner, item in zip(inners, items)]


def _positions(name: str, argnums: Argnums, count: int) -> list[int]:
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    positions = [n % count for n in numbers if isinstance(n, int) and -count <= n < count]
    if not numbers or len(set(positions)) < len(numbers):
        raise RuntimeError(
            f"{name}: argnums={argnums!r} must be an int or a tuple of different ones, each "
            f"naming one of the {count} positional arguments"
        )
    return positions


class Evaluation:
    """`func(*args, **kwargs)` on the tape, from the `inputs` that `argnums` names to `outputs`."""

    def __init__(
        self,
        name: str,
        func: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        argnums: Argnums,
        *,
        has_aux: bool,
        forward: bool = False,
    ) -> None:
        positions, single = _positions(name, argnums, len(args)), isinstance(argnums, int)
        chosen = tuple(args[at] for at in positions)
        self.inputs = Nest(name, "inputs", chosen[0] if single else chosen)
        for x in self.inputs.tensors:
            if not x.dtype._differentiable:
                raise RuntimeError(f"{name}: cannot differentiate by {x.dtype.name}; use .float()")
        self.linear = Linearization()
        tracked = self.inputs.of([self.linear.track(x) for x in self.inputs.tensors])
        stand_ins = dict(zip(positions, [tracked] if single else tracked))
        following = self.linear.following_tangents() if forward else contextlib.nullcontext()
        with following, GradMode(True):
            result = func(*(stand_ins.get(at, x) for at, x in enumerate(args)), **kwargs)
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise RuntimeError(f"{name}: with has_aux=True, the function must return (output, aux)")
        self.outputs = Nest(name, "outputs", result[0] if has_aux else result)
        self._aux: tuple[Any, ...] = result[1:] if has_aux else ()

    def value(self) -> Any:
        return self.outputs.of(self.linear.release(self.outputs.tensors))

    def aux(self) -> Any:
        """A tuple of the auxiliary result, or an empty one."""
        structure = pytree.flatten(self._aux, leaves := list[Any]())
        return pytree.unflatten(structure, iter(self.linear.release(leaves)))
