"""`detect_anomaly` and the grad modes."""

import inspect
import threading

import pytest

import retape
from autograd.oracle import data, eagerly, like_pytorch
from retape import autograd, nn


def here(lines_on=0):
    return rf"test_anomaly\.py:{inspect.currentframe().f_back.f_lineno + lines_on}\b"


def root_of_zero(x):
    y = (x * 0).sqrt()
    return (y * 0).sum()


ROOT = here(-4)


@pytest.mark.parametrize("jit", [eagerly, retape.compile])
@pytest.mark.parametrize("inside", [False, True])
def test_a_nan_gradient_names_its_forward_line(jit, inside, device):
    forward = jit(root_of_zero)
    step = (jit if inside else eagerly)(lambda x: forward(x).backward())
    step(x := data(retape, device=device))
    assert x.grad.isnan().all()
    message = f"'SqrtBackward0' returned nan values in its 0th output.*{ROOT}"
    with pytest.raises(RuntimeError, match=message), autograd.detect_anomaly():
        step(x)
    assert not retape.is_anomaly_enabled()


def test_a_nan_in_a_second_derivative_names_both_lines():
    x = retape.zeros(2, dtype=retape.float64, requires_grad=True)
    with autograd.set_detect_anomaly(True):
        y = x**1.5
        (slope,) = autograd.grad(y.sum(), x, create_graph=True)
        with pytest.raises(RuntimeError, match=f"{here(-1)}, in the gradient of .*{here(-2)}"):
            (slope * 0).sum().backward()


def test_the_line_is_the_users_rather_than_a_layers():
    layer = nn.Linear(3, 1).double()
    with autograd.detect_anomaly():
        y = layer(data(retape) * float("inf"))
        with pytest.raises(RuntimeError, match=here(-1)):
            (y * 0).backward()


def test_a_gradient_that_fails_names_its_forward_line():
    with autograd.detect_anomaly(check_nan=False):
        root_of_zero(data(retape)).backward()
        y = data(retape).exp()
        with pytest.raises(RuntimeError, match=f"(?s)modified by an inplace.*{here(-1)}"):
            y.mul_(2).sum().backward()


def test_a_function_is_named_by_its_class():
    class Spoil(autograd.Function):
        forward = staticmethod(lambda ctx, x, y: x * y)
        backward = staticmethod(lambda ctx, grad: (grad, grad * float("nan")))

    with autograd.detect_anomaly():
        Spoil.apply(data(retape), data(retape, grad=False)).sum().backward()
        with pytest.raises(RuntimeError, match=f"'SpoilBackward' .* 1th output.*{here(1)}"):
            Spoil.apply(data(retape), data(retape)).sum().backward()


@pytest.mark.parametrize("jit", [eagerly, retape.compile])
def test_a_forward_pass_from_before_is_checked_too(jit):
    sound, unsound = jit(lambda x: (x * x).sum())(x := data(retape)), jit(root_of_zero)(x)
    with autograd.detect_anomaly():
        assert autograd.grad(sound, x)[0].tolist() == (2 * x).tolist()
        with pytest.raises(RuntimeError, match="run the forward pass under detect_anomaly"):
            unsound.backward()


def test_it_may_be_turned_on_inside_a_compiled_function():
    @retape.compile
    def step(x):
        with autograd.set_detect_anomaly(True):
            (x.sqrt() * 0).sum().backward()

    step(retape.ones(1, requires_grad=True))
    with pytest.raises(RuntimeError, match=r"(?i)nan"):
        step(retape.zeros(1, requires_grad=True))
    assert not retape.is_anomaly_enabled()


def test_the_mode_is_set_nested_and_restored():
    autograd.set_detect_anomaly(True)
    try:
        with autograd.set_detect_anomaly(False):
            root_of_zero(data(retape)).backward()
        assert retape.is_anomaly_enabled()
    finally:
        autograd.set_detect_anomaly(False)
    assert not retape.is_anomaly_enabled()


def modes(t):
    return [
        t.no_grad,
        t.enable_grad,
        t.inference_mode,
        lambda: t.inference_mode(False),
        lambda: t.set_grad_enabled(False),
        lambda: t.set_grad_enabled(True),
    ]


@like_pytorch
def test_grad_modes_nest_as_blocks_and_decorators(t, jit):
    def block(mode, x):
        with mode():
            return x * 2, x[1:], t.is_grad_enabled()

    def both(inner, x):
        return block(inner, x), inner()(lambda: x * 2)(), t.is_grad_enabled()

    for inner in modes(t):
        compiled = jit(lambda x, inner=inner: both(inner, x))
        for outer in (t.no_grad, t.enable_grad) * 2:
            with outer():
                (y, view, inside), decorated, after = compiled(data(t))
            yield y.requires_grad, view.grad_fn is None, inside, decorated.requires_grad, after


def test_grad_modes_decorate_bare_and_recursively():
    @retape.inference_mode
    def countdown(n):
        return [retape.is_grad_enabled(), *(countdown(n - 1) if n else ())]

    assert countdown(2) == [False] * 3 and retape.is_grad_enabled()
    assert countdown.__name__ == "countdown"


def test_each_thread_has_a_grad_mode():
    seen = []
    with retape.no_grad():
        thread = threading.Thread(target=lambda: seen.append(retape.is_grad_enabled()))
        thread.start()
        thread.join()
    assert seen == [True]


def test_a_nan_that_arrives_at_a_slice_is_found():
    x = retape.ones(3, requires_grad=True)
    with retape.autograd.detect_anomaly(), pytest.raises(RuntimeError, match="NarrowBackward0"):
        x[1:].backward(retape.full((2,), float("nan")))
