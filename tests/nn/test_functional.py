"""The options, edge cases and errors of `nn.functional` and of attention, against PyTorch's."""

import itertools

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import retape
from retape.nn import functional as F

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RANDOM = np.random.default_rng(0)
ATTENTION = "scaled_dot_product_attention"


def normal(*shape):
    return RANDOM.normal(size=shape)


def close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        ours, theirs = ours.detach().numpy(), theirs.detach().numpy()
        tolerance = 1e-5 if ours.dtype == np.float32 else 1e-9
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)


def called(fw, function, args, kwargs):
    """The result, and the float64 arrays among the arguments as tensors that need gradients."""
    inputs = []

    def converted(x):
        if isinstance(x, np.ndarray):
            x = fw.tensor(x, requires_grad=x.dtype == np.float64)
            inputs.extend([x] * x.requires_grad)
        return x

    if isinstance(function, str):
        function = getattr(fw.nn.functional, function)
    return function(*map(converted, args), **{k: converted(x) for k, x in kwargs.items()}), inputs


def derivatives(fw, y, inputs, order):
    found = [y]
    for _ in range(order if inputs else 0):
        grads = fw.autograd.grad(y.sin().sum(), inputs, create_graph=True, materialize_grads=True)
        found += grads
        y = sum(grad.sum() for grad in grads)
    return found


def compare(name, args, kwargs, order):
    with sdpa_kernel(SDPBackend.MATH):  # the only one with a second derivative
        close(*(derivatives(fw, *called(fw, name, args, kwargs), order) for fw in (retape, torch)))


def call(name, *args, **kwargs):
    return pytest.param(name, args, kwargs, id="-".join([name, *kwargs]))


ROWS, IMAGES, HEADS = normal(4, 3), normal(2, 4, 3, 5), normal(2, 4, 3, 5)
KEYS, VALUES = normal(2, 4, 6, 5), normal(2, 4, 6, 2)
CHANCES, TARGETS = RANDOM.uniform(0.1, 0.9, (2, 4, 3))
CORNERS = np.array([0, 1, -1, 6, 0.3, -2.5, 25, 800, -800])
ONE_QUERY_BLIND = np.array([[1, 0, 1, 1, 0, 1], [0] * 6, [1] * 6], bool)
ACTIVATIONS = ["elu", "gelu", "hardtanh", "logsigmoid", "relu6", "silu", "softplus"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [
        *(call(name, CORNERS) for name in ACTIVATIONS if name != "softplus"),
        call("softplus", CORNERS.clip(-50, 50), beta=-0.5, threshold=3),
        call("gelu", CORNERS, approximate="tanh"),
        call("hardtanh", np.arange(-3, 4), -2, 1),
        call("binary_cross_entropy", CHANCES, TARGETS, np.float32([1, 2, 3]), reduction="none"),
        call("huber_loss", ROWS, ROWS, reduction="sum"),
        call("huber_loss", ROWS, TARGETS, delta=0.5, weight=CHANCES),
        call("smooth_l1_loss", ROWS, normal(3), beta=0.7, reduction="none"),
        call("smooth_l1_loss", ROWS, TARGETS, beta=0),
        call("kl_div", ROWS, TARGETS),
        call("kl_div", ROWS, normal(3), log_target=True, reduction="batchmean"),
        call("group_norm", ROWS, 1, bias=normal(3), weight=normal(3), eps=0.1),
        call("instance_norm", IMAGES, weight=normal(4)),
        call("rms_norm", IMAGES, (3, 5)),
        call("normalize", IMAGES, p=1, dim=(0, -1), eps=9),
        call("cosine_similarity", IMAGES, normal(3, 1), dim=-1),
        call(ATTENTION, HEADS, KEYS, VALUES, attn_mask=ONE_QUERY_BLIND),
        call(ATTENTION, HEADS, KEYS[:1], VALUES[0], attn_mask=normal(4, 1, 6), scale=0.3),
        call(ATTENTION, HEADS, KEYS[:, :2], VALUES[:, :1], is_causal=True, enable_gqa=True),
        call("interpolate", IMAGES, (7, 2), mode="bilinear", align_corners=True),
    ],
)
def test_options_to_second_order(name, args, kwargs):
    compare(name, args, kwargs, 2)


