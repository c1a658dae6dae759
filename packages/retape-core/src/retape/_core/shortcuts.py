"""A short path to any view, so that a view of a view of a view does not remember them all.

Like the path that it replaces, it names elements and not addresses, so it also fits a gradient
whose layout differs from the base's.
"""

from __future__ import annotations

from retape._core import primitives
from retape._core.op import Attributes, View, op, takes_complex, takes_half
from retape._core.tensor import ViewChain
from retape._runtime import layout
from retape._runtime.buffer import Buffer
from retape._runtime.layout import Shape
from retape._runtime.plan import Plan
from retape._runtime.spec import Spec

Geometry = tuple[Shape, Shape, int]


def along_last(x: Spec | Buffer, geometry: Geometry) -> Geometry:
    """The view in which the last dimension gives way to a geometry that counts its positions."""
    (shape, strides, offset), (*outer, step) = geometry, x.strides
    return (*x.shape[:-1], *shape), (*outer, *(stride * step for stride in strides)), offset * step


@View
def strided(x: Spec, *, geometry: Geometry) -> Geometry:
    """Distinct elements of each row, by a shape, strides and an offset."""
    return along_last(x, geometry)


@op()
def strided_scatter(base: Spec, part: Spec, *, geometry: Geometry) -> Spec:
    """A copy of `base` with `part` where `strided` would look."""
    return base.like()


@strided_scatter.planner()
def _(plan: Plan, base: Buffer, part: Buffer, out: Buffer, *, geometry: Geometry) -> None:
    plan.copy(base, out)
    plan.copy(part, out.strided(*along_last(out, geometry)))


takes_complex(strided_scatter)
takes_half(strided_scatter)
strided.inverse = strided_scatter
strided.gradients(
    x=lambda grad, x_spec, geometry: strided_scatter(
        primitives.filled(x_spec, 0), grad, geometry=geometry
    )
)
strided_scatter.gradients(
    base=lambda grad, part_spec, geometry: strided_scatter(
        grad, primitives.filled(part_spec, 0), geometry=geometry
    ),
    part=lambda grad, geometry: strided(grad, geometry=geometry),
)


def shortened(path: ViewChain) -> ViewChain:
    """At most four steps to the same elements, if strides over the base's elements can say so."""
    base, order = path.source, path.source.order
    steps = path.steps()
    if all(step.op is primitives.permute for step in steps):  # then gradients stay views
        return ViewChain(None, primitives.permute, {"order": _composed(steps)}, base)
    if any(step.op.retyped for step in steps):
        return path
    view = Buffer._of(0, base.like(order=order))
    for step in steps:
        if step.op is primitives.reshape and not _has_view(view, step.attributes["shape"]):
            return path  # only the gaps in the base allowed that reshape
        view = step.op._buffer(view, step.attributes)
    distinct = tuple(n if stride else min(n, 1) for n, stride in zip(view.shape, view.strides))
    rest: list[tuple[View, Attributes]] = [
        (primitives.reshape, {"shape": (base.numel,)}),
        (strided, {"geometry": (distinct, view.strides, view._offset)}),
        (primitives.expand, {"shape": view.shape}),
    ]
    path = ViewChain(None, primitives.permute, {"order": order}, base)
    for view_op, attributes in rest:
        path = path.then(view_op, attributes)
    return path


View.shortened = shortened


def _composed(permutations: list[ViewChain]) -> Shape:
    order = tuple(range(permutations[0].source.ndim))
    for step in permutations:
        order = tuple(order[dim] for dim in step.attributes["order"])
    return order


def _has_view(x: Buffer, shape: Shape) -> bool:
    return layout.reshaped_strides(x.shape, x.strides, shape) is not None
