"""Python's binary operators on tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from retape import Tensor
from retape.plugin import Op, TensorOrNumber, add, export, promote, spec_of
from retape_elementwise import functions as f
from retape_elementwise import ops

_OPERANDS = (Tensor, int, float, complex, np.generic, np.ndarray)


def _operator(
    name: str, function: Callable[[Any, Any], Tensor], op: Op | None = None, swapped: bool = False
) -> Any:
    """With floats `function` comes down to `op`, so the commonest calls go straight there."""
    call = None if op is None or swapped else op.__call__

    def method(self: Tensor, other: TensorOrNumber) -> Tensor:
        if call and isinstance(other, Tensor):
            a, b = spec_of(self), spec_of(other)
            if a.dtype is b.dtype and a.device is b.device and a.dtype.is_floating_point:
                return call(self, other)
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        x, y = (other, self) if swapped else (self, other)
        if op and self.dtype.is_floating_point:
            return op(*promote(op.name, x, y, unrounded=True))
        return function(x, y)

    method.__name__ = method.__qualname__ = f"__{name}__"
    return export("Tensor")(method)


def _operators(name: str, function: Any, in_place: Any, op: Op | None = None) -> tuple[Any, ...]:
    reflected = _operator(f"r{name}", function, op, swapped=True)
    return _operator(name, function, op), reflected, _operator(f"i{name}", in_place)


_add, _radd, _iadd = _operators("add", f.add, f.add_, add)
_sub, _rsub, _isub = _operators("sub", f.sub, f.sub_, ops.sub)
_mul, _rmul, _imul = _operators("mul", f.mul, f.mul_, ops.mul)
_truediv, _rtruediv, _itruediv = _operators("truediv", f.div, f.div_, ops.div)
_floordiv, _rfloordiv, _ifloordiv = _operators("floordiv", f.floor_divide, f.floor_divide_)
_mod, _rmod, _imod = _operators("mod", f.remainder, f.remainder_)
_pow, _rpow, _ipow = _operators("pow", f.pow, f.pow_)
_and, _rand, _iand = _operators("and", f.bitwise_and, f.bitwise_and_)
_or, _ror, _ior = _operators("or", f.bitwise_or, f.bitwise_or_)
_xor, _rxor, _ixor = _operators("xor", f.bitwise_xor, f.bitwise_xor_)
_eq, _ne = _operator("eq", f.eq), _operator("ne", f.ne)
_lt, _le = _operator("lt", f.lt), _operator("le", f.le)
_gt, _ge = _operator("gt", f.gt), _operator("ge", f.ge)
