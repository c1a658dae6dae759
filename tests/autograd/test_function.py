"""`autograd.Function`. Most gradients here are not the true ones, so that skipping one shows."""

import gc
import weakref

import pytest

import retape
from autograd.oracle import agree, data, eagerly, fail_alike, like_pytorch, ways


def function(t, forward, backward=None, **others):
    methods = {"forward": forward, "backward": backward, **others}
    static = {name: staticmethod(method) for name, method in methods.items() if method}
    return type("Custom", (t.autograd.Function,), static).apply


def saving(forward, *, output=False):
    def save(ctx, *inputs):
        result = forward(*inputs)
        ctx.save_for_backward(*((result,) if output else inputs))
        return result

    return save


def saves_inputs(t):
    def backward(ctx, grad):
        x, w = ctx.saved_tensors
        return grad * w * w, grad * x * w

    product = function(t, saving(lambda x, w: x * w), backward)
    return lambda x, w: product(product(x * x, w) * w, x)


def saves_output(t):
    square = saving(lambda x: x * x, output=True)
    custom = function(t, square, lambda ctx, grad: grad * ctx.saved_tensors[0])
    return lambda x, w: custom(x * w) * w


def backward_is_a_function(t):
    inner = function(
        t,
        saving(lambda grad, x: grad * x),
        lambda ctx, grad: (grad * ctx.saved_tensors[1], 3 * grad * ctx.saved_tensors[0]),
    )
    outer = function(t, saving(lambda x: x * x), lambda ctx, grad: inner(grad, *ctx.saved_tensors))
    return lambda x, w: outer(x * w)


def returns_its_input(t):
    reverse = function(t, lambda ctx, x: x, lambda ctx, grad: -grad)
    return lambda x, w: reverse(x * w) * reverse(x) * w


def returns_a_view(t):
    reverse = function(t, lambda ctx, x: x.view_as(x), lambda ctx, grad: -grad)
    return lambda x, w: reverse(x * w) * reverse(w) * x


def has_outputs_of_each_kind(t):
    def forward(ctx, x):
        square, constant = x * x, x + 1
        ctx.mark_non_differentiable(constant)
        ctx.save_for_backward(None, square, constant)
        return square, "text", x + x, constant, x > 0.5, x * 3

    def backward(ctx, first, text, second, constant, mask, unused):
        nothing, square, factor = ctx.saved_tensors
        assert text is nothing is None
        return first * square + second * factor + unused + constant

    def model(x, w):
        square, _, double, constant, mask, _ = custom(x * w)
        assert not constant.requires_grad
        return square * double * constant + mask

    custom = function(t, forward, backward)
    return model


def keeps_attributes(t):
    def forward(ctx, x, scale, w):
        ctx.scale, ctx.pair, ctx.shape = scale, (x, [x + w]), x.shape
        return x * w

    def backward(ctx, grad):
        x, (total,) = ctx.pair
        assert ctx.needs_input_grad == (True, False, False)
        return (grad * x * total * ctx.scale).view(ctx.shape), None, None

    custom = function(t, forward, backward)
    return lambda x, w: custom(x * w, 0.5, w.detach())


def sets_up_its_context_apart(t):
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0], output)
        ctx.scale = inputs[1]

    def backward(ctx, grad):
        x, y = ctx.saved_tensors
        return grad * x * y * ctx.scale, None

    custom = function(t, lambda x, scale=2: x * scale, backward, setup_context=setup_context)
    return lambda x, w: custom(x) * custom(w, scale=0.5)


def writes_in_place(t):
    def forward(ctx, x):
        ctx.mark_dirty(x.mul_(2))
        ctx.save_for_backward(x)
        return x

    def model(x, w):
        whole, part = x * w, x + w
        assert custom(whole) is whole
        custom(part[1:])
        return whole * part

    custom = function(t, forward, lambda ctx, grad: grad * ctx.saved_tensors[0])
    return model


def gives_no_gradient(t):
    def backward(ctx, grad, unused):
        assert unused is None
        return grad * 3, None

    def forward(ctx, x, w):
        ctx.set_materialize_grads(False)
        return x * w, x + w

    custom = function(t, forward, backward)
    return lambda x, w: custom(x * w, w * w)[0].detach() * x * w


def gives_a_broadcast_gradient(t):
    custom = function(t, lambda ctx, x, w: x * w, lambda ctx, grad: (grad, (grad > 0).float()))
    return lambda x, w: custom(x * w, w[:1] * 2) * w


