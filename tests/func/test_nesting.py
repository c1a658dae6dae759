"""Transforms, nested in each other and in the tape, against `torch.func`."""

import itertools

import numpy as np
import pytest
import torch

import retape
from retape._trace.backward import BackwardPass
from retape._trace.pytree import leaves

FRAMEWORKS = retape, torch


def noise(fw, seed, *shape, device="cpu"):
    place = device if fw is retape else "cpu"
    return fw.tensor(np.random.default_rng(seed).uniform(-1, 1, shape), device=place)


def agree(program):
    """The values are equal, and so is whether they require grad."""
    found, expected = (leaves(program(fw)) for fw in FRAMEWORKS)
    assert [x.requires_grad for x in found] == [x.requires_grad for x in expected]
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(
            ours.numpy(force=True), theirs.detach().numpy(), 1e-9, 1e-11, strict=True
        )


def field(w):
    """From three numbers to three, with a product, a slice, a reduction and a constant."""
    return lambda x: (w @ x).tanh() * x.softmax(0) + x[:1].exp() * x.detach().sum()


# Each takes a function of three numbers to another such function.
TRANSFORMS = {
    "grad": lambda fw, f: fw.func.grad(lambda x: f(x).square().sum()),
    "vjp": lambda fw, f: lambda x: fw.func.vjp(f, x)[1](x.sin())[0],
    "jvp": lambda fw, f: lambda x: fw.func.jvp(f, (x,), (x.cos(),))[1],
    "jacrev": lambda fw, f: lambda x: fw.func.jacrev(f)(x).sin().sum(0),
    "jacfwd": lambda fw, f: lambda x: fw.func.jacfwd(f)(x).sin().sum(0),
    "vmap": lambda fw, f: lambda x: fw.vmap(f, 1, 1)(fw.stack([x, x * x], 1)).prod(1),
}


def nested(fw, names, device="cpu", learning=True):
    w = noise(fw, 0, 3, 3, device=device).requires_grad_(learning)
    function = field(w)
    for name in names:
        function = TRANSFORMS[name](fw, function)
    y = function(noise(fw, 1, 3, device=device))
    return y, fw.autograd.grad(y.sum(), w) if learning else ()


@pytest.mark.parametrize("learning", [False, True])
@pytest.mark.parametrize("names", list(itertools.product(TRANSFORMS, repeat=2)), ids="-".join)
def test_pairs(names, learning):
    agree(lambda fw: nested(fw, names, learning=learning))


@pytest.mark.full
@pytest.mark.parametrize("names", list(itertools.product(TRANSFORMS, repeat=3)), ids="-".join)
def test_triples(names):
    agree(lambda fw: nested(fw, names))


@pytest.mark.full
def test_on_cuda():
    agree(lambda fw: nested(fw, ("jacfwd", "grad", "vmap"), "cuda"))


@pytest.mark.parametrize("how", ["hot", "compiled", "pure"])
@pytest.mark.parametrize("names", [("jacrev", "jacrev"), ("jvp", "jvp"), ("grad",)], ids="-".join)
def test_a_training_loop_in_graphs(counts, names, how):
    counts(MISSES_TO_LEARN=1, RUNS_TO_COMPILE=2)

    def train(fw):
        w = noise(fw, 0, 3, 3).requires_grad_()
        optimizer, function = fw.optim.SGD([w], 0.05), field(w)
        for name in names:
            function = TRANSFORMS[name](fw, function)

        def step(points):
            optimizer.zero_grad()
            (loss := fw.vmap(function)(points).square().mean()).backward()
            optimizer.step()
            return loss.detach()

        if fw is retape and how != "hot":
            step = retape.compile(step, pure=how == "pure")
        return [step(noise(fw, seed, 5, 3)) for seed in range(10)], w

    agree(train)


@pytest.mark.parametrize("kind", ["jacrev", "jacfwd", "hessian"])
def test_a_batched_pass_is_one_deferred_call(counts, monkeypatch, kind):
    counts(MISSES_TO_LEARN=1, RUNS_TO_COMPILE=2)
    finish, depths = BackwardPass.finish, set()

    def watched(self, tape, outputs):
        depths.add(len(tape.levels))
        return finish(self, tape, outputs)

    def loop(fw):
        at_each, found = fw.vmap(getattr(fw.func, kind)(field(noise(fw, 0, 3, 3)))), []
        for seed in range(12):
            found.append(at_each(noise(fw, seed, 4 + seed % 2, 3)))
            found[-1].sum().item()
        return found

    monkeypatch.setattr(BackwardPass, "finish", watched)
    agree(loop)
    assert 1 in depths


