"""The CPU's own elementary functions, against the C library's in a wider type."""

import math

import numpy as np
import pytest

import retape

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
MOST_ULP = 4
SPECIAL = [0.0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 1e-40, 1e-310, np.inf, -np.inf, np.nan]
NAMES = "exp expm1 log log1p sin cos tan sinh cosh tanh asin acos atan erf"
REFERENCES = {"erf": np.vectorize(math.erf), "pow": np.power}


def arguments(dtype, seed):
    rng, limits = np.random.default_rng(seed), np.finfo(dtype)
    wide = np.exp(rng.uniform(np.log(limits.smallest_subnormal), np.log(limits.max), 20_000))
    ranges = [rng.uniform(-reach, reach, 20_000) for reach in (1, 5, 110, 750, 1e6)]
    turns = np.arange(20_000) * (np.pi / 2)
    return np.concatenate([wide, -wide, turns, *ranges]).astype(dtype)


def check(name, *arrays):
    found = getattr(retape, name)(*map(retape.tensor, arrays)).numpy()
    reference = REFERENCES.get(name) or getattr(np, name.replace("a", "arc", name[0] == "a"))
    exact = reference(*(x.astype(np.longdouble) for x in arrays))
    rounded = exact.astype(found.dtype)
    special = ~np.isfinite(rounded) | (exact == 0)
    np.testing.assert_array_equal(found[special], rounded[special])
    np.testing.assert_array_equal(*(np.signbit(x[exact == 0]) for x in (found, rounded)))
    assert (abs(found - exact) / np.spacing(abs(rounded)))[~special].max() <= MOST_ULP


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", NAMES.split())
def test_of_one_argument(name, dtype):
    check(name, np.append(arguments(dtype, 0), np.array(SPECIAL, dtype)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["pow", "atan2"])
def test_of_two_arguments(name, dtype):
    check(name, *np.meshgrid(*[np.array(SPECIAL, dtype)] * 2))
    x, y = arguments(dtype, 1), np.random.default_rng(2).permutation(arguments(dtype, 3))
    check(name, x, y)
    check(name, x, y.round())


@pytest.mark.parametrize(("dtype", "most"), [(retape.float32, 10), (retape.float64, 22)])
def test_logarithms_of_powers_are_exact(dtype, most):
    for name, base in ("log2", 2.0), ("log10", 10.0):
        powers = retape.tensor([base**n for n in range(most + 1)], dtype=dtype)
        assert getattr(powers, name)().tolist() == list(range(most + 1))
