"""`backward` and `grad`, and the ways to see a gradient while they run."""

from __future__ import annotations

import functools
import itertools
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from retape._api.registry import export
from retape._core import primitives
from retape._core.hooks import Hooks, RemovableHandle, retain
from retape._core.origins import warn
from retape._core.state import GradMode, state
from retape._core.tensor import Edge, Tensor
from retape._core.writes import in_place
from retape._runtime.locks import process_lock
from retape._runtime.memory import Shared
from retape._runtime.spec import Spec
from retape._transforms.active import active, inside
from retape._transforms.batched import Batched, Level, batch, levels_of, physical, unbatch
from retape.autograd._engine import propagate
from retape.autograd._zeros import ZERO, Zero

_Tensors = Tensor | Iterable[Tensor]
_Grad = Callable[..., tuple[Any, ...]]
_Seeds = Tensor | Iterable[Tensor | None] | None

listeners: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
"""In turn, each one's `_after_backward` gets the ids of the tensors whose `.grad` a pass filled."""

_accumulating = process_lock()  # kernels run without the GIL, and threads may share weights


def grad(
    outputs: _Tensors,
    inputs: _Tensors,
    grad_outputs: _Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradients of `outputs` with respect to `inputs`. No `.grad` changes.

    An input that `outputs` do not reach is an error, unless `allow_unused` (which gives None) or
    `materialize_grads` (which gives zeros). With `is_grads_batched`, `grad_outputs` and the results
    have one more dimension, the first, and one pass serves all of it.
    """
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: materialize_grads=True needs allow_unused to be True or unset")
    if not only_inputs:
        warn(
            "grad: only_inputs is deprecated and ignored; use backward() to fill .grad",
            FutureWarning,
        )
    roots, targets = _tensors("grad", "outputs", outputs), _tensors("grad", "inputs", inputs)
    if state.transform and not create_graph:
        grad_outputs = _one_each("grad", roots, grad_outputs)
        state.transform.refuse_tangents("grad", [*roots, *grad_outputs])
    if is_grads_batched or Batched in map(type, (*roots, *targets)):
        again = functools.partial(
            grad,
            retain_graph=retain_graph,
            create_graph=create_graph,
            allow_unused=allow_unused,
            materialize_grads=materialize_grads,
        )
        return (_for_batched_seeds if is_grads_batched else _for_each_example)(
            again, roots, targets, _one_each("grad", roots, grad_outputs)
        )
    edges = _edges("grad", "inputs", targets)
    keep = create_graph if retain_graph is None else retain_graph
    if create_graph and state.grad_enabled:  # the usual case, which needs no change of mode
        found = propagate(_seeds("grad", roots, grad_outputs), set(edges), retain_graph=keep)
    else:
        with GradMode(create_graph):
            found = propagate(_seeds("grad", roots, grad_outputs), set(edges), retain_graph=keep)
    results = []
    for index, target in enumerate(targets):
        value = found.get(edges[index], ZERO if materialize_grads else None)
        if isinstance(value, Zero):
            value = _fresh(value.like(target._spec), target, create_graph)
            value.requires_grad_(create_graph)
        elif value is None and not allow_unused:
            raise RuntimeError(
                f"grad: the differentiated Tensor at index {index} appears to not have been used "
                "in the graph; set allow_unused=True if this is the desired behavior"
            )
        elif value is not None:
            # A deferred pass gives dense results, so any other is made dense too.
            is_plain = value._storage.writable and _is_laid_out_as(value._spec, value._spec)
            value = value if is_plain else _fresh(value, value, create_graph)
        results.append(value)
    return tuple(results)


def _for_batched_seeds(
    grad: _Grad, roots: list[Tensor], targets: list[Tensor], seeds: list[Any]
) -> tuple[Any, ...]:
    sizes = {len(x) if isinstance(x, Tensor) and x.ndim else None for x in seeds}
    if len(sizes) > 1 or (size := sizes.pop()) is None:
        raise RuntimeError(
            "grad: with is_grads_batched=True, every output needs a gradient, and all of those a "
            "first dimension of one size"
        )
    with inside(levels := (Level(size),)):
        found = grad(roots, targets, [batch(x, levels) for x in seeds])
        return tuple(None if x is None else unbatch(x, levels) for x in found)


def _for_each_example(
    grad: _Grad, roots: list[Tensor], targets: list[Tensor], seeds: list[Any]
) -> tuple[Any, ...]:
    """Examples do not meet on the tape, so one pass over the whole batch gives each its own."""
    levels = levels_of(*roots, *targets)
    if any(levels_of(x) != levels for x in targets):
        raise RuntimeError(
            "grad: under vmap, an input that the examples share would get the sum of their "
            "gradients; use func.grad for each one's own"
        )
    with GradMode(True):
        wholes = [unbatch(y, levels) for y in roots]
        seeds = [unbatch(_seed("grad", y, seed), levels) for y, seed in zip(roots, seeds)]
    found = grad(wholes, list(map(physical, targets)), seeds)
    return tuple(None if x is None else batch(x, levels) for x in found)


def backward(
    tensors: _Tensors,
    grad_tensors: _Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: _Tensors | None = None,
) -> None:
    """Add the gradients of `tensors` to the `.grad` of every leaf they reach, or of `inputs`."""
    roots = _tensors("backward", "outputs", tensors)
    if active().levels or levels_of(*roots):
        raise RuntimeError("backward: a `.grad` cannot hold each example of a vmap; use func.grad")
    if state.transform and not create_graph:
        state.transform.refuse_tangents("backward", roots)
    with GradMode(create_graph):
        seeds = _seeds("backward", roots, grad_tensors)
        targets: dict[Any, Any] = {}  # unless they are the leaves
        if inputs is not None:
            chosen = _tensors("backward", "inputs", inputs)
            targets = dict(zip(_edges("backward", "inputs", chosen), chosen))
        keep = create_graph if retain_graph is None else retain_graph
        found = propagate(seeds, targets or None, retain_graph=keep)
        del seeds
        filled = {id(targets.get(at, at[0])) for at in found} if listeners else set()
        with _accumulating():
            while found:
                at, value = found.popitem()
                target: Any = targets[at] if targets else at[0]
                if isinstance(value, Zero):
                    value = value.like(target._spec)
                # Dropping the tensor, not its storage, shows whether anything else holds either.
                value = value if create_graph else value.detach()
                if target._requires_grad and not target._retains_grad:
                    _accumulate(target, value, create_graph)
        for listener in list(listeners.values()) if filled else ():
            listener._after_backward(filled)


@export("Tensor.backward")
def _backward_method(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensor | Iterable[Tensor] | None = None,
) -> None:
    """Add this tensor's gradient to the `.grad` of every leaf it reaches, or of `inputs`."""
    backward(self, gradient, retain_graph, create_graph, inputs=inputs)


@export("Tensor")
def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    """Call `hook(grad)` on each gradient of this tensor; it may return another to use instead."""
    _check_requires_grad("register_hook", self)
    if not callable(hook):
        raise TypeError(f"register_hook: expected a function, got {type(hook).__name__}")
    return Hooks.of(self).add(hook)


@export("Tensor")
def retain_grad(self: Tensor) -> None:
    """Have backward passes fill this tensor's `.grad`, even though it is not a leaf."""
    _check_requires_grad("retain_grad", self)
    if not (self.is_leaf or self._retains_grad):
        retain(self)


def _check_requires_grad(name: str, x: Tensor) -> None:
    if not x.requires_grad:
        raise RuntimeError(
            f"{name}: this tensor does not require grad, so it gets no gradient; call "
            "requires_grad_() on it or on what it is computed from, outside no_grad"
        )


def _accumulate(target: Tensor, value: Tensor, create_graph: bool) -> None:
    if value._spec is not target._spec and value._spec.like() is not target._spec.like():
        raise RuntimeError(
            f"backward: a tensor that was used as {value._spec} has become {target._spec}, so its "
            "gradient does not fit; convert it or assign its .data after backward"
        )
    if (total := target.grad) is None:
        unshared = sys.getrefcount(value._storage) == 2 and value._storage.writable
        fits = _is_laid_out_as(value._spec, target._spec)
        keep = unshared and fits and not create_graph and not isinstance(value._storage, Shared)
        target._grad = value if keep else _fresh(value, target, create_graph)
    elif create_graph:
        target.grad = primitives.add(total, value)
    else:
        in_place(primitives.add, total, total, value)


@functools.lru_cache(maxsize=1024)
def _is_laid_out_as(spec: Spec, like: Spec) -> bool:
    return spec.is_dense(like.order)


def _fresh(value: Tensor, like: Tensor, create_graph: bool) -> Tensor:
    with GradMode(create_graph):
        return primitives.copy(value, dtype=like.dtype, order=like._spec.order)


def _listed(given: object) -> list[Any]:
    return [*given] if not isinstance(given, Tensor) and isinstance(given, Iterable) else [given]


def _tensors(name: str, role: str, given: _Tensors) -> list[Tensor]:
    if isinstance(given, Tensor):
        return [given]
    tensors = _listed(given)
    if not tensors:
        raise RuntimeError(f"{name}: {role} cannot be empty; pass at least one tensor")
    for x in tensors:
        if not isinstance(x, Tensor):
            raise TypeError(f"{name}: {role} must be tensors, got {type(x).__name__}")
    return tensors


def _edges(name: str, role: str, tensors: list[Tensor]) -> list[Edge]:
    edges = []
    for index, x in enumerate(tensors):
        if (edge := x._gradient_edge()) is None:
            raise RuntimeError(
                f"{name}: element {index} of {role} does not require grad and does not have a "
                "grad_fn; call requires_grad_() on the inputs before using them, outside no_grad"
            )
        edges.append(edge)
    return edges


def _one_each(name: str, roots: list[Tensor], given: _Seeds) -> list[Any]:
    grads = [None] * len(roots) if given is None else _listed(given)
    if len(grads) != len(roots):
        raise RuntimeError(f"{name}: got {len(roots)} tensors and {len(grads)} gradients")
    return grads


def _seeds(name: str, roots: list[Tensor], given: _Seeds) -> list[tuple[Edge, Tensor]]:
    if given is None and len(roots) == 1 and (edge := roots[0]._gradient_edge()):
        return [(edge, _seed(name, roots[0], None))]
    grads, edges = _one_each(name, roots, given), _edges(name, "outputs", roots)
    return [*zip(edges, map(_seed, itertools.repeat(name), roots, grads))]


@functools.lru_cache(maxsize=64)
def _one(spec: Spec) -> Tensor:
    """It is read-only, so the user's code is handed only copies of it."""
    return primitives.filled(spec, 1)


def _seed(name: str, root: Tensor, seed: Tensor | None) -> Tensor:
    if seed is None:
        if root._spec.numel != 1:
            raise RuntimeError(
                f"{name}: grad can be implicitly created only for scalar outputs, not for shape "
                f"{list(root.shape)}; reduce the output, or pass its gradient"
            )
        if root._spec.dtype.is_complex:
            raise RuntimeError(
                f"{name}: grad can be implicitly created only for real scalar outputs, not for "
                f"{root.dtype.name}; take .real or .abs(), or pass its gradient"
            )
        return primitives.filled(root._spec, 1) if root._spec.shape else _one(root._spec)
    if not isinstance(seed, Tensor):
        raise TypeError(f"{name}: gradients must be tensors or None, got {type(seed).__name__}")
    if seed.shape != root.shape or seed.device is not root.device:
        raise RuntimeError(
            f"{name}: mismatch in shape or device: got a gradient of {seed._spec} for an output of "
            f"{root._spec}; pass one like the output"
        )
    return primitives.cast(seed, root.dtype)
