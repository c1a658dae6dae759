"""Jacobians, Hessians and their products with vectors, of functions of tensors.

Each takes and gives a tensor, or a tuple of them. With `create_graph` the results can be
differentiated again. With `strict`, a result that is zero for lack of any dependence is an error.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from retape._api.functions.diagonals import eye
from retape._codegen.scalar import as_tuple
from retape._core.state import enable_grad
from retape._core.tensor import Tensor
from retape._transforms.active import inside
from retape._transforms.batched import Level, batch, unbatch
from retape.autograd._gradients import grad

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

_Function = Callable[..., Any]
_Tensors = Tensor | tuple[Tensor, ...]
_Grads = Sequence[Tensor | None]


@enable_grad()
def vjp(
    func: _Function,
    inputs: _Tensors,
    v: _Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """`func(*inputs)`, and `v` times its Jacobian. `v` is like the outputs."""
    call = _Call("vjp", func, inputs, create_graph, strict)
    found = _pull(call.ys, call.xs, call.vector(v, call.ys, "returns"), create_graph)
    return call.value(), call.shaped(call.filled(found, call.xs, "input"), inputs)


@enable_grad()
def jvp(
    func: _Function,
    inputs: _Tensors,
    v: _Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """`func(*inputs)`, and its Jacobian times `v`. `v` is like the inputs."""
    call = _Call("jvp", func, inputs, create_graph, strict)
    vector = call.vector(v, call.xs, "takes")
    pulled, weights = _transposed(call.ys, call.xs)
    call.require(pulled, "input")
    found = _pull(pulled, weights, vector, create_graph)
    return call.value(), call.shaped(call.filled(found, call.ys, "output"), call.result)


@enable_grad()
def vhp(
    func: _Function,
    inputs: _Tensors,
    v: _Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The scalar `func(*inputs)`, and `v` times its Hessian. `v` is like the inputs."""
    call = _Call("vhp", func, inputs, create_graph, strict)
    vector = call.vector(v, call.xs, "takes")
    found = _pull(call.slopes(), call.xs, vector, create_graph)
    return call.value(), call.shaped(call.filled(found, call.xs, "input"), inputs)


