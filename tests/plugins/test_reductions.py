"""What the conformance kit cannot see: ties, zeros, long axes, and what the tape keeps."""

import math
import pickle
import weakref

import numpy as np
import pytest
import torch

import retape

NAN, INF = float("nan"), float("inf")
full = pytest.mark.full


def host(tensor):
    return tensor.detach().cpu().numpy()


def derivatives(fw, device, function, data, order):
    """Pull-backs along fixed random directions, which also check the seeds' own gradients."""
    rng = np.random.default_rng(0)
    inputs = [fw.tensor(np.array(data, "float64"), device=device, requires_grad=True)]
    found = [function(fw, inputs[0])]
    for _ in range(order):
        seed = fw.tensor(rng.normal(size=tuple(found[-1].shape)), device=device, requires_grad=True)
        inputs.append(seed)
        grads = fw.autograd.grad(found[-1], inputs, seed, create_graph=True, materialize_grads=True)
        found += grads[::-1]
    return [host(x) for x in found]


def agree(device, function, data, order, reference=None):
    ours = derivatives(retape, device, function, data, order)
    theirs = derivatives(torch, "cpu", reference or function, data, order)
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


TIES = [[7, 1, 7, 1], [2, 7, 7, 7]]
SINGULAR = {
    "max": (lambda fw, x: x.max(), TIES),
    "max of NaNs": (lambda fw, x: x.max(), [[NAN, 1], [2, NAN]]),
    "amin": (lambda fw, x: x.amin(1), TIES),
    "amax of NaNs": (lambda fw, x: x.amax(1), [[NAN, 1], [2, 3]]),
    "min along": (lambda fw, x: x.min(1).values, TIES),
    "median": (lambda fw, x: x.median(), TIES),
    "median along": (lambda fw, x: x.median(1).values, TIES),
    "mode": (lambda fw, x: x.mode(1).values, TIES),
    "sort": (lambda fw, x: x.sort(dim=1, descending=True, stable=True).values, TIES),
    "std of a constant": (lambda fw, x: x.std(1), [[3, 3, 3], [1, 2, 4]]),
    "log_softmax": (lambda fw, x: x.log_softmax(1), [[-INF, 0, 1], [800, -INF, 800]]),
    **{
        f"{p}-norm": (lambda fw, x, p=p: x.norm(p, dim=1), [[0, 0, 0], [-2, 0, 2]])
        for p in (0.5, 1, 2, 3, INF)
    },
}


@pytest.mark.parametrize("case", SINGULAR)
def test_gradients_at_ties_and_singular_points(case):
    agree("cpu", *SINGULAR[case], order=1)


def test_norm_of_zero_has_finite_higher_derivatives():
    found = derivatives(retape, "cpu", lambda fw, x: x.norm(dim=1), [[0, 0], [3, 4]], 3)
    assert all(np.isfinite(x).all() for x in found)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=full)])
def test_prod_has_exact_derivatives_at_zeros(device):
    data = np.where(np.arange(7) < np.arange(6)[:, None], 0, np.linspace(-2.5, 3, 7))
    agree(device, lambda fw, x: x.prod(1), data, 4, lambda fw, x: math.prod(x.unbind(1)))


def test_prod_gradient_survives_an_underflowing_product():
    x = retape.tensor([1e-30, 1e-30, 2.0], requires_grad=True)
    x.prod().backward()
    np.testing.assert_allclose(host(x.grad), [2e-30, 2e-30, 0], rtol=1e-6)


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=full)])
def test_long_float32_axes_stay_accurate(device, dim):
    data = (1000 + np.random.default_rng(0).normal(size=(300_000, 3))).astype("float32")
    data = np.ascontiguousarray(data.T) if dim else data
    x, exact = retape.tensor(data, device=device), data.astype("float64")
    np.testing.assert_allclose(host(x.mean(dim)), exact.mean(dim), rtol=1e-6)
    np.testing.assert_allclose(host(x.var(dim)), exact.var(dim, ddof=1), rtol=1e-5)
    np.testing.assert_allclose(host(x.cumsum(dim)), exact.cumsum(dim), rtol=1e-6)
    np.testing.assert_allclose(host(x.softmax(dim)).sum(dim, "float64"), 1, rtol=1e-5)
    np.testing.assert_array_equal(host(x.argmax(dim)), data.argmax(dim))


def test_variance_far_from_zero():
    data = np.float32(1e6) + np.array([0, 0.0625, 0.0625], "float32")
    assert retape.tensor(data).var().item() == pytest.approx(data.astype("float64").var(ddof=1))
    assert retape.full((1000,), 0.1).var().item() == 0


def test_variance_warns_without_degrees_of_freedom():
    with pytest.warns(UserWarning, match="degrees of freedom"):
        assert retape.ones(1).var().isnan()