@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [
        *(call(name, np.float32([np.nan, -np.inf, 1e30, -1e30, 0])) for name in ACTIVATIONS),
        call("binary_cross_entropy", *np.float32([[0, 0, 1, 1], [0, 1, 0, 1]]), reduction="none"),
        call("kl_div", *np.float32([[-1, -2, -np.inf], [0, 1, 0]]), reduction="none"),
        call("cosine_similarity", np.zeros((2, 3), "float32"), np.ones((2, 3), "float32")),
        call("rms_norm", np.float32([1e-4, 2e-4]), [2]),
        call(ATTENTION, *map(np.float32, (HEADS, KEYS, VALUES)), ONE_QUERY_BLIND),
        call(ATTENTION, *map(np.float32, (HEADS, KEYS, VALUES)), is_causal=True),
        call("interpolate", np.float32(IMAGES), scale_factor=1.5, mode="bilinear"),
    ],
)
def test_extreme_and_everyday_values(name, args, kwargs):
    compare(name, args, kwargs, 0)


def test_a_certain_prediction_has_torchs_finite_gradient():
    def gradient(fw):
        p = fw.tensor([0.0, 0, 1, 1], requires_grad=True)
        return fw.autograd.grad(fw.nn.BCELoss()(p, fw.tensor([0.0, 1, 0, 1])), p)

    close(gradient(retape), gradient(torch))


@pytest.mark.parametrize(
    ("name", "options"),
    [("KLDivLoss", {"reduction": "batchmean"}), ("CosineSimilarity", {"dim": 0, "eps": 9})],
)
def test_a_layer_of_two_inputs_passes_its_options_on(name, options):
    pair = np.float32([ROWS, TARGETS])
    close(*([getattr(fw.nn, name)(**options)(*fw.tensor(pair))] for fw in (retape, torch)))


@pytest.mark.full
@pytest.mark.parametrize(
    ("mode", "rank", "align_corners"),
    [
        *((mode, 2, None) for mode in ("nearest", "nearest-exact", "area")),
        ("nearest", 1, None),
        ("trilinear", 3, None),
        *((mode, n, a) for n, mode in [(1, "linear"), (2, "bilinear")] for a in (False, True)),
    ],
)
def test_interpolation_picks_torchs_cells(mode, rank, align_corners):
    scales = [{"size": size} for size in (1, 3, 7, 10, 23)]
    for factor, again in itertools.product((0.6, 1, 1.1, 1.5, 2, 2.1, 10 / 3), (None, True)):
        scales.append({"scale_factor": factor, "recompute_scale_factor": again})
    for length, scale in itertools.product((2, 7, 14), scales):
        # PyTorch's kernel for small images rounds some scales in a way that its others do not.
        x = np.float32(normal(1, 2, *[length, 230, 3][:rank]))
        compare("interpolate", [x], {"mode": mode, "align_corners": align_corners, **scale}, 0)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "args"), [("group_norm", [2]), ("instance_norm", []), ("interpolate", [4])]
)
@pytest.mark.parametrize("order", [(0, 3, 1, 2), (0, 1, 3, 2)])
def test_results_have_torchs_strides(name, args, order):
    ours, theirs = (
        getattr(fw.nn.functional, name)(fw.ones(2, 4, 4, 4).permute(order), *args).stride()
        for fw in (retape, torch)
    )
    assert ours == theirs


