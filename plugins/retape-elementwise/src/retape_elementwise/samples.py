"""Inputs for the conformance kit."""

import numpy as np

from retape.plugin import Sample, Values

_ANY, _ROW = Values(3, 20), Values(20)
_POSITIVE, _SMALL = Values(3, 20, low=0.2), Values(3, 20, low=-0.9, high=0.9)
_WHOLE, _DIVISORS = (
    Values(3, 20, low=-9, high=9, dtype="int64"),
    Values(20, low=1, high=5, dtype="int64"),
)
_MASK = Values(3, 20, low=0, high=2, dtype="bool")
_EDGES = np.array(
    [0, -0.0, 1, -1, 0.5, 2.5, 1e-40, 88, -104, 1e7, np.inf, -np.inf, np.nan], "float32"
)

_EVERYWHERE = "abs neg sign square floor ceil trunc round relu exp expm1 erf sin cos atan sinh cosh"
_UNARY = {
    **dict.fromkeys(f"{_EVERYWHERE} tanh sigmoid isnan isinf isfinite logical_not".split(), _ANY),
    **dict.fromkeys(["reciprocal", "sqrt", "rsqrt", "log", "log1p"], _POSITIVE),
    **dict.fromkeys(["tan", "asin", "acos"], _SMALL),
}
_BINARY = "add sub mul maximum minimum atan2 eq ne lt le gt ge logical_and logical_or logical_xor"
_DIVIDING = ["div", "remainder", "floor_divide"]

SAMPLES = [
    *(Sample(name, values) for name, values in _UNARY.items()),
    *(Sample(name, _EDGES).full_only() for name in _UNARY),
    *(Sample(name, _WHOLE).full_only() for name in ("abs", "neg", "sign", "relu", "floor", "exp")),
    *(Sample(name, _ANY, _ROW) for name in _BINARY.split()),
    *(Sample(name, _EDGES[:, None], _EDGES).full_only() for name in _BINARY.split()),
    *(Sample(name, _WHOLE, _DIVISORS).full_only() for name in _BINARY.split()),
    *(Sample(name, _ANY, Values(20, low=0.5)) for name in _DIVIDING),
    *(Sample(name, _WHOLE, divisor) for name in _DIVIDING for divisor in (_DIVISORS, -3)),
    *(Sample("div", x, 3, rounding_mode="trunc") for x in (Values(9, high=20), _WHOLE)),
    *(Sample(f"bitwise_{name}", _WHOLE, _DIVISORS) for name in ("and", "or", "xor")),
    *(Sample("bitwise_not", x) for x in (_WHOLE, _MASK)),
    *(Sample("pow", _POSITIVE, exponent) for exponent in (3, -2, 1.5, _ROW)),
    *(Sample("pow", _POSITIVE, exponent).full_only() for exponent in (0, 1, 2, 0.5, -0.5)),
    Sample("pow", 2.5, _ANY).full_only(),
    Sample("pow", _WHOLE, Values(20, low=-2, high=6, dtype="int64")),
    Sample("add", Values(3, 1, 5), Values(4, 1), alpha=-1.5),
    Sample("sub", _ANY, 2.5, alpha=3).full_only(),
    Sample("add", _MASK, _MASK).full_only(),
    Sample("mul", _ANY, _WHOLE).full_only(),
    Sample("lerp", _ANY, _ROW, Values(3, 1)),
    Sample("clamp", _ANY, -0.5, 1),
    Sample("clamp", _ANY, max=_ROW).full_only(),
    Sample("where", _MASK, _ANY, _ROW),
    Sample("masked_fill", _ANY, _MASK, -3).full_only(),
    Sample("F.leaky_relu", _ANY, 0.2),
    Sample("Tensor.mul_", _ANY, _ROW),
    Sample("Tensor.relu_", _ANY).full_only(),
    Sample("Tensor.sin_", _ANY).full_only(),
    *(Sample(name, x).full_only() for name in ("log2", "log10") for x in (_POSITIVE, _EDGES)),
    Sample("addcmul", _ANY, _ROW, Values(3, 1), value=-1.5).full_only(),
    Sample("addcdiv", _ROW, _ANY, _POSITIVE, value=3).full_only(),
    Sample("Tensor.addcmul_", _ANY, _ROW, _ANY).full_only(),
    Sample("nan_to_num", _ANY).full_only(),
    Sample("nan_to_num", _EDGES, 7, neginf=-3).full_only(),
    *(Sample("round", Values(9, high=90), decimals=n).full_only() for n in (1, -1)),
    Sample("addcdiv", _ANY, _WHOLE, _WHOLE).raises(RuntimeError, "cannot divide two integer"),
    Sample("add", Values(2, 3), Values(4)).raises(RuntimeError, r"add: shapes \[2, 3\] and \[4\]"),
    Sample("add", _ANY, "1").raises(TypeError, "add: expected a Tensor or a number, got str"),
    Sample("add", _WHOLE, _WHOLE, alpha=0.5).raises(RuntimeError, "alpha=0.5 must be an integer"),
    Sample("sub", _MASK, _MASK).raises(RuntimeError, "sub: not supported for bool"),
    Sample("remainder", _WHOLE, 0).raises(RuntimeError, "ZeroDivisionError"),
    Sample("pow", _WHOLE, -1).raises(RuntimeError, "integers cannot take the power -1"),
    Sample("where", _WHOLE, 1, 2).raises(RuntimeError, "where: expected a bool mask"),
    Sample("Tensor.add_", _WHOLE, 0.5).raises(RuntimeError, "float32 can't be cast to .* int64"),
    Sample("Tensor.add_", _ROW, _ANY).raises(
        RuntimeError, r"cannot be written in place to shape \[20\]"
    ),
]
