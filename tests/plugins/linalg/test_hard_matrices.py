"""Matrices that are singular, degenerate, badly scaled or not finite."""

import itertools
import math

import numpy as np
import pytest
import scipy.linalg

import retape
from retape import linalg
from tests.plugins.linalg.calls import assert_like_pytorch, derivatives, matrices

SIZES = [4, 40]  # for our kernels, and for LAPACK
FLAWS = [
    ("inv", 0, "is singular: its pivot 3 is zero"),
    ("lu_factor", 0, "is singular"),
    ("cholesky", -1, "is not positive-definite: its leading minor of order 3"),
    ("cholesky", math.nan, "is not positive-definite: its leading minor of order 3"),
    ("eigh", math.nan, "has non-finite values"),
    ("svd", math.inf, "has non-finite values"),
]


def flawed(size, flaw):
    """Three identities, of which the last two have the flaw on their diagonal."""
    a = retape.eye(size, dtype=retape.float64).repeat(3, 1, 1)
    a[1:, 2, 2] = flaw
    return a


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(("name", "flaw", "words"), FLAWS)
def test_the_first_failure_is_raised_at_the_call(size, name, flaw, words):
    a = flawed(size, flaw)
    with pytest.raises(linalg.LinAlgError, match=f"{name}: matrix 1 of the batch {words}"):
        getattr(linalg, name)(a)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("wrap", [lambda step: step, retape.compile], ids=["hot", "compiled"])
def test_a_loop_can_catch_a_failure_and_go_on(size, wrap):
    identity = retape.eye(size, dtype=retape.float64)

    @wrap
    def step(scale):
        try:
            factor = linalg.cholesky(scale * identity)
        except linalg.LinAlgError:
            factor = linalg.cholesky((scale + 10) * identity)
        return retape.autograd.grad(factor.sum(), scale)[0]

    for scale, used in [(4, 4)] * 40 + [(-1, 9), (4, 4), (-9, 1)]:
        slope = step(retape.tensor(scale, dtype=retape.float64, requires_grad=True))
        assert slope.item() == pytest.approx(size / 2 / used**0.5)


@pytest.mark.parametrize("size", SIZES)
def test_a_pure_function_raises_from_its_replay(size):
    invert = retape.compile(lambda a: 2 * linalg.inv(a + 0.0), pure=True)
    for _ in range(10):
        assert invert(flawed(size, 4))[1, 2, 2].item() == 0.5
    with pytest.raises(linalg.LinAlgError, match="singular"):
        invert(flawed(size, 0))
    assert invert(flawed(size, 2))[1, 2, 2].item() == 1


@pytest.mark.parametrize("size", SIZES)
def test_info_stands_in_for_the_error(size):
    a = flawed(size, 0)
    for name in "cholesky_ex", "inv_ex", "lu_factor_ex":
        assert getattr(linalg, name)(a).info.tolist() == [0, 3, 3]
        with pytest.raises(linalg.LinAlgError, match=name):
            getattr(linalg, name)(a, check_errors=True)
    assert linalg.solve_ex(a, a).info.tolist() == [0, 3, 3]
    assert [x.tolist() for x in a.slogdet()] == [[1, 0, 0], [0, -math.inf, -math.inf]]
    with pytest.raises(linalg.LinAlgError, match="element 3 of the factor is zero"):
        retape.cholesky_inverse(a)


@pytest.mark.parametrize("pivot", [0, 4, -(2**31)])
def test_bad_pivots_are_refused(pivot):
    a, pivots = retape.eye(3).double(), retape.tensor([1, pivot, 3], dtype=retape.int32)
    with pytest.raises(RuntimeError, match=f"pivot {pivot} is not from 1 to 3"):
        linalg.lu_solve(a, pivots, a)


def leibniz(framework, a):
    """The determinant as a polynomial."""
    size = len(a)
    orders = [list(order) for order in itertools.permutations(range(size))]
    signs = [round(np.linalg.det(np.eye(size)[order])) for order in orders]
    return [sum(sign * a[range(size), order].prod() for sign, order in zip(signs, orders))]


@pytest.mark.parametrize(("size", "order"), [(1, 2), (2, 3), (3, 3), (4, 1)])
@pytest.mark.parametrize("zeros", [1, 2])
def test_a_singular_matrix_has_its_determinants_derivatives(size, order, zeros):
    import torch

    def det(framework, a):  # the last term keeps derivatives that are zero in the graph
        value = leibniz(framework, a)[0] if framework is torch else linalg.det(a)
        return [value + a.exp().sum()]

    array = matrices(size, size)
    array[:, :zeros] = 0
    assert_like_pytorch(det, array, order=order)


def test_a_larger_singular_determinant_has_no_finite_curvature():
    a = flawed(4, 0)[1].requires_grad_()
    assert not derivatives(retape, lambda _, a: [a.det()], a, 2)[-1].isfinite().all()


