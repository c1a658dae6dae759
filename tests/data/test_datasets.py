"""Datasets, samplers and collation, with PyTorch as the oracle wherever nothing is random."""

import itertools
from collections import Counter, OrderedDict, namedtuple
from types import MappingProxyType

import numpy as np
import pytest
import torch

import retape
from retape.utils import data
from tests.data.sources import Computed, Shards

Pair = namedtuple("Pair", "left right")
GRID = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def described(x):
    if isinstance(x, torch.Tensor | retape.Tensor):
        return str(x.dtype).partition(".")[2], x.stride(), x.requires_grad, x.tolist()
    if isinstance(x, dict | MappingProxyType):
        return type(x), [(key, described(value)) for key, value in x.items()]
    return (type(x), list(map(described, x))) if isinstance(x, list | tuple) else x


SAMPLES = {
    "numbers": lambda fw, i: (i, i / 3, i > 0, np.float32(i), np.uint8(i), np.float64(i)),
    "text": lambda fw, i: [f"name {i}", b"raw", {"in": "dict"}],
    "arrays": lambda fw, i: (GRID + i, GRID > i, np.array(i), np.zeros((0, 2))),
    "tensors": lambda fw, i: (fw.tensor(GRID + i), fw.tensor(i), fw.tensor(GRID[:0])),
    "strided": lambda fw, i: fw.tensor(GRID + i).permute(2, 0, 1),
    "promoted": lambda fw, i: (fw.tensor([0.5] if i else [1]), np.array([0.5] if i else [1])),
    "history": lambda fw, i: fw.tensor([float(i)], requires_grad=True),
    "nested": lambda fw, i: OrderedDict(b=Pair(i, [i, (i, "x")]), a=MappingProxyType({1: i})),
}


@pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)
def test_collation_follows_pytorch(sample):
    for name, given in (
        ("default_collate", lambda fw: [sample(fw, i) for i in range(3)]),
        ("default_convert", lambda fw: sample(fw, 1)),
    ):
        ours, theirs = (getattr(fw.utils.data, name)(given(fw)) for fw in (retape, torch))
        if sample is SAMPLES["arrays"] or sample is SAMPLES["tensors"]:  # empty ones' strides vary
            assert ours[-1].shape == theirs[-1].shape
            ours, theirs = ours[:-1], theirs[:-1]
        assert described(ours) == described(theirs)


def test_flipped_arrays_are_collated():
    assert data.default_collate([GRID[::-1]] * 2).tolist() == [GRID[::-1].tolist()] * 2


@pytest.mark.parametrize(
    ("batch", "error", "message"),
    [
        ([GRID, GRID[0]], RuntimeError, r"equal size, but got \[2, 3, 4\] and \[3, 4\]"),
        ([retape.tensor([1]), retape.tensor([1, 2])], RuntimeError, "equal size"),
        ([[1], [1, 2]], RuntimeError, r"lengths are \[1, 2\]"),
        ([retape.tensor(1), None], TypeError, "mixes tensors with NoneType"),
        ([object()], TypeError, "not object; convert it in the dataset"),
        ([np.array(["a"])], TypeError, "cannot convert values of type <U1"),
    ],
)
def test_what_cannot_be_collated_is_named(batch, error, message):
    with pytest.raises(error, match=message):
        data.default_collate(batch)


def test_composed_datasets_follow_pytorch():
    def batches(fw):
        d = fw.utils.data
        rows = d.TensorDataset(fw.tensor(GRID[0]), fw.tensor([7, 8, 9]))
        joined = d.ConcatDataset([rows, d.Subset(rows, []), d.Subset(rows, [2, 0])]) + rows
        named = d.StackDataset(a=rows, b="xyz")
        loaders = [d.DataLoader(x, 2) for x in (joined, named, d.Subset(joined, [-1, -4, 3]))]
        return [described(list(loader)) for loader in loaders], list(map(len, loaders))

    assert batches(retape) == batches(torch)


@pytest.mark.parametrize(("size", "drop_last"), [(None, False), (2, False), (2, True), (9, True)])
def test_streams_are_batched_like_lists(size, drop_last):
    ours = data.DataLoader(Shards(2) + Shards(3), size, drop_last=drop_last)
    theirs = torch.utils.data.DataLoader([0, 1, 0, 1, 2], size, drop_last=drop_last)
    assert described(list(ours)) == described(list(theirs))


def test_a_batch_is_fetched_at_once_unless_a_subclass_would_be_bypassed():
    class Bulk(Computed):
        def __getitems__(self, indices):
            return [-index for index in indices]

    class Doubled(data.Subset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)

    for kind, expected in (data.Subset, [-3, -1]), (Doubled, [6, 2]):
        assert next(iter(data.DataLoader(kind(Bulk(int), [3, 1]), 2))).tolist() == expected


