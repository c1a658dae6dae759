"""Subscripts against PyTorch over seeded random keys, and what the samples cannot show."""

import numpy as np
import pytest
import torch

import retape
from retape._core.state import Tracer, intercepted
from retape.nn import functional as F

SHAPE = (3, 4, 2, 5)


def host(x):
    return x.detach().cpu().numpy()


def draw_key(rng):
    """Mostly valid keys, which mix every kind of entry."""
    key, dim = [], 0
    while dim < len(SHAPE) and rng.random() < 0.85:
        size, width = SHAPE[dim], 1
        match rng.integers(9):
            case 0:
                entry = int(rng.integers(-size, size))
            case 1 | 2:
                start, stop = (None if n == 6 else int(n) for n in rng.integers(-6, 7, 2))
                entry = slice(start, stop, int(rng.integers(1, 4)))
            case 3:
                entry, width = (None, None, True, False)[rng.integers(4)], 0
            case 4:
                entry = rng.integers(-size, size, [(2,), (3, 1), (1,), (0,), ()][rng.integers(5)])
                entry = np.asarray(entry)
            case 5:
                entry = rng.integers(-size, size, 2).tolist()
            case 6:
                width = min(int(rng.integers(1, 3)), len(SHAPE) - dim)
                entry = rng.random(SHAPE[dim : dim + width]) < 0.5
            case 7 if not any(entry is ... for entry in key):
                key += [..., int(rng.integers(SHAPE[-1]))]
                break
            case _:
                entry = slice(None)
        key.append(entry)
        dim += width
    return key


def converted(fw, device, key):
    return tuple(fw.tensor(x, device=device) if isinstance(x, np.ndarray) else x for x in key)


def noise(fw, device, shape):
    values = np.random.default_rng(0).normal(size=tuple(shape))
    return fw.tensor(values, device=device, requires_grad=True)


def read(fw, device, key):
    x = noise(fw, device, SHAPE)
    y = x[converted(fw, device, key)]
    return y, *fw.autograd.grad(y, x, noise(fw, device, y.shape))


def write(fw, device, key):
    """Positions that repeat get equal values, since which of them wins is not defined."""
    x, source, key = noise(fw, device, SHAPE), noise(fw, device, SHAPE), converted(fw, device, key)
    y = x.clone()
    y[key] = source[key] * 2
    return y, *fw.autograd.grad(y, (x, source), noise(fw, device, SHAPE))


def fill(fw, device, key):
    x = noise(fw, device, SHAPE)
    y = x.clone()
    y[converted(fw, device, key)] = 7
    return y, *fw.autograd.grad(y, x, noise(fw, device, SHAPE))


@pytest.mark.parametrize("action", [read, write, fill])
@pytest.mark.parametrize(
    "seeds", [range(6), pytest.param(range(6, 60), marks=pytest.mark.full)], ids=["few", "many"]
)
def test_random_keys_follow_torch(device, action, seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        for key in [draw_key(rng) for _ in range(8 if device == "cpu" else 1)]:
            try:
                expected = action(torch, "cpu", key)
            except IndexError:
                with pytest.raises(IndexError):
                    action(retape, device, key)
                continue
            for ours, theirs in zip(action(retape, device, key), expected, strict=True):
                np.testing.assert_allclose(
                    host(ours), host(theirs), atol=1e-12, err_msg=str(key), strict=True
                )


def test_basic_keys_give_views():
    x = retape.zeros(3, 4)
    x[1, ::2].add_(1)
    x[..., None][2].fill_(5)
    x[retape.tensor(0)][-1] = 9
    assert x.tolist() == [[0, 0, 0, 9], [1, 0, 1, 0], [5, 5, 5, 5]]
    assert x[...] is not x and x[...].data_ptr() == x.data_ptr()


def test_a_short_list_of_sequences_is_read_as_a_tuple():
    x = retape.arange(6).view(2, 3)
    assert x[[[0, 1], [2, 0]]].tolist() == [2, 3] and x[[1, 0]].shape == (2, 3)


def test_gathering_by_an_empty_index_of_any_shape_has_a_zero_gradient():
    x = retape.ones(2, 3, requires_grad=True)
    x.gather(1, retape.zeros(0, dtype=retape.int64)).sum().backward()
    assert x.grad.tolist() == [[0] * 3] * 2


def test_assignment_drops_leading_ones_and_reads_before_it_writes(device):
    x = retape.arange(4, device=device)
    x[[1, 2, 3, 0]] = x[None]
    x[:2] += x[2:]
    assert x.tolist() == [4, 2, 1, 2]


@pytest.mark.parametrize(
    "name", ["bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.full)])
def test_every_dtype_moves(device, name):
    dtype = getattr(retape, name)
    x = retape.tensor([0, 1, 0, 1], device=device).to(dtype)
    x[[0, 1]] = x[[3, 2]]
    x[[2]] = 1
    x[retape.tensor([False, False, False, True])] = 0
    joined = F.pad(retape.cat([x, x.flip(0)]), (1, 0), value=1)
    assert joined.dtype is dtype and joined.long().tolist() == [1, 1, 0, 1, 0, 0, 1, 0, 1]


@pytest.mark.parametrize(("name", "total"), [("bool", True), ("uint8", 44), ("int64", 300)])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.full)])
def test_integers_accumulate(device, name, total):
    ones = retape.ones(300, dtype=getattr(retape, name), device=device)
    assert ones.new_zeros(2).index_add(0, ones.long(), ones).tolist() == [0, total]


