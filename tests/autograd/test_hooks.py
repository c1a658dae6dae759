"""Tensor hooks and `retain_grad`."""

import pytest

import retape
from autograd.oracle import agree, data, eagerly, fail_alike, like_pytorch, ways


def hooked(x, *hooks):
    for hook in hooks:
        x.register_hook(hook)
    return x


def in_the_middle(t):
    return lambda x, w: hooked(x * w, lambda g: g * 2, lambda g: None, lambda g: g * g) * x


def on_the_result(t):
    return lambda x, w: hooked(hooked(x * w, lambda g: g * 3) * x, lambda g: g + 1)


def on_a_tensor_used_twice(t):
    return lambda x, w: (y := hooked(x * w, lambda g: g * g)) * x + y * w


def on_a_view(t):
    return lambda x, w: hooked((y := x * w)[1:], lambda g: g * 3) * y[:-1]


def before_and_after_a_write(t):
    return lambda x, w: hooked(hooked(x + w, lambda g: g * 3).mul_(0.5), lambda g: g * g) * w


def removed_again(t):
    def model(x, w):
        y = x * w
        handles = [y.register_hook(hook) for hook in (lambda g: g * 5, lambda g: g * 3)]
        handles[0].remove()
        return y * x

    return model


def on_one_of_several_outputs(t):
    def model(x, w):
        first, second, _ = (x * w).unbind()
        return hooked(first, lambda g: g * 3) * second * x

    return model


MODELS = [
    in_the_middle,
    on_the_result,
    on_a_tensor_used_twice,
    on_a_view,
    before_and_after_a_write,
    removed_again,
    on_one_of_several_outputs,
]


@ways(MODELS, quick=[on_a_tensor_used_twice])
def test_gradients_are_pytorchs_to_third_order(program, jit, device):
    agree(program, jit, device)


@like_pytorch
def test_the_hooks_of_a_weight_come_and_go_between_calls(t, jit):
    w, handles = data(t), []
    inside, outside = jit(lambda x: (x * w * w).sum().backward()), jit(lambda x: x * w * w)
    for change in (None, 2, None, 3, "remove", None, "remove", 5):
        if change == "remove":
            handles.pop(0).remove()
        elif change:
            handles.append(w.register_hook(lambda grad, scale=change: grad * scale))
        inside(data(t, grad=False))
        outside(data(t, grad=False)).sum().backward()
        yield w.grad, t.autograd.grad(outside(w).sum(), w)


@like_pytorch
def test_a_hook_on_a_weight_reads_the_tensors_of_the_moment(t, jit):
    w, masks = data(t), {}
    w.register_hook(lambda grad: grad * masks["now"])
    step = jit(lambda: (w * w).sum().backward())
    for seed in range(4):
        masks["now"] = data(t, seed=seed, grad=False)
        step()
        yield w.grad


@like_pytorch
def test_a_result_takes_a_hook_and_retains_its_gradient(t, jit):
    model = jit(lambda x: ((y := x * x), y * x, y[1:]))
    for seed in range(3):
        results = model(x := data(t, seed=seed))
        for y in results:
            hooked(y, lambda grad: grad * grad).retain_grad()
        sum(y.sum() for y in results).backward()
        yield x.grad, [y.grad for y in results]


@like_pytorch
def test_a_hook_added_inside_hands_a_gradient_out(t, jit):
    grads = []
    model = jit(lambda x: hooked(x * x, grads.append) * x)
    for seed in range(3):
        model(data(t, seed=seed)).sum().backward()
        yield grads
    assert jit is eagerly or len(retape.compiler.graphs(model)) == 1


@like_pytorch
def test_a_list_that_a_hook_fills_is_still_watched_if_it_is_read(t, jit):
    grads = same = []
    by_name = jit(lambda x: hooked(x * x, grads.append) * len(grads))
    by_alias = jit(lambda x: hooked(x * x, grads.append) * len(same))
    for model in (by_name, by_alias) * 3:
        model(x := data(t)).sum().backward()
        yield x.grad


@like_pytorch
def test_a_hook_added_inside_uses_the_tensors_of_its_call(t, jit):
    def model(x, mask):
        y, scale = x * x, mask * 2
        return hooked(y, lambda grad: grad * scale * mask) * x

    inside, outside = jit(lambda x, mask: model(x, mask).sum().backward()), jit(model)
    for seed in range(3):
        x, mask = data(t), data(t, seed=seed, grad=False)
        inside(x, mask)
        yield x.grad
        outside(x, mask).sum().backward()
        yield x.grad


