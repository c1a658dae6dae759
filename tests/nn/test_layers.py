"""Layers and losses, against PyTorch's."""

import numpy as np
import pytest
import torch

import retape
from nn.arrays import close, host, normal
from retape import nn


def layer(name, shape, *args, **kwargs):
    return pytest.param(name, shape, args, kwargs, id=f"{name}{args}{kwargs or ''}")


LAYERS = [
    layer("Linear", (2, 3, 4), 4, 5),
    layer("Conv1d", (2, 4, 9), 4, 6, 3, stride=2, groups=2, bias=False),
    layer("Conv2d", (2, 2, 6, 5), 2, 3, (3, 2), padding=1, dilation=2),
    layer("Conv3d", (1, 2, 4, 4, 4), 2, 3, 3, padding="same"),
    layer("BatchNorm1d", (5, 3), 3, affine=False),
    layer("BatchNorm3d", (2, 3, 2, 2, 2), 3, eps=0.1, bias=False),
    layer("LayerNorm", (2, 3, 4), (3, 4)),
    layer("Flatten", (2, 3, 4)),
    layer("Unflatten", (2, 6), 1, (2, 3)),
    *(layer(name, (2, 3)) for name in ("Identity", "ReLU", "Tanh", "Sigmoid")),
    layer("LeakyReLU", (2, 3), 0.2, inplace=True),
    layer("Softmax", (2, 3), 0),
    layer("LogSoftmax", (2, 3), dim=1),
    layer("Dropout", (2, 3), 0.0),
    *(
        layer(f"{kind}Pool{rank}d", (2, 2, *[6] * rank), *args, **kwargs)
        for rank in (1, 2, 3)
        for kind, args, kwargs in [
            ("Max", (3, 2, 1), {"ceil_mode": True}),
            ("Avg", (3,), {"padding": 1, "count_include_pad": False}),
            ("AdaptiveMax", (4,), {}),
            ("AdaptiveAvg", (4,), {}),
        ]
    ),
    layer("GELU", (2, 3)),
    layer("GroupNorm", (2, 4, 3), 2, 4),
    layer("ConvTranspose2d", (2, 4, 3, 3), 4, 6, 3, 2, 1, (1, 0), groups=2),
    layer("Upsample", (1, 2, 3, 3), scale_factor=2),
    layer("ZeroPad2d", (2, 3, 3), (1, 0, 2, 1)),
]
SLOW_LAYERS = [
    *(layer(name, (2, 3)) for name in ("SiLU", "ReLU6", "LogSigmoid")),
    layer("GELU", (2, 3), "tanh"),
    layer("ELU", (2, 3), 0.5, inplace=True),
    layer("Hardtanh", (2, 3), -0.1, 0.5, inplace=True),
    layer("Softplus", (2, 3), 2.0, 1.0),
    layer("RMSNorm", (2, 3, 4), 4),
    layer("InstanceNorm1d", (3, 4), 3),
    layer("InstanceNorm2d", (2, 3, 2, 4), 3, affine=True, track_running_stats=True),
    layer("InstanceNorm3d", (3, 2, 2, 2), 3, affine=True, bias=False),
    layer("ConvTranspose1d", (2, 5), 2, 3, 2, dilation=2, bias=False),
    layer("ConvTranspose3d", (1, 2, 2, 2, 2), 2, 1, 2, stride=2),
    layer("Conv1d", (2, 7), 2, 3, 3, padding=2, padding_mode="circular"),
    layer("Conv2d", (1, 2, 5, 6), 2, 3, 3, padding=(1, 2), padding_mode="reflect"),
    layer("Conv2d", (1, 2, 5, 6), 2, 3, (2, 3), padding="same", padding_mode="replicate"),
    layer("Upsample", (1, 2, 3, 3), (4, 5), mode="bilinear", align_corners=True),
    *(
        layer(f"{kind}Pad{rank}d", (2, 2, *[3] * rank), 2, *[0.5] * (kind == "Constant"))
        for rank in (1, 2, 3)
        for kind in ("Zero", "Constant", "Reflection", "Replication", "Circular")
    ),
]
LAYERS += [pytest.param(*x.values, id=x.id, marks=pytest.mark.full) for x in SLOW_LAYERS]


@pytest.mark.parametrize(("name", "shape", "args", "kwargs"), LAYERS)
def test_layer_follows_torch(name, shape, args, kwargs):
    ours, theirs = (getattr(fw.nn, name)(*args, **kwargs).double() for fw in (retape, torch))
    assert repr(ours) == repr(theirs)
    ours.load_state_dict({key: retape.tensor(host(x)) for key, x in theirs.state_dict().items()})

    def results(fw, module):
        x = fw.tensor(normal(*shape), requires_grad=True)
        y = module(x.clone())
        return y, *fw.autograd.grad(y.sin().sum(), [x, *module.parameters()])

    for found, expected in zip(results(retape, ours), results(torch, theirs), strict=True):
        close(found, expected)


