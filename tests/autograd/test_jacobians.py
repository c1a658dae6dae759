"""`autograd.functional`."""

import pytest
import torch

import retape
from autograd.oracle import agree, data, eagerly, fail_alike, like_pytorch

VECTOR, SCALAR = ("jacobian", "vjp", "jvp"), ("hessian", "vhp", "hvp")


def one(x):
    return x * x * x.sum()


def several(x, y, unused):
    return (x * x * y).t(), (y * y).sum() * y.sum(), x.detach() * 2


def total(function):
    return lambda *xs: sum(y.square().sum() for y in tupled(function(*xs)))


def tupled(x):
    return x if isinstance(x, tuple) else (x,)


def flat(nest):
    return [x for item in nest for x in flat(item)] if isinstance(nest, tuple) else [nest]


def arguments(t, name, function, seed=0, device="cpu"):
    def like(things):
        if isinstance(things, tuple):
            return tuple(map(like, things))
        return data(t, things.numel(), seed=seed + 1, device=device).view(things.shape)

    xs = [data(t, *shape, seed=seed, device=device) for shape in [(1, 2), (2, 1), (2,)]]
    inputs = xs[0] if function is one else tuple(xs)
    vector = like(function(*tupled(inputs)) if name == "vjp" else inputs)
    function = total(function) if name in SCALAR else function
    return (function, inputs) if name in ("jacobian", "hessian") else (function, inputs, vector)


@pytest.mark.parametrize("name", VECTOR + SCALAR)
@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize(
    ("function", "jit", "device"),
    [
        (one, eagerly, "cpu"),
        (several, eagerly, "cpu"),
        (one, retape.compile, "cpu"),
        pytest.param(several, retape.compile, "cpu", marks=pytest.mark.full),
        pytest.param(several, eagerly, "cuda", marks=pytest.mark.full),
        pytest.param(one, retape.compile, "cuda", marks=pytest.mark.full),
    ],
)
def test_results_and_their_gradients_are_pytorchs(name, create_graph, function, jit, device):
    def program(t, jit, device):
        func = arguments(t, name, function)[0]
        call = jit(lambda *rest: getattr(t.autograd.functional, name)(func, *rest, create_graph))
        for seed in range(2):
            rest = arguments(t, name, function, seed, device)[1:]
            with t.no_grad():
                results = call(*rest)
            yield results, [x.requires_grad for x in flat(results)]
            if create_graph:
                loss = sum(x.square().sum() for x in flat(results))
                yield t.autograd.grad(loss, flat(rest), materialize_grads=True)
            yield [x.grad for x in flat(rest[0])]
        assert jit is eagerly or len(retape.compiler.graphs(call)) == 1

    agree(program, jit, device)


@pytest.mark.parametrize("name", ["jacobian", "hessian"])
@pytest.mark.parametrize("strategy", ["reverse-mode", "forward-mode"])
@pytest.mark.parametrize("jit", [eagerly, pytest.param(retape.compile, marks=pytest.mark.full)])
def test_every_strategy_gives_the_same(name, strategy, jit):
    def program(t, jit, device):
        func, inputs = arguments(t, name, several)
        options = (False, False, True, strategy) if t is retape else ()
        yield jit(lambda: getattr(t.autograd.functional, name)(func, inputs, *options))()

    agree(program, jit)


@like_pytorch
def test_a_vector_of_one_element_may_be_left_out(t, jit):
    functions = [getattr(t.autograd.functional, name) for name in ("vjp", "jvp", "vhp", "hvp")]
    yield jit(lambda x: [call(one, x) for call in functions])(data(t, 1))


@like_pytorch
def test_an_input_that_is_repeated_or_captured_counts_once(t, jit):
    jacobian = t.autograd.functional.jacobian
    yield jit(lambda x: jacobian(lambda a, b: a * b * b * x, (x, x), True))(data(t, 2))


