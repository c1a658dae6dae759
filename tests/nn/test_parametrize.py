"""Parametrizations, weight norm, spectral norm and backward hooks follow PyTorch's."""

import copy
import operator
import pickle

import numpy as np
import pytest
import torch

import retape
from retape import nn
from retape.nn.utils import parametrize

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")


@pytest.mark.parametrize("home", ["", "parametrizations."])
@pytest.mark.parametrize(
    ("norm", "layer", "options"),
    [
        ("weight_norm", "Conv1d", {}),
        ("spectral_norm", "Conv1d", {}),
        pytest.param("weight_norm", "Conv1d", {"dim": None}, marks=pytest.mark.full),
        pytest.param("weight_norm", "Conv1d", {"name": "bias"}, marks=pytest.mark.full),
        pytest.param(
            "spectral_norm", "ConvTranspose1d", {"n_power_iterations": 2}, marks=pytest.mark.full
        ),
    ],
    ids=str,
)
def test_norms_train_and_come_off(home, norm, layer, options):
    torch.manual_seed(0)
    apply = operator.attrgetter(f"nn.utils.{home}{norm}")
    theirs, ours = (
        apply(fw)(getattr(fw.nn, layer)(2, 3, 2).double(), **options) for fw in (torch, retape)
    )
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({key: retape.tensor(x.numpy()) for key, x in theirs.state_dict().items()})

    def results(fw, module):
        x, name = fw.arange(8.0).double().view(2, 4).sin(), options.get("name", "weight")
        optimizer = fw.optim.SGD(module.parameters(), 0.1)
        for _ in range(2):  # with two calls before one backward, as a discriminator has
            optimizer.zero_grad()
            (module(x).square().sum() - module(-x).sum()).backward()
            optimizer.step()
        before = module.eval()(x)
        remove = (
            fw.nn.utils.parametrize.remove_parametrizations
            if home
            else getattr(fw.nn.utils, f"remove_{norm}")
        )
        assert type(remove(module, name)).__name__ == layer
        assert sorted(module.state_dict()) == ["bias", "weight"]
        return before.detach().numpy(), module(x).detach().numpy()

    np.testing.assert_allclose(results(retape, ours), results(torch, theirs), 1e-9)


def test_the_parametrization_loads_what_the_hook_saved():
    old, new = (
        nn.utils.weight_norm(nn.Linear(2, 2)),
        nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)),
    )
    new.load_state_dict(pickle.loads(pickle.dumps(old)).state_dict())
    assert new.weight.tolist() == old.weight.tolist()


class Doubled(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return 2 * x

    def right_inverse(self, x):
        return x / 2


def test_a_parametrized_tensor_is_assigned_cached_copied_and_restored():
    layer = nn.Linear(1, 1)
    weight, value = layer.weight, layer.weight.item()
    parametrize.register_parametrization(layer, "weight", doubled := Doubled())
    assert layer.parametrizations.weight.original is weight and layer.weight.item() == value
    parametrize.register_parametrization(layer, "weight", Doubled())
    layer.weight, twin = retape.full((1, 1), 8.0), copy.deepcopy(layer)
    calls = doubled.calls
    with parametrize.cached():
        assert layer.weight is layer.weight and doubled.calls == calls + 1
    parametrize.remove_parametrizations(layer, "weight", leave_parametrized=False)
    assert type(layer) is nn.Linear and layer.weight is weight and weight.item() == 2
    assert twin.weight.item() == 2 * value
    with pytest.raises(RuntimeError, match="save its state_dict"):
        pickle.dumps(twin)


def test_a_refused_parametrization_changes_nothing():
    layer = nn.Linear(2, 2)
    before = layer.weight.tolist()
    with pytest.raises(ValueError, match=r"Flatten changes the shape .* unsafe=True"):
        parametrize.register_parametrization(layer, "weight", nn.Flatten(0))
    assert type(layer) is nn.Linear and layer.weight.tolist() == before


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("needs_grad", [True, False])
def test_backward_hooks_see_and_replace_gradients(needs_grad):
    def run(fw):
        class Pair(fw.nn.Module):
            def forward(self, x, factor, y):
                return x * self.weight * factor, "text", y * self.weight

        def listed(grads):
            return [None if x is None else x.tolist() for x in grads]

        def after(module, grad_input, grad_output):
            seen.extend(map(listed, (grad_input, grad_output)))
            return (grad_input[0] + 1, None, None) if needs_grad else None

        module, seen, x = Pair(), [], fw.tensor([1.0, 2.0], requires_grad=needs_grad)
        module.weight = fw.nn.Parameter(fw.tensor(3.0))
        module.register_full_backward_pre_hook(lambda _, grads: (10 * grads[0], *grads[1:]))
        with module.register_full_backward_hook(after):
            first, _, second = module(x, 2, fw.ones(2))
        (first.sum() + 5 * second.sum()).backward()
        return seen, listed([x.grad, module.weight.grad])

    assert run(retape) == run(torch)


def test_a_hooked_output_cannot_be_changed_in_place():
    layer = nn.Linear(2, 2)
    layer.register_full_backward_hook(lambda *arguments: None)
    with pytest.raises(RuntimeError, match="modified in-place"):  # as in PyTorch
        layer(retape.ones(2)).relu_()
