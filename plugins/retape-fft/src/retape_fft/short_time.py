"""The short-time Fourier transform, its inverse, and their windows."""

from __future__ import annotations

import math
from typing import Any

import retape
from retape import Tensor
from retape.nn import functional as F
from retape.plugin import check_tensors, export, integer
from retape_fft.functions import fft, ifft, irfft, rfft

_LEAST_OVERLAP = 1e-11


def _framing(
    name: str, x: Tensor, n_fft: int, hop: int | None, length: int | None, window: Tensor | None
) -> tuple[int, Tensor]:
    """The hop, and the window in the middle of `n_fft` elements."""
    n_fft = integer(name, n_fft)
    hop = n_fft // 4 if hop is None else integer(name, hop)
    length = n_fft if length is None else integer(name, length)
    if hop <= 0 or not 0 < length <= n_fft:
        raise RuntimeError(
            f"{name}: expected hop_length > 0 and 0 < win_length <= n_fft, got {hop}, {length} "
            f"and {n_fft}"
        )
    window = x.new_ones(length, dtype=x.dtype.to_real()) if window is None else window
    check_tensors(name, window)
    if window.shape != (length,):
        raise RuntimeError(
            f"{name}: expected a window of shape [win_length={length}], got {list(window.shape)}"
        )
    before = (n_fft - length) // 2
    return hop, F.pad(window, (before, n_fft - length - before))


@export("retape", "Tensor")
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Tensor:
    """The transforms of a signal's windowed frames, of shape (batch, frequencies, frames)."""
    check_tensors("stft", input)
    if input.ndim not in (1, 2) or not (input.is_floating_point() or input.is_complex()):
        raise RuntimeError(
            f"stft: expected a 1-d or 2-d tensor of floating-point or complex values, got "
            f"{input.dtype.name} of shape {list(input.shape)}"
        )
    hop, window = _framing("stft", input, n_fft, hop_length, win_length, window)
    is_complex = input.is_complex() or window.is_complex()
    if return_complex is None and not is_complex:
        raise RuntimeError("stft: a real input needs return_complex; pass return_complex=True")
    if onesided and is_complex:
        raise RuntimeError("stft: a complex signal has no one-sided transform; omit onesided")
    if center:
        input = F.pad(input.unsqueeze(-2), (n_fft // 2, n_fft // 2), pad_mode).squeeze(-2)
    if n_fft > input.shape[-1]:
        raise RuntimeError(f"stft: n_fft={n_fft} exceeds the signal's length {input.shape[-1]}")
    transform = fft if is_complex or onesided is False else rfft
    frames = input.unfold(-1, n_fft, hop) * window
    spectra: Tensor = transform(frames, norm="ortho" if normalized else None).mT
    return retape.view_as_real(spectra) if return_complex is False else spectra


def _overlapped(frames: Tensor, hop: int) -> Tensor:
    *batch, count, size = frames.shape
    length = size + hop * (count - 1)
    places = retape.arange(length, device=frames.device).unfold(0, size, hop).flatten()
    return frames.new_zeros(*batch, length).index_add(-1, places, frames.flatten(-2))


@export("retape", "Tensor")
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The inverse of `stft`."""
    check_tensors("istft", input)
    if input.ndim not in (2, 3) or not input.is_complex() or not input.numel():
        raise RuntimeError(
            f"istft: expected a 2-d or 3-d complex tensor that is not empty, got "
            f"{input.dtype.name} of shape {list(input.shape)}; see view_as_complex"
        )
    hop, window = _framing("istft", input, n_fft, hop_length, win_length, window)
    onesided = input.shape[-2] != n_fft if onesided is None else onesided
    if input.shape[-2] != (needed := n_fft // 2 + 1 if onesided else n_fft):
        raise RuntimeError(f"istft: expected {needed} frequencies, got {input.shape[-2]}")
    if onesided if return_complex else window.is_complex():
        raise RuntimeError("istft: a complex signal needs return_complex=True and onesided=False")
    norm = "ortho" if normalized else None
    frames = ifft(input.mT, norm=norm) if return_complex else irfft(input.mT, n_fft, norm=norm)
    signal = _overlapped(frames * window, hop)
    weights = _overlapped(window.square().expand(input.shape[-1], n_fft), hop)
    start = n_fft // 2 if center else 0
    stop = len(weights) - start if length is None else start + integer("istft", length)
    signal, weights = signal[..., start:stop], weights[start:stop]
    if (weights.abs() < _LEAST_OVERLAP).any():
        raise RuntimeError(
            "istft: the windows leave gaps, where they add up to 0; use a shorter hop"
        )
    return F.pad(signal / weights, (0, stop - start - len(weights)))


def _cosine_window(name: str, *terms: float) -> Any:
    def window(
        window_length: int,
        periodic: bool = True,
        *,
        dtype: retape.dtype | None = None,
        device: retape.device | str | int | None = None,
        requires_grad: bool = False,
    ) -> Tensor:
        kind, size = dtype or retape.get_default_dtype(), integer(name, window_length)
        if size < 0 or not kind.is_floating_point:
            raise RuntimeError(
                f"{name}: got length {size} and {kind.name}; use a length and a float"
            )
        places = retape.arange(size, dtype=retape.float64, device=device)
        angles = places * (2 * math.pi / (size - (not periodic))) if size > 1 else places + math.pi
        total: Any = sum(weight * (angles * k).cos() for k, weight in enumerate(terms))
        made: Tensor = total.to(kind)
        return made.requires_grad_(requires_grad)

    window.__name__ = window.__qualname__ = name
    window.__doc__ = f"{name.partition('_')[0].title()}'s window, for `stft` if it is `periodic`."
    return export("retape")(window)


hann_window = _cosine_window("hann_window", 0.5, -0.5)
hamming_window = _cosine_window("hamming_window", 0.54, -0.46)
blackman_window = _cosine_window("blackman_window", 0.42, -0.5, 0.08)
