"""Each family against PyTorch's formulas, and its draws against its own density."""

import copy
import pickle

import numpy as np
import pytest
import torch
from scipy import special, stats

import retape
from retape import distributions as D
from retape_distributions import ops


class Parameters:
    """Makes seeded leaves for either framework."""

    def __init__(self, framework, seed=0, device="cpu"):
        self.framework, self.device = framework, device
        self.rng, self.leaves = np.random.default_rng(seed), []

    def __call__(self, *shape, low=0.5, high=3):
        values = self.rng.uniform(low, high, shape)
        self.leaves.append(self.framework.tensor(values, device=self.device, requires_grad=True))
        return self.leaves[-1]

    def definite(self, *batch):
        root = self(*batch, 3, 3, low=-1, high=1)
        return root @ root.mT + self.framework.eye(3, dtype=root.dtype, device=root.device)


FAMILIES = {
    **{
        name: lambda d, p, name=name: getattr(d, name)(p(2, 1), p(3))
        for name in ["Normal", "Laplace", "Cauchy", "Gumbel", "Gamma", "Beta"]
    },
    **{
        name: lambda d, p, name=name: getattr(d, name)(p(2, 3))
        for name in ["Exponential", "Chi2", "HalfNormal", "HalfCauchy", "Poisson", "Dirichlet"]
    },
    **{
        f"{name}-{kind}": lambda d, p, name=name, kind=kind: getattr(d, name)(
            **{kind: p(2, 3, low=0.1, high=0.9)}
        )
        for name in ["Bernoulli", "Geometric", "Categorical", "OneHotCategorical"]
        for kind in ("probs", "logits")
    },
    "Weibull": lambda d, p: d.Weibull(p(2, 1), p(3, low=1.2)),
    "LogNormal": lambda d, p: d.LogNormal(p(2, 1), p(3, low=0.2, high=0.5)),
    "Uniform": lambda d, p: d.Uniform(-p(2, 1), p(3)),
    "StudentT": lambda d, p: d.StudentT(p(3, low=6, high=9), p(2, 1), 2),
    "Binomial": lambda d, p: d.Binomial(7, logits=p(2, 3, low=-1, high=1)),
    "Multinomial": lambda d, p: d.Multinomial(5, p(2, 3)),
    "MultivariateNormal": lambda d, p: d.MultivariateNormal(p(2, 3), p.definite()),
    "precision": lambda d, p: d.MultivariateNormal(p(3), precision_matrix=p.definite(2)),
    "scale_tril": lambda d, p: d.MultivariateNormal(p(4, 1, 3), scale_tril=p(2, 3, 3).tril()),
    "Independent": lambda d, p: d.Independent(d.Normal(p(2, 3), p(3)), 1),
    "Mixture": lambda d, p: d.MixtureSameFamily(d.Categorical(p(2, 3)), d.Normal(p(2, 3), p(3))),
    "Mixture of vectors": lambda d, p: d.MixtureSameFamily(
        d.Categorical(p(3)), d.Independent(d.Gamma(p(3, 2), p(2)), 1)
    ),
    "squashed": lambda d, p: d.TransformedDistribution(
        d.Normal(p(3) - 2, 0.5), [d.TanhTransform(), d.AffineTransform(0, -p(2, 1))], False
    ),
    "on a simplex": lambda d, p: d.TransformedDistribution(
        d.Normal(p(2, 3) - 2, 1), d.StickBreakingTransform()
    ),
}
families = pytest.mark.parametrize("name", FAMILIES)


def both(name, seed=0, device="cpu"):
    parameters = Parameters(retape, seed, device), Parameters(torch, seed)
    return [(FAMILIES[name](p.framework.distributions, p), p) for p in parameters]


def values_and_gradients(result, parameters):
    fw, leaves = parameters.framework, parameters.leaves
    grads = [fw.zeros_like(x) for x in leaves]
    if result.requires_grad and result.isfinite().all():
        grads = fw.autograd.grad(result.sum(), leaves, retain_graph=True, materialize_grads=True)
    return [x.detach().cpu().numpy() for x in (result, *grads)]


def agree(compute, pairs, label):
    (ours, our_parameters), (theirs, their_parameters) = pairs
    try:
        expected = values_and_gradients(compute(torch, theirs), their_parameters)
    except NotImplementedError:
        return
    found = values_and_gradients(compute(retape, ours), our_parameters)
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, 1e-7, 1e-9, err_msg=label, strict=True)


