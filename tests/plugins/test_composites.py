"""Composed functions on the inputs that PyTorch tests itself with, and their layers."""

import pickle
import re

import numpy as np
import pytest
import torch

import retape
from tests.api.test_opinfo import (
    _NUMBER_FOR_TENSOR,
    disagreement,
    find,
    is_in_scope,
    outcome,
    records,
    samples_of,
)

FUNCTIONS = """
    addmv addr aminmax argwhere bincount bitwise_left_shift bitwise_right_shift count_nonzero cummax
    cummin deg2rad fliplr flipud fmax fmin heaviside histc index_fill isin isneginf isposinf
    kthvalue masked_scatter nanmean nanmedian nanquantile nansum quantile rad2deg ravel rot90 rsub
    select_scatter signbit slice_scatter split_with_sizes std_mean take tensor_split true_divide
    unravel_index
"""
FUNCTIONAL = """
    bilinear celu channel_shuffle cosine_embedding_loss gaussian_nll_loss glu
    hardshrink hardswish local_response_norm margin_ranking_loss max_unpool1d
    max_unpool2d mish pairwise_distance pixel_shuffle pixel_unshuffle poisson_nll_loss prelu softmin
    embedding_bag hardsigmoid selu softshrink softsign tanhshrink threshold triplet_margin_loss
    unfold
"""
NAMES = FUNCTIONS.split() + [f"nn.functional.{name}" for name in FUNCTIONAL.split()]
DIFFERENCES = {"kthvalue": "among ties", "nanmedian": "among ties"} | {
    "addr": "got bool and bool",
    # PyTorch's slope is 1/6 in float32, so only six digits agree.
    "nn.functional.hardsigmoid": r"1 differs: \[?(?P<digits>0\.\d{6}).*not \[?(?P=digits)",
    "nn.functional.local_response_norm": "got int64",  # as in PyTorch on CUDA
}

FIRST_ORDER_ONLY = "nn.functional.embedding_bag", "nn.functional.hardsigmoid"  # in PyTorch


@pytest.mark.full
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NAMES)
def test_samples_and_errors_agree(name):
    torch.manual_seed(0)
    samples = [s for r in records() if r.name == name for s in samples_of(r) if is_in_scope(s)]
    samples = samples[:: len(samples) // 100 + 1]
    assert any(isinstance(outcome(retape, name, sample), list) for sample in samples)
    deliberate = "|".join([_NUMBER_FOR_TENSOR, *filter(None, [DIFFERENCES.get(name)])])
    orders = 1 if name in FIRST_ORDER_ONLY else 2
    found = {
        problem: sample.summary()
        for sample in samples
        if (problem := disagreement(name, sample, orders)) and not re.search(deliberate, problem)
    }
    assert not found, "\n".join([f"{p}\n    for {sample}" for p, sample in found.items()][:4])


@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_a_name_exists_wherever_pytorch_has_it(name):
    paths = name, f"{name}_", f"Tensor.{name}", f"Tensor.{name}_"
    assert [path for path in paths if find(torch, path) and not find(retape, path)] == []


LAYERS = {
    "CELU": lambda nn, x: nn.CELU(0.5, inplace=True)(x.clone()),
    "Fold": lambda nn, x: nn.Fold((4, 6), 2, 2, 1, (1, 2))(nn.Unfold(2, 2, 1, (1, 2))(x)),
    "MaxUnpool2d": lambda nn, x: nn.MaxUnpool2d(2)(
        *nn.MaxPool2d(2, return_indices=True)(x), output_size=(5, 6)
    ),
    "Hardsigmoid": lambda nn, x: nn.Hardsigmoid()(x * 2),
    "PReLU": lambda nn, x: nn.PReLU(3, 0.1)(x),
    "Softmin": lambda nn, x: nn.Softmin(dim=1)(x),
    "TripletMarginLoss": lambda nn, x: nn.TripletMarginLoss(2, reduction="sum")(*x[0]),
    "Bilinear": lambda nn, x: filled(nn.Bilinear(6, 6, 2))(x[0], x[1]),
    "EmbeddingBag": lambda nn, x: filled(nn.EmbeddingBag(4, 3))(x[0, 0].abs().long()),
}


def filled(layer):
    for weight in layer.parameters():
        weight.data = weight.new_tensor(np.random.default_rng(0).normal(size=tuple(weight.shape)))
    return layer


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    array = np.random.default_rng(0).normal(size=(2, 3, 4, 6)).astype("float32")
    ours, theirs = (LAYERS[name](x.nn, x.tensor(array)).detach() for x in (retape, torch))
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


def test_a_layer_keeps_its_options():
    layer = pickle.loads(pickle.dumps(retape.nn.Threshold(1, value=2)))
    assert repr(layer) == "Threshold(threshold=1, value=2, inplace=False)"
    with pytest.raises(TypeError, match=r"Threshold: missing .*'value'"):
        retape.nn.Threshold(1)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_and_their_gradients(mode):
    def results(fw):
        table = fw.tensor(np.random.default_rng(0).normal(size=(6, 3)), requires_grad=True)
        indices, offsets = fw.tensor([1, 5, 2, 0, 4, 0, 3]), fw.tensor([0, 3, 3, 6, 7])
        options = {"mode": mode, "include_last_offset": True, "padding_idx": 0}
        bags = fw.nn.functional.embedding_bag(indices, table, offsets, **options)
        return bags.detach(), *fw.autograd.grad(bags.square().sum(), table)

    for ours, theirs in zip(results(retape), results(torch)):
        np.testing.assert_allclose(ours, theirs)


def test_shapes_broadcast_as_in_pytorch():
    shapes = (2, 1, 1), (3, 1), 4, ()
    assert retape.broadcast_shapes(*shapes) == tuple(torch.broadcast_shapes(*shapes))
