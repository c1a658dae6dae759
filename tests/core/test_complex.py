"""Complex tensors: their views, gradients, graphs, optimizers and files."""

import io
import math

import numpy as np
import pytest
import torch

import retape


def values(*shape, dtype="complex128"):
    real, imag = np.random.default_rng(0).normal(size=(2, *shape))
    return (real + 1j * imag).astype(dtype)


def assert_like_pytorch(program, device="cpu", wrap=lambda f: f, dtype="complex128"):
    array = values(4, 6, dtype=dtype)
    found = wrap(lambda z: program(retape, z))(retape.tensor(array, device=device))
    tolerance = 1e-10 if dtype == "complex128" else 2e-4
    for ours, theirs in zip(found, program(torch, torch.tensor(array)), strict=True):
        ours, theirs = ours.numpy(force=True), theirs.numpy(force=True)
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance)


def writes_through_parts(fw, z):
    w = z.clone()
    w.real[1] = 5
    w.imag.mul_(w.real)
    pairs = fw.view_as_real(w)
    fw.view_as_complex(pairs.flatten()[2:6].view(2, 2)).add_(1j)
    w.copy_(w.imag)
    z.imag = z.real.flip(0)
    return w, z, pairs


def second_order(fw, z):
    z.requires_grad_()
    mixed = fw.einsum("ij,kj->ik", z, z.conj().tanh()) + z.real @ z.imag.T
    loss = (mixed[[0, 2, 0]] / (z[:3, :4] + 3j)).abs().sum() + z.sqrt().angle().mean()
    (slope,) = fw.autograd.grad(loss, z, create_graph=True)
    slope.norm().backward()
    return loss, slope, z.grad


def real_product_into_complex(fw, z):
    x = z.real.clone().requires_grad_()
    (y := (1j * (x @ x.T)).exp()).real.sum().backward()
    return y, x.grad


@pytest.mark.parametrize("wrap", [lambda f: f, retape.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("program", [writes_through_parts, second_order, real_product_into_complex])
def test_programs(program, wrap):
    assert_like_pytorch(program, wrap=wrap)


@pytest.mark.parametrize(
    "program", [writes_through_parts, pytest.param(second_order, marks=pytest.mark.full)]
)
def test_programs_on_cuda(program):
    assert_like_pytorch(program, "cuda", retape.compile, "complex64")


def test_an_input_and_its_parts_are_written_in_order():
    @retape.compile
    def both(z, parts):
        z.mul_(2)
        parts.add_(1)
        return z + 0

    z = retape.tensor([1 + 2j])
    assert both(z, retape.view_as_real(z)).tolist() == [3 + 5j]


def test_transforms():
    def program(fw, z):
        def f(w):
            return (w * w.conj().sin()).abs().sum()

        tangent = fw.func.jvp(lambda w: w.exp() * w.real, (z,), (z * 1j,))[1]
        return fw.vmap(fw.func.grad(f))(z), tangent

    assert_like_pytorch(program)


def test_gradcheck_finds_a_missing_conjugate():
    class Square(retape.autograd.Function):
        @staticmethod
        def forward(ctx, z):
            ctx.save_for_backward(z)
            return z * z

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad * ctx.saved_tensors[0]

    z = retape.tensor(values(3), requires_grad=True)
    assert retape.autograd.gradgradcheck(lambda z: z.log() * z.conj(), z)
    assert not retape.autograd.gradcheck(Square.apply, z, raise_exception=False)


@pytest.mark.parametrize("name", ["Adam", "SGD", "RMSprop", "LBFGS"])
def test_optimizers(name):
    def program(fw, z):
        optimizer = getattr(fw.optim, name)([weight := fw.nn.Parameter(z)], lr=0.01)

        def closure():
            optimizer.zero_grad()
            (loss := (weight.square() - 1j).abs().square().sum()).backward()
            return loss

        for _ in range(3):
            optimizer.step(closure)
            optimizer.load_state_dict(optimizer.state_dict())
        return [weight]

    assert_like_pytorch(program)
    assert_like_pytorch(program, wrap=retape.compile)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_checkpoints_and_exchange(dtype):
    z = retape.tensor(array := values(2, 3, dtype=dtype))
    retape.save({"z": z.T, "one": z[0, 0], "number": 1 - 2j}, file := io.BytesIO())
    loaded = retape.load(io.BytesIO(file.getvalue()))
    assert loaded["z"].dtype is z.dtype and loaded["z"].stride() == (1, 3)
    assert loaded["z"].tolist() == array.T.tolist() and loaded["one"].item() == array[0, 0]
    assert loaded["number"] == 1 - 2j
    assert np.from_dlpack(z).tolist() == retape.from_dlpack(array).tolist() == array.tolist()


def test_promotion_and_printing():
    def kinds(fw):
        single, double, whole = (fw.ones(2, dtype=x) for x in (fw.float32, fw.float64, fw.int64))
        zero_d = fw.tensor(1j, dtype=fw.complex128)
        results = single * 1j, double * 1j, whole * 1j, single * zero_d, double * fw.tensor([1j])
        shown = fw.tensor([[1.5 - 2j, 30 + 0.25j]]), fw.tensor(1j, dtype=fw.cdouble), whole * zero_d
        return [repr(x).replace("retape", "torch") for x in (*results, *shown)]

    assert kinds(retape) == kinds(torch)


@pytest.mark.parametrize("name", ["sqrt", "log", "reciprocal", "tanh", "abs", "asin"])
def test_extreme_values_and_branch_cuts(name):
    points = [1e30 + 2e30j, 1e-30 - 2e-30j, 100 + 1j, complex(-4, 0.0), complex(-4, -0.0)]
    array = np.array(points, np.complex64)
    expected = getattr(np, name.replace("asin", "arcsin"))(array.astype(np.complex128))
    np.testing.assert_allclose(getattr(retape, name)(retape.tensor(array)), expected, rtol=1e-6)


def test_a_changing_number_keeps_its_side_of_a_branch_cut():
    root = retape.compile(lambda z, w: (z * 1 - w).sqrt())
    z = retape.tensor([complex(0, -0.0)])
    sides = [root(z, w).item().imag for w in (complex(4, 0.0), complex(4, -0.0))]
    eager = [(z * 1 - w).sqrt().item().imag for w in (complex(4, 0.0), complex(4, -0.0))]
    assert sides == eager


def test_random_numbers_have_unit_variance():
    retape.manual_seed(0)
    z = retape.randn(20_000, dtype=retape.cfloat)
    assert z.var().item() == pytest.approx(1, 0.03) == 2 * z.imag.var().item()
    assert 0 <= retape.view_as_real(retape.rand(100, dtype=retape.cfloat)).min()


def test_what_has_no_meaning_is_refused():
    z = retape.tensor([1j], requires_grad=True)
    with pytest.raises(NotImplementedError, match="relu: not supported for complex64"):
        z.relu()
    with pytest.raises(RuntimeError, match="only for real scalar outputs"):
        z.sum().backward()
    with pytest.raises(RuntimeError, match="1j cannot be converted to float32"):
        retape.zeros(1).fill_(1j)
    with pytest.warns(UserWarning, match="discards the imaginary part"):
        assert math.isclose(z.float().item(), 0)
