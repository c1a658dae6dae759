"""The options and errors of `backward`, `grad` and the grad modes."""

import pytest

import retape
from retape.autograd import backward, grad
from retape.plugin import elementwise, reduction


def leaf(*values, **options):
    return retape.tensor([float(value) for value in values], requires_grad=True, **options)


def test_grad_outputs_weigh_each_output(device):
    x, weights = leaf(1, 2, device=device), retape.tensor([10.0, 100.0], device=device)
    assert grad([x * x, (x * 3).sum()], x, [weights, None])[0].tolist() == [23, 403]


def test_an_output_may_be_an_input_or_lie_behind_another():
    x = leaf(3)
    y = x * 2
    assert [g.item() for g in grad([y, y * y], [x, y])] == [26, 13]
    assert grad(x, x)[0].item() == 1


def test_backward_accumulates_in_place_unless_it_creates_a_graph():
    x = leaf(2)
    (x * x).backward()
    first = x.grad
    (x * x).backward()
    assert x.grad is first and first.item() == 8 and not first.requires_grad
    (x * x).backward(create_graph=True)
    assert x.grad is not first and x.grad.item() == 12
    assert grad(x.grad, x)[0].item() == 2


def test_backward_fills_only_the_inputs_that_it_is_given():
    a, b = leaf(2), leaf(5)
    inner = a * b
    backward(inner * inner, inputs=[b, inner])
    assert a.grad is None and b.grad.item() == 40 and inner.grad.item() == 20


def test_retain_graph_follows_create_graph_unless_given():
    x = leaf(2)
    y = x * x
    grad(y, x, create_graph=True)
    grad(y, x, retain_graph=True)
    grad(y, x, create_graph=True, retain_graph=False)
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        grad(y, x)


def test_a_gradient_has_the_dtype_device_and_layout_of_its_leaf(device):
    x = retape.ones(2, 3).t().requires_grad_()
    (x.to(device).double() * 2).sum().backward()
    assert (x.grad.dtype, x.grad.device, x.grad.stride()) == (x.dtype, x.device, x.stride())
    assert x.grad.tolist() == [[2, 2]] * 3


def test_a_returned_gradient_can_be_written():
    x = leaf(1)
    (found,) = grad(x + 1, x)
    assert found.add_(1).item() == 2
    assert grad(x + 1, x)[0].item() == 1


def test_a_gradient_that_nobody_wants_is_not_computed():
    product = elementwise()(lambda a, b: a * b)
    product.gradients(a=lambda grad, b: grad * b, b=lambda: pytest.fail("b's rule ran"))
    a, b = leaf(2), leaf(5)
    assert grad(product(a, b), a)[0].item() == 5


def test_an_operand_is_saved_only_for_the_other_ones_gradient():
    x, constant = leaf(2) * 1, retape.tensor([5.0])
    y = x * constant
    x.detach().zero_()
    y.backward(retain_graph=True)
    constant.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_only_inputs_false_warns_and_fills_nothing():
    x, other = leaf(2), leaf(3)
    with pytest.warns(FutureWarning, match="only_inputs"):
        assert grad(x * other, x, only_inputs=False)[0].item() == 3
    assert other.grad is None


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda x: grad(x.sum(), []), RuntimeError, "inputs cannot be empty"),
        (lambda x: grad(x.sum(), [x, 1.0]), TypeError, "inputs must be tensors, got float"),
        (lambda x: grad(x.detach(), x), RuntimeError, "outputs does not require grad"),
        (lambda x: grad(x, x, retape.ones(3)), RuntimeError, "mismatch in shape"),
        (lambda x: grad(x, x, [x, x]), RuntimeError, "1 tensors and 2 gradients"),
        (lambda x: grad(x, x, [1.0]), TypeError, "tensors or None, got float"),
        (lambda x: grad(x, x, 1.0), TypeError, "tensors or None, got float"),
        (lambda x: grad(x, x, x, allow_unused=False, materialize_grads=True), ValueError, "allow"),
        (lambda x: x.backward(), RuntimeError, "only for scalar outputs"),
        (lambda x: x[0].mul_(2), RuntimeError, "a view of a leaf"),
        (lambda x: (x * 2).requires_grad_(False), RuntimeError, "only change .* of leaf"),
        (lambda x: setattr(x, "grad", retape.ones(3)), RuntimeError, "cannot assign"),
        (lambda x: setattr(x, "data", x.long()), RuntimeError, "must stay floating point"),
    ],
)
def test_misuse_is_explained(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse(leaf(1, 2))


def test_a_view_made_without_grad_cannot_be_written_with_it():
    y = leaf(1, 2) * 1
    with retape.no_grad():
        view = y[:1]
    with pytest.raises(RuntimeError, match="view made in no_grad"):
        view.mul_(2)


def test_grad_modes_nest_and_survive_exceptions():
    x = leaf(1)
    with pytest.raises(KeyError), retape.no_grad():
        with retape.enable_grad():
            assert (x * 2).requires_grad
        assert not (x * 2).requires_grad
        raise KeyError
    with retape.set_grad_enabled(False):
        assert not retape.is_grad_enabled()
    assert retape.is_grad_enabled()


@pytest.mark.parametrize(
    "decorator", [lambda: retape.no_grad, retape.no_grad, lambda: retape.set_grad_enabled(False)]
)
def test_a_grad_mode_decorates(decorator):
    inside = decorator()(retape.is_grad_enabled)
    assert retape.is_grad_enabled() and not inside() and retape.is_grad_enabled()


def test_a_decorated_generator_runs_in_its_mode_and_its_caller_does_not():
    @retape.no_grad()
    def modes():
        sent = yield retape.is_grad_enabled()
        yield retape.is_grad_enabled(), sent

    generator = modes()
    assert next(generator) is False and retape.is_grad_enabled()
    assert generator.send(5) == (False, 5) and list(generator) == []


def test_a_derived_gradient_counts_each_use_of_a_partly_broadcast_input():
    @reduction()
    def total(over, x, y):
        return over.sum(x + y)

    x, y = (retape.ones(3, width, requires_grad=True) for width in (4, 1))
    total(x, y, dims=(0, 1)).backward()
    assert x.grad.tolist() == [[1] * 4] * 3
    assert y.grad.tolist() == [[4]] * 3