@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [
        call("elu", [1.0]),
        call("softplus", np.arange(3)),
        call("relu6", np.array([True])),
        call("hardtanh", np.uint8([1])),
        call("binary_cross_entropy", ROWS, normal(3)),
        call("binary_cross_entropy", CHANCES, np.float32(TARGETS)),
        call("binary_cross_entropy", np.float32([0.5]), np.float32([2])),
        call("binary_cross_entropy", np.float32([np.nan]), np.float32([1])),
        call("huber_loss", ROWS, ROWS, delta=0),
        call("huber_loss", ROWS, ROWS, weight=normal(3)),
        call("smooth_l1_loss", ROWS, ROWS, beta=-1),
        call("kl_div", ROWS, np.arange(3)),
        call("kl_div", ROWS, ROWS, reduction="average"),
        call("group_norm", normal(3), 1),
        call("group_norm", normal(1, 1), 1),
        call("group_norm", IMAGES, 2, normal(2)),
        call("instance_norm", normal(2, 3, 1)),
        call("instance_norm", IMAGES, use_input_stats=False),
        call("rms_norm", ROWS, [4]),
        call("normalize", normal(3)),
        call("normalize", np.arange(3), dim=0),
        call("cosine_similarity", ROWS, normal(4)),
        call("cosine_similarity", ROWS, ROWS, dim=2),
        call("cosine_similarity", ROWS, ROWS, eps=-1),
        call(ATTENTION, HEADS, VALUES, VALUES),
        call(ATTENTION, HEADS, KEYS, np.float32(VALUES)),
        call(ATTENTION, HEADS, KEYS, VALUES, np.zeros((3, 6), int)),
        call(ATTENTION, HEADS, KEYS, VALUES, dropout_p=2.0),
        call(ATTENTION, HEADS, KEYS[:, :3], VALUES[:, :3], enable_gqa=True),
        call("interpolate", IMAGES, 2, 2),
        call("interpolate", IMAGES, (2, 2, 2)),
        call("interpolate", IMAGES, 2.5),
        call("interpolate", IMAGES, scale_factor=0.1),
        call("interpolate", IMAGES, 2, recompute_scale_factor=True),
        call("interpolate", IMAGES, 2, align_corners=False),
        call("interpolate", IMAGES, 2, mode="linear"),
        call("interpolate", ROWS, 2),
    ],
)
def test_errors_have_torchs_class_and_name_the_function(name, args, kwargs):
    with pytest.raises((TypeError, ValueError, IndexError, RuntimeError)) as expected:
        called(torch, name, args, kwargs)
    # PyTorch reports a dtype that it has no kernel for as this kind of RuntimeError.
    kind = RuntimeError if expected.type is NotImplementedError else expected.type
    with pytest.raises(kind, match=name):
        called(retape, name, args, kwargs)


@pytest.mark.full
def test_attention_drops_weights_and_not_outputs():
    retape.manual_seed(0)
    blank = retape.zeros(8, 4)
    weights = F.scaled_dot_product_attention(
        blank, blank, retape.tensor(np.eye(8, dtype="f")), dropout_p=0.5
    )
    assert set(weights.flatten().tolist()) == {0, 0.25}
    layer = retape.nn.MultiheadAttention(4, 1, dropout=0.5)
    assert set(layer(blank, blank, blank)[1].flatten().tolist()) == {0, 0.25}
    assert set(layer.eval()(blank, blank, blank)[1].flatten().tolist()) == {0.125}


PADDING = np.array([[0, 0, 0, 1, 1], [0, 1, 0, 0, 0]], bool)
CAUSAL = ~np.tri(3, 5, dtype=bool)