@pytest.mark.parametrize(
    "kind", ["float32", *(pytest.param(x, marks=pytest.mark.full) for x in ("bool", "bfloat16"))]
)
def test_gathered_rows_equal_collated_samples(kind):
    rows = data.TensorDataset(retape.tensor(GRID.T, dtype=getattr(retape, kind)).transpose(1, 2))
    subset = data.Subset(data.Subset(rows, [3, -2, 0]), [2, 0, 1, 1])
    expected = data.default_collate([subset[index] for index in range(4)])
    assert described(list(data.DataLoader(subset, 4))) == described([expected])
    with pytest.raises(IndexError):
        list(data.DataLoader(rows, sampler=[4]))


def seeded(seed=0):
    return retape.Generator().manual_seed(seed)


@pytest.mark.parametrize("lengths", [[7, 4], [0.5, 0.3, 0.2], [11, 0], [1.0]])
def test_a_random_split_is_a_seeded_partition(lengths):
    parts, again = (data.random_split(range(11), lengths, seeded()) for _ in range(2))
    assert list(map(len, parts)) == list(
        map(len, torch.utils.data.random_split(range(11), lengths))
    )
    joined = list(itertools.chain(*parts))
    assert sorted(joined) == list(range(11)) != joined == list(itertools.chain(*again))


def test_random_samplers_draw_what_they_promise():
    drawn = list(data.RandomSampler(range(10), num_samples=25, generator=seeded()))
    assert sorted(drawn[:10]) == sorted(drawn[10:20]) == list(range(10))
    assert drawn[:10] != drawn[10:20] and len(set(drawn[20:])) == len(drawn[20:]) == 5
    counts = Counter(data.RandomSampler(range(2), True, 5000, seeded()))
    assert counts.total() == 5000 and abs(counts[0] - 2500) < 150
    chosen = list(data.SubsetRandomSampler(range(10, 20), seeded()))
    assert sorted(chosen) == list(range(10, 20)) != chosen


@pytest.mark.full
def test_weights_set_the_odds():
    counts = Counter(data.WeightedRandomSampler([1, 0, 3], 4000, generator=seeded()))
    assert counts.keys() == {0, 2} and abs(counts[0] - 1000) < 120
    assert sorted(data.WeightedRandomSampler([1, 0, 3], 2, replacement=False)) == [0, 2]


@pytest.mark.parametrize(("length", "ranks"), [(10, 3), (9, 3), (2, 5), (0, 2)])
@pytest.mark.parametrize("drop_last", [False, True])
def test_ranks_get_pytorchs_shares(length, ranks, drop_last):
    for rank in range(ranks):
        ours, theirs = (
            fw.utils.data.DistributedSampler(range(length), ranks, rank, False, 0, drop_last)
            for fw in (retape, torch)
        )
        assert (list(ours), len(ours)) == (list(theirs), len(theirs))


def test_ranks_share_one_shuffle_that_follows_the_epoch():
    def epoch(number):
        samplers = [data.distributed.DistributedSampler(range(20), 2, rank) for rank in (0, 1)]
        for sampler in samplers:
            sampler.set_epoch(number)
        return list(itertools.chain(*samplers))

    assert sorted(epoch(1)) == list(range(20)) and epoch(0) != epoch(1) == epoch(1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: data.DataLoader([1], 0), "batch_size must be an integer of at least 1, not 0"),
        (lambda: data.DataLoader([1], num_workers=-1), "num_workers must be"),
        (lambda: data.DataLoader([1], num_workers=1, prefetch_factor=0), "prefetch_factor must"),
        (lambda: data.DataLoader([1], persistent_workers=True), "leave out persistent_workers"),
        (lambda: data.DataLoader([1], timeout=1), "no workers; leave out timeout"),
        (lambda: data.DataLoader([1], shuffle=True, sampler=[0]), "leave out shuffle"),
        (lambda: data.DataLoader([1], 2, batch_sampler=[[0]]), "leave out batch_size"),
        (lambda: data.DataLoader([1], None, drop_last=True), "leave out drop_last"),
        (lambda: data.DataLoader(Shards(1), shuffle=True), "an order of its own"),
        (lambda: data.DataLoader([], shuffle=True), "the dataset is empty"),
        (lambda: setattr(data.DataLoader([1]), "batch_size", 2), "cannot be changed"),
        (lambda: data.TensorDataset(retape.tensor([1]), retape.tensor([])), "size mismatch"),
        (lambda: data.random_split(range(5), [2, 2]), r"cannot split 5 samples into \[2, 2\]"),
        (lambda: data.random_split(range(5), [6, -1]), "cannot split"),
        (lambda: data.DistributedSampler([1], 2, 2), "invalid rank 2; use 0 to 1"),
        (lambda: data.WeightedRandomSampler([[1.0]], 1), "one for each sample"),
    ],
)
def test_bad_arguments_are_explained(build, message):
    with pytest.raises(ValueError, match=message):
        build()