def test_sums_on_the_cpu_run_in_index_order():
    rng = np.random.default_rng(0)
    index, terms = rng.integers(5, size=3000), rng.normal(size=(8, 3000, 7)).astype("float32")
    expected = np.zeros((8, 5, 7), "float32")
    np.add.at(expected, (slice(None), index), terms)
    found = retape.zeros(8, 5, 7).index_add(1, retape.tensor(index), retape.tensor(terms))
    np.testing.assert_array_equal(found.numpy(), expected)


def test_a_failed_write_changes_nothing():
    x = retape.zeros(3)
    with pytest.raises(IndexError, match=f"index {2**62} is out of bounds"):
        x[[0, 2**62]] = 1
    assert x.tolist() == [0, 0, 0]


def test_indexing_an_empty_dimension_raises(device):
    x = retape.zeros(0, 2, device=device)
    with pytest.raises(IndexError, match="out of bounds"):
        x[[0]]
    with pytest.raises(IndexError, match="out of bounds"):
        x[[0]] = 1


@pytest.mark.cold
def test_filling_through_a_mask_runs_no_op_whose_shape_depends_on_values():
    names = []

    class Listener(Tracer):
        def call(self, op, inputs, attributes, targets):
            names.append(op.name)

    x, mask = retape.zeros(2, 3, 2), retape.tensor([True, False, True])
    with intercepted(Listener()):
        x[:, mask] = 4
    assert x[1, :, 1].tolist() == [4, 0, 4]
    assert names and "count_true" not in names


@pytest.mark.parametrize("shape", [(), (0, 3), (70_000,), (3, 5, 4001)])
def test_nonzero_follows_numpy(device, shape):
    mask = np.asarray(np.random.default_rng(0).random(shape) < 0.7)
    found = retape.tensor(mask, device=device).nonzero()
    np.testing.assert_array_equal(host(found), np.argwhere(mask), strict=True)


def test_the_padding_row_of_an_embedding_gets_no_gradient():
    weight = retape.arange(6.0).view(3, 2).requires_grad_()
    rows = F.embedding(retape.tensor([2, 0, 2, 0]), weight, padding_idx=-1)
    rows.backward(retape.ones_like(rows))
    assert rows[0].tolist() == [4, 5] and weight.grad.tolist() == [[2, 2], [0, 0], [0, 0]]


def test_cat_promotes_skips_empty_vectors_and_keeps_channels_last():
    image = retape.ones(2, 3, 4, 4).contiguous(retape.channels_last)
    joined = retape.cat([image, retape.tensor([]), image.double()], 1)
    assert joined.dtype is retape.float64 and joined.stride() == (96, 1, 24, 6)


@pytest.mark.parametrize("dtype", ["int64", "int32"])
def test_an_index_for_each_element_is_checked_as_it_is_used(dtype):
    values, rng = np.arange(300 * 70).reshape(300, 70), np.random.default_rng(0)
    picks = rng.integers(0, 70, (300, 70)).astype(dtype)
    x, index = retape.tensor(values), retape.tensor(picks)
    for dim in (0, 1):
        np.testing.assert_array_equal(x.gather(dim, index), np.take_along_axis(values, picks, dim))
    np.testing.assert_array_equal(x[:, 1][index - 300], values[picks, 1])
    for bad in (70, -1):
        index[299, 69] = bad
        with pytest.raises(IndexError, match=f"index {bad} is out .* dimension 1 with size 70"):
            x.gather(1, index)
    with pytest.raises(IndexError, match=r"index -301 is out .* dimension 0 with size 300"):
        x[:, 1][index - 300]


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_padding_in_any_layout_follows_torch(mode):
    rng = np.random.default_rng(0)
    shapes = [rng.integers([1, 1, 3, 3], 7) for _ in range(40)] + [(7, 9, 61, 43), (1, 2, 3, 1100)]
    for shape in shapes:
        order = [(0, 1, 2, 3), (0, 2, 3, 1), rng.permutation(4)][rng.integers(3)]
        stored = rng.normal(size=(2, *np.take(shape, order))).astype("float32")
        widths = rng.integers(0, 3, 2 * rng.integers(1, 5) if mode == "constant" else 4).tolist()
        options, gaps = {"value": 0.5} if mode == "constant" else {}, rng.integers(2)

        def padded(fw, stored=stored, order=order, widths=widths, options=options, gaps=gaps):
            both = fw.tensor(stored)
            x = both.movedim(0, 2).contiguous()[:, :, 0] if gaps else both[0]
            return fw.nn.functional.pad(x.permute(*np.argsort(order)), widths, mode, **options)

        np.testing.assert_array_equal(host(padded(retape)), host(padded(torch)), strict=True)


@pytest.mark.parametrize("jit", [lambda f: f, retape.compile], ids=["eager", "compiled"])
def test_writes_by_index_go_straight_into_a_view_that_they_also_read(device, jit):
    def run(t, jit, device):
        @jit
        def write(x, order):
            view, seen = x.t()[1::2], x * 2
            view[order] = view if t is retape else view.clone()  # PyTorch refuses the overlap
            view.index_add_(0, order // 2, view if t is retape else view.clone())
            view.scatter_(1, order.view(3, 1), seen[:3, :1])
            x[0, 0].scatter_add_(0, order[1], x[3, 5] * 3)
            return seen

        leaf = t.arange(24.0, device=device).view(4, 6).requires_grad_()
        x = leaf.clone()
        seen = write(x, t.tensor([2, 0, 1], device=device))
        return [y.tolist() for y in (x, seen, *t.autograd.grad((x * seen).sum(), leaf))]

    assert run(retape, jit, device) == run(torch, lambda f: f, "cpu")
