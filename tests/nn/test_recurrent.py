"""Recurrent layers follow PyTorch's."""

import numpy as np
import pytest
import torch

import retape

DEEP = {"num_layers": 2, "bidirectional": True, "batch_first": True}


@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("LSTM", {**DEEP, "proj_size": 2}, (2, 5, 3)),
        ("LSTM", {}, (3, 2, 3)),
        *(
            pytest.param(*case, marks=pytest.mark.full)
            for case in [
                ("LSTM", {"bias": False}, (5, 3)),
                ("LSTM", DEEP, (2, 70, 3)),  # in two stretches
                ("GRU", DEEP, (2, 5, 3)),
                ("GRU", DEEP, (5, 3)),
                ("RNN", {"nonlinearity": "relu"}, (5, 2, 3)),
                ("RNN", DEEP, (2, 5, 3)),
            ]
        ),
    ],
    ids=str,
)
def test_outputs_states_and_gradients(name, options, shape):
    torch.manual_seed(0)
    theirs, ours = (getattr(fw.nn, name)(3, 4, **options).double() for fw in (torch, retape))
    assert repr(ours) == repr(theirs) and list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({key: retape.tensor(x.numpy()) for key, x in theirs.state_dict().items()})

    def results(fw, layer):
        x = fw.tensor(np.random.default_rng(0).normal(size=shape), requires_grad=True)
        outputs, state = layer(x, layer(x * 2)[1])
        leaves, states = [x, *layer.parameters()], state if name == "LSTM" else [state]
        loss = outputs.square().sum() + states[-1].sin().sum()
        grads = fw.autograd.grad(loss, leaves, retain_graph=True)
        (slope,) = fw.autograd.grad(loss, x, create_graph=True)
        return [outputs, *states, *grads, *fw.autograd.grad(slope.square().sum(), leaves)]

    for found, expected in zip(results(retape, ours), results(torch, theirs), strict=True):
        np.testing.assert_allclose(
            found.detach(), expected.detach().numpy(), 1e-9, 1e-12, strict=True
        )


def test_wrong_shapes_are_refused():
    layer = retape.nn.GRU(3, 4)
    with pytest.raises(
        RuntimeError, match=r"GRU: .* 3 features .*\[\[1, 2, 4\]\].*\[\[1, 1, 4\]\]"
    ):
        layer(retape.zeros(5, 2, 3), retape.zeros(1, 1, 4))
    with pytest.raises(ValueError, match="2-d or 3-d"):
        layer(retape.zeros(3))
    with pytest.raises(ValueError, match="proj_size=2"):
        retape.nn.GRU(3, 4, proj_size=2)


def test_a_weight_of_the_wrong_shape_is_refused():
    layer = retape.nn.GRU(3, 4)
    layer.weight_hh_l0 = retape.nn.Parameter(retape.ones(12, 5))
    with pytest.raises(RuntimeError, match=r"weight_hh 4 columns; got .*\[12, 5\]"):
        layer(retape.ones(2, 1, 3))


@pytest.mark.full
def test_vmap_gives_each_example_its_own_gradient():
    layer, x = retape.nn.LSTM(3, 4).double(), retape.randn(2, 5, 3, dtype=retape.float64)

    def loss(weights, x):
        return retape.func.functional_call(layer, weights, x)[0].square().sum()

    slope, weights = retape.func.grad(loss), dict(layer.named_parameters())
    found = retape.vmap(slope, (None, 0))(weights, x)
    for at, example in enumerate(x):
        retape.testing.assert_close({k: y[at] for k, y in found.items()}, slope(weights, example))
