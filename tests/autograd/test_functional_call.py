"""`func.functional_call`."""

import pytest

import retape
from autograd.oracle import agree, data, fail_alike, like_pytorch, ways


def network(t, *middle, device="cpu"):
    model = t.nn.Sequential(t.nn.Linear(3, 3), *middle, t.nn.Linear(3, 3)).double().to(device)
    with t.no_grad():
        for seed, weight in enumerate(model.parameters()):
            weight.copy_(data(t, *weight.shape, seed=seed) - 0.5)
    return model


def after_an_inner_step(t):
    def model(x, w):
        inner = networks[x.device.type]
        weights = {"0.bias": w, "1.bias": w * x}
        loss = t.func.functional_call(inner, weights, x).square().sum()
        grads = t.autograd.grad(loss, list(weights.values()), create_graph=True)
        adapted = {name: weights[name] - 0.1 * grad for name, grad in zip(weights, grads)}
        return t.func.functional_call(inner, adapted, (x * w,))

    devices = ["cpu", "cuda"] if t is retape else ["cpu"]
    networks = {device: network(t, device=device).requires_grad_(False) for device in devices}
    return model


@ways([after_an_inner_step], quick=[])
def test_gradients_are_pytorchs_to_third_order(program, jit, device):
    agree(program, jit, device)


@like_pytorch
def test_weights_come_as_an_argument_and_the_modules_own_are_left_alone(t, jit):
    model = network(t)
    own, call = list(model.parameters()), jit(t.func.functional_call)
    for scale in (2, 3, 4):
        weights = {name: weight * scale for name, weight in model.named_parameters()}
        for y in (
            call(model, weights, data(t)),
            t.func.functional_call(jit(model), weights, data(t)),
        ):
            y.sum().backward(retain_graph=True)
            yield y, [weight.grad for weight in own]
        assert all(a is b for a, b in zip(own, model.parameters(), strict=True))


@like_pytorch
def test_given_buffers_are_written_in_place_of_the_modules(t, jit):
    model = network(t, t.nn.BatchNorm1d(3))
    buffers = {name: x.clone() for name, x in model.named_buffers() if name != "1.running_var"}
    call = jit(lambda x: t.func.functional_call(model, ({"0.bias": None}, buffers), x))
    for seed in range(3):
        yield call(data(t, 4, 3, seed=seed)), list(buffers.values()), list(model.buffers())


@like_pytorch
def test_what_forward_assigns_comes_back_through_the_dict(t, jit):
    class Total(t.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", data(t, grad=False))

        def forward(self, x, *, scale):
            self.total = self.total + x * scale * self.extra
            return self.total * 2

    model, state = Total(), {"total": data(t, seed=1), "extra": data(t, seed=2)}
    call = jit(lambda x: t.func.functional_call(model, state, kwargs={"x": x, "scale": 3}))
    for seed in range(4):
        yield call(data(t, seed=seed)), state["total"], model.total, hasattr(model, "extra")


def tied(t):
    model = network(t)
    model[1].weight = model[0].weight
    return model


@like_pytorch
def test_tied_weights_are_replaced_together_unless_untied(t, jit):
    model = tied(t)
    call = jit(lambda w, **options: t.func.functional_call(model, {"1.weight": w}, x, **options))
    for tie in (True, False) * 2:
        x, w = data(t), data(t, 3, 3)
        yield t.autograd.grad(call(w, tie_weights=tie).sum(), w)
        assert model[0].weight is model[1].weight
    yield t.func.functional_call(model, dict(model.named_parameters()), x, strict=True)


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (lambda w: {"0.weight": w}, {"strict": True}, r"Missing key\(s\): \['0.bias', '1.bias'\]"),
        (lambda w: {"other": w}, {"strict": True}, r"Unexpected key\(s\): \['other'\]"),
        (lambda w: {"0.weight": w, "1.weight": w * 2}, {}, "which are tied"),
        (lambda w: [{"0.weight": w}, {"0.weight": w}], {}, "multiple dicts"),
        (lambda w: [w], {}, "expected a dict"),
        (lambda w: w, {}, "expected a dict"),
        (lambda w: {"0.weight": 1.0}, {}, "pass a Tensor"),
        (lambda w: {"0": w}, {}, "is a Linear in the module"),
        (lambda w: {"7.weight": w}, {}, "7"),
    ],
)
def test_misuse_is_explained(given, options, message):
    fail_alike(
        lambda t: t.func.functional_call(tied(t), given(data(t, 3, 3)), data(t), **options), message
    )


@pytest.mark.parametrize(
    "call", [retape.func.functional_call, retape.compile(retape.func.functional_call)]
)
def test_a_module_that_fails_keeps_its_weights(call):
    model = network(retape)
    weight = model[0].weight
    with pytest.raises(RuntimeError, match="linear"):
        call(model, {"0.weight": data(retape, 2, 2)}, data(retape))
    assert model[0].weight is weight
