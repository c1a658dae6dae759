"""Worker processes: order, random numbers, shared memory and pinning."""

import copy
import gc
import multiprocessing
import os
import random
import sys

import numpy as np
import pytest

import retape
from retape.utils.data import DataLoader, default_collate, get_worker_info
from retape.utils.data._utils import shared_memory as sharing
from tests.data.sources import LARGE, Computed, Shards, image, noise, pid, segments

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="relies on fork and /proc")


def forking(dataset, batch_size=1, workers=2, **options):
    return DataLoader(
        dataset, batch_size, num_workers=workers, multiprocessing_context="fork", **options
    )


def rows(loader):
    return [row for batch in loader for row in zip(*(column.tolist() for column in batch))]


def test_the_order_follows_the_seed_and_not_the_workers():
    def epochs(seed, **options):
        retape.manual_seed(seed)
        loader = DataLoader(range(21), 4, shuffle=True, **options)
        return [[batch.tolist() for batch in loader] for _ in range(2)]

    first, second = expected = epochs(0)
    assert first != second and sorted(np.concatenate(first)) == list(range(21))
    assert epochs(0, num_workers=3) == expected != epochs(1)
    assert epochs(0, num_workers=2, persistent_workers=True, prefetch_factor=1) == expected


def customary_init(number):
    np.random.seed(retape.initial_seed() % 2**32)
    random.seed(retape.initial_seed() % 2**32)


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("init", [None, customary_init])
def test_random_streams_never_repeat_and_can_be_resumed(persistent, init):
    def loader(generator):
        options = {"persistent_workers": persistent, "worker_init_fn": init}
        return forking(Computed(noise), 2, shuffle=True, generator=generator, **options)

    unbroken = loader(generator := retape.Generator().manual_seed(1))
    first, state, second = rows(unbroken), generator.get_state(), rows(unbroken)
    assert len({value for row in first + second for value in row[1:]}) == 2 * 8 * 3
    assert rows(loader(retape.Generator().set_state(state))) == second


def test_ranks_that_are_seeded_alike_draw_differently(monkeypatch):
    monkeypatch.setattr(retape.distributed, "is_initialized", lambda: True, raising=False)
    drawn = set()
    for rank in 0, 1:
        monkeypatch.setattr(retape.distributed, "get_rank", rank.__int__, raising=False)
        retape.manual_seed(0)
        drawn |= {value for row in rows(forking(Computed(noise))) for value in row[1:]}
    assert len(drawn) == 2 * 8 * 3


@pytest.mark.parametrize("method", ["spawn", pytest.param("forkserver", marks=pytest.mark.full)])
def test_every_start_method_gives_the_same_batches(method):
    def results(method):
        retape.manual_seed(0)
        dataset = retape.utils.data.StackDataset(Computed(noise), Computed(image))
        dataset.lock = multiprocessing.get_context(method).Lock()  # picklable only while spawning
        loader = DataLoader(dataset, 2, True, num_workers=2, multiprocessing_context=method)
        return [[x.tolist() for x in (*numbers, images)] for numbers, images in loader]

    assert results(method) == results("fork")


def test_a_worker_knows_itself_and_computes_on_one_thread():
    def report(index):
        info = get_worker_info()
        own = info.seed == retape.initial_seed()
        return info.id, info.num_workers, info.dataset.starts, own, retape.get_num_threads()

    def init(number):
        get_worker_info().dataset.starts += 1

    dataset = Computed(report, 2)
    dataset.starts = 0
    loader = forking(dataset, worker_init_fn=init, persistent_workers=True)
    assert rows(loader) == rows(loader) == [(0, 2, 1, True, 1), (1, 2, 1, True, 1)]
    assert get_worker_info() is None


@pytest.mark.parametrize(
    ("drop_last", "expected"),
    [(False, [[0], [100, 101], [102, 103], [104]]), (True, [[100, 101], [102, 103]])],
)
def test_uneven_streams_take_turns(drop_last, expected):
    loader = forking(Shards(1, 5, 0), 2, 3, drop_last=drop_last, persistent_workers=True)
    for _ in range(2):
        assert [batch.tolist() for batch in loader] == expected


def test_out_of_order_a_slow_batch_holds_nothing_up():
    go = multiprocessing.get_context("fork").Event()
    dataset = Computed(lambda index: index if index or go.wait(60) else -1)
    batches = iter(forking(dataset, None, in_order=False, prefetch_factor=1))
    assert [next(batches) for _ in range(7)] == list(range(1, 8))
    go.set()
    assert list(batches) == [0]


def test_workers_run_just_as_far_ahead_as_asked():
    indices = iter(range(100))
    next(iter(forking(range(100), sampler=indices, prefetch_factor=3)))
    assert next(indices) == 2 * 3 + 1


def test_persistent_workers_survive_an_abandoned_epoch():
    loader = forking(Computed(lambda i: (i, os.getpid())), persistent_workers=True)
    abandoned = iter(loader)
    _, first = next(abandoned)
    epoch = rows(loader)
    assert [index for index, _ in epoch] == list(range(8)) and epoch[0][1] == first.item()
    with pytest.raises(RuntimeError, match="one iterator at a time"):
        next(abandoned)
    assert rows(copy.copy(loader))[0][1] != first.item()


def test_long_requests_and_long_answers_do_not_block_each_other():
    loader = forking(range(600_000), 150_000, 1, collate_fn=str, timeout=60)
    assert list(loader) == [str(list(range(n, n + 150_000))) for n in range(0, 600_000, 150_000)]


