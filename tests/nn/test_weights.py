"""Initialisers and gradient clipping, against PyTorch's."""

import math

import numpy as np
import pytest
import torch

import retape
from nn.arrays import close, host, normal
from retape import nn


@pytest.mark.parametrize(
    "draw",
    [
        lambda nn, x: nn.Linear(300, 4000).bias,
        lambda nn, x: nn.Conv2d(40, 100, 3, groups=2).weight,
        lambda nn, x: nn.ConvTranspose1d(20, 4000, 3, groups=2).bias,
        lambda nn, x: nn.MultiheadAttention(64, 2).in_proj_weight,
        lambda nn, x: nn.MultiheadAttention(64, 2, kdim=200).k_proj_weight,
        lambda nn, x: nn.MultiheadAttention(128, 2).out_proj.weight,
        lambda nn, x: nn.Embedding(100, 200).weight,
        lambda nn, x: nn.init.xavier_uniform_(x, nn.init.calculate_gain("tanh")),
        lambda nn, x: nn.init.xavier_normal_(x),
        lambda nn, x: nn.init.kaiming_uniform_(x, a=0.5),
        lambda nn, x: nn.init.kaiming_normal_(x, mode="fan_out", nonlinearity="relu"),
        lambda nn, x: nn.init.uniform_(x, 1, 3),
        lambda nn, x: nn.init.normal_(x, 2, 3),
        *(
            pytest.param(draw, marks=pytest.mark.full)
            for draw in (
                lambda nn, x: nn.init.trunc_normal_(x, std=0.02),
                lambda nn, x: nn.init.trunc_normal_(x, 1, 2, 4, 9),
                lambda nn, x: nn.init.orthogonal_(x, 3),
                lambda nn, x: x.data.random_(3, 900),
            )
        ),
    ],
)
def test_initial_values_have_torchs_distribution(draw):
    def quantiles(fw):
        fw.manual_seed(0)
        values = host(draw(fw.nn, fw.nn.Parameter(fw.empty(100, 40, 5))))
        return np.quantile(values, [0.02, 0.25, 0.5, 0.75, 0.98])

    found, expected = quantiles(retape), quantiles(torch)
    np.testing.assert_allclose(found, expected, atol=0.03 * np.ptp(expected))


@pytest.mark.full
@pytest.mark.parametrize("shape", [(3, 5), (6, 2, 2), (4, 4)])
def test_structured_initialisers(shape):
    matrix = host(nn.init.orthogonal_(retape.empty(shape), 2).flatten(1))
    np.testing.assert_allclose(np.linalg.svd(matrix)[1], 2, 1e-6)
    close(*(fw.nn.init.eye_(fw.ones(shape[:2])) for fw in (retape, torch)))
    close(*(fw.nn.init.dirac_(fw.ones(4, *shape), 2) for fw in (retape, torch)))


@pytest.mark.parametrize(
    ("clip", "arguments"),
    [
        ("clip_grad_norm_", (1.0,)),
        ("clip_grad_norm_", (100.0, 1)),
        ("clip_grad_norm_", (0.5, math.inf)),
        ("clip_grad_value_", (0.3,)),
    ],
)
def test_clipping_follows_torch(clip, arguments):
    def results(fw):
        *used, unused = (fw.nn.Parameter(fw.tensor(normal(n, 2))) for n in (3, 1, 2))
        sum(x.square().sum() for x in used).backward()
        total = getattr(fw.nn.utils, clip)(iter([*used, unused]), *arguments)
        return [x.grad for x in used] + ([] if total is None else [total])

    for found, expected in zip(results(retape), results(torch), strict=True):
        close(found, expected)


def test_clipping_reports_an_infinite_norm_on_request():
    weight = nn.Parameter(retape.ones(1))
    assert nn.utils.clip_grad_norm_(weight, 1).item() == 0
    weight.grad = retape.tensor([math.inf])
    with pytest.raises(RuntimeError, match="non-finite"):
        nn.utils.clip_grad_norm_(weight, 1, error_if_nonfinite=True)