def check_formulas(name, device):
    (ours, _), (theirs, _) = pairs = both(name, device=device)
    torch.manual_seed(0)
    draws = theirs.sample([4]).numpy()
    chances = np.random.default_rng(0).uniform(0.05, 0.95, draws.shape)
    for attribute in "batch_shape", "event_shape", "has_rsample":
        assert getattr(ours, attribute) == getattr(theirs, attribute)

    def given(fw, array):
        return fw.tensor(array, device=device if fw is retape else "cpu")

    for attribute in "mean", "mode", "variance", "stddev":
        agree(lambda fw, d, attribute=attribute: getattr(d, attribute), pairs, attribute)
    for method, *arguments in ("log_prob", draws), ("cdf", draws), ("icdf", chances), ("entropy",):

        def call(fw, d, method=method, arguments=arguments):
            return getattr(d, method)(*(given(fw, x) for x in arguments))

        agree(call, pairs, method)
    if theirs.has_enumerate_support:
        agree(lambda fw, d: d.enumerate_support(), pairs, "enumerate_support")
    larger = (4, *theirs.batch_shape)
    agree(lambda fw, d: d.expand(larger).log_prob(given(fw, draws[0])), pairs, "expand")


@families
def test_formulas_agree(name):
    check_formulas(name, "cpu")


@pytest.mark.full
@pytest.mark.parametrize("name", ["Gamma", "Mixture", "precision"])
def test_formulas_agree_on_cuda(name):
    check_formulas(name, "cuda")


@families
def test_draws_are_like_pytorchs(name):
    retape.manual_seed(0), torch.manual_seed(0)
    (ours, _), (theirs, _) = both(name)
    found, expected = ours.sample([4000]), theirs.sample([4000]).numpy()
    assert not found.requires_grad and ours.support.check(found).all() | (name == "squashed")
    assert (found.shape, found.numpy().dtype) == (expected.shape, expected.dtype)
    tests = stats.ks_2samp(
        found.numpy().reshape(4000, -1), expected.reshape(4000, -1), method="asymp"
    )
    assert tests.pvalue.min() > 1e-4
    assert ours.sample().shape == theirs.sample().shape


@pytest.mark.parametrize(
    "name", ["Normal", "Gamma", "Beta", "Dirichlet", "StudentT", "Weibull", "precision"]
)
def test_gradients_of_draws_are_those_of_the_moments(name):
    retape.manual_seed(0)
    (ours, parameters), _ = both(name)
    sampled, exact = ours.rsample([100_000]).square().mean(0), ours.variance + ours.mean.square()
    found, expected = (values_and_gradients(y, parameters) for y in (sampled, exact))
    for a, b in zip(found, expected):
        np.testing.assert_allclose(a, b, 0.03, 0.03 * abs(b).max())


def test_a_gamma_draw_keeps_its_quantile_to_second_order():
    a, step = np.array([1.01, 2.5, 400]), 1e-3
    log_quantiles = [np.log(special.gammaincinv(a + k * step, 0.3)) for k in (-1, 0, 1)]
    shape = retape.tensor(a, requires_grad=True)
    y = ops.gamma_log_quantile(shape, retape.tensor(log_quantiles[1]))
    for weights in [-0.5 / step, 0, 0.5 / step], np.array([1, -2, 1]) / step**2:
        (y,) = retape.autograd.grad(y.sum(), shape, create_graph=True)
        np.testing.assert_allclose(y.detach(), np.dot(weights, log_quantiles), 1e-5, 1e-8)


def test_extreme_parameters():
    retape.manual_seed(0)
    a = np.array([1e-3, 0.05, 0.9, 1, 7, 300, 1e5])
    x = special.gammaincinv(a, np.array([1e-9, 0.01, 0.4, 0.6, 0.99, 1 - 1e-9])[:, None])
    found = D.Gamma(retape.tensor(a), 1).cdf(retape.tensor(x)).numpy()
    np.testing.assert_allclose(found, special.gammainc(a, x), 1e-8)
    shares = D.Dirichlet(retape.full((3,), 1e-4)).sample([1000])
    assert shares.amax(1).median() > 0.999 and D.constraints.simplex.check(shares).all()
    for counts in (
        D.Poisson(retape.tensor(1e9).double()),
        D.Binomial(10**9, retape.tensor(0.25).double()),
    ):
        z = (counts.sample([4000]) - counts.mean) / counts.stddev
        assert stats.kstest(z.numpy(), "norm").pvalue > 1e-3
    certain = D.Bernoulli(logits=retape.tensor([-np.inf, np.inf]))
    assert certain.log_prob(retape.tensor([0.0, 1.0])).tolist() == [0, 0]


