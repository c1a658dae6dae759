"""Datasets that a spawned worker can import."""

import os
import random
import time
from pathlib import Path

import numpy as np

import retape
from retape.utils.data import Dataset, IterableDataset, get_worker_info

LARGE = 10_000  # float32 elements that are worth a segment of shared memory


class Computed(Dataset):
    def __init__(self, function, length=8):
        self.function, self.length = function, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.function(index)


class Shards(IterableDataset):
    """Worker `w` yields `100 * w + i` for `i` below `lengths[w]`."""

    def __init__(self, *lengths):
        self.lengths = lengths

    def __iter__(self):
        number = get_worker_info().id if get_worker_info() else 0
        return iter(range(100 * number, 100 * number + self.lengths[number]))


def image(index):
    return retape.from_numpy(np.full(LARGE, index, np.float32))


def noise(index):
    return index, retape.rand((), dtype=retape.float64), np.random.random(), random.random()


def pid(index):
    return os.getpid()


def stuck(index):
    """The second worker never finishes its second sample."""
    if index == 3:
        time.sleep(600)
    return os.getpid(), image(index)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def alive(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def segments():
    """The files of shared memory that this process has mapped."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {line.split()[4] for line in lines if "retape-batch" in line}
