"""Conversions between float32 and the 16 bits of a half-precision value, held in an int32."""

from retape._codegen.scalar import Scalar, isnan, where
from retape._runtime.dtypes import bfloat16, float16, float32, int32


def _round_off(bits: Scalar, count: int) -> Scalar:
    """Drop the lowest `count` bits, rounding to nearest and ties to even."""
    return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count


def _widen_bfloat16(bits: Scalar) -> Scalar:
    return (bits << 16).view(float32)


def _narrow_bfloat16(x: Scalar) -> Scalar:
    return where(isnan(x), 0x7FC0, _round_off(x.view(int32), 16))


def _widen_float16(bits: Scalar) -> Scalar:
    size = bits & 0x7FFF
    normal = (size << 13) + ((127 - 15) << 23)
    subnormal = (size.to(float32) * 2.0**-24).view(int32)
    finite = where(size < 0x400, subnormal, normal)
    return (where(size < 0x7C00, finite, normal | 0x7F800000) | ((bits >> 15) << 31)).view(float32)


def _narrow_float16(x: Scalar) -> Scalar:
    size = abs(x)
    normal = _round_off(size.view(int32) - ((127 - 15) << 23), 13)
    subnormal = (size + 0.5).view(int32) & 0xFFFF  # the addition rounds to steps of 2**-24
    finite = where(size < 2.0**-14, subnormal, normal)
    bits = where(isnan(x), 0x7E00, where(size < 65520.0, finite, 0x7C00))
    return bits | ((x.view(int32) >> 16) & 0x8000)


WIDEN = {float16: _widen_float16, bfloat16: _widen_bfloat16}
NARROW = {float16: _narrow_float16, bfloat16: _narrow_bfloat16}