def test_nests_and_auxiliary_results():
    def program(fw):
        def f(weights, x, scale):
            y = (weights["w"] @ x + weights["b"][0]).sin() * scale
            return {"y": y, "sum": (y.sum(), x * 2)}, [y.detach(), y * 2]

        weights, x = {"w": noise(fw, 0, 2, 3), "b": [noise(fw, 1, 2)]}, noise(fw, 2, 3)
        func, tangents = fw.func, ({"w": weights["w"] * 2, "b": [x[:2]]}, x * x)

        def scalar(*args):
            return f(*args)[0]["sum"][0], f(*args)[1]

        return (
            func.jacrev(f, (0, 1), has_aux=True, chunk_size=2)(weights, x, 3),
            func.jacfwd(f, (1, 0), has_aux=True)(weights, x, 3),
            func.jacrev(f, -2, has_aux=True)(weights, x, 3),
            func.hessian(lambda *args: scalar(*args)[0], (0, 1))(weights, x, 3),
            func.grad_and_value(scalar, (1, 0), has_aux=True)(weights, x, 3),
            func.grad(scalar, has_aux=True)(weights, x, 3),
            func.jvp(lambda *args: f(*args, 2), (weights, x), tangents, has_aux=True),
        )

    agree(program)


def test_constant_and_empty_results():
    def program(fw):
        x, func = noise(fw, 0, 3), fw.func
        functions = (lambda x: fw.ones(2, dtype=x.dtype)), (lambda x: x), (lambda x: x[:0] * 2)
        return [[t(f)(x) for t in (func.jacrev, func.jacfwd)] for f in functions], [
            func.grad(lambda x, y: (x * x).sum(), (0, 1))(x, x),
            func.hessian(lambda x: x.sum() * 2)(x),
            func.jacrev(fw.sin)(x[0]),
        ]

    agree(program)


def test_no_grad_outside_hides_only_the_outer_derivative():
    def program(fw):
        w, x = noise(fw, 0, 3, 3).requires_grad_(), noise(fw, 1, 3).requires_grad_()
        with fw.no_grad():
            return [TRANSFORMS[name](fw, field(w))(x) for name in ("grad", "jacfwd", "vmap")]

    agree(program)


def test_no_grad_inside_stops_a_gradient():
    def program(fw):
        def f(x):
            with fw.no_grad():
                c = x * x
            return (x * c).sum()

        return fw.vmap(fw.func.grad(f))(noise(fw, 0, 4, 3))

    agree(program)


def test_per_sample_gradients_and_ensembles_of_modules():
    def program(fw):
        def network(seed):
            layers = fw.nn.Conv2d(2, 4, 3), fw.nn.GroupNorm(2, 4), fw.nn.ReLU(), fw.nn.MaxPool2d(2)
            model = fw.nn.Sequential(*layers, fw.nn.Flatten(), fw.nn.Linear(16, 3)).double()
            with fw.no_grad():
                for at, weight in enumerate(model.parameters()):
                    weight.copy_(noise(fw, 10 * seed + at, *weight.shape))
            return model

        def loss(weights, image, label):
            scores = fw.func.functional_call(models[0], weights, image[None])
            return fw.nn.functional.cross_entropy(scores, label[None])

        models, images = [network(seed) for seed in range(3)], noise(fw, 99, 3, 2, 6, 6)
        weights = {name: x.detach() for name, x in models[0].named_parameters()}
        labels, (stacked, _) = fw.tensor([2, 0, 1]), fw.func.stack_module_state(models)
        losses = fw.vmap(loss, (0, None, None))(stacked, images[0], labels[0])
        return (
            fw.vmap(fw.func.grad(loss), (None, 0, 0))(weights, images, labels),
            fw.autograd.grad(losses.sum(), list(stacked.values())),
        )

    agree(program)


def test_batched_seeds_and_vectorized_jacobians():
    def program(fw):
        f, x = field(noise(fw, 0, 3, 3)), noise(fw, 1, 3).requires_grad_()
        functional, options = fw.autograd.functional, {"vectorize": True, "create_graph": True}
        rows = fw.autograd.grad(f(x), x, noise(fw, 2, 5, 3), True, True, is_grads_batched=True)
        return (
            fw.autograd.grad(rows[0].square().sum(), x),
            functional.jacobian(f, x, **options),
            functional.jacobian(f, x.detach(), vectorize=True, strategy="forward-mode"),
            functional.hessian(lambda x: f(x).sum(), x, **options),
        )

    agree(program)


