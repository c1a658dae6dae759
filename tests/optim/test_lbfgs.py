"""L-BFGS evaluates the points that PyTorch's does."""

import copy
import inspect
import math

import numpy as np
import pytest
import torch

import retape

WOLFE = {"line_search_fn": "strong_wolfe"}
SEARCHES = pytest.mark.parametrize("search", [{"lr": 0.5}, WOLFE], ids=["fixed", "wolfe"])


def valley(x):
    return (10 * (x[1:] - x[:-1] * x[:-1]).square() + (1 - x[:-1]).square()).sum()


def ripples(x):
    return ((3 * x).sin() + 0.1 * x * x).sum()


def bowl(x):
    return (x * x + x * x * x * x).sum()


class Problem:
    """A loss of a matrix and a scalar, beside a parameter that gets no gradient."""

    def __init__(self, fw, loss=valley, device="cpu", seed=0, dtype="float64", **options):
        rng = np.random.default_rng(seed)
        values = [rng.normal(size=shape).astype(dtype) for shape in ((2, 3), (), (2,))]
        self.weights = [fw.tensor(x, device=device, requires_grad=True) for x in values]
        self.optimizer = fw.optim.LBFGS(self.weights, **options)
        self.fw, self.loss = fw, loss

    def closure(self):
        self.optimizer.zero_grad()
        loss = self.loss(self.fw.cat([x.reshape(-1) for x in self.weights[:2]]))
        loss.backward()
        return loss

    def position(self):
        return np.concatenate([x.detach().cpu().numpy().ravel() for x in self.weights])

    def run(self, steps, closure=None):
        """Every point that is evaluated, and where each step ends."""
        path = []

        def recorded():
            path.append(self.position())
            return (closure or self.closure)()

        for _ in range(steps):
            self.optimizer.step(recorded)
            path.append(self.position())
        return np.array(path)

    def counts(self):
        return [self.optimizer.state[self.weights[0]][key] for key in ("n_iter", "func_evals")]


def assert_follows_torch(steps, device="cpu", **options):
    found, expected = Problem(retape, device=device, **options), Problem(torch, **options)
    np.testing.assert_allclose(found.run(steps), expected.run(steps), rtol=1e-7, atol=1e-8)
    assert found.counts() == expected.counts()


def test_arguments_and_defaults_are_torchs():
    def arguments(fw):
        return [(x.name, x.default) for x in inspect.signature(fw.optim.LBFGS).parameters.values()]

    assert arguments(retape) == arguments(torch)
    found, expected = (Problem(fw).optimizer.state_dict() for fw in (retape, torch))
    assert found == expected


@SEARCHES
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"history_size": 1},
        {"history_size": 5},
        {"max_iter": 1},
        {"max_iter": 0},
        {"max_eval": 3},
        {"tolerance_grad": 0.5},
        {"tolerance_change": 0.01},
        {"loss": bowl},
    ],
    ids=lambda options: ",".join(options),
)
def test_iterates_follow_torch(search, options):
    assert_follows_torch(2, **search, **options)


@pytest.mark.parametrize("lr", [0.001, 0.1, 3, 100])
@pytest.mark.parametrize("loss", [valley, ripples])
def test_searches_from_poor_first_lengths_follow_torch(loss, lr):
    for seed in range(10):
        assert_follows_torch(2, loss=loss, seed=seed, lr=lr, max_iter=3, max_eval=3 + seed, **WOLFE)


@pytest.mark.full
@SEARCHES
def test_iterates_follow_torch_on_cuda(search):
    assert_follows_torch(2, "cuda", max_iter=4, history_size=3, **search)


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-3), ("float64", 1e-4)])
def test_it_finds_the_minimum_and_returns_the_first_loss(dtype, error):
    problem = Problem(retape, dtype=dtype, max_iter=200, **WOLFE)
    first = problem.closure().item()
    with retape.no_grad():
        assert problem.optimizer.step(problem.closure).item() == first
    np.testing.assert_allclose(problem.position()[:7], 1, atol=error)


def test_a_parameters_strides_do_not_matter():
    problem = Problem(retape, **WOLFE)
    problem.weights[0].data = problem.weights[0].detach().t().contiguous().t()
    np.testing.assert_allclose(problem.run(1), Problem(retape, **WOLFE).run(1), rtol=1e-12)


