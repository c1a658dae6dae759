"""In-place writes. To the tape, a write through a view is a new value of its base."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from retape._codegen.scalar import as_tuple
from retape._core import primitives
from retape._core.fusable import is_elementwise
from retape._core.keys import exact_items
from retape._core.op import Attributes, Inputs, Op, op
from retape._core.state import GradMode, rebinding, state
from retape._core.tape import node_of, save
from retape._core.tensor import Edge, Tensor, ViewChain
from retape._runtime import layout
from retape._runtime.spec import Spec


def write_back(base: Tensor, path: ViewChain, value: Tensor) -> Tensor:
    """A tensor like `base`, but with `value` at the end of `path`."""
    steps, parents = path.steps(), [base]
    for step in steps[:-1]:
        parents.append(step.op(parents[-1], **step.attributes))
    for step, parent in zip(reversed(steps), reversed(parents)):
        value = step.op.inverse(parent, value, **step.attributes)
    return value


@op()
def copy_slices(base: Spec, value: Spec, *, path: ViewChain) -> Spec:
    """`write_back`, as the tape records it after the memory has been written."""
    return base


@copy_slices.gradient("base", "value")
def _(grad: Tensor, path: ViewChain, value_spec: Spec, wanted: Any) -> tuple[Tensor | None, ...]:
    return (
        write_back(grad, path, primitives.filled(value_spec, 0)) if wanted[0] else None,
        path.follow(grad) if wanted[1] else None,
    )


def in_place(
    op: Op, out: Tensor | tuple[Tensor, ...], *inputs: Tensor | None, **attributes: Any
) -> None:
    """Write the results of `op(*inputs, **attributes)` into `out`, which may hold its inputs."""
    targets = as_tuple(out)
    op._check_inputs((*targets, *inputs))
    updated = op._updates and inputs[0] is targets[0]
    direct = _fits(op, targets, inputs, attributes) or updated
    if state.transform and state.transform.write(op, targets, inputs, attributes):
        return
    edges = op._edges(inputs) if state.grad_enabled else None
    for target in targets:
        check_writable(op.name, target, recorded=edges is not None)
    if not direct or (edges and op._definition):
        for target, result in zip(targets, as_tuple(op(*inputs, **attributes))):
            in_place(primitives.assign, target, target, result)
        return

    node = node_of(op, inputs, attributes, edges) if edges else None
    sources = list(inputs)
    for position, x in enumerate(inputs):
        for target in targets:
            if x is not None and x._storage.owner == target._storage.owner:
                saved = node is not None and position in node.saved
                if (position > 0 if updated else _overlaps(op.name, x, target)) or saved:
                    sources[position] = _snapshot(x)
                if node and saved:
                    node.saved[position] = save(sources[position])  # type: ignore[arg-type]
                break
    try:
        op._run(sources, attributes, targets)
    finally:  # Ctrl-C and a kernel's fault are raised after the memory has changed
        for target in targets:
            target._storage.version += 1
    if node:
        values = [target.detach() for target in targets]
        node.attach(values)
        for target, value in zip(targets, values):
            if value._edge is not None:
                set_history(target, value._edge)


def _snapshot(x: Tensor) -> Tensor:
    return primitives.copy(x.detach(), dtype=x.dtype, order=x._spec.order)


def set_history(target: Tensor, edge: Edge) -> None:
    """Record that `target`, and so its base, now holds what `edge` made."""
    view_info = target._view_info
    if view_info is None or view_info.base._storage is not target._storage:
        target._view_info = None
        target._replace_edge(edge)
    else:
        operands, attributes = (view_info.base, target), {"path": view_info.path}
        edges = [view_info.base._gradient_edge(), edge]
        node_of(copy_slices, operands, attributes, edges).attach([view_info.base])
        view_info.base._replace_edge(view_info.base._edge)


def become_view(name: str, target: Tensor, look: Callable[[Tensor], Tensor]) -> Tensor:
    """Turn `target` into the view that `look` takes of its former self."""
    is_variable = target.requires_grad and target.is_leaf
    if is_variable:
        check_writable(name, target, recorded=True)
    former = target.detach()
    former._set_edge(target._edge)
    former._view_info = target._view_info
    with GradMode(True):
        view = look(former)
    target._spec = view._spec
    target._storage.version += 1
    rebinding.count += 1
    if not is_variable:
        target._view_info = view._view_info
        target._set_edge(view._edge)
    return target


_verdicts: dict[tuple[Any, ...], bool] = {}


def _fits(op: Op, targets: Sequence[Tensor], inputs: Inputs, attributes: Attributes) -> bool:
    """Check that the results may go to `targets`, and tell whether they can go there directly."""
    specs = [None if x is None else x._spec for x in inputs]
    key = (op, *[x._spec for x in targets], *specs, *exact_items(attributes))
    if (verdict := _verdicts.get(key)) is not None:
        return verdict
    direct = is_elementwise(op)
    for target, result in zip(targets, op._infer(specs, attributes), strict=True):
        _check_target(op.name, target._spec, result)
        direct = direct and result.dtype is target.dtype
    if len(_verdicts) > 4096:
        _verdicts.clear()
    return _verdicts.setdefault(key, direct)


def _check_target(name: str, target: Spec, result: Spec) -> None:
    if result.shape != target.shape or result.device is not target.device:
        raise RuntimeError(
            f"{name}: a result of shape {list(result.shape)} on {result.device} cannot be written "
            f"in place to shape {list(target.shape)} on {target.device}; use the out-of-place form"
        )
    if result.dtype._kind > target.dtype._kind:
        raise RuntimeError(
            f"{name}: result type {result.dtype.name} can't be cast to the desired output type "
            f"{target.dtype.name}; use the out-of-place form"
        )
    if target.numel and any(n > 1 and step == 0 for n, step in zip(target.shape, target.strides)):
        raise RuntimeError(
            f"{name}: more than one element of the written-to tensor refers to a single memory "
            f"location (strides {list(target.strides)}); clone() it first"
        )


def check_writable(name: str, target: Tensor, *, recorded: bool) -> None:
    if not target._storage.writable:
        raise RuntimeError(f"{name}: cannot write in place to read-only memory; clone() it first")
    if not state.grad_enabled:
        return
    view_info = target._view_info
    base = view_info.base if view_info else target
    if view_info and not view_info.recorded and (recorded or base._requires_grad):
        raise RuntimeError(
            f"{name}: a view made in no_grad mode is being modified in-place with grad mode "
            "enabled; make the view and the write in the same mode"
        )
    if base._requires_grad and base._edge is None:
        raise RuntimeError(
            f"{name}: {'a view of ' if view_info else ''}a leaf Variable that requires grad is "
            "being used in an in-place operation; write under retape.no_grad(), or clone() it first"
        )


def _overlaps(name: str, x: Tensor, target: Tensor) -> bool:
    """Whether writing `target` could change an element of `x` before it is read."""
    if x is target:
        return False
    a, b = x._spec, target._spec
    gap = x._offset - target._offset
    if x._storage.source is not target._storage.source:  # one array, borrowed twice
        gap += x._storage.address - target._storage.address
    if (gap == 0 and a is b) or gap >= b.nbytes or -gap >= a.nbytes:
        return False
    steps = layout.broadcast_strides(a.shape, a.strides, b.shape)
    in_step = all(n == 1 or s == t for n, s, t in zip(b.shape, steps, b.strides))
    if gap == 0 and in_step and a.dtype.itemsize == b.dtype.itemsize:
        return False
    if a.is_dense(a.order) and b.is_dense(b.order):
        raise RuntimeError(
            f"{name}: some elements of the input tensor and the written-to tensor refer to a "
            "single memory location; clone() the input first"
        )
    return True
