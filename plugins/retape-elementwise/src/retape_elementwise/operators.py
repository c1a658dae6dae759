"""Python's binary operators on tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from retape import Tensor
from retape.plugin import TensorOrNumber, add, export, promote
from retape_elementwise import functions as f

_OPERANDS = (Tensor, int, float, complex, np.generic, np.ndarray)


def _operator(name: str, function: Callable[[Any, Any], Tensor], *, swapped: bool = False) -> Any:
    def method(self: Tensor, other: TensorOrNumber) -> Tensor:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        return function(other, self) if swapped else function(self, other)

    method.__name__ = method.__qualname__ = f"__{name}__"
    return export("Tensor")(method)


def _operators(name: str, function: Any, in_place: Any) -> tuple[Any, ...]:
    reflected = _operator(f"r{name}", function, swapped=True)
    return _operator(name, function), reflected, _operator(f"i{name}", in_place)


def _plus(x: Any, y: Any) -> Tensor:
    """The most common op of all skips the handling of `alpha`."""
    return add(*promote("add", x, y, unrounded=True))


_add, _radd, _iadd = _operators("add", _plus, f.add_)
_sub, _rsub, _isub = _operators("sub", f.sub, f.sub_)
_mul, _rmul, _imul = _operators("mul", f.mul, f.mul_)
_truediv, _rtruediv, _itruediv = _operators("truediv", f.div, f.div_)
_floordiv, _rfloordiv, _ifloordiv = _operators("floordiv", f.floor_divide, f.floor_divide_)
_mod, _rmod, _imod = _operators("mod", f.remainder, f.remainder_)
_pow, _rpow, _ipow = _operators("pow", f.pow, f.pow_)
_and, _rand, _iand = _operators("and", f.bitwise_and, f.bitwise_and_)
_or, _ror, _ior = _operators("or", f.bitwise_or, f.bitwise_or_)
_xor, _rxor, _ixor = _operators("xor", f.bitwise_xor, f.bitwise_xor_)
_eq, _ne = _operator("eq", f.eq), _operator("ne", f.ne)
_lt, _le = _operator("lt", f.lt), _operator("le", f.le)
_gt, _ge = _operator("gt", f.gt), _operator("ge", f.ge)
