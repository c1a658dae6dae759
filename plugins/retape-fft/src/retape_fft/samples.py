"""Calls for the conformance kit. It differentiates real numbers, so spectra come as their parts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import retape
from retape.plugin import Sample, Values


def _in_parts(name: str, *, takes_complex: bool, **options: Any) -> Sample:
    def call(library: Any, parts: Callable[[Any], Any], x: Any, y: Any) -> Any:
        if not (x.ndim and all(x.shape)):
            raise RuntimeError("no signal")
        renamed = {"axes" if library is np and k == "dim" else k: v for k, v in options.items()}
        return parts(getattr(library.fft, name)(x + 1j * y if takes_complex else x * y, **renamed))

    def ours(z: Any) -> Any:
        return (z.real, z.imag) if z.is_complex() else z

    def theirs(z: Any) -> Any:
        return (z.real, z.imag) if np.iscomplexobj(z) else z

    def reference(x: Any, y: Any) -> Any:
        found = call(np, theirs, x.astype(float), y.astype(float))
        return [z.astype(x.dtype) for z in found] if type(found) is tuple else found.astype(x.dtype)

    function: Any = functools.partial(call, retape, ours)
    function.__name__ = name
    return Sample(function, Values(3, 5, 6), Values(3, 5, 6)).against(reference)


SAMPLES = [
    _in_parts("fftn", takes_complex=True, dim=(2, 0), norm="ortho"),
    _in_parts("ifft", takes_complex=True, n=7).full_only(),
    _in_parts("rfft2", takes_complex=False, s=(4, 7)),
    _in_parts("irfft2", takes_complex=True, norm="forward"),
    Sample("fft.fftshift", Values(3, 4)).full_only(),
    Sample("fft.ifftshift", Values(3, 4), 0).full_only(),
    Sample("fft.rfft", Values(4), norm="none").raises(RuntimeError, "norm='none' is unknown"),
]