@pytest.mark.parametrize(
    ("build", "match"),
    [
        (lambda: nn.Conv2d(3, 4, 1, groups=2), "groups=2"),
        (lambda: nn.Conv2d(1, 1, 3, stride=2, padding="same"), "stride of 1"),
        (lambda: nn.Conv2d(1, 1, 3, padding="full"), "padding='full'"),
        (lambda: nn.Conv2d(1, 1, 3, padding_mode="wrap"), "padding_mode='wrap'"),
        (lambda: nn.ConvTranspose1d(1, 1, 3, padding_mode="reflect"), "padding_mode='reflect'"),
        (lambda: nn.ConvTranspose1d(1, 1, 3, 2)(retape.ones(1, 2), [7]), r"from \[5\] to \[6\]"),
        (lambda: nn.GroupNorm(2, 3), "num_groups=2"),
        (lambda: nn.InstanceNorm1d(3, affine=True)(retape.ones(2, 4)), "has 2 channels"),
        (lambda: nn.Dropout(1.5), "1.5"),
        (lambda: nn.BatchNorm2d(3)(retape.ones(3, 4, 4)), r"4D input.*\[3, 4, 4\]"),
        (lambda: nn.init.kaiming_normal_(retape.empty(3)), "at least 2 dimensions"),
        (lambda: nn.init.kaiming_normal_(retape.empty(3, 3), mode="fan"), "mode='fan'"),
        (lambda: nn.init.calculate_gain("swish"), "'swish'"),
    ],
)
def test_bad_settings_are_refused(build, match):
    with pytest.raises(ValueError, match=match):
        build()


@pytest.mark.parametrize("size", [(5, 6), (1, 1, 6, 5)])
def test_a_transposed_convolution_reaches_the_size_asked_for(size):
    layer = nn.ConvTranspose2d(1, 1, 3, stride=2)
    assert layer(retape.ones(1, 1, 2, 2), output_size=size).shape[2:] == size[-2:]


def test_dropout_acts_only_in_training():
    dropout, ones = nn.Dropout(0.75), retape.ones(1000)
    assert set(dropout(ones).tolist()) == {0, 4}
    assert set(dropout.eval()(ones).tolist()) == {1}


@pytest.mark.full
@pytest.mark.parametrize(("rank", "ndim"), [(1, 2), (1, 3), (2, 3), (2, 4), (3, 4), (3, 5)])
@pytest.mark.filterwarnings("ignore:dropout2d")
def test_channel_dropout_varies_along_torchs_dimensions(rank, ndim):
    def varying(fw):
        fw.manual_seed(0)
        y = host(getattr(fw.nn, f"Dropout{rank}d")(0.75)(fw.ones([12] * ndim)))
        return set(y.flat), [bool(np.ptp(y, axis).any()) for axis in range(ndim)]

    assert varying(retape) == varying(torch)


@pytest.mark.full
def test_a_pretrained_embedding_with_every_option_follows_torch(device):
    def results(fw, device):
        table = fw.tensor(normal(4, 3), device=device)
        layer = fw.nn.Embedding.from_pretrained(table, False, 1, 1.0, scale_grad_by_freq=True)
        rows = layer(fw.tensor([[0, 2, 2], [1, 2, 0]], device=device))
        return repr(layer), rows, table, *fw.autograd.grad(rows.sin().sum(), layer.weight)

    (text, *ours), (expected, *theirs) = results(retape, device), results(torch, "cpu")
    assert text == expected
    for pair in zip(ours, theirs, strict=True):
        close(*pair)


def test_the_padding_row_of_an_embedding_is_zero_and_learns_nothing():
    table = nn.Embedding(3, 2, padding_idx=-1)
    rows = table(retape.tensor([2, 0, 0]))
    rows.sum().backward()
    assert rows.tolist() == [[0, 0], *[table.weight.tolist()[0]] * 2]
    assert table.weight.grad.tolist() == [[2, 2], [0, 0], [0, 0]]


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    ("name", "labelled", "options"),
    [
        (
            "CrossEntropyLoss",
            True,
            {"weight": [1, 3, 2], "ignore_index": 1, "label_smoothing": 0.2},
        ),
        ("CrossEntropyLoss", False, {"weight": [1, 3, 2]}),
        ("NLLLoss", True, {"weight": [1, 3, 2], "ignore_index": 0}),
        ("BCEWithLogitsLoss", False, {"weight": [2, 1], "pos_weight": [3, 0.5]}),
        ("MSELoss", False, {}),
        ("L1Loss", False, {}),
        ("HuberLoss", False, {"delta": 0.7}),
        ("SmoothL1Loss", False, {"beta": 0.7}),
    ],
)
def test_loss_follows_torch(name, labelled, options, reduction):
    rng = np.random.default_rng(1)
    target = rng.integers(3, size=(4, 2)) if labelled else rng.uniform(size=(4, 3, 2))

    def results(fw):
        settings = {
            key: fw.tensor(value, dtype=fw.float64) if isinstance(value, list) else value
            for key, value in options.items()
        }
        x = fw.tensor(normal(4, 3, 2), requires_grad=True)
        loss = getattr(fw.nn, name)(reduction=reduction, **settings)(x, fw.tensor(target))
        return loss, *fw.autograd.grad(loss.sin().sum(), x)

    for found, expected in zip(results(retape), results(torch)):
        close(found, expected)