def test_any_batch_arrives_as_it_was_made():
    def made(index):
        grid = np.arange(4 * LARGE, dtype=np.float32).reshape(4, -1, 2) + index
        x, frozen = retape.from_numpy(grid), np.broadcast_to(grid[0, 0], grid.shape)
        stacked = default_collate([x, x])
        tensors = [
            x.permute(2, 0, 1),
            x[:, ::2],
            x[0, 0, 0],
            x[:0],
            stacked,
            stacked[0],
            stacked[1],
        ]
        leaf = retape.nn.Parameter(x[0, 0])
        return [*tensors, retape.from_numpy(frozen), x[0, :2].bfloat16(), leaf, grid, grid.T]

    (found,) = forking(Computed(made, 1), None, 1, collate_fn=lambda sample: sample)
    for x, expected in zip(found, made(0), strict=True):
        assert (type(x), x.dtype, x.shape) == (type(expected), expected.dtype, expected.shape)
        assert x.tolist() == expected.tolist()
    assert found[0].stride() == made(0)[0].stride() and found[9].requires_grad
    assert all(x.numpy().flags.writeable for x in found[:8])


def test_memory_is_shared_and_reused_but_never_under_a_live_view():
    gc.collect()
    before, used, kept = segments(), set(), {}
    for index, batch in enumerate(forking(Computed(image, 60), workers=1)):
        used |= segments() - before
        assert batch.numpy().min() == batch.numpy().max() == index
        if index % 20 == 0:
            kept[index] = batch[0, 5:].numpy()
    assert 3 < len(used) <= 3 + 4
    assert {index: set(view) for index, view in kept.items()} == {i: {i} for i in (0, 20, 40)}
    del batch, kept
    assert segments() == before


def test_a_batch_is_collated_where_the_caller_reads_it():
    def place(x):
        with open("/proc/self/maps") as lines:
            return next(y.split()[4:6] for y in lines if y.startswith(f"{x.data_ptr():x}-"))

    def collate(samples):
        return (batch := default_collate(samples)), place(batch)

    ((batch, made_in),) = forking(Computed(image, 2), 2, 1, collate_fn=collate)
    assert place(batch) == made_in and "retape-batch" in made_in[1]


def test_a_batch_that_the_worker_keeps_is_not_shared():
    kept = []

    def collate(samples):
        kept.append(kept[0] if kept else default_collate(samples))
        kept[0].numpy()[:] = len(kept)
        return kept[0]

    batches = list(forking(Computed(image, 4), workers=1, collate_fn=collate))
    assert [set(batch.numpy().flat) for batch in batches] == [{1}, {2}, {3}, {4}]


def test_a_batch_stays_intact_for_a_process_forked_while_it_lived():
    context = multiprocessing.get_context("fork")
    batches, go = iter(forking(Computed(image, 12), workers=1)), context.Event()
    held = [next(batches)]
    reader = context.Process(target=lambda: go.wait(60) and sys.exit(int(held[0].numpy().max())))
    reader.start()
    held.clear()
    assert sum(1 for _ in batches) == 11
    go.set()
    reader.join(60)
    assert reader.exitcode == 0


def test_growing_batches_give_up_the_memory_that_they_outgrow():
    gc.collect()
    before = segments()
    dataset = Computed(lambda i: np.full(int(LARGE * 1.07**i), i, np.float32), 70)
    for index, batch in enumerate(forking(dataset, workers=1)):
        assert batch.numpy().min() == index and len(segments() - before) < 24


def test_hoarded_batches_hold_no_files_and_few_mappings(monkeypatch):
    gc.collect()
    monkeypatch.setattr(sharing, "_MOST_HELD", 5)
    files, before = len(os.listdir("/proc/self/fd")), segments()
    batches = list(forking(Computed(image, 30)))
    assert [batch.numpy().max() for batch in batches] == list(range(30))
    assert len(os.listdir("/proc/self/fd")) <= files and len(segments() - before) <= 5


def test_two_loaders_run_side_by_side():
    pairs = list(zip(forking(Computed(pid)), forking(Computed(pid)), strict=True))
    assert len(pairs) == 8 and len({x.item() for pair in pairs for x in pair}) == 4


def test_workers_are_seeded_and_batches_pinned_after_cuda_is_in_use():
    retape.cuda.get_rng_state()  # a generator on the GPU, which a forked worker cannot touch
    dataset = Computed(lambda i: {"x": [image(i)], "noise": noise(i)[1], "name": "a"})
    batches = list(forking(dataset, 2, pin_memory=True))
    assert len({value for batch in batches for value in batch["noise"].tolist()}) == 8
    x = batches[1]["x"][0]
    assert x.is_pinned() and x[1, 3:].is_pinned() and x.pin_memory() is x
    assert not x.clone().is_pinned() and not x.cuda().is_pinned()
    assert x.cuda(non_blocking=True).tolist() == [[2] * LARGE, [3] * LARGE]
    with pytest.raises(RuntimeError, match="cannot pin a tensor on cuda:0"):
        x.cuda().pin_memory()
    with pytest.raises(RuntimeError, match="'spawn' method"):
        list(forking(Computed(lambda i: image(i).cuda())))


def test_pinning_without_a_gpu_warns(monkeypatch):
    monkeypatch.setattr(retape.cuda, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="no effect without a GPU"):
        assert not next(iter(DataLoader([1], pin_memory=True))).is_pinned()


def test_the_thread_count_can_change_between_calls():
    before, values = retape.get_num_threads(), np.arange(1 << 20, dtype=np.float32)
    try:
        for count in [1, 5, 2, 3] * 5:
            retape.set_num_threads(count)
            assert retape.get_num_threads() == count
            assert np.array_equal((retape.from_numpy(values) + count).numpy(), values + count)
    finally:
        retape.set_num_threads(before)
    with pytest.raises(RuntimeError, match="set_num_threads: got 0"):
        retape.set_num_threads(0)