DIVERGENCES = """
    Normal Laplace Cauchy Gamma Beta Exponential HalfNormal Poisson Dirichlet Bernoulli-probs
    Categorical-logits OneHotCategorical-probs LogNormal Uniform precision scale_tril Independent
""".split()  # noqa: SIM905
TO_NORMAL = [(name, "Normal") for name in ("Uniform", "Laplace", "Exponential", "Gamma", "Beta")]


@pytest.mark.parametrize("names", [*zip(DIVERGENCES, DIVERGENCES), *TO_NORMAL], ids="-".join)
def test_divergences_agree(names):
    others = {p.framework: d for d, p in both(names[1], seed=1)}
    compute = lambda fw, d: fw.distributions.kl_divergence(d, others[fw])  # noqa: E731
    assert compute(torch, both(names[0])[1][0]) is not None
    agree(compute, both(names[0]), "kl_divergence")


TRANSFORMS = {
    "exp": lambda d: d.ExpTransform(),
    "sigmoid": lambda d: d.SigmoidTransform(),
    "softplus": lambda d: d.SoftplusTransform(cache_size=1),
    "inverse": lambda d: d.ComposeTransform([d.ExpTransform(), d.PowerTransform(-2.0).inv]),
    "affine": lambda d: d.AffineTransform(1.0, -2.0, event_dim=1),
    "reshape": lambda d: d.ComposeTransform([d.TanhTransform(), d.ReshapeTransform([2, 3], [6])]),
    "independent": lambda d: d.IndependentTransform(d.SigmoidTransform(), 2),
    "interval": lambda d: d.biject_to(d.constraints.interval(-1.0, 4.0)),
    "bounded": lambda d: d.biject_to(d.constraints.independent(d.constraints.less_than(2.0), 1)),
    "simplex": lambda d: d.biject_to(d.constraints.simplex),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_agree(name):
    def results(fw):
        transform, x = TRANSFORMS[name](fw.distributions), Parameters(fw)(4, 2, 3, low=-2, high=2)
        y = transform(x)
        assert transform.forward_shape(x.shape) == y.shape
        assert transform.inverse_shape(y.shape) == x.shape
        jacobians = transform.log_abs_det_jacobian(x, y), transform.inv.log_abs_det_jacobian(y, x)
        return y, transform.inv(y.clone()), transform.codomain.check(y), *jacobians

    for ours, theirs in zip(results(retape), results(torch)):
        np.testing.assert_allclose(
            ours.numpy(force=True), theirs.detach().numpy(), 1e-6, strict=True
        )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: D.Normal(0, -1), ValueError, "parameter scale .* greater_than"),
        (lambda: D.Uniform(2, 1), ValueError, "parameter low"),
        (lambda: D.Beta(1, 1).log_prob(retape.tensor(2.0)), ValueError, "the value"),
        (lambda: D.Normal(0, 1).log_prob(0.5), ValueError, "retape.tensor"),
        (lambda: D.Dirichlet(retape.ones(3)).log_prob(retape.ones(2)), ValueError, "event shape"),
        (lambda: D.Bernoulli(), ValueError, "either probs or logits"),
        (lambda: D.MultivariateNormal(retape.ones(2), -retape.eye(2)), ValueError, "definite"),
        (lambda: D.Independent(D.Normal(0, 1), 1), ValueError, "cannot take 1"),
        (lambda: D.Poisson(1).rsample(), NotImplementedError, "Poisson has no rsample"),
        (lambda: D.kl_divergence(D.Gumbel(0, 1), D.Beta(1, 1)), NotImplementedError, "register_kl"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_checks_can_be_switched_off_and_survive_hot_loops(counts):
    assert D.Normal(0, -1, validate_args=False).scale == -1
    counts(MISSES_TO_LEARN=0, RUNS_TO_COMPILE=2)
    with pytest.raises(ValueError, match="scale"):
        for scale in retape.linspace(1, -0.01, 12):
            D.Normal(0, scale * 2).rsample().item()


def test_under_vmap_and_grad():
    x, scales = retape.linspace(-1, 1, 4), retape.linspace(1, 2, 4)
    score = retape.func.grad(lambda x, scale: D.Normal(1, scale).log_prob(x))
    assert retape.vmap(score)(x, scales).allclose((1 - x) / scales**2)
    draws = retape.vmap(lambda a: D.Gamma(a, 1).sample(), randomness="different")(x * 0 + 2)
    assert len(set(draws.tolist())) == 4


def test_copies():
    original = D.Independent(D.Categorical(retape.tensor([[1.0, 3.0]])), 1)
    for twin in copy.deepcopy(original), pickle.loads(pickle.dumps(original)):
        assert twin.log_prob(retape.tensor([1])).exp().item() == pytest.approx(0.75)
