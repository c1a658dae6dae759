"""Modules, layers, initialisers and clipping, against PyTorch's."""

import copy
import math
import pickle
from collections import OrderedDict

import numpy as np
import pytest
import torch

import retape
from retape import nn


def host(x):
    return x.detach().cpu().numpy()


def close(ours, theirs, tolerance=1e-9):
    np.testing.assert_allclose(host(ours), host(theirs), tolerance, tolerance, strict=True)


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def tree(fw):
    """A model with a shared module, a tied weight, and every kind of member."""
    nn = fw.nn
    root, shared = nn.Module(), nn.Linear(2, 2)
    root.scale = nn.Parameter(fw.ones(2))
    root.register_parameter("absent", None)
    root.register_buffer("steps", fw.zeros(1, dtype=fw.int64))
    root.register_buffer("cache", fw.zeros(2), persistent=False)
    root.body = nn.Sequential(shared, nn.BatchNorm1d(2), shared)
    root.heads = nn.ModuleDict({"tied": nn.Linear(2, 2, bias=False), "none": nn.Identity()})
    root.heads["tied"].weight = shared.weight
    root.extras = nn.ParameterList([fw.ones(1), nn.Parameter(fw.ones(2, 3))])
    root.tail = nn.ModuleList([nn.ReLU(), nn.LayerNorm(2)])
    return root


# Module


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("named_children", {}),
        ("named_modules", {}),
        ("named_modules", {"prefix": "top", "remove_duplicate": False}),
        ("named_parameters", {}),
        ("named_parameters", {"remove_duplicate": False}),
        ("named_parameters", {"prefix": "top", "recurse": False}),
        ("named_buffers", {}),
        ("state_dict", {"prefix": "top."}),
    ],
)
def test_members_have_torchs_names_and_order(method, options):
    ours, theirs = (list(dict(getattr(tree(fw), method)(**options))) for fw in (retape, torch))
    assert ours == theirs


def test_printing():
    assert repr(tree(retape)).split() == repr(tree(torch)).replace("torch", "retape").split()
    assert repr(nn.Sequential(tree(retape).body)) == repr(torch.nn.Sequential(tree(torch).body))
    runs = (fw.nn.ModuleList([*[tree(fw).body] * 3, fw.nn.ReLU()]) for fw in (retape, torch))
    assert len(set(map(repr, runs))) == 1
    assert repr(nn.Parameter(retape.ones(2))) == repr(torch.nn.Parameter(torch.ones(2)))


def test_a_parameter_is_a_leaf_on_the_same_memory():
    source = retape.ones(2, requires_grad=True) * 2
    parameter = nn.Parameter(source)
    assert parameter.is_leaf and parameter.data_ptr() == source.data_ptr()
    assert type(parameter * 2) is retape.Tensor
    assert not nn.Parameter(retape.arange(2), requires_grad=False).requires_grad
    with pytest.raises(RuntimeError, match="floating point"):
        nn.Parameter(retape.arange(2))


def test_assignment_moves_a_name_between_kinds():
    module = nn.Module()
    module.part = 3
    module.part = nn.ReLU()
    assert isinstance(module.part, nn.ReLU) and "part" in dir(module)
    module.part = nn.Parameter(retape.ones(1))
    assert (list(module._parameters), list(module._modules)) == (["part"], [])
    del module.part
    assert not hasattr(module, "part")


def test_misuse_is_explained():
    class Forgetful(nn.Module):
        def __init__(self):
            self.layer = nn.ReLU()

    class Misspelt(nn.Module):
        width = property(lambda self: self.widht)

    layer = nn.Linear(1, 1)
    with pytest.raises(AttributeError, match=r"super\(\).__init__\(\)"):
        Forgetful()
    with pytest.raises(AttributeError, match="widht"):
        _ = Misspelt().width
    with pytest.raises(NotImplementedError, match="Misspelt has no forward"):
        Misspelt()()
    with pytest.raises(TypeError, match="cannot assign Tensor as 'weight'"):
        layer.weight = retape.ones(1, 1)
    with pytest.raises(KeyError, match="already exists"):
        layer.register_buffer("weight", retape.ones(1))
    with pytest.raises(KeyError, match=r"a\.b"):
        layer.add_module("a.b", nn.ReLU())
    with pytest.raises(TypeError, match="cannot assign list"):
        nn.Sequential([layer])
    with pytest.raises(TypeError, match="floating-point"):
        layer.to(retape.int64)


def test_loading_copies_values_in_place():
    source, model = tree(retape).double(), tree(retape)
    address = model.body[0].weight.data_ptr()
    assert repr(model.load_state_dict(source.state_dict())) == "<All keys matched successfully>"
    assert model.body[0].weight.data_ptr() == address
    close(model.body[0].weight, source.body[0].weight.float())
    assert not any(value.requires_grad for value in model.state_dict().values())


def test_a_bad_checkpoint_names_every_problem_and_changes_nothing():
    model = tree(retape)
    state = {name: value + 1 for name, value in model.state_dict().items()}
    del state["steps"], state["body.1.num_batches_tracked"]
    state["stray"] = retape.ones(1)
    problems = r"(?s)Missing.*'steps';.*Unexpected.*'stray'.*extras.0: .* \[4\] and the model \[1\]"
    with pytest.raises(RuntimeError, match=problems):
        model.load_state_dict({**state, "extras.0": retape.ones(4)})
    assert model.scale.tolist() == [1, 1]
    assert model.load_state_dict(state, strict=False) == (["steps"], ["stray"])
    assert model.scale.tolist() == [2, 2]


