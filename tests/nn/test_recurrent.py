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
        *(
            pytest.param(*case, marks=pytest.mark.full)
            for case in [
                ("LSTM", {"bias": False}, (5, 3)),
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
        grads = fw.autograd.grad(outputs.square().sum(), [x, *layer.parameters()])
        return [outputs, *(state if name == "LSTM" else [state]), *grads]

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