@pytest.mark.parametrize("shape", [(70, 1), (50, 5), (3, 65), (2, 1024), (3, 2500), (1, 9001)])
@pytest.mark.parametrize("dtype", ["float32", pytest.param("int64", marks=full)])
def test_order_with_many_ties(device, shape, dtype):
    rng, length = np.random.default_rng(1), shape[1]
    data = rng.choice((rng.normal(size=length // 3 + 2) * 1e12).astype(dtype), shape)
    x, order = retape.tensor(data, device=device), np.argsort(data, stable=True)
    values, indices = x.sort()
    np.testing.assert_array_equal(host(indices), order)
    np.testing.assert_array_equal(host(values), np.sort(data))
    for k in {1, length // 40, length // 2, length}:
        expected = np.argsort(-data, stable=True)[:, :k]
        np.testing.assert_array_equal(host(x.topk(k).indices), expected)
    np.testing.assert_array_equal(host(x.median(1).indices), order[:, (length - 1) // 2])
    np.testing.assert_array_equal(host(x.mode(1).values), torch.tensor(data).mode(1).values)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=full)])
def test_sorting_the_extreme_integers(device, dtype):
    limits = np.iinfo(dtype)
    data = np.array([limits.max, limits.min, 0, -1, limits.max] * 20, dtype)
    x = retape.tensor(data, device=device)
    np.testing.assert_array_equal(host(x.argsort()), np.argsort(data, stable=True))
    np.testing.assert_array_equal(host(x.argsort(descending=True)), np.argsort(~data, stable=True))


@pytest.mark.parametrize("shape", [(2, 4200, 1), (2, 130, 3), (2, 3, 300), (5, 4, 1)])
def test_cumsum_across_segments(device, shape):
    data = np.random.default_rng(2).integers(-9, 9, shape).astype("float32")
    x = retape.tensor(data, device=device, requires_grad=True)
    sums = x.cumsum(1)
    sums.backward(x.detach())
    np.testing.assert_array_equal(host(sums), data.cumsum(1))
    np.testing.assert_array_equal(host(x.grad), data[:, ::-1].cumsum(1)[:, ::-1])


def test_an_overwritten_index_is_reported():
    x = retape.tensor([3.0, 1, 2], requires_grad=True)
    values, indices = x.sort()
    indices.numpy()[0] = 10**9
    with pytest.raises(IndexError, match="index 1000000000 is out of bounds for size 3"):
        retape.autograd.grad(values.sum(), x)[0].tolist()


@pytest.mark.parametrize("name", retape.return_types.__all__)
def test_named_results_print_and_pickle(name):
    arguments = (2, 1) if name == "topk" else (1,)
    ours, theirs = (getattr(fw, name)(fw.tensor(TIES) * 1.5, *arguments) for fw in (retape, torch))
    if name != "topk":  # PyTorch leaves its choice among ties open
        assert repr(ours) == str(ours) == repr(theirs).replace("torch", "retape")
    restored = pickle.loads(pickle.dumps(ours))
    assert type(restored) is getattr(retape.return_types, name)
    assert restored.values.tolist() == theirs.values.tolist()


@pytest.mark.parametrize("name", ["sum", "mean", "max", "median", "sort", "cumsum", "softmax"])
def test_backward_does_not_keep_the_input(name):
    leaf, array = retape.ones(2, 3, requires_grad=True), np.zeros((2, 3), "float32")
    watcher = weakref.ref(array)
    result = getattr(retape.from_numpy(array).add_(leaf), name)(1)
    del array
    assert watcher() is None
    (result[0] if isinstance(result, tuple) else result).sum().backward()
    assert leaf.grad.shape == (2, 3)


def test_a_result_is_not_a_view():
    weight = retape.tensor(2.0, requires_grad=True)
    with retape.no_grad():
        total = retape.ones(3).sum()
    total *= weight
    total.backward()
    assert weight.grad.item() == 3


@pytest.mark.parametrize("name", ["sum", "max", "sort", "cumsum", "softmax", "log_softmax"])
def test_result_strides(name):
    def strides(fw):
        result = getattr(fw.ones(2, 3, 4, 5).permute(0, 3, 1, 2), name)(2)
        return (result[0] if isinstance(result, tuple) else result).stride()

    assert strides(retape) == strides(torch)


def test_equal_and_allclose():
    x = retape.tensor([1.0, INF, NAN])
    assert not x.equal(x) and not x.allclose(x) and x.allclose(x, equal_nan=True)
    assert x.narrow(0, 0, 2).equal(retape.tensor([1, INF], dtype=retape.float64))
    assert not retape.ones(2).equal(retape.ones(1, 2))
    assert not retape.tensor(1.0).allclose(retape.tensor(INF))
    assert retape.ones(2, 2).allclose(retape.tensor([1.000001]))
    assert not retape.ones(2, 2).allclose(retape.tensor([1.0001]))
    assert retape.tensor([3]).allclose(retape.tensor([4]), atol=1)


@pytest.mark.parametrize("shape", [(30_011, 3), (7, 5003, 2), (9001, 8), (3001, 48)])
def test_long_reductions_across_narrow_rows(shape):
    values = np.random.default_rng(0).integers(-50, 50, shape).astype(np.float32)
    x, dims = retape.tensor(values), tuple(range(len(shape) - 1))
    np.testing.assert_array_equal(x.sum(dims).numpy(), values.sum(dims))
    np.testing.assert_array_equal(x.argmax(-2).numpy(), values.argmax(-2))


@pytest.mark.parametrize("length", [191, 192, 240, 257, 1023])
def test_rows_that_fill_several_vectors_at_once(length):
    data = np.random.default_rng(0).integers(-99, -1, (3, 2, length)).astype("float32")
    data[1, 1, -1], data[2, 0, 70] = -1, NAN
    x = retape.tensor(data)
    np.testing.assert_array_equal(host(x.sum(2)), data.sum(2))
    np.testing.assert_array_equal(host(x.amax(2)), data.max(2))
    np.testing.assert_array_equal(host(x.argmax(2)), data.argmax(2))
    assert (retape.full((3, length), 0.1).mean(1) == 0.1).all()