def test_moving_keeps_parameters_and_takes_gradients_along(device):
    model = tree(retape)
    weight = model.body[0].weight
    weight.grad = retape.ones(2, 2)
    assert model.to(device, retape.float64) is model
    assert model.heads["tied"].weight is weight and weight.is_leaf and weight.requires_grad
    for x in weight, weight.grad, model.cache:
        assert (x.device.type, x.dtype) == (device, retape.float64)
    assert (model.steps.device.type, model.steps.dtype) == (device, retape.int64)
    assert model.cpu().float().cache.tolist() == [0, 0]


def test_memory_format_reaches_only_image_shaped_tensors():
    layer = nn.Conv2d(2, 3, 2).to(memory_format=retape.channels_last)
    assert (layer.weight.stride(), layer.bias.stride()) == ((8, 1, 4, 2), (1,))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_keeps_its_ties_and_shares_nothing(duplicate):
    model = tree(retape).eval()
    model.scale.requires_grad_(False)
    twin = duplicate(model)
    assert twin.body[0] is twin.body[2] and twin.heads["tied"].weight is twin.body[0].weight
    assert not twin.training and not twin.scale.requires_grad
    assert all(type(parameter) is nn.Parameter for parameter in twin.parameters())
    for ours, theirs in zip(twin.state_dict().values(), model.state_dict().values(), strict=True):
        assert ours.tolist() == theirs.tolist() and ours.data_ptr() != theirs.data_ptr()


def test_modes_freezing_and_zero_grad():
    model, visited = nn.Sequential(nn.Linear(1, 1), nn.Sequential(nn.Tanh())), []
    model.eval().apply(lambda module: visited.append((type(module), module.training)))
    assert visited == [(kind, False) for kind in (nn.Linear, nn.Tanh, *[nn.Sequential] * 2)]
    assert model.train().get_submodule("1.0").training
    model(retape.ones(1)).backward()
    model.zero_grad(set_to_none=False)
    assert model[0].bias.grad.tolist() == [0]
    model.zero_grad()
    assert model[0].bias.grad is None
    assert not model.requires_grad_(False)(retape.ones(1)).requires_grad


def test_hooks_change_inputs_and_outputs_until_removed():
    layer = nn.Identity()
    before = layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
    layer.register_forward_hook(lambda module, args, output: None)
    with layer.register_forward_hook(lambda module, args, output: (args, output * 10)):
        assert layer(1) == ((2,), 20)
    assert layer(1) == 2
    before.remove()
    assert layer(1) == 1


def test_hooks_go_first_and_see_keywords_on_request():
    def calls(fw):
        layer, seen = fw.nn.Identity(), []
        layer.register_forward_pre_hook(lambda _, args: seen.append(args))
        layer.register_forward_pre_hook(
            lambda _, args, kwargs: ((kwargs["x"],), {}), prepend=True, with_kwargs=True
        )
        layer.register_forward_hook(lambda _, *rest: seen.append(rest), with_kwargs=True)
        layer.register_forward_hook(lambda _, args, output: output + 1, prepend=True)
        return layer(x=1), seen

    assert calls(retape) == calls(torch)


def test_members_are_found_by_their_dotted_names():
    model = tree(retape)
    assert model.get_parameter("body.0.bias") is model.body[0].bias
    assert model.get_buffer("steps") is model.steps
    with pytest.raises(AttributeError, match="get_buffer: 'scale' is not among"):
        model.get_buffer("scale")


def test_containers_behave_like_lists_and_dicts():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
    for layers in nn.Sequential(a), nn.ModuleList([a]):
        layers.insert(0, b)
        layers += [c, a]
        del layers[1]
        assert list(layers.named_children()) == [("0", b), ("1", c), ("2", a)]
        assert type(layers[1:]) is type(layers) and list(layers[1:].append(b)) == [c, a, b]
        layers[-1] = b
        assert layers.pop(-1) is b and len(layers) == 2
        with pytest.raises(IndexError, match="index 2"):
            layers[2]
    assert nn.Sequential(OrderedDict(first=a, second=b))[1:].second is b
    named = nn.ModuleDict([("a", a), ("b", b)])
    assert named.pop("a") is a and "a" not in named and list(named.items()) == [("b", b)]
    assert named != nn.ModuleDict(named) and len({named}) == 1


# Layers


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


def test_a_parameter_dict_follows_torch():
    def history(fw):
        table = fw.nn.ParameterDict({"b": fw.ones(1), "a": fw.nn.Parameter(fw.ones(2, 3))})
        table["d"] = fw.zeros(4)
        table.update([("f", fw.ones(1)), ("e", fw.ones(2))])
        yield list(table.state_dict()), [x.requires_grad for x in table.values()]
        yield table.popitem()[0], table.pop("b").shape, table.get("b"), "b" in table, len(table)
        yield table.copy()["a"] is table.a, list(table.copy()), len({table})

    assert list(history(retape)) == list(history(torch))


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


# Initialisers and clipping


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