MODELS = [
    saves_inputs,
    saves_output,
    backward_is_a_function,
    returns_its_input,
    returns_a_view,
    has_outputs_of_each_kind,
    keeps_attributes,
    sets_up_its_context_apart,
    writes_in_place,
    gives_no_gradient,
    gives_a_broadcast_gradient,
]


@ways(MODELS, quick=[saves_inputs])
def test_gradients_are_pytorchs_to_third_order(program, jit, device):
    agree(program, jit, device)


@like_pytorch
def test_backward_may_run_a_backward_pass_as_checkpointing_does(t, jit):
    def backward(ctx, grad):
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with t.enable_grad():
            (x * x * w).backward(grad)
        return x.grad

    w = data(t, seed=5)
    custom = function(t, saving(lambda x: x * x * w), backward)
    inside, outside = jit(lambda x: custom(x).sum().backward()), jit(custom)
    for seed in range(3):
        x = data(t, seed=seed)
        inside(x)
        outside(x).sum().backward()
        yield x.grad, w.grad


@like_pytorch
def test_backward_sees_python_state_as_it_is_then(t, jit):
    settings = {"scale": 1}
    custom = function(t, lambda ctx, x: x * 2, lambda ctx, grad: grad * settings["scale"])
    inside, outside = jit(lambda x: custom(x).sum().backward()), jit(custom)
    for scale in (2, 3, 3, 4):
        x = data(t)
        y = outside(x)
        settings["scale"] = scale
        inside(x)
        y.sum().backward()
        yield x.grad


@like_pytorch
def test_each_call_has_a_context_of_its_own(t, jit):
    def forward(ctx, x):
        ctx.stack, ctx.passes = [x + 1, x + 2], 0
        return x * 2

    def backward(ctx, grad):
        ctx.passes += 1
        return grad * ctx.stack.pop() * ctx.passes

    custom = jit(function(t, forward, backward))
    xs = [data(t, seed=seed) for seed in range(3)]
    total = sum(custom(x).sum() for x in xs)
    for _ in range(2):
        yield t.autograd.grad(total, xs, retain_graph=True)


@like_pytorch
def test_results_have_pytorchs_flags(t, jit):
    def forward(ctx, x):
        y = x * 2
        return y, y, x, w, x.long(), t.is_grad_enabled(), ctx.needs_input_grad

    w = data(t)
    custom = jit(function(t, forward, lambda ctx, *grads: grads[0] + 5 * grads[1]))
    for needs_grad, enabled in [(True, True), (False, True), (True, False)] * 2:
        x = data(t, grad=needs_grad)
        with t.set_grad_enabled(enabled):
            *tensors, mode, needed = custom(x)
        yield tensors, mode, needed, tensors[2].data_ptr() == x.data_ptr()
        yield [y.grad_fn is None for y in tensors]
        if needs_grad and enabled:
            yield t.autograd.grad(tensors[0].sum() + 2 * tensors[1].sum(), x)


@like_pytorch
def test_a_function_that_is_differentiable_once_has_a_gradient(t, jit):
    once = t.autograd.function.once_differentiable(lambda ctx, grad: grad * ctx.saved_tensors[0])
    custom = jit(function(t, saving(lambda x: x * x), once))
    for seed in range(2):
        x = data(t, seed=seed)
        (slope,) = t.autograd.grad(custom(x).square().sum(), x, create_graph=True)
        yield slope
        with pytest.raises(RuntimeError, match="differentiate twice"):
            slope.sum().backward()


@like_pytorch
def test_saved_tensors_are_checked_and_freed(t, jit):
    custom = function(t, saving(lambda x: x * x), lambda ctx, grad: grad * ctx.saved_tensors[0])
    intact, spoiled = jit(lambda x: custom(x)), jit(lambda x: custom(y := x * 2) + y.add_(1))
    for _ in range(3):
        y = intact(x := data(t)).sum()
        yield t.autograd.grad(y, x)
        with pytest.raises(RuntimeError, match="second time"):
            y.backward()
        y = intact(x).sum()
        with t.no_grad():
            x.add_(1)
        for result in (y, spoiled(x).sum()):
            with pytest.raises(RuntimeError, match="modified by an inplace"):
                result.backward()