@like_pytorch
def test_a_gradient_is_retained_from_inside_and_outside(t, jit):
    @jit
    def step(x):
        y = x * x
        y.retain_grad()
        z = (hooked(y, lambda grad: grad * 2) * y).sum()
        z.backward(retain_graph=True)
        return y, z

    for seed in range(3):
        y, z = step(x := data(t, seed=seed))
        yield y.grad, y.retains_grad, x.grad
        z.backward(retain_graph=True)
        yield y.grad, x.grad
        t.autograd.grad(z, x, retain_graph=True)
        yield y.grad
        t.autograd.grad(z, y, retain_graph=True)
        yield y.grad
        z.backward(inputs=[y])
        yield y.grad, x.grad


@like_pytorch
def test_a_retained_gradient_follows_writes_in_place(t, jit):
    @jit
    def model(x):
        y, base = x * 2, x * 3
        view = base[1:]
        y.retain_grad()
        view.retain_grad()
        return y, view, (y.mul_(3) * y).sum() + base.mul_(2).sum() + (view * view).sum()

    for seed in range(3):
        y, view, total = model(data(t, seed=seed))
        total.backward()
        yield y.grad, view.grad


@like_pytorch
def test_a_retained_gradient_can_be_differentiated(t, jit):
    model = jit(lambda x: ((y := x * x).retain_grad(), y, (y * y * x).sum()))
    for seed in range(2):
        _, y, total = model(x := data(t, seed=seed))
        t.autograd.grad(total, x, create_graph=True)
        yield t.autograd.grad(y.grad.sum(), x)


@like_pytorch
def test_an_argument_that_retains_its_gradient_gets_it_from_inside(t, jit):
    step = jit(lambda y: t.autograd.grad((y * y).sum(), y))
    for seed in range(3):
        y = hooked(data(t, seed=seed) * 2, double)
        y.retain_grad()
        yield step(y), y.grad


def double(grad):
    return grad * 2


@like_pytorch
def test_a_leaf_made_inside_keeps_its_hook(t, jit):
    @jit
    def model(x):
        leaf = hooked(x.detach().requires_grad_(), lambda grad: grad * 3)
        return leaf, leaf * leaf

    for seed in range(3):
        leaf, y = model(data(t, seed=seed))
        y.sum().backward()
        yield leaf.grad


@like_pytorch
def test_a_handle_that_leaves_removes_the_hook_of_its_own_call(t, jit):
    @jit
    def model(x):
        y = x * x
        return y * x, y.register_hook(double)

    for remove in (True, False, True):
        y, handle = model(x := data(t))
        if remove:
            handle.remove()
        yield t.autograd.grad(y.sum(), x)


@like_pytorch
def test_a_hook_may_remove_itself(t, jit):
    x = data(t)
    handle = x.register_hook(lambda grad: handle.remove() or grad * 2)
    model = jit(lambda: (x * x).sum())
    for _ in range(2):
        yield t.autograd.grad(model(), x)
    with x.register_hook(double):
        yield t.autograd.grad(model(), x)
    yield t.autograd.grad(model(), x)


@like_pytorch
def test_a_hook_sees_a_gradient_that_is_known_to_be_zero(t, jit):
    model = jit(lambda x: hooked(x * 2, lambda grad: grad + 1).sign())
    for _ in range(2):
        yield t.autograd.grad(model(x := data(t)).sum(), x)


@like_pytorch
def test_a_hook_is_not_called_for_a_result_that_is_unused(t, jit):
    calls = []
    model = jit(lambda x, w: (hooked(w * 2, calls.append) * w, x * x))
    for _ in range(2):
        x, w = data(t), data(t)
        model(x, w)[1].sum().backward()
        yield calls, w.grad


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda t: data(t, grad=False).register_hook(double), "does not require grad"),
        (lambda t: data(t, grad=False).retain_grad(), "does not require grad"),
        (lambda t: hooked(data(t), lambda g: g[1:]).sum().backward(), "keep its shape"),
        (lambda t: hooked(data(t), lambda g: g.float()).sum().backward(), "keep its shape, dtype"),
        (lambda t: hooked(data(t), lambda g: 1).sum().backward(), "return a Tensor or None"),
        (lambda t: hooked(data(t), 1).sum().backward(), "expected a function"),
    ],
)
def test_misuse_is_explained(misuse, message):
    fail_alike(misuse, message)


def test_a_compiled_function_changes_the_hooks_of_a_tensor_from_outside():
    x = data(retape)
    handle = retape.compile(lambda: x.register_hook(double))()
    assert retape.autograd.grad(x.sum(), x)[0].tolist() == [2, 2, 2]
    retape.compile(handle.remove)()
    assert retape.autograd.grad(x.sum(), x)[0].tolist() == [1, 1, 1]