def hard_matrices(rows, columns, dtype):
    random, limits = matrices(rows, columns), np.finfo(dtype)
    return np.array(
        [
            np.zeros_like(random),
            np.ones_like(random),
            np.eye(rows, columns),
            np.eye(rows, columns, 1),
            random[:, :2] @ random[:2],
            random * (np.arange(rows) < 2)[:, None],
            random * np.logspace(0, -30, columns),
            random * np.logspace(-30, 0, rows)[:, None],
            random * (float(limits.max) / 1e3),
            random * (float(limits.tiny) * 1e8),
            1 / (1 + np.add.outer(np.arange(rows), np.arange(columns))),
        ],
        dtype,
    )


def assert_factors(array, *factors, orthonormal):
    eps, size = np.finfo(array.dtype).eps, max(array.shape[1:])
    scale = np.abs(array).max((1, 2), keepdims=True).astype(float)
    product, *others = (x.numpy(force=True).astype(float) for x in factors)
    for factor in others:
        product = product @ factor
    assert (np.abs(product - array) <= 8 * size * eps * scale).all()
    for q in (x.numpy(force=True).astype(float) for x in orthonormal):
        assert np.abs(q.swapaxes(1, 2) @ q - np.eye(q.shape[2])).max() <= 8 * size * eps


@pytest.mark.parametrize("dtype", [pytest.param("float32", marks=pytest.mark.full), "float64"])
@pytest.mark.parametrize(
    ("place", "rows", "columns"),
    [
        ("cpu", 8, 8),
        ("cpu", 7, 3),
        ("cpu", 2, 5),
        ("cpu", 32, 32),
        pytest.param("cuda", 32, 32, marks=pytest.mark.full),
    ],
)
def test_orthogonal_factors_rebuild_hard_matrices(place, rows, columns, dtype):
    array, k = hard_matrices(rows, columns, dtype), min(rows, columns)
    a = retape.tensor(array, device=place)
    q, r = linalg.qr(a, "complete")
    assert_factors(array, q, r, orthonormal=[q])
    u, values, vh = linalg.svd(a)
    assert_factors(array, u[..., :k], values.diag_embed(), vh[:, :k], orthonormal=[u, vh])
    assert (values[:, 1:] <= values[:, :-1]).all() and (values >= 0).all()
    values, v = linalg.eigh(a[:, :k, :k])
    symmetric = np.tril(array[:, :k, :k]) + np.tril(array[:, :k, :k], -1).swapaxes(1, 2)
    assert_factors(symmetric, v, values.diag_embed(), v.mT, orthonormal=[v])
    assert (values[:, 1:] >= values[:, :-1]).all()


def test_the_pseudoinverse_has_derivatives_where_the_svd_has_none():
    assert_like_pytorch(lambda f, a: [f.linalg.pinv(a)], np.eye(4, 3), order=3)
    assert_like_pytorch(lambda f, a: [f.linalg.pinv(a @ a.mT)], matrices(5, 2), order=3)


def test_least_squares_fits_an_ill_conditioned_basis():
    x = retape.linspace(0, 1, 100, dtype=retape.float64)
    powers = x[:, None] ** retape.arange(30)
    fit = powers @ linalg.lstsq(powers, x.mul(5).sin()).solution
    assert (fit - x.mul(5).sin()).abs().max() < 1e-12


@pytest.mark.parametrize("size", [3, 40])
def test_the_exponential_of_large_and_of_non_finite_matrices(size):
    array = matrices(size, size)
    array = np.stack([0 * array, 100 * (array - array.T), array - 50 * np.eye(size)])
    a = retape.tensor(array, requires_grad=True)
    direction = 1e12 * matrices(*array.shape)
    (slopes,) = retape.autograd.grad(result := a.matrix_exp(), a, retape.tensor(direction))
    for at, matrix in enumerate(array):
        expected = scipy.linalg.expm_frechet(matrix.T, direction[at])
        for ours, theirs in zip((result[at].mT, slopes[at]), expected):
            assert np.abs(ours.detach().numpy() - theirs).max() < 1e-10 * np.abs(theirs).max()
    for flaw in math.nan, math.inf:
        assert flawed(size, flaw).matrix_exp()[:, 2, 2].isnan().tolist() == [False, True, True]


@pytest.mark.parametrize("name", ["det", "inverse", "pinverse", "slogdet", "matrix_power"])
def test_the_old_spellings(name):
    extra = [-3] * (name == "matrix_power")

    def both(framework, a):
        results = getattr(framework, name)(a, *extra), getattr(a, name)(*extra)
        return [x.logabsdet for x in results] if name == "slogdet" else results

    assert_like_pytorch(both, matrices(2, 3, 3))
