"""Linear algebra against PyTorch, to second order, on the inputs that PyTorch tests itself with."""

import numpy as np
import pytest
import torch

import retape
from tests.api.test_opinfo import copied, find, is_in_scope, records, samples_of, weights

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]

IN_LINALG = """
    cholesky cholesky_ex cross det diagonal eigh eigvalsh inv inv_ex lstsq lu lu_factor lu_factor_ex
    lu_solve matrix_norm matrix_power matrix_rank multi_dot pinv qr slogdet solve solve_ex
    solve_triangular svd svdvals vecdot
"""
AT_THE_TOP = """
    block_diag cdist cholesky cholesky_inverse cholesky_solve cov cross diag_embed dist inner kron
    logdet lu_unpack matrix_exp pinverse qr svd triangular_solve vdot
"""
NAMES = [f"linalg.{name}" for name in IN_LINALG.split()] + AT_THE_TOP.split()

VARIANTS = "", "hermitian"  # the others wrap the function in PyTorch's own code


def without_signs(u, values, vh):
    """What the unique singular vectors determine, and whether all are orthonormal."""
    k = values.shape[-1]
    grams = (u.mT @ u).detach(), (vh @ vh.mT).detach()
    u, vh = u[..., :k], vh[..., :k, :]
    return values, (u * values.unsqueeze(-2)) @ vh, u.square(), vh.square(), *grams


def called(name, function, a, *others, **options):
    """The function's results, or those consequences of them that are unique."""
    if name in ("cholesky_solve", "cholesky_inverse"):  # PyTorch has gradients for what is not read
        at = int(name == "cholesky_solve")
        given = [a, *others]
        upper = options.get("upper", given[at + 1 :] == [True])
        given[at] = given[at].triu() if upper else given[at].tril()
        return function(*given, **options)
    if options.get("aweights") is not None and a.is_floating_point():
        options["aweights"] = options["aweights"].to(a.dtype)  # or PyTorch sums them in float32
    result = function(a, *others, **options)
    if name == "linalg.eigh":
        values, v = result
        return values, (v * values.unsqueeze(-2)) @ v.mT, v.square()
    if name == "linalg.svd":
        return without_signs(*result)
    if name == "svd":
        return without_signs(result.U, result.S, result.V.mT)
    return result


def outcome(framework, name, sample):
    """The results and as many derivatives as there are, up to two; or the exception."""
    leaves = []
    args, kwargs = copied([[sample.input, *sample.args], sample.kwargs], framework, leaves)
    try:
        result = called(name, find(framework, name), *args, **kwargs)
    except Exception as error:
        return error
    levels = [list(result) if isinstance(result, tuple) else [result]]
    for _ in range(2 * bool(leaves)):
        weighted = [(y * weights(framework, y)).sum() for y in levels[-1] if y.requires_grad]
        if not weighted:
            levels.append([framework.zeros_like(x) for x in leaves])
            continue
        try:
            options = {"create_graph": True, "materialize_grads": True}
            levels.append(framework.autograd.grad(sum(weighted), leaves, **options))
        except RuntimeError:
            break
    return [[y.detach().clone().numpy() for y in level] for level in levels]


def disagreement(name, sample):
    expected, found = (outcome(framework, name, sample) for framework in (torch, retape))
    if isinstance(expected, Exception):
        kind = {
            NotImplementedError: RuntimeError,
            torch.linalg.LinAlgError: retape.linalg.LinAlgError,
        }
        is_alike = isinstance(found, kind.get(type(expected), type(expected)))
        got = repr(found) if isinstance(found, Exception) else "a result"
        return None if is_alike else f"expected {expected!r}, got {got}"
    if isinstance(found, Exception):
        return f"raised {found!r}"
    if len(found) < len(expected):
        return f"derivative {len(found)} is missing"
    for order, levels in enumerate(zip(found, expected)):
        for index, (ours, theirs) in enumerate(zip(*levels, strict=True)):
            what = f"derivative {order}, result {index}"
            if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
                return f"{what} is {ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}"
            # A factorisation's error is relative to the whole matrix, not to each element.
            size = np.abs(theirs[np.isfinite(theirs)].astype(float)).max(initial=1)
            tolerance = {"float64": 1e-9, "float32": 1e-5}.get(ours.dtype.name, 0) * size
            if not (close := np.isclose(ours, theirs, 0, tolerance, equal_nan=True)).all():
                return f"{what} differs: {ours[~close][:3]}, not {theirs[~close][:3]}"
    return None


@pytest.mark.parametrize("name", NAMES)
def test_samples_and_errors_agree(name):
    torch.manual_seed(0)
    chosen = [r for r in records() if r.name == name and r.variant_test_name in VARIANTS]
    samples = [s for record in chosen for s in samples_of(record) if is_in_scope(s)]
    assert any(isinstance(outcome(retape, name, sample), list) for sample in samples)
    found = {problem: s.summary() for s in samples if (problem := disagreement(name, s))}
    assert not found, "\n".join(f"{problem}\n    for {s}" for problem, s in list(found.items())[:4])
