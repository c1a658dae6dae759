"""Inputs of the special functions for the conformance kit."""

import numpy as np

from retape.plugin import Sample, Values

_ANY, _ROW, _POSITIVE = Values(3, 20), Values(20), Values(3, 20, low=0.2, high=12)
_UNIT, _WIDE = Values(3, 20, low=0.05, high=0.95), Values(3, 20, low=-6, high=6)
_DEGREES = np.array([[0], [1], [4]])

_UNARY = {
    **dict.fromkeys(["asinh", "exp2", "frac", "erfc", "sinc", "i0"], _ANY),
    **dict.fromkeys(["special.erfcx", "special.i1", "special.i0e", "special.i1e"], _ANY),
    **dict.fromkeys(["special.ndtr", "special.log_ndtr"], _WIDE),
    **dict.fromkeys(["atanh", "erfinv", "logit", "special.ndtri"], _UNIT),
    **dict.fromkeys(["lgamma", "digamma"], _POSITIVE),
    "acosh": Values(3, 20, low=1.2, high=9),
}
_THOROUGH = [
    *(Sample(name, values) for name, values in _UNARY.items()),
    *(Sample(name, _ANY, _ROW) for name in ("hypot", "logaddexp", "copysign")),
    *(Sample(name, _ROW, _POSITIVE) for name in ("xlogy", "special.xlog1py", "fmod")),
    Sample("nextafter", _ANY, _ROW),
    Sample("logit", _ANY, 0.1),
    Sample("polygamma", 2, _POSITIVE),
    Sample("special.hermite_polynomial_h", _ROW, _DEGREES),
]

SPECIAL_SAMPLES = [
    *(sample.full_only() for sample in _THOROUGH),
    Sample("polygamma", -1, _ANY).raises(RuntimeError, "polygamma: n must be from 0"),
    Sample("frac", _DEGREES).raises(RuntimeError, "frac: not supported for int64"),
    Sample("Tensor.sinc_", _DEGREES).raises(RuntimeError, "can't be cast to int64"),
]
