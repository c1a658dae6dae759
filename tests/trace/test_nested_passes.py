"""A deferred `create_graph` pass makes its nodes late. What happens until then must not show."""

import pytest

import retape
from retape import autograd
from tests.trace.scenarios import agree, data


def leaf():
    return data(3, requires_grad=True)


def slope(y, x):
    return autograd.grad(y.sum(), x, create_graph=True)[0]


def a_tensor_that_only_the_first_pass_needs_is_overwritten():
    x, weight, mask = leaf(), leaf(), data(3)
    first = slope(x * weight + x * mask, x)
    mask.add_(1)
    return autograd.grad(first.square().sum(), weight)


def an_input_is_written_through_data():
    first = slope((x := leaf()).sin().square(), x)
    x.data.mul_(2)
    return autograd.grad(first.square().sum(), x)


def a_weight_is_frozen():
    x, weight = leaf(), leaf()
    first = slope((x * weight).sin(), x)
    weight.requires_grad_(False)
    first.square().sum().backward()
    return x.grad, weight.grad


def a_hook_is_added():
    y = (x := leaf()).sin()
    first = slope(y.square(), x)
    y.register_hook(lambda grad: grad * 3), y.retain_grad()
    first.square().sum().backward()
    return x.grad, y.grad


def a_result_is_written():
    first = slope((x := leaf()).sin(), x)
    return autograd.grad(first.mul_(2).sum(), x)


def one_result_depends_on_another():
    y = (x := leaf()).sin()
    by_x, by_y = autograd.grad(y.square().sum(), [x, y], create_graph=True)
    return autograd.grad(by_x.sum(), by_y)


def two_passes_overlap():
    z = (y := (x := leaf()).sin()).square()
    by_y, by_x = slope(z, y), slope(z, x)
    unrelated = autograd.grad(by_x.sum(), by_y, allow_unused=True, retain_graph=True)
    return unrelated, autograd.grad((by_x * by_y).sum(), [by_y, by_x, x])


def one_pass_is_made_twice_and_each_is_freed_by_itself():
    y = (x := leaf()).sin()
    first, second = slope(y, x), slope(y, x)
    return autograd.grad(first.sum(), x), autograd.grad(second.sum(), x)


def the_seed_is_differentiated():
    x, seed = leaf(), retape.zeros(3, requires_grad=True)
    (first,) = autograd.grad(x.sin(), x, seed, create_graph=True)
    return autograd.grad(first, seed, retape.ones(3))


def the_seed_is_no_longer_all_ones():
    x, seed = leaf(), retape.ones(3)
    seed[1:].mul_(2)
    return autograd.grad(x.sin(), x, seed)


def two_gradients_are_equal_but_apart():
    x, y = leaf(), leaf()
    (x + y).sin().sum().backward()
    return x.grad.add_(1), y.grad


@pytest.mark.parametrize(
    "case",
    [
        a_tensor_that_only_the_first_pass_needs_is_overwritten,
        an_input_is_written_through_data,
        a_weight_is_frozen,
        a_hook_is_added,
        a_result_is_written,
        one_result_depends_on_another,
        two_passes_overlap,
        one_pass_is_made_twice_and_each_is_freed_by_itself,
        the_seed_is_differentiated,
        the_seed_is_no_longer_all_ones,
        two_gradients_are_equal_but_apart,
    ],
)
def test_it_is_as_in_eager_mode(case):
    def scenario(jit):
        function = jit(case)
        for _ in range(3):
            yield function()

    agree(scenario)
