"""BFGS follows the textbook's update, whose matrix it writes one iteration late."""

import copy

import numpy as np
import pytest

import retape
from retape.optim._bfgs import _update_and_multiply


def rosenbrock(w):
    return (100 * (w[1:] - w[:-1] ** 2) ** 2 + (1 - w[:-1]) ** 2).sum()


def problem(loss=rosenbrock, count=6, device="cpu", **options):
    weight = retape.zeros(count, dtype=retape.float64, device=device, requires_grad=True)
    optimizer = retape.optim.BFGS([weight], tolerance_change=0, **options)

    def closure():
        optimizer.zero_grad()
        (value := loss(weight)).backward()
        return value

    return weight, optimizer, closure


@pytest.mark.parametrize("self_scaled", [True, False])
def test_steps_follow_the_dense_formula(self_scaled):
    rng = np.random.default_rng(0)
    root, target = rng.normal(size=(5, 5)), rng.normal(size=5)
    hessian = root @ root.T / 20 + 0.05 * np.eye(5)
    a, b = retape.tensor(hessian), retape.tensor(target)
    options = {"line_search_fn": None, "lr": 0.7, "max_iter": 3, "self_scaled": self_scaled}
    weight, optimizer, closure = problem(lambda w: w @ a @ w / 2 - b @ w, 5, max_eval=9, **options)
    for _ in range(2):
        optimizer.step(closure)

    x, inverse, length = np.zeros(5), np.eye(5), 0.7 / max(1, np.abs(target).sum())
    for _ in range(6):
        s = -length * inverse @ (hessian @ x - target)
        x, y, length = x + s, hessian @ s, 0.7
        scale = max(1, s @ np.linalg.solve(inverse, s) / (s @ y)) if self_scaled else 1
        away = np.eye(5) - np.outer(s, y) / (s @ y)
        inverse = scale * away @ inverse @ away.T + np.outer(s, s) / (s @ y)
    np.testing.assert_allclose(weight.detach().numpy(), x, rtol=1e-10)


def test_it_finds_rosenbrocks_minimum():
    weight, optimizer, closure = problem(max_iter=150, max_eval=400, tolerance_grad=1e-11)
    optimizer.step(closure)
    np.testing.assert_allclose(weight.detach().numpy(), 1, rtol=1e-9)


@pytest.mark.parametrize(
    "count", [7, *(pytest.param(n, marks=pytest.mark.full) for n in (1, 70, 2100))]
)
def test_one_kernel_updates_the_matrix_and_multiplies(count, device):
    rng = np.random.default_rng(0)
    matrix, (a, s, x) = rng.normal(size=(count, count)), rng.normal(size=(3, count))
    given = [retape.tensor(z, device=device) for z in (matrix, np.float64(1.5), a, s, x)]
    product = _update_and_multiply(*given)
    expected = 1.5 * matrix + np.outer(a, s) + np.outer(s, a)
    np.testing.assert_allclose(given[0].cpu().numpy(), expected, atol=1e-13)
    np.testing.assert_allclose(product.cpu().numpy(), expected @ x, atol=1e-10)


def test_a_saved_state_continues_exactly(tmp_path):
    weight, optimizer, closure = problem(max_iter=4)
    optimizer.step(closure)
    retape.save(optimizer.state_dict(), tmp_path / "state")
    twin, resumed, again = problem()
    twin.data = copy.deepcopy(weight.detach())
    resumed.load_state_dict(retape.load(tmp_path / "state"))
    optimizer.step(closure), resumed.step(again)
    assert twin.tolist() == weight.tolist() != [0] * 6


def test_a_matrix_that_cannot_fit_is_refused():
    weight, optimizer, closure = problem(lambda w: (w - 1).square().sum(), 3_000_000)
    with pytest.raises(retape.OutOfMemoryError, match=r"3,000,000 weights needs 67,055 GiB.*LBFGS"):
        optimizer.step(closure)
    assert not weight.any()
