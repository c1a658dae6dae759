"""Our kernels, LAPACK and cuSOLVER, each at the sizes that it serves."""

import shutil
from pathlib import Path

import pytest

import retape
from tests.plugins.linalg.calls import CALLS, assert_like_pytorch, cases, matrices


@pytest.mark.parametrize(("name", "shape"), cases(5) + cases(33), ids=str)
def test_results_and_gradients(name, shape):
    assert_like_pytorch(CALLS[name], matrices(*shape))


@pytest.mark.full
@pytest.mark.parametrize(("name", "shape"), cases(8) + cases(32) + cases(70), ids=str)
def test_float32(name, shape):
    assert_like_pytorch(CALLS[name], matrices(*shape, dtype="float32"), order=0)


@pytest.mark.full
@pytest.mark.parametrize(("name", "shape"), cases(33), ids=str)
def test_third_order_in_a_graph(name, shape):
    assert_like_pytorch(CALLS[name], matrices(*shape), order=3, wrap=retape.compile)


@pytest.mark.full
@pytest.mark.parametrize(("name", "shape"), [x for x in cases(32) if x[0] != "eig"], ids=str)
def test_the_largest_matrices_of_the_cuda_kernels(name, shape):
    assert_like_pytorch(CALLS[name], matrices(*shape), "cuda")


def test_many_matrices_and_many_columns():
    assert_like_pytorch(CALLS["slogdet"], matrices(3000, 4, 4), order=2)
    assert_like_pytorch(lambda f, a: [f.linalg.solve(a[..., :3], a)], matrices(2, 3, 600))


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("cc"), reason="the stand-ins need a C compiler")
def test_cusolver_against_the_stand_in(python):
    plugins = "-p", "tests.runtime.cuda.stand_in", "-p", "tests.plugins.linalg.cusolver_stand_in"
    tests = str(Path(__file__).with_name("on_cusolver.py"))
    python("-m", "pytest", "--gpu", *plugins, tests, RETAPE_CUDA="")


def test_the_emulator_refuses_large_matrices(request):
    if request.config.getoption("--gpu"):
        pytest.skip("a GPU has cuSOLVER")
    with pytest.raises(NotImplementedError, match=r"more than 32 rows .* cuSOLVER"):
        retape.linalg.cholesky(retape.eye(33).cuda()).tolist()


def test_scipy_is_imported_only_for_large_matrices(python):
    script = """
        import sys, retape
        print("scipy" in sys.modules, "numba" in sys.modules)
        retape.linalg.det(retape.eye(3).double()).item()
        print("retape_linalg.lapack" in sys.modules)
    """
    assert python("-c", script).stdout.split() == ["False"] * 3
