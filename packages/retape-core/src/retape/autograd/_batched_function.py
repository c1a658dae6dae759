"""A `Function` under `vmap`: its methods see one example, and the tape the whole batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from retape._codegen.scalar import as_tuple
from retape._core import primitives
from retape._core.state import GradMode
from retape._core.tensor import Edge, Tensor
from retape._runtime.spec import Spec
from retape._transforms.active import active, changed, inside
from retape._transforms.batched import Level, Levels, batch, levels_of, physical, unbatch
from retape.autograd._function_node import FunctionNode, record

if TYPE_CHECKING:
    from retape.autograd.function import Function, FunctionCtx


class BatchedFunctionNode(FunctionNode):
    """Its inputs and outputs are batched at all of `levels`, and saved tensors at their own."""

    __slots__ = ("levels", "saved_levels")
    saved_levels: list[Levels]

    def __init__(
        self,
        function: type[Function],
        ctx: FunctionCtx,
        edges: Sequence[Edge | None],
        examples: Sequence[Spec | None],
        levels: Levels,
    ) -> None:
        sizes = [level.batch_size for level in levels]
        super().__init__(function, ctx, edges, [x and x.like((*sizes, *x.shape)) for x in examples])
        self.levels = levels

    def _saved_tensor(self, at: int) -> Tensor | None:
        saved = super()._saved_tensor(at)
        return None if saved is None else batch(saved, self.saved_levels[at])

    def invoke(self, method: str, given: Sequence[Tensor | None]) -> list[Any]:
        levels, specs = self.levels, self.output_specs if method == "jvp" else self.input_specs
        with inside(levels):
            results = super().invoke(method, [x if x is None else batch(x, levels) for x in given])
            for at, (x, spec) in enumerate(zip(results, specs)):
                if spec and isinstance(x, Tensor):
                    if x.ndim > len(shape := spec.shape[len(levels) :]):
                        x = primitives.sum_to_shape(x, shape)
                    results[at] = unbatch(x, levels)
        return results


def record_batch(node: BatchedFunctionNode, inputs: Sequence[Any], outputs: list[Any]) -> None:
    """`record`, for the physical tensors."""
    ctx, levels = node.ctx, node.levels
    if levels_of(*inputs, *outputs) != levels:
        raise RuntimeError(
            f"vmap: {node.title} returned a batch that does not come from its arguments; pass it "
            "every tensor that it uses"
        )
    with GradMode(False):
        wholes = {id(y): unbatch(y, levels) for y in outputs if isinstance(y, Tensor)}

    def whole(tensors: Sequence[Any]) -> list[Any]:
        return [wholes.get(id(x), physical(x)) for x in tensors]

    saved = *ctx._to_save, *ctx._for_forward
    node.saved_levels = [levels if id(x) in wholes else levels_of(x) for x in saved]
    marked = ctx._to_save, ctx._for_forward, ctx._dirty, ctx._constant
    ctx._to_save, ctx._for_forward, ctx._dirty, ctx._constant = map(whole, marked)
    record(node, whole(inputs), recorded := whole(outputs))
    outputs[:] = [batch(y, levels) if isinstance(y, Tensor) else y for y in recorded]


def call_vmap_rule(
    function: type[Function], level: Level, args: Sequence[Any], kwargs: Any
) -> tuple[Any, list[Any]]:
    """What the Function's own `vmap` returns, and each part of that as a batch."""
    in_dims = tuple(0 if level in levels_of(x) else None for x in args)
    given = [x if dim is None else unbatch(x, (level,)) for x, dim in zip(args, in_dims)]
    with changed(levels=tuple(other for other in active().levels if other is not level)):
        result, dims = function.vmap(level, in_dims, *given, **kwargs)
    outputs = as_tuple(result)
    dims = dims if isinstance(dims, tuple) else (dims,) * len(outputs)
    return result, [
        y if dim is None or not isinstance(y, Tensor) else batch(y.movedim(dim, 0), (level,))
        for y, dim in zip(outputs, dims, strict=True)
    ]