@pytest.mark.full
@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize(
    ("settings", "shapes", "options"),
    [
        ({}, [(3, 2, 4)], {}),
        ({"batch_first": True}, [(2, 3, 4), (2, 5, 4), (2, 5, 4)], {"attn_mask": normal(4, 3, 5)}),
        ({}, [(3, 2, 4), (5, 2, 4), (5, 2, 4)], {"attn_mask": CAUSAL, "is_causal": True}),
        (
            {"kdim": 3, "vdim": 6, "bias": False},
            [(3, 4), (5, 3), (5, 6)],
            {"key_padding_mask": PADDING[0], "average_attn_weights": False},
        ),
        (
            {"add_bias_kv": True, "add_zero_attn": True},
            [(3, 2, 4), (5, 2, 4), (5, 2, 4)],
            {"key_padding_mask": PADDING, "attn_mask": CAUSAL},
        ),
    ],
)
def test_multihead_attention_follows_torch(settings, shapes, options, need_weights):
    layers = {fw: fw.nn.MultiheadAttention(4, 2, **settings).double() for fw in (retape, torch)}
    state = {name: normal(*x.shape) for name, x in layers[torch].state_dict().items()}
    assert list(layers[retape].state_dict()) == list(state)
    arrays = [normal(*shape) for shape in shapes]

    def results(fw, layer):
        layer.load_state_dict({name: fw.tensor(x) for name, x in state.items()})

        def attend(*inputs, **masks):
            return layer(*(inputs * 3)[:3], need_weights=need_weights, **masks)

        (out, weights), inputs = called(fw, attend, arrays, options)
        assert (weights is not None) == need_weights and out.is_contiguous() | layer.batch_first
        return derivatives(fw, out, [*inputs, *layer.parameters()], 1) + [weights] * need_weights

    close(*itertools.starmap(results, layers.items()))


@pytest.mark.full
def test_multihead_attention_compiles_and_runs_on_each_device(device):
    layer, x = retape.nn.MultiheadAttention(4, 2), retape.tensor(np.float32(normal(5, 2, 4)))

    def attend(x, padding):
        return layer(x, x, x, padding, need_weights=False)[0]

    expected = attend(x, retape.tensor(PADDING))
    layer.to(device)
    close(
        [retape.compile(attend)(x.to(device), retape.tensor(PADDING).to(device)).cpu()], [expected]
    )


@pytest.mark.parametrize(
    ("key", "options", "message"),
    [
        ((5, 2, 3), {}, r"widths \[4, 4, 4\]"),
        ((5, 4), {}, r"got shapes \[3, 2, 4\], \[5, 4\]"),
        ((5, 2, 4), {"is_causal": True}, "pass the mask"),
        ((5, 2, 4), {"attn_mask": CAUSAL.T}, r"needs \[3, 5\] or \[4, 3, 5\]"),
        ((5, 2, 4), {"attn_mask": CAUSAL.astype(int)}, "bool or floating-point"),
    ],
)
def test_multihead_attention_explains_bad_inputs(key, options, message):
    arrays = normal(3, 2, 4), normal(*key), normal(*key)
    with pytest.raises((AssertionError, RuntimeError), match=message):
        called(retape, retape.nn.MultiheadAttention(4, 2).double(), arrays, options)


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "bicubic", "size": (9, 3)},
        {"mode": "bicubic", "size": (3, 11), "antialias": True},
        *(
            pytest.param({"mode": mode, "antialias": antialias, **size}, marks=pytest.mark.full)
            for mode, antialias in (("bicubic", False), ("bicubic", True), ("bilinear", True))
            for size in (
                {"size": (2, 12), "align_corners": True},
                {"size": (1, 1), "align_corners": True},
                {"size": (6, 2)},
                {"scale_factor": (0.45, 1.7)},
                # If an axis keeps its size, PyTorch's antialiased gradient is not its result's.
                {"scale_factor": (1.2 if antialias else 1.1, 0.5)},
            )
        ),
    ],
    ids=str,
)
def test_bicubic_and_antialiased_resampling_to_second_order(options, device):
    def results(fw, device):
        values = np.random.default_rng(0).normal(size=(2, 1, 6, 7))
        x = fw.tensor(values, device=device, requires_grad=True)
        y = fw.nn.functional.interpolate(x, **options)
        (first,) = fw.autograd.grad(y.sin().sum(), x, create_graph=True)
        return y, first, *fw.autograd.grad(first.square().sum(), x)

    for found, expected in zip(results(retape, device), results(torch, "cpu"), strict=True):
        np.testing.assert_allclose(found.tolist(), expected.tolist(), 1e-9, 1e-12)
