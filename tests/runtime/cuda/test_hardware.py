"""The real driver against a stand-in libcuda, and what is said when CUDA is missing."""

import shutil
from pathlib import Path

import pytest

import retape

HERE = Path(__file__).parent
MOVE = "import retape; assert not retape.cuda.is_available(); retape.tensor([1.0]).to('cuda')"


@pytest.mark.skipif(not shutil.which("cc"), reason="the stand-in needs a C compiler")
def test_the_real_driver_against_the_stand_in(python):
    files = [str(HERE / name) for name in ("on_stand_in.py", "test_replay.py")]
    python("-m", "pytest", "--gpu", "-p", "tests.runtime.cuda.stand_in", *files, RETAPE_CUDA="")


def test_a_missing_gpu_is_named(python):
    said = python("-c", MOVE, status=1, RETAPE_CUDA="", CUDA_VISIBLE_DEVICES="").stderr
    assert "libcuda was not found" in said or "finds no GPU" in said
    assert "RETAPE_CUDA=emulate" in said


def test_a_missing_extra_is_named(python):
    said = python("-c", f"import sys; sys.modules['numba_cuda'] = None; {MOVE}", status=1).stderr
    assert "pip install '.[cuda]'" in said


def test_a_missing_device_index_is_named():
    with pytest.raises(RuntimeError, match="there is no device cuda:99"):
        retape.tensor([1.0]).to("cuda:99")


def test_a_missing_device_is_an_error_of_its_call_in_a_compiled_function():
    @retape.compile
    def moved_if_possible(x):
        try:
            return x.to("cuda:99")
        except RuntimeError:
            return x + 1

    assert moved_if_possible(retape.ones(1)).tolist() == [2]


def test_an_unknown_setting_is_refused(monkeypatch):
    monkeypatch.setenv("RETAPE_CUDA", "simulate")
    with pytest.raises(ValueError, match="RETAPE_CUDA='simulate' is unknown"):
        retape.cuda.is_available()