def test_what_the_closure_writes_to_a_parameter_is_kept():
    def path(fw):
        problem = Problem(fw, lr=0.5, max_iter=6)

        def clamping():
            problem.weights[0].detach().clamp_(-0.3, 0.3)
            return problem.closure().item()

        return problem.run(2, clamping)

    np.testing.assert_allclose(path(retape), path(torch), rtol=1e-7)


@pytest.mark.parametrize("beyond", [math.nan, math.inf])
def test_the_search_backs_away_from_where_the_loss_is_undefined(beyond):
    problem = Problem(retape, bowl, lr=100, max_iter=50, max_eval=500, **WOLFE)
    path = problem.run(1, lambda: problem.closure() if max(abs(problem.position())) < 2 else beyond)
    assert np.abs(path).max() > 2
    np.testing.assert_allclose(path[-1, :7], 0, atol=1e-3)


def test_an_interrupted_search_leaves_the_last_iterate():
    problem = Problem(retape, lr=100, **WOLFE)
    start = problem.position()

    def interrupted():
        if (problem.position() != start).any():
            raise KeyboardInterrupt
        return problem.closure()

    with pytest.raises(KeyboardInterrupt):
        problem.optimizer.step(interrupted)
    np.testing.assert_array_equal(problem.position(), start)


@SEARCHES
def test_a_loaded_state_continues_exactly(search):
    problem, resumed = Problem(retape, max_iter=6, history_size=4, **search), Problem(retape)
    problem.run(2)
    resumed.optimizer.load_state_dict(problem.optimizer.state_dict())
    for twin, weight in zip(resumed.weights, problem.weights):
        twin.data = copy.deepcopy(weight.detach())
    np.testing.assert_array_equal(resumed.run(2), problem.run(2))


def test_torchs_state_can_be_loaded():
    def converted(value):
        if isinstance(value, list):
            return list(map(converted, value))
        return retape.tensor(value.detach().numpy()) if torch.is_tensor(value) else value

    problem, resumed = Problem(torch, max_iter=6, history_size=4, **WOLFE), Problem(retape)
    problem.run(2)
    saved = problem.optimizer.state_dict()
    state = {key: converted(value) for key, value in saved["state"][0].items()}
    resumed.optimizer.load_state_dict(saved | {"state": {0: state}})
    for twin, weight in zip(resumed.weights, problem.weights):
        twin.data = converted(weight)
    np.testing.assert_allclose(resumed.run(1), problem.run(1), rtol=1e-7)


@pytest.mark.parametrize("pure", [False, True])
def test_a_compiled_closure_has_one_graph(pure):
    problem = Problem(retape, **WOLFE)
    found = problem.run(2, closure := retape.compile(problem.closure, pure=pure))
    np.testing.assert_allclose(found, Problem(torch, **WOLFE).run(2), rtol=1e-7, atol=1e-8)
    assert len(retape.compiler.graphs(closure)) == 1


def test_the_whole_step_may_be_compiled_but_is_not_pure():
    problem = Problem(retape, **WOLFE)
    found = retape.compile(problem.run)(2)
    np.testing.assert_allclose(found, Problem(torch, **WOLFE).run(2), rtol=1e-7, atol=1e-8)
    with pytest.raises(RuntimeError, match=r"reads a tensor's value.*leave out pure=True"):
        retape.compile(Problem(retape).run, pure=True)(1)


def test_bad_arguments_are_refused():
    for option in ({"lr": -1}, {"history_size": 0}):
        with pytest.raises(ValueError, match=f"LBFGS: invalid {next(iter(option))}"):
            Problem(retape, **option)
    with pytest.raises(ValueError, match="second parameter group"):
        retape.optim.LBFGS([{"params": [x]} for x in Problem(retape).weights])
    with pytest.raises(RuntimeError, match="'armijo'; use 'strong_wolfe'"):
        Problem(retape, line_search_fn="armijo").run(1)
    with pytest.raises(TypeError, match="must return the loss"):
        Problem(retape).optimizer.step(lambda: None)
