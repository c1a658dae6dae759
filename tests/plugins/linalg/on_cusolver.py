"""Tests of the binding to cuSOLVER that need the stand-ins. test_sizes.py runs them."""

import math

import pytest

import retape
from tests.plugins.linalg import cusolver_stand_in as stand_in
from tests.plugins.linalg.calls import CALLS, assert_like_pytorch, cases, matrices


@pytest.mark.parametrize(("name", "shape"), cases(33), ids=str)
def test_results_and_gradients(name, shape):
    stand_in.counts.clear()
    assert_like_pytorch(CALLS[name], matrices(*shape), "cuda")
    assert bool(stand_in.counts) == (name != "matrix_exp")
    assert not stand_in.workspaces


@pytest.mark.parametrize("name", ["solves", "eigh"])
def test_float32_in_a_graph(name):
    array = matrices(2, 33, 33, dtype="float32")
    assert_like_pytorch(CALLS[name], array, "cuda", order=0, wrap=retape.compile)


@pytest.mark.parametrize(
    ("name", "flaw"),
    [
        ("inv", 0),
        ("cholesky", -1),
        ("cholesky", math.nan),
        ("eigvalsh", math.nan),
        ("svdvals", math.inf),
        ("eigvals", math.nan),
    ],
)
def test_a_failure_is_reported(name, flaw):
    a = retape.eye(33, dtype=retape.float64).repeat(2, 1, 1)
    a[1, 20, 20] = flaw
    with pytest.raises(retape.linalg.LinAlgError, match=f"{name}: matrix 1 of the batch"):
        getattr(retape.linalg, name)(a.cuda()).cpu()


def test_a_refusal_is_raised(monkeypatch):
    monkeypatch.setitem(stand_in.settings, "refuse", True)
    with pytest.raises(RuntimeError, match=r"cusolverDn\w+ failed with status 3"):
        retape.linalg.det(retape.eye(33, dtype=retape.float64, device="cuda")).item()
