"""Forward mode with dual tensors. A tangent is computed from the tape when it is unpacked."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import NamedTuple

from retape._api.arguments import check_tensors
from retape._core.state import GradMode, state
from retape._core.tensor import Tensor
from retape._transforms.active import active, changed
from retape.autograd._linear import Linearization

__all__ = ["UnpackedDualTensor", "dual_level", "make_dual", "unpack_dual"]


class UnpackedDualTensor(NamedTuple):
    """A value, and its tangent if it has one."""

    primal: Tensor
    tangent: Tensor | None


class _Duals(threading.local):
    """The running `dual_level`, and the grad mode that it began in."""

    linear: Linearization | None = None
    tangents: list[Tensor]
    recording: bool


_duals = _Duals()


@contextlib.contextmanager
def dual_level() -> Iterator[int]:
    """A `with` block in which dual tensors can be made and unpacked."""
    if _duals.linear is not None:
        raise RuntimeError("dual_level: it does not nest; use func.jvp, which does")
    try:
        _duals.linear, _duals.tangents, _duals.recording = Linearization(), [], state.grad_enabled
        with _duals.linear.following_tangents(), GradMode(True):
            yield 0
    finally:
        _duals.linear, _duals.tangents = None, []


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """An alias of `tensor` that carries `tangent` into whatever is computed from it."""
    if _duals.linear is None:
        raise RuntimeError("make_dual: there is no level; call it inside `with dual_level():`")
    check_tensors("make_dual", tensor, tangent)
    if not (tensor.dtype._differentiable and tangent.dtype._differentiable):
        raise ValueError(
            f"make_dual: expected floating-point tensors, got {tensor.dtype.name} and "
            f"{tangent.dtype.name}; use .float()"
        )
    if tensor.shape != tangent.shape:
        raise RuntimeError(
            f"make_dual: the tangent has shape {list(tangent.shape)}, and the tensor "
            f"{list(tensor.shape)}; they must be equal"
        )
    _duals.tangents.append(tangent)
    return _duals.linear.track(tensor)


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """The tensor's value and tangent."""
    check_tensors("unpack_dual", tensor)
    if (linear := _duals.linear) is None or not linear.reaches(tensor):
        return UnpackedDualTensor(tensor, None)
    outer = tuple(test for test in active().has_tangent if test != linear.reaches)
    with changed(has_tangent=outer), GradMode(_duals.recording and state.grad_enabled):
        (tangent,) = linear.pushforward([tensor])(_duals.tangents)
        (primal,) = linear.release([tensor])
    if tangent is None:
        tangent = tensor.new_zeros(tensor.shape)
    return UnpackedDualTensor(primal, tangent)
