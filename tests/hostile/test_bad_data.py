"""Values, shapes and memory that an op cannot work with: an error, and then life goes on."""

import numpy as np
import pytest

import retape
from retape import nn
from retape.nn import functional as F

full = pytest.mark.full


@pytest.fixture(params=["eager", "compiled"])
def jit(request):
    return retape.compile if request.param == "compiled" else lambda function: function


def table(device):
    return retape.tensor(np.arange(9, dtype="float32").reshape(3, 3), device=device)


def assigned(x, index):
    x = x.clone()
    x[index] = 1.0
    return x


def gradient(function):
    def slope(x, index):  # the forward pass is dead code in a graph
        x = x.detach().requires_grad_()
        return retape.autograd.grad(function(x, index).sum(), x)[0]

    return slope


# Each takes a 3 x 3 table and three indices.
COMMON = {
    "subscript": lambda x, i: x[i],
    "embedding": lambda x, i: F.embedding(i, x),
    "cross_entropy": F.cross_entropy,
    "embedding_gradient": gradient(lambda x, i: F.embedding(i, x)),
}
OTHERS = {
    "two_subscripts": lambda x, i: x[i, i],
    "assignment": assigned,
    "index_select": lambda x, i: x.index_select(1, i),
    "index_add": lambda x, i: x.index_add(0, i, x),
    "gather": lambda x, i: x.gather(1, i[:, None]),
    "scatter": lambda x, i: x.scatter(1, i[:, None], x),
    "scatter_add": lambda x, i: x.scatter_add(1, i[:, None], x),
    "one_hot": lambda x, i: F.one_hot(i, 3),
    "nll_loss": F.nll_loss,
    "weighted_nll_loss": lambda x, i: F.nll_loss(x, i, x[1], reduction="none"),
    "smoothed_cross_entropy": lambda x, i: F.cross_entropy(x, i, x[1], label_smoothing=0.1),
    "cross_entropy_gradient": gradient(F.cross_entropy),
    "nll_loss_gradient": gradient(F.nll_loss),
    "gather_gradient": gradient(lambda x, i: x.gather(1, i[:, None])),
}


@pytest.mark.parametrize("name", [*COMMON, *(pytest.param(name, marks=full) for name in OTHERS)])
def test_an_index_out_of_range_raises_and_the_next_call_is_right(name, device, jit):
    function, x = (COMMON | OTHERS)[name], table(device)
    expected = function(table("cpu"), retape.tensor([0, 2, 1])).numpy()
    run = jit(function)
    for bad in (3, -4, 2**32, 2**62, 2**63 - 1, -(2**63)):  # some are 0 in 32 bits, or in bytes
        with pytest.raises((IndexError, RuntimeError), match=rf"{bad}\b"):
            run(x, retape.tensor([0, bad, 1], device=device)).tolist()
        found = run(x, retape.tensor([0, 2, 1], device=device)).tolist()
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["embedding", "cross_entropy"])
def test_ids_and_labels_do_not_count_from_the_end(name, device, jit):
    with pytest.raises(IndexError, match="-1"):
        jit(COMMON[name])(table(device), retape.tensor([0, -1, 1], device=device)).tolist()


def test_one_bad_index_is_found_among_many_that_threads_share(jit):
    index = retape.zeros(300_000, dtype=retape.int64)
    index[222_222] = 3
    with pytest.raises(IndexError, match="index 3 "):
        jit(COMMON["subscript"])(table("cpu"), index)


DIVISIONS = {
    "floor": lambda a, b: a // b,
    "remainder": lambda a, b: a % b,
    "trunc": lambda a, b: retape.div(a, b, rounding_mode="trunc"),
}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        pytest.param(name, dtype, marks=() if (name, dtype) == ("floor", "int64") else full)
        for name, dtype in [*((name, "int64") for name in DIVISIONS), ("floor", "int32")]
    ],
)
def test_integer_division_never_traps(name, dtype, device, jit):
    def divide(*operands):
        tensors = [retape.tensor(np.array(x, dtype), device=device) for x in operands]
        return run(*tensors).tolist()

    run, lowest = jit(DIVISIONS[name]), np.iinfo(dtype).min
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        divide([7, 0], [2, 0])
    expected = [1, 0] if name == "remainder" else [3, lowest]
    assert divide([7, lowest], [2, -1]) == expected


@pytest.mark.parametrize("name", DIVISIONS)
def test_a_graph_does_not_fold_away_a_division_by_zero(name, jit):
    for function in (lambda x: (x, 0), lambda x: (x * 0, x - x), lambda x: (x.new_ones(()), 0)):
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            jit(lambda x, operands: DIVISIONS[name](*operands(x)))(retape.tensor([7, 0]), function)


