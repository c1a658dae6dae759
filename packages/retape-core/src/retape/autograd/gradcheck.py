"""Checking gradients against finite differences."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retape._api.functions.reading import readable
from retape._core.complexes import as_complex, in_parts
from retape._core.origins import warn
from retape._core.state import GradMode, enable_grad
from retape._core.tensor import Tensor
from retape._runtime import dtypes
from retape.autograd._engine import propagate
from retape.autograd._gradients import grad

__all__ = ["GradcheckError", "gradcheck", "gradgradcheck"]

_Array = NDArray[np.float64]


class GradcheckError(RuntimeError):
    """A gradient is wrong."""


@enable_grad()
def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """Whether the Jacobian of `func(*inputs)` matches central differences of step `eps`.

    The inputs that require grad, which should be float64, are nudged in place and then restored.
    `fast_mode` checks one random direction of each input and output instead of every element.
    `check_grad_dtypes` always holds, and `masked` concerns only sparse tensors.
    """
    _refuse(
        "gradcheck",
        check_backward_ad=not check_backward_ad,
        check_forward_ad=check_forward_ad,
        check_batched_grad=check_batched_grad,
        check_batched_forward_grad=check_batched_forward_grad,
    )
    arguments = _several(inputs)
    parts = [_parts_as_leaf(x) for x in arguments]
    xs = _variables(parts)

    def evaluate() -> list[Tensor]:
        given = [x if part is x else as_complex(part) for x, part in zip(arguments, parts)]
        return list(map(in_parts, _tensors(func(*given))))

    try:
        _check_jacobians(evaluate, xs, eps, atol, rtol, nondet_tol, fast_mode)
        _check_zero_seeds(evaluate, xs, check_undefined_grad)
    except GradcheckError:
        if raise_exception:
            raise
        return False
    return True


@enable_grad()
def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    gen_non_contig_grad_outputs: bool = False,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    fast_mode: bool = False,
    masked: bool = False,
) -> bool:
    """`gradcheck` of the gradient, as a function of `inputs` and of given or random seeds."""
    _refuse(
        "gradgradcheck",
        check_rev_over_rev=not check_rev_over_rev,
        check_fwd_over_rev=check_fwd_over_rev,
        check_batched_grad=check_batched_grad,
    )
    arguments, random = _several(inputs), np.random.default_rng(0)

    def outputs(given: Sequence[Any]) -> list[Tensor]:
        return [y for y in _tensors(func(*given)) if y.requires_grad]

    def random_seed(y: Tensor) -> Tensor:
        gap = 2 if gen_non_contig_grad_outputs else 1
        return y.new_tensor(random.uniform(-1, 1, (*y.shape, gap)))[..., 0].requires_grad_()

    def gradients(*operands: Any) -> Any:
        given, seeds = operands[: len(arguments)], operands[len(arguments) :]
        xs, ys = [x for x in _tensors(given) if x.requires_grad], outputs(given)
        return grad(ys, xs, seeds, create_graph=True, allow_unused=True) if ys else ()

    if grad_outputs is None:
        grad_outputs = tuple(map(random_seed, outputs(arguments)))
    return gradcheck(
        gradients,
        arguments + _several(grad_outputs),
        eps=eps,
        atol=atol,
        rtol=rtol,
        raise_exception=raise_exception,
        nondet_tol=nondet_tol,
        check_undefined_grad=check_undefined_grad,
        fast_mode=fast_mode,
    )


def _refuse(name: str, **unsupported: bool) -> None:
    if asked := [option for option, is_asked in unsupported.items() if is_asked]:
        raise NotImplementedError(
            f"{name}: there is only reverse mode, without batching; leave {asked[0]} at its default"
        )


def _several(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, tuple | list) else (given,)


def _tensors(given: Any) -> list[Tensor]:
    if isinstance(given, tuple | list):
        return [x for item in given for x in _tensors(item)]
    return [given] if isinstance(given, Tensor) else []


def _parts_as_leaf(x: Any) -> Any:
    """A complex variable is checked as pairs of real numbers."""
    is_variable = isinstance(x, Tensor) and x.requires_grad and x.is_complex()
    return in_parts(x.detach()).requires_grad_() if is_variable else x


def _variables(arguments: Sequence[Any]) -> list[Tensor]:
    xs = [x for x in _tensors(arguments) if x.requires_grad]
    if not xs:
        raise ValueError(
            "gradcheck expects at least one input tensor to require gradient; call requires_grad_()"
        )
    for at, x in enumerate(xs):
        if x.dtype is not dtypes.float64:
            warn(
                f"gradcheck: input {at} is {x.dtype.name}, not double precision, so the check will "
                "likely fail; convert it with .double()"
            )
        if any(size > 1 and step == 0 for size, step in zip(x.shape, x.stride())):
            raise RuntimeError(
                f"gradcheck: input {at} has a dimension with stride 0, so its elements cannot be "
                "nudged one by one; call .contiguous() on it"
            )
    return xs


def _flat(x: Tensor) -> _Array:
    return np.array(readable(x), np.float64).ravel()


def _directions(x: Tensor, fast: bool, seed: int) -> Iterator[_Array]:
    """Unit vectors in the space of `x`: one for each element, or a single random one."""
    if fast and x.numel():
        direction = np.random.default_rng(seed).uniform(0.1, 1, x.numel())
        yield direction / np.linalg.norm(direction)
    else:
        yield from (np.eye(1, x.numel(), at)[0] for at in range(x.numel()))


def _along(x: Tensor, fast: bool, seed: int, vectors: Sequence[_Array]) -> _Array:
    """A row for each of `vectors`, of its components along the directions of `x`."""
    rows = np.reshape(vectors, (len(vectors), x.numel()))
    return rows @ next(_directions(x, fast, seed))[:, None] if fast and x.numel() else rows


def _store(x: Tensor, values: _Array) -> None:
    """A write that graphs which hold `x` do not notice, since it will be undone."""
    x.data.copy_(x.new_tensor(values.reshape(x.shape)))


def _differences(
    evaluate: Callable[[], list[Tensor]], x: Tensor, eps: float, fast: bool
) -> list[list[_Array]]:
    """For each direction of `x`, the slope of each output."""
    centre = _flat(x)

    def at(offset: _Array) -> list[_Array]:
        _store(x, centre + offset)
        return list(map(_flat, evaluate()))

    try:
        return [
            [(above - below) / (2 * eps) for above, below in zip(at(eps * u), at(-eps * u))]
            for u in _directions(x, fast, 0)
        ]
    finally:
        _store(x, centre)


def _gradients(y: Tensor, xs: Sequence[Tensor], fast: bool) -> list[_Array]:
    """For each of `xs`, a matrix with a row for each direction of `y`."""
    seeds = (y.new_tensor(v.reshape(y.shape)) for v in _directions(y, fast, 1))
    rows = [list(map(_flat, grad(y, xs, v, True, materialize_grads=True))) for v in seeds]
    return [_along(x, fast, 0, [row[j] for row in rows]) for j, x in enumerate(xs)]


def _check_jacobians(
    evaluate: Callable[[], list[Tensor]],
    xs: Sequence[Tensor],
    eps: float,
    atol: float,
    rtol: float,
    nondet_tol: float,
    fast: bool,
) -> None:
    ys = evaluate()
    slopes = [_differences(evaluate, x, eps, fast) for x in xs]
    constant = not any(y.requires_grad for y in ys)
    for i, y in enumerate(ys):
        numerical = [_along(y, fast, 1, [slope[i] for slope in of_x]) for of_x in slopes]
        if constant and any(block.any() for block in numerical):
            raise GradcheckError(
                f"Numerical gradient for function expected to be zero: output {i} changes with the "
                "inputs, but does not require grad"
            )
        if not y.requires_grad:
            continue
        twice = zip(_gradients(y, xs, fast), _gradients(y, xs, fast), numerical)
        for j, (analytical, again, expected) in enumerate(twice):
            if (abs(analytical - again) > nondet_tol).any():
                raise GradcheckError(
                    f"Backward is not reentrant: two passes from output {i} to input {j} differ by "
                    f"{np.nanmax(abs(analytical - again)):g}, and nondet_tol is {nondet_tol:g}"
                )
            if not np.allclose(analytical.T, expected, rtol, atol):
                raise GradcheckError(
                    f"Jacobian mismatch for output {i} with respect to input {j},\n"
                    f"numerical:\n{expected}\nanalytical:\n{analytical.T}"
                    + ("\nfast_mode=False shows every element" if fast else "")
                )


def _check_zero_seeds(
    evaluate: Callable[[], list[Tensor]], xs: Sequence[Tensor], undefined: bool
) -> None:
    """A gradient of zeros gives zeros, and so does a missing one."""
    ys = [y for y in evaluate() if y.requires_grad]
    roots: list[Any] = [y._gradient_edge() for y in ys]
    goals = {edge for x in xs if (edge := x._gradient_edge())}

    def gives_zeros(missing: Sequence[int]) -> bool:
        seeds: list[Any] = [
            (root, None if at in missing else y.new_zeros(y.shape))
            for at, (root, y) in enumerate(zip(roots, ys))
        ]
        with GradMode(False):
            found = propagate(seeds, goals, retain_graph=True)
        return not any(isinstance(x, Tensor) and _flat(x).any() for x in found.values())

    if not gives_zeros(()):
        raise GradcheckError("backward not multiplied by grad_output: zeros do not give zeros")
    places = range(len(ys))
    for missing in itertools.chain([places], zip(places)) if undefined else ():
        try:
            zeros = gives_zeros(missing)
        except RuntimeError as error:
            raise GradcheckError(
                "Expected backward function to handle undefined output grads, which are None "
                "after set_materialize_grads(False); or pass check_undefined_grad=False"
            ) from error
        if not zeros:
            raise GradcheckError(
                "Expected all input grads to be undefined or zero when all output grads are"
            )