@like_pytorch
def test_backward_runs_on_zeros_when_a_later_function_gives_no_gradient(t, jit):
    inject = function(t, lambda ctx, x: x * 2, lambda ctx, grad: grad + 1)
    stop = function(t, lambda ctx, x: x * 2, lambda ctx, grad: None)
    model = jit(lambda x, w: stop(inject(x) * w))
    for _ in range(2):
        x, w = data(t), data(t)
        model(x, w).sum().backward()
        yield x.grad, w.grad


@like_pytorch
def test_a_result_can_be_written_to(t, jit):
    custom = function(t, lambda ctx, x: x * 2, lambda ctx, grad: grad.mul_(3))
    model = jit(lambda x: custom(x).mul_(x)[1:].add_(1))
    for _ in range(2):
        yield t.autograd.grad(model(x := data(t)).sum(), x)


def differentiate(t, backward, forward=lambda ctx, x, n: x * n):
    function(t, forward, backward)(data(t), 2).sum().backward()


def dirty(ctx, x, *others):
    ctx.mark_dirty(x.mul_(2))
    return x


def write_to_the_base_of_a_result(t):
    base = data(t) * 2
    result = function(t, lambda ctx, x: x.view_as(x), lambda ctx, grad: grad)(base)
    base.mul_(2)
    return result * 2


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda t: differentiate(t, lambda ctx, g: g), "expected 2, got 1"),
        (lambda t: differentiate(t, lambda ctx, g: (g, None, g)), "expected 2, got 3"),
        (lambda t: differentiate(t, lambda ctx, g: (g, g)), "input 1, not a tensor"),
        (lambda t: differentiate(t, lambda ctx, g: (g[1:], None)), "invalid gradient at index 0"),
        (lambda t: differentiate(t, lambda ctx, g: (1.0, None)), "returned a float"),
        (lambda t: differentiate(t, None), "has no backward"),
        (lambda t: differentiate(t, None, None), "has no forward"),
        (lambda t: differentiate(t, None, saving(lambda x, n: x * n)), "argument 1 is a int"),
        (lambda t: differentiate(t, None, dirty), "leaf Variable"),
        (lambda t: function(t, lambda ctx, x: dirty(ctx, x) * 2)(data(t) * 2), "also returns"),
        (lambda t: function(t, lambda ctx, x: x)(data(t) * 2).mul_(2), "modified in-place"),
        (lambda t: function(t, lambda ctx, x: x[1:])(data(t) * 2).mul_(2), "modified in-place"),
        (write_to_the_base_of_a_result, "base has been modified"),
        (lambda t: function(t, lambda ctx, x: x).__self__()(data(t)), "apply"),
        (lambda t: function(t, dirty, dirty, vjp=dirty)(data(t) * 2).sum().backward(), "only one"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*should not be instantiated")
def test_misuse_is_explained(misuse, message):
    fail_alike(misuse, message)


@like_pytorch
def test_vjp_is_another_name_for_backward(t, jit):
    custom = jit(function(t, lambda ctx, x: x * 2, vjp=lambda ctx, grad: grad * 3))
    yield t.autograd.grad(custom(x := data(t)).sum(), x)


def test_a_gradient_on_another_device_is_refused():
    with pytest.raises(RuntimeError, match="input's shape and device"):
        differentiate(retape, lambda ctx, grad: (grad.to("cuda"), None))


@pytest.mark.parametrize("jit", [eagerly, retape.compile])
def test_a_function_makes_no_cycle(jit):
    model = jit(saves_output(retape))
    model(data(retape), data(retape))
    gc.disable()
    try:
        result = model(x := data(retape), data(retape))
        references = weakref.ref(result.grad_fn), weakref.ref(x)
        del result, x
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_backward_outside_a_graph_may_read_values():
    seen = []
    custom = function(retape, lambda ctx, x: x * 2, lambda ctx, g: seen.append(g.tolist()) or g)
    model = retape.compile(lambda x, scale: custom(x) * scale)
    for scale in (2.0, 3.0, 4.0):
        model(data(retape, 1), retape.tensor(scale)).backward()
    assert seen == [[2], [3], [4]]
    assert len(retape.compiler.graphs(model)) == 1


def test_a_context_may_hold_a_closure_over_the_tensors_of_its_call():
    def forward(ctx, x):
        ctx.scaled = lambda grad: grad * x
        return x * 2

    model = retape.compile(function(retape, forward, lambda ctx, grad: ctx.scaled(grad)))
    for value in (2.0, 3.0, 4.0):
        x = retape.tensor(value, requires_grad=True)
        model(x).backward()
        assert x.grad.item() == value
