"""Transforms of awkward sizes and ranks, against PyTorch, and the binding to cuFFT."""

import shutil

import numpy as np
import pytest
import torch

import retape
from tests.plugins.linalg.calls import assert_like_pytorch, matrices


def there_and_back(framework, x):
    fft, z = framework.fft, x * x.flip(0) + 1j * x
    spectra = fft.rfftn(x), fft.ifftn(z.mT, norm="ortho"), fft.fft(x, 11, 0)
    signals = fft.irfftn(z), fft.irfft2(z, (3, 5), (0, 2)), fft.hfft(z)
    return [*map(framework.view_as_real, spectra), *signals]


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.full)])
def test_four_dimensions(device, dtype):
    assert_like_pytorch(there_and_back, matrices(2, 3, 7, 4, dtype=dtype), device)


def test_third_order_in_a_graph():
    def energy(framework, x):
        return [framework.fft.irfft(framework.fft.rfft(x).square(), 7).tanh()]

    assert_like_pytorch(energy, matrices(2, 7) / 4, order=3, wrap=retape.compile)


@pytest.mark.parametrize("name", ["hann_window", "hamming_window", "blackman_window"])
def test_windows(name):
    for arguments in (0,), (1,), (8,), (8, False):
        ours, theirs = (getattr(framework, name)(*arguments) for framework in (retape, torch))
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_frequencies():
    assert retape.fft.fftfreq(4, 0.5).tolist() == [0, 0.5, -1, -0.5]
    assert retape.fft.rfftfreq(5, 0.1).tolist() == [0, 2, 4]


def test_a_signal_comes_back_from_its_spectrogram():
    x, window = retape.tensor(matrices(2, 100)), retape.hann_window(16, dtype=retape.float64)
    spectra = retape.stft(x, 16, window=window, return_complex=True)
    np.testing.assert_allclose(retape.istft(spectra, 16, window=window, length=100), x, atol=1e-12)


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("cc"), reason="the stand-ins need a C compiler")
def test_cufft_against_the_stand_in(python):
    plugins = "-p", "tests.runtime.cuda.stand_in", "-p", "tests.plugins.fft.cufft_stand_in"
    chosen = "--gpu", "--full", "-k", "four_dimensions and cuda", __file__
    assert "2 passed" in python("-m", "pytest", *plugins, *chosen, RETAPE_CUDA="").stdout
