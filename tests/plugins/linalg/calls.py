"""Calls of each factorisation, for either framework, whose results are unique."""

import numpy as np
import torch

import retape


def matrices(*shape, dtype="float64"):
    return np.random.default_rng(0).normal(size=shape).astype(dtype)


def shifted(framework, a):
    size = a.shape[-1]
    return a + 3 * size**0.5 * framework.eye(size, dtype=a.dtype, device=a.device)


def eigh(framework, a):
    values, v = framework.linalg.eigh(a)
    return values, v.square(), framework.linalg.eigvalsh(a.detach(), "U")


def eig(framework, a):
    values, v = framework.linalg.eig(a / 4)
    exponential = (v * values.exp().unsqueeze(-2)) @ framework.linalg.inv(v)
    sums = framework.linalg.eigvals(a.detach()).abs().sum(-1), v.abs().pow(4).sum((-2, -1))
    return exponential.real, *sums


def svd(framework, a):
    u, values, vh = framework.linalg.svd(a, full_matrices=False)
    whole = framework.linalg.svd(a.detach())
    grams = whole.U.mT @ whole.U, whole.Vh @ whole.Vh.mT
    return u @ vh, values, framework.linalg.svdvals(a.detach()), *grams


def solves(framework, a):
    a, b = shifted(framework, a), a[0, :, :3]
    return (
        framework.linalg.solve(a.flip(-2), b),
        framework.linalg.solve(a.flip(-2), b.mT, left=False),
        framework.linalg.solve_triangular(a, b, upper=True),
        framework.linalg.solve_triangular(a / 64, b, upper=False, unitriangular=True),
    )


SQUARE = {
    "solves": solves,
    "inv": lambda f, a: [f.linalg.inv(shifted(f, a))],
    "slogdet": lambda f, a: f.linalg.slogdet(shifted(f, a).flip(-2)),
    "det": lambda f, a: [f.linalg.det(shifted(f, a).flip(-2) / (3 * a.shape[-1] ** 0.5))],
    "cholesky": lambda f, a: [f.linalg.cholesky(shifted(f, a), upper=x) for x in (False, True)],
    "eigh": eigh,
    "eig": eig,
    "matrix_exp": lambda f, a: [f.linalg.matrix_exp(a / 4)],
}
RECTANGULAR = {
    "lu": lambda f, a: f.linalg.lu(a),
    "qr": lambda f, a: [*f.linalg.qr(a), *f.linalg.qr(a.detach(), "complete")],
    "svd": svd,
}
CALLS = SQUARE | RECTANGULAR


def cases(size):
    """Each call's name, with shapes whose larger size is this."""
    shapes = (2, size, size - 2), (size - 2, size)
    return [(x, (2, size, size)) for x in SQUARE] + [(x, s) for x in RECTANGULAR for s in shapes]


def derivatives(framework, function, a, order):
    """The function's results, and then gradients of weighted sums, each of the one before."""
    latest = results = list(function(framework, a))
    for _ in range(order):
        rng = np.random.default_rng(1)
        chosen = [y for y in latest if y.requires_grad]
        total = sum((y * y.new_tensor(rng.uniform(-1, 1, tuple(y.shape)))).sum() for y in chosen)
        latest = framework.autograd.grad(total, a, create_graph=True)
        results += latest
    return results


def assert_like_pytorch(function, array, device="cpu", order=1, wrap=lambda run: run):
    """PyTorch computes in float64. Errors count relative to a result's largest element."""
    exact = torch.tensor(array, dtype=torch.float64, requires_grad=True)
    a = retape.tensor(array, device=device, requires_grad=True)
    found = wrap(lambda a: derivatives(retape, function, a, order))(a)
    for ours, theirs in zip(found, derivatives(torch, function, exact, order), strict=True):
        ours, theirs = ours.numpy(force=True), theirs.detach().numpy()
        assert ours.dtype == array.dtype
        tolerance = 5e-4 if array.dtype == np.float32 else 1e-9
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())