@like_pytorch
def test_constant_linear_and_integer_results_give_zeros(t, jit):
    functional, x = t.autograd.functional, data(t, 2)
    for func in (lambda x: x.detach().sum(), t.sum, lambda x: x.relu().sum()):
        yield jit(lambda f=func: [getattr(functional, n)(f, x, x) for n in ("jvp", "hvp", "vhp")])()
        yield jit(lambda f=func: [functional.jacobian(f, x), functional.hessian(f, x)])()
    yield jit(lambda: functional.jacobian(lambda x: (x.argmax(), x > 0, x.float()), x))()


def test_a_hessian_that_is_not_symmetric_tells_hvp_from_vhp():
    def program(t, jit, device):
        class Skewed(t.autograd.Function):
            forward = staticmethod(lambda ctx, x: ctx.save_for_backward(x) or x.sum())
            backward = staticmethod(lambda ctx, grad: grad * ctx.saved_tensors[0][0].expand(3))

        functional, x, v = t.autograd.functional, data(t), data(t, seed=1)
        yield functional.hessian(Skewed.apply, x)
        yield functional.hvp(Skewed.apply, x, v), functional.vhp(Skewed.apply, x, v)

    agree(program)


def test_jacobians_nest_and_go_through_compiled_functions():
    def program(t, jit, device):
        functional, func = t.autograd.functional, jit(total(one))
        yield functional.jacobian(lambda x: functional.hessian(func, x, True), data(t, 2))

    agree(program, retape.compile)


def test_empty_inputs_and_outputs_give_empty_blocks():
    jacobian, x = retape.autograd.functional.jacobian, data(retape, 2)
    assert jacobian(lambda x: x[:0], x).shape == (0, 2)
    assert jacobian(lambda x: x.sum().expand(2), x[:0]).shape == (2, 0)


@pytest.mark.parametrize("name", VECTOR + SCALAR)
@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("power", [0, 1, 2, 3, "unused"])
def test_strict_mode_refuses_what_pytorch_does(name, create_graph, power):
    def func(x, y):
        z = x if power == "unused" else x + y
        return {0: z.detach(), 1: z, 2: z * z}.get(power, z * z * z).sum()

    def outcome(t):
        inputs = data(t, 2), data(t, 2)
        vector = {"jacobian": (), "hessian": (), "vjp": (None,)}.get(name, (inputs,))
        try:
            getattr(t.autograd.functional, name)(func, inputs, *vector, create_graph, True)
        except RuntimeError as error:
            return "strict mode" in str(error)
        return None

    assert outcome(retape) == outcome(torch)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda f, x: f.jacobian(one, [x]), "inputs must be either a Tensor .* got list"),
        (lambda f, x: f.vjp(one, (x, 2), x), "got int"),
        (lambda f, x: f.jvp(lambda x: [x], x, x), "outputs of the function must be"),
        (lambda f, x: f.vjp(one, x, 1.0), "the v must be"),
        (lambda f, x: f.vjp(one, x), "only be None if the function returns"),
        (lambda f, x: f.hvp(total(one), x), "only be None if the function takes"),
        (lambda f, x: f.jvp(one, x, x[1:]), r"takes \[\[3\]\], and v is \[\[2\]\]"),
        (lambda f, x: f.vjp(one, x, (x, x)), "v has invalid size"),
        (lambda f, x: f.hessian(one, x), r"single element, not \[3\]"),
        (lambda f, x: f.vhp(lambda x: (x.sum(),), x, x), "single Tensor"),
        (lambda f, x: f.jacobian(one, x.long()), "only floating point"),
        (lambda f, x: f.jacobian(one, x, strategy="sideways"), "not 'sideways'"),
        (lambda f, x: f.jacobian(one, x, strategy="forward-mode"), "needs vectorize=True"),
        (lambda f, x: f.jacobian(one, x, True, False, True, "forward-mode"), "create_graph=False"),
        (lambda f, x: f.hessian(total(one), x, False, True, True), "not supported together"),
    ],
)
def test_misuse_is_explained(misuse, message):
    fail_alike(lambda t: misuse(t.autograd.functional, data(t)), message)