MISMATCHES = {
    "add": (lambda x: x + x[:2], r"add.*\b2\b"),
    "add_": (lambda x: x[:1].add_(x), r"add.*\[3, 3\]"),
    "copy_": (lambda x: x.copy_(x[:2]), r"\b2\b"),
    "matmul": (lambda x: x @ x[:2], r"matmul.*\b2"),
    "linear": (lambda x: F.linear(x, x, x[0, :2]), r"linear.*\b2\b"),
    "conv": (lambda x: F.conv2d(x[None, None], x.expand(1, 2, 3, 3)), "conv.*channels"),
    "cat": (lambda x: retape.cat([x, x[:, :2]]), r"cat.*\b2\b"),
    "view": (lambda x: x.view(2, -1), "view.*9"),
    "labels": (lambda x: F.cross_entropy(x, x[0, :2].long()), r"cross_entropy.*\b2\b"),
    "layer_norm": (lambda x: F.layer_norm(x, (3,), x[0, :2]), r"layer_norm.*\b2\b"),
    "batch_norm": (lambda x: F.batch_norm(x, x[0, :2], x[1, :2]), r"batch_norm.*\b2\b"),
    "matmul_dtype": (lambda x: x @ x.double(), "matmul.*float64"),
    "conv_dtype": (lambda x: F.conv1d(x[None], x[None].double()), "conv.*float64"),
    "add_dtype": (lambda x: x.long().add_(x), "add.*float32"),
    "index_dtype": (lambda x: x[x], "float32"),
    "id_dtype": (lambda x: F.embedding(x, x), "embedding.*float32"),
    "label_dtype": (lambda x: F.nll_loss(x, x[0]), "nll_loss.*float32"),
}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=full)])
@pytest.mark.parametrize("name", MISMATCHES)
def test_mismatched_shapes_and_dtypes_are_named(name, device, jit):
    (function, message), x = MISMATCHES[name], table(device)
    with pytest.raises((RuntimeError, ValueError, IndexError), match=message):
        jit(function)(x)
    assert x.tolist() == table("cpu").tolist()


MIXTURES = {
    "add": lambda x, y: x + y,
    "add_": lambda x, y: x.add_(y),
    "matmul": lambda x, y: x @ y,
    "bias": lambda x, y: F.linear(x, x, y[0]),
    "conv": lambda x, y: F.conv1d(x[None], y[None]),
    "cat": lambda x, y: retape.cat([x, y]),
    "targets": F.mse_loss,
    "seed": lambda x, y: x.detach().requires_grad_().view(3, 3).backward(y),
}


@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")])
@pytest.mark.parametrize("name", MIXTURES)
def test_mixed_devices_are_named(name, devices, jit):
    with pytest.raises(RuntimeError, match="cuda:0"):
        jit(MIXTURES[name])(*map(table, devices))


WINDOWS = {
    "conv_kernel": lambda x, n: nn.Conv2d(1, 1, n).to(x.device)(x),
    "conv_stride": lambda x, n: F.conv2d(x, x, stride=n),
    "conv_second_stride": lambda x, n: F.conv2d(x, x, stride=(1, n)),
    "conv_dilation": lambda x, n: F.conv2d(x, x, dilation=n),
    "conv_padding": lambda x, n: F.conv2d(x, x[..., :1, :1], padding=n - 1),
    "conv_groups": lambda x, n: F.conv2d(x, x, groups=n),
    "transposed_stride": lambda x, n: F.conv_transpose2d(x, x, stride=n),
    "max_kernel": lambda x, n: F.max_pool2d(x, n, 1),
    "max_stride": lambda x, n: F.max_pool2d(x, 2, n),
    "max_dilation": lambda x, n: F.max_pool2d(x, 2, dilation=n),
    "avg_kernel": lambda x, n: F.avg_pool2d(x, n, 1),
    "avg_stride": lambda x, n: F.avg_pool2d(x, 2, (1, n)),
    "slice_step": lambda x, n: x[..., ::n],
}


@pytest.mark.parametrize("size", [0, -1, -(2**40)])
@pytest.mark.parametrize("name", WINDOWS)
def test_sizes_and_strides_must_be_positive(name, size, device):
    with pytest.raises((RuntimeError, ValueError), match=f"{size}|{size - 1}"):
        WINDOWS[name](table(device)[None, None], size)


def step_with(optimizer):
    def step(x):
        weight = nn.Parameter(x)
        weight.grad = retape.ones(3, 3)
        optimizer([weight], lr=0.1).step()

    return step


WRITES = {
    "add_": lambda x: x.add_(1),
    "zero_": lambda x: x.zero_(),
    "copy_": lambda x: x.copy_(retape.ones(3)),
    "view": lambda x: x.t()[1].fill_(1),
    "data": lambda x: x.data.mul_(2),
    "slice": lambda x: x.__setitem__(slice(1), 1),
    "subscript": lambda x: x.__setitem__([0, 2], 1),
    "mask": lambda x: x.__setitem__(x > 0, 1),
    "index_add_": lambda x: x.index_add_(0, retape.tensor([0]), retape.ones(1, 3)),
    "random": lambda x: x.normal_(),
    "init": nn.init.ones_,
    "relu": lambda x: F.relu(x, inplace=True),
    "statistics": lambda x: F.batch_norm(retape.ones(2, 3), x[0], x[1], training=True),
    "sgd": step_with(retape.optim.SGD),
    "adam": step_with(retape.optim.Adam),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_read_only_array_is_never_written(name, jit, tmp_path):
    np.save(tmp_path / "table.npy", table("cpu").numpy())
    mapped = np.load(tmp_path / "table.npy", mmap_mode="r")  # a write would be a segfault
    with pytest.raises(RuntimeError, match="read-only"):
        jit(WRITES[name])(retape.from_numpy(mapped))


def test_a_graph_that_was_traced_on_writable_memory_spares_read_only_memory():
    increment, array = retape.compile(WRITES["add_"]), table("cpu").numpy()
    increment(retape.from_numpy(array))
    array.flags.writeable = False
    with pytest.raises(RuntimeError, match="read-only"):
        increment(retape.from_numpy(array))
    assert array[0].tolist() == [1, 2, 3]


def test_a_write_that_faults_halfway_is_noticed_by_the_tape():
    weight, counts = retape.ones(2, requires_grad=True), retape.tensor([7, 7])
    picked = weight[counts.zero_().add_(1)]
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        counts //= retape.tensor([2, 0])
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        picked.sum().backward()
