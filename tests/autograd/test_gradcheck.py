"""`gradcheck` and `gradgradcheck` pass and fail what PyTorch's do."""

import itertools

import pytest
import torch

import retape
from autograd.oracle import data, fail_alike
from retape.autograd import gradcheck, gradgradcheck
from retape.autograd.gradcheck import GradcheckError


def square(t, backward, materialize=True):
    """`x * x`, with the gradient `backward(grad, x)`."""

    class Square(t.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(materialize)
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return backward(grad, *ctx.saved_tensors)

    return Square.apply


def right(grad, x):
    return 2 * grad * x


def drifting(t):
    steps = itertools.count()
    return square(t, lambda grad, x: right(grad, x) * (1 + 1e-9 * next(steps)))


def needs_a_gradient(grad, x):
    if grad is None:
        raise RuntimeError("no gradient")
    return right(grad, x)


def one_wrong_element(grad, x):
    return right(grad, x) * x.new_tensor([1, 1, 1.1])


FAULTS = [
    (
        lambda t: square(t, lambda grad, x: grad * x),
        "mismatch for output 0 with respect to input 0",
    ),
    (lambda t: square(t, one_wrong_element), "Jacobian mismatch"),
    (lambda t: square(t, lambda grad, x: None), "Jacobian mismatch"),
    (lambda t: square(t, lambda grad, x: 2 * x), "Jacobian mismatch"),
    (lambda t: square(t, lambda grad, x: grad * float("nan")), "Jacobian mismatch|not reentrant"),
    (lambda t: square(t, lambda grad, x: right(grad, x) + 1e-7), "not multiplied by grad_output"),
    (lambda t: square(t, needs_a_gradient, False), "handle undefined output grads"),
    (lambda t: square(t, lambda g, x: x if g is None else right(g, x), False), "undefined or zero"),
    (drifting, "not reentrant"),
    (lambda t: lambda x: x.detach() * 2, "expected to be zero"),
    (lambda t: lambda x: (x * 2, x * x.detach()), "mismatch for output 1"),
]


@pytest.mark.filterwarnings("ignore:Backwards compatibility")
@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize(("function", "message"), FAULTS)
def test_a_wrong_gradient_is_caught(function, message, fast):
    x = data(retape)
    with pytest.raises(GradcheckError, match=message):
        gradcheck(function(retape), x, fast_mode=fast)
    assert x.tolist() == data(retape).tolist()
    for t in (retape, torch):
        assert t.autograd.gradcheck(function(t), data(t), raise_exception=False) is False


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (lambda t: square(t, right), {}),
        (lambda t: square(t, one_wrong_element), {"rtol": 0.2}),
        (lambda t: square(t, one_wrong_element), {"atol": 0.2}),
        (lambda t: square(t, needs_a_gradient, False), {"check_undefined_grad": False}),
        (drifting, {"nondet_tol": 1e-6}),
        (lambda t: lambda x: x.argmax(), {}),
        (lambda t: lambda x: x, {}),
        (lambda t: lambda x: [x.sum(), x[:0], x.sign(), x.view(1, 3).expand(2, 3), x.argmax()], {}),
    ],
)
def test_a_right_gradient_passes(function, options):
    for t, fast in [(retape, False), (retape, True), (torch, False)]:
        assert t.autograd.gradcheck(function(t), data(t), fast_mode=fast, **options) is True


def test_the_step_is_eps():
    x = retape.tensor([1e-3], dtype=retape.float64, requires_grad=True)
    assert gradcheck(retape.abs, x)
    assert not gradcheck(retape.abs, x, eps=1e-2, raise_exception=False)


@pytest.mark.parametrize("check", [gradcheck, gradgradcheck])
@pytest.mark.parametrize("fast", [False, True])
def test_inputs_of_any_kind_are_checked_and_left_as_they_were(check, fast, device):
    matrix, scalar = data(retape, 3, 2, device=device), data(retape, 1, device=device)[0]
    inputs = matrix.t(), 2, matrix.detach().clone(), scalar, scalar, matrix[:0]
    pending, before = (matrix * matrix).sum(), matrix.tolist()

    def function(x, number, constant, a, b, empty):
        return x * x * constant.t() * number * a, a * b * b + empty.sum()

    assert check(function, inputs, fast_mode=fast)
    assert matrix.tolist() == before and matrix.grad is None
    pending.backward()


def test_the_weights_of_a_compiled_module_are_checked_in_place():
    layer, x = retape.nn.Linear(3, 2).double(), data(retape, grad=False)
    function = retape.compile(lambda *_: layer(x).square())
    state = retape.get_rng_state()
    assert gradgradcheck(function, tuple(layer.parameters()), fast_mode=True)
    assert retape.equal(state, retape.get_rng_state())


def test_an_input_is_restored_when_the_function_raises():
    x, calls = data(retape), itertools.count(2, -1)
    with pytest.raises(ZeroDivisionError):
        gradcheck(lambda x: x * (0 / next(calls)), x)
    assert x.tolist() == data(retape).tolist()


@pytest.mark.parametrize(
    "options", [{}, {"fast_mode": True}, {"gen_non_contig_grad_outputs": True}]
)
@pytest.mark.parametrize(
    ("backward", "verdict"),
    [
        (right, True),
        (lambda grad, x: right(grad, x.detach()), False),
        (lambda grad, x: right(grad.detach(), x), False),
        (lambda grad, x: right(grad, x).detach(), False),
    ],
)
def test_gradgradcheck_catches_what_gradcheck_cannot(backward, verdict, options):
    for t in (retape, torch):
        function = square(t, backward)
        assert t.autograd.gradcheck(function, data(t))
        found = t.autograd.gradgradcheck(function, data(t), raise_exception=False, **options)
        assert found is verdict


def test_gradgradcheck_uses_the_given_grad_outputs():
    function, x = square(retape, lambda grad, x: right(grad, x.detach())), data(retape)
    assert gradgradcheck(function, x, retape.zeros_like(x))
    with pytest.raises(GradcheckError, match="expected to be zero"):
        gradgradcheck(function, x, retape.ones_like(x))


def test_misuse_is_explained():
    fail_alike(lambda t: t.autograd.gradcheck(t.sum, data(t, grad=False)), "at least one input")
    fail_alike(lambda t: t.autograd.gradcheck(t.sum, data(t, 1).expand(2)), "stride 0")
    with pytest.warns(UserWarning, match="input 0 is float32") as warned:
        gradcheck(retape.sum, data(retape).float(), raise_exception=False)
    assert warned[0].filename == __file__


@pytest.mark.parametrize(
    ("check", "option", "value"),
    [
        (gradcheck, "check_forward_ad", True),
        (gradcheck, "check_backward_ad", False),
        (gradcheck, "check_batched_grad", True),
        (gradcheck, "check_batched_forward_grad", True),
        (gradgradcheck, "check_fwd_over_rev", True),
        (gradgradcheck, "check_rev_over_rev", False),
        (gradgradcheck, "check_batched_grad", True),
    ],
)
def test_other_modes_are_refused(check, option, value):
    with pytest.raises(NotImplementedError, match=option):
        check(retape.sum, data(retape), **{option: value})