@pytest.mark.parametrize("learning", [False, True])
def test_dual_tensors(learning):
    def program(fw):
        w, ad = noise(fw, 0, 3, 3).requires_grad_(learning), fw.autograd.forward_ad
        with ad.dual_level():
            x, y = (ad.make_dual(noise(fw, n, 3), noise(fw, n + 1, 3)) for n in (1, 3))
            found = [tuple(ad.unpack_dual(z)) for z in (field(w)(x) * y, x * 2, y)]
            assert ad.unpack_dual(w * 2).tangent is None
        return found, fw.autograd.grad(found[0][1].sum(), w) if learning else ()

    agree(program)


def test_dual_tensors_under_no_grad():
    def program(fw):
        w, ad = noise(fw, 0, 3, 3).requires_grad_(), fw.autograd.forward_ad
        with fw.no_grad(), ad.dual_level():
            return tuple(ad.unpack_dual(field(w)(ad.make_dual(noise(fw, 1, 3), noise(fw, 2, 3)))))

    agree(program)


def cube(fw, *, own_rule):
    class Cube(fw.autograd.Function):
        """Its derivatives are deliberately not its forward's."""

        generate_vmap_rule = not own_rule

        @staticmethod
        def forward(x, scale):
            return x**3 * scale, x.sum()

        @staticmethod
        def setup_context(ctx, inputs, outputs):
            ctx.save_for_backward(*inputs, outputs[0])
            ctx.save_for_forward(*inputs, outputs[0])

        @staticmethod
        def backward(ctx, grad, grad_sum):
            x, scale, y = ctx.saved_tensors
            return grad * y.cos() * scale + grad_sum, grad * x

        @staticmethod
        def jvp(ctx, tangent, tangent_scale):
            x, scale, y = ctx.saved_tensors
            return tangent * y.sin() * scale + tangent_scale * x, tangent.sum()

    def vmap(info, in_dims, x, scale):
        if in_dims[0] is None:
            x, in_dims = x.expand(info.batch_size, *x.shape), (0, in_dims[1])
        pairs = list(zip((x, scale), in_dims))
        rows = [
            Cube.apply(*(z if dim is None else z.select(dim, at) for z, dim in pairs))
            for at in range(info.batch_size)
        ]
        return tuple(map(fw.stack, zip(*rows))), (0, 0)

    if own_rule:
        Cube.vmap = staticmethod(vmap)
    return Cube


ORDERS = "vmap", "vmap grad", "grad vmap", "jvp", "jvp vmap", "vmap jacfwd", "jacrev vmap jacrev"


@pytest.mark.parametrize("own_rule", [False, True])
@pytest.mark.parametrize("names", [*ORDERS, "jvp grad", "grad jvp", "vmap vmap"])
def test_a_function_keeps_its_own_derivatives(names, own_rule):
    def program(fw):
        scale, Cube = noise(fw, 0, 3).requires_grad_(), cube(fw, own_rule=own_rule)

        def function(x):
            y, total = Cube.apply(x * 2, scale)
            return y.exp() * total

        for name in names.split():
            function = TRANSFORMS[name](fw, function)
        y = function(noise(fw, 1, 3))
        return y, fw.autograd.grad(y.sum(), scale)

    agree(program)


@pytest.mark.parametrize("in_dims", [(0, 0, 0), (None, 0, 0), (0, None, 0), (0, 0, None)])
@pytest.mark.parametrize("bias_shape", [(2,), (1,), (4, 2)])
def test_ensembles_of_layers_and_their_means(in_dims, bias_shape, device):
    def program(fw):
        def loss(x, weight, bias):
            return fw.nn.functional.linear(x, weight, bias).sin().mean()

        shapes = zip([(4, 2), (2, 2), bias_shape], in_dims)
        inputs = [
            noise(fw, seed, *(() if dim is None else (3, 2)), *shape, device=device)
            for seed, (shape, dim) in enumerate(shapes)
        ]
        inputs = [x.requires_grad_() for x in inputs]
        inner = fw.vmap(loss, in_dims)
        first = inner(*(x if dim is None else x[0] for x, dim in zip(inputs, in_dims)))
        losses = fw.vmap(inner, in_dims)(*inputs) * first
        slopes = fw.autograd.grad(losses.sum(), inputs, create_graph=True)
        return losses, slopes, fw.autograd.grad(sum(x.square().sum() for x in slopes), inputs)

    agree(program)