@enable_grad()
def hvp(
    func: _Function,
    inputs: _Tensors,
    v: _Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The scalar `func(*inputs)`, and its Hessian times `v`. `vhp` is faster if it is symmetric."""
    call = _Call("hvp", func, inputs, create_graph, strict)
    vector = call.vector(v, call.xs, "takes")
    found = _pull(*_transposed(call.slopes(), call.xs), vector, create_graph)
    return call.value(), call.shaped(call.filled(found, call.xs, "input"), inputs)


@enable_grad()
def jacobian(
    func: _Function,
    inputs: _Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """Blocks `[i][j]`, each with the dimensions of output `i` and then those of input `j`.

    It takes a pass for each output element, or each input element in "forward-mode". With
    `vectorize`, one pass takes them all as a batch.
    """
    by_columns = _is_forward("jacobian", strategy, create_graph, strict, vectorize)
    call = _Call("jacobian", func, inputs, create_graph, strict)
    blocks = call.blocks(call.ys, by_columns, vectorize)
    return _like([call.shaped(row, inputs) for row in blocks], call.result)


@enable_grad()
def hessian(
    func: _Function,
    inputs: _Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """Blocks `[i][j]` of a scalar function, each with the dimensions of inputs `i` and `j`."""
    by_columns = _is_forward("hessian", outer_jacobian_strategy, create_graph, strict, vectorize)
    call = _Call("hessian", func, inputs, create_graph, strict)
    blocks = call.blocks(call.slopes(), by_columns, vectorize)
    return _like([call.shaped(row, inputs) for row in blocks], inputs)


def _is_forward(
    name: str, strategy: str, create_graph: bool, strict: bool, vectorize: bool
) -> bool:
    if strategy not in ("forward-mode", "reverse-mode"):
        raise AssertionError(f'{name}: use "forward-mode" or "reverse-mode", not {strategy!r}')
    forward = strategy == "forward-mode"
    if forward and (create_graph or not (vectorize or strict)):
        raise NotImplementedError(
            f'{name}: "forward-mode" needs vectorize=True and create_graph=False; use '
            '"reverse-mode" otherwise'
        )
    if strict and (forward or vectorize):
        raise RuntimeError(
            f'{name}: strict=True is not supported together with vectorize or "forward-mode"'
        )
    return forward


def _like(items: Sequence[Any], given: object) -> Any:
    return tuple(items) if isinstance(given, tuple) else items[0]


def _zeros(like: Tensor) -> Tensor:
    return like.new_zeros(like.shape)


def _pull(ys: _Grads, xs: Sequence[Tensor], seeds: _Grads, create_graph: bool) -> _Grads:
    """`grad`, where `ys` may be missing or constant. The tape is kept for further passes."""
    pairs = [(y, seed) for y, seed in zip(ys, seeds) if y is not None and y.requires_grad]
    if not pairs:
        return [None] * len(xs)
    roots, weights = zip(*pairs)
    return grad(roots, xs, weights, True, create_graph, allow_unused=True)


def _transposed(ys: Sequence[Tensor], xs: Sequence[Tensor]) -> tuple[_Grads, list[Tensor]]:
    """The map `w -> w J`, as its results and `w`. Pulling `v` back through it gives `J v`."""
    weights = [_zeros(y if y.dtype._differentiable else y.float()).requires_grad_() for y in ys]
    return _pull(ys, xs, weights, True), weights


class _Call:
    """One call of the user's function: `ys` from `xs`, which stand in for its inputs."""

    def __init__(
        self, name: str, func: _Function, inputs: _Tensors, create_graph: bool, strict: bool
    ) -> None:
        self.name, self.create_graph, self.strict = name, create_graph, strict
        # A view each, so that a tensor given twice, or also used directly, counts once a place.
        self.xs = [
            x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_()
            for x in self._tensors(inputs, "inputs")
        ]
        self.result = func(*self.xs)
        self.ys = self._tensors(self.result, "outputs of the function")
        self.require(self.ys, "output")

    def _tensors(self, given: object, role: str) -> tuple[Tensor, ...]:
        tensors: tuple[Any, ...] = as_tuple(given)
        for x in tensors:
            if not isinstance(x, Tensor):
                raise TypeError(
                    f"{self.name}: the {role} must be either a Tensor or a tuple of Tensors, "
                    f"got {type(x).__name__}"
                )
        return tensors

    def vector(self, v: _Tensors | None, likes: Sequence[Tensor], verb: str) -> _Grads:
        if v is None:
            if len(likes) != 1 or likes[0].numel() != 1:
                raise RuntimeError(
                    f"{self.name}: the vector v can only be None if the function {verb} a single "
                    "Tensor with a single element; pass v"
                )
            return [None]
        vector = self._tensors(v, "v")
        found, expected = ([list(x.shape) for x in group] for group in (vector, likes))
        if found != expected:
            raise RuntimeError(
                f"{self.name}: v has invalid size: the function {verb} {expected}, and v is {found}"
            )
        return vector

    def require(self, tensors: _Grads, role: str, *, history: bool = True) -> None:
        """In strict mode, none of them is missing, or lacks a `history` that is needed."""
        for at, x in enumerate(tensors):
            if self.strict and (x is None or (history and not x.requires_grad)):
                raise RuntimeError(
                    f"{self.name}: the function, or a derivative that is to be differentiated, is "
                    f"{'independent of' if role == 'input' else 'constant in'} {role} {at}. This "
                    "is not allowed in strict mode; pass strict=False to get zeros"
                )

    def filled(self, grads: _Grads, likes: Sequence[Tensor], role: str) -> list[Tensor]:
        """Zeros in place of the gradients that are missing."""
        self.require(grads, role, history=self.create_graph)
        return [_zeros(like) if x is None else x for x, like in zip(grads, likes)]

    def slopes(self) -> list[Tensor]:
        """The gradient of a scalar function, on the tape."""
        if isinstance(self.result, tuple) or self.result.numel() != 1:
            shapes = _like([list(y.shape) for y in self.ys], self.result)
            raise RuntimeError(
                f"{self.name}: the function should return a single Tensor with a single element, "
                f"not {shapes}; sum it"
            )
        grads = _pull(self.ys, self.xs, [None], True)
        self.require(grads, "input")
        return [_zeros(x) if found is None else found for found, x in zip(grads, self.xs)]

    def blocks(self, ys: Sequence[Tensor], by_columns: bool, vectorize: bool) -> list[list[Tensor]]:
        """The Jacobian of each of `ys` with respect to each input."""
        if not by_columns:
            return [self._stacked(y, y, self.xs, self.xs, vectorize) for y in ys]
        pulled, weights = _transposed(ys, self.xs)
        columns = [
            self._stacked(found, x, weights, ys, vectorize) for found, x in zip(pulled, self.xs)
        ]
        return [
            [
                block.permute(*range(x.ndim, block.ndim), *range(x.ndim))
                for block, x in zip(row, self.xs)
            ]
            for row in zip(*columns)
        ]

    def _stacked(
        self,
        y: Tensor | None,
        like: Tensor,
        xs: Sequence[Tensor],
        likes: Sequence[Tensor],
        vectorize: bool,
    ) -> list[Tensor]:
        """For each of `xs`, the gradients of all elements of `y`.

        `y` has the shape of `like`, and `xs` those of `likes`.
        """
        if not like.numel():
            return [x.new_zeros(*like.shape, *x.shape) for x in likes]
        basis = eye(like.numel(), dtype=like.dtype, device=like.device).view(-1, *like.shape)

        def row(seed: Tensor) -> list[Tensor]:
            return self.filled(_pull([y], xs, [seed], self.create_graph), likes, "input")

        if vectorize:
            with inside(levels := (Level(len(basis)),)):
                stacks = [unbatch(x, levels).contiguous() for x in row(batch(basis, levels))]
        else:
            stack = import_module("retape").stack  # a plugin's
            stacks = list(map(stack, zip(*map(row, basis))))
        return [block.view(like.shape + x.shape) for block, x in zip(stacks, likes)]

    def shaped(self, tensors: Sequence[Tensor], given: object) -> Any:
        """As a tuple if `given` is one, and off the tape unless a graph was asked for."""
        return _like([x if self.create_graph else x.detach() for x in tensors], given)

    def value(self) -> Any:
        return self.shaped(self.ys, self.result)
