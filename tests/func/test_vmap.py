"""`vmap`'s arguments, writes, random numbers and refusals."""

import pytest

import retape
from retape import func, vmap
from retape._api.registry import registry
from retape._core.effects import Effect
from retape._core.fusable import Fusable
from retape._exported.providers import PROVIDED
from retape.plugin import op

X = retape.arange(24.0).view(2, 3, 4)


def test_dimensions_and_nests():
    def f(pair, named, *, scale):
        return {"sum": pair[0] + pair[1] * named["w"], "fixed": named["w"] * scale}, "text"

    mapped = vmap(f, ((1, -1), {"w": None}), ({"sum": 2, "fixed": 0}, None))
    found, text = mapped((X, X.mT), {"w": X[0, 0]}, scale=2)
    assert text == "text"
    assert found["sum"].equal((X + X * X[0, 0]).mT)
    assert found["fixed"].equal((X[0, 0] * 2).expand(3, 4))


def test_nested_maps_make_an_outer_product():
    a, b = X[0, 0], X[1, :, 0]
    assert vmap(lambda x: vmap(lambda y: x - y)(b))(a).equal(a[:, None] - b)


@pytest.mark.parametrize("chunk_size", [1, 3, 9])
def test_chunks(chunk_size):
    assert vmap(lambda x: x.cumsum(0), 2, 1, chunk_size=chunk_size)(X).equal(X.cumsum(0).mT)


def test_an_empty_batch():
    assert vmap(lambda x: (x @ X[0].T).sum(0))(X[:0]).shape == (0, 3)


def test_writes_reach_views_and_gradients():
    def f(x):
        y = x.new_zeros(3, 4)
        y[1] = x[0] * 2
        y.T[0].add_(x[:, 1]).mul_(x[:, 2])
        return y.unsqueeze_(0).mul_(y)

    x = X.clone().requires_grad_()
    found, expected = vmap(f)(x), retape.stack([f(row) for row in x])
    assert found.equal(expected)
    assert retape.equal(*(retape.autograd.grad(y.sum(), x)[0] for y in (found, expected)))
    vmap(lambda row: row.add_(1), 1)(written := X.clone())
    assert written.equal(X + 1)


@pytest.mark.parametrize("chunk_size", [None, 2])
@pytest.mark.parametrize(("randomness", "distinct"), [("different", 4), ("same", 1)])
def test_randomness(randomness, distinct, chunk_size):
    def f(x):
        return retape.randn(40), retape.nn.functional.dropout(x), x.clone().uniform_()

    retape.manual_seed(0)
    for drawn in vmap(f, randomness=randomness, chunk_size=chunk_size)(retape.ones(4, 40)):
        assert len(set(map(tuple, drawn.tolist()))) == distinct


def test_every_op_of_ours_has_a_rule():
    ours = {"core", *PROVIDED}
    lacking = [
        name
        for name, (found, plugin) in registry.ops.items()
        if plugin in ours
        and not (found._batching or found._definition or isinstance(found, Fusable | Effect))
    ]
    assert lacking == ["nonzero"]  # whose shape depends on each example's values


def test_an_outside_op_needs_no_rule():
    @op()
    def first_row(x, y):
        return x.like(x.shape[1:])

    @first_row.planner()
    def _(plan, x, y, out):
        plan.map(lambda a, b: a * b, [x.narrow(0, 0, 1).reshape(out.shape), y], [out])

    assert vmap(first_row, (0, None))(X, X[1, 1]).equal(X[:, 0] * X[1, 1])


def escaped():
    kept = []
    vmap(lambda x: kept.append(x) or x)(X)
    return kept[0] + 1


def under_no_grad(x):
    with retape.no_grad():
        return x * 2


class Opaque(retape.autograd.Function):
    forward = backward = staticmethod(lambda ctx, x: x.detach() * 2)


W = retape.ones(4, requires_grad=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: vmap(lambda x: x if x.sum() > 0 else -x)(X), RuntimeError, "cannot be read"),
        (lambda: vmap(lambda x: x[x > 2])(X), RuntimeError, "cannot be read"),
        (escaped, RuntimeError, "once the function has returned"),
        (lambda: vmap(retape.zeros(3, 4).add_)(X), RuntimeError, "all examples share"),
        (lambda: vmap(retape.rand_like)(X), RuntimeError, "randomness="),
        (lambda: vmap(lambda x: (x @ W).sum().backward())(X), RuntimeError, "func.grad"),
        (lambda: vmap(lambda x: retape.autograd.grad((x @ W).sum(), W))(X), RuntimeError, "sum"),
        (lambda: vmap(lambda x: x + X[0].T)(X), RuntimeError, r"\[3, 4\] and \[4, 3\]"),
        (lambda: vmap(retape.add)(X, X[0]), ValueError, r"same size, not \[2, 3\]"),
        (lambda: vmap(retape.add)(X, 2), ValueError, "input of type int"),
        (lambda: vmap(retape.add, (0,))(X, X), ValueError, "for 2 values"),
        (lambda: vmap(retape.sin, 3)(X), ValueError, "3 dimensions"),
        (lambda: vmap(retape.sin, None)(X), ValueError, "no input is mapped"),
        (lambda: vmap(retape.sin, 0, None)(X), ValueError, "varies"),
        (lambda: vmap(lambda x: 1.5)(X), ValueError, "returned a float"),
        (lambda: func.grad(retape.sin)(X), RuntimeError, r"scalar Tensor, not shape \[2, 3, 4\]"),
        (lambda: func.grad(retape.sum, 1)(X), RuntimeError, "argnums=1"),
        (lambda: func.grad(retape.sum)(X.long()), RuntimeError, "by int64"),
        (lambda: func.grad(retape.sum, has_aux=True)(X), RuntimeError, r"\(output, aux\)"),
        (lambda: func.jvp(retape.sin, X, X), RuntimeError, "must be a tuple"),
        (lambda: func.jvp(retape.sin, (X,), (X[0],)), RuntimeError, "shaped alike"),
        (lambda: func.jvp(under_no_grad, (X,), (X,)), NotImplementedError, "leave no_grad"),
        (lambda: func.jvp(Opaque.apply, (X,), (X,)), NotImplementedError, "Opaque has no jvp"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert vmap(retape.sin)(X).equal(X.sin())
