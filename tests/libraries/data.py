"""Small made-up datasets, laid out as public scripts expect theirs."""

import pickle
import struct

import numpy as np
from PIL import Image


def mnist(root):
    (raw := root / "MNIST/raw").mkdir(parents=True, exist_ok=True)
    for name, count in ("train", 320), ("t10k", 130):
        labels = np.arange(count, dtype=np.uint8) % 10
        rng = np.random.default_rng(count)
        images = (rng.integers(0, 200, (10, 28, 28))[labels] + labels[:, None, None]).astype("u1")
        for kind, x in ("images-idx3", images), ("labels-idx1", labels):
            header = struct.pack(f">{1 + x.ndim}I", 0x800 + x.ndim, *x.shape)
            (raw / f"{name}-{kind}-ubyte").write_bytes(header + x.tobytes())


def pictures(folder, count=4, size=64, plain=False):
    """A `plain` picture has one colour, so that any random crop of it is the same."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(len(folder.name))
    for index in range(count):
        patches = rng.integers(0, 256, (1, 1, 3) if plain else (8, 8, 3), np.uint8)
        Image.fromarray(patches).resize((size, size)).save(folder / f"{index}.png")


def words(folder):
    folder.mkdir(parents=True)
    for name, count in ("train", 4000), ("valid", 400), ("test", 400):
        (folder / f"{name}.txt").write_text(" ".join(f"w{n * n % 37}" for n in range(count)))


def tokens(folder):
    for name in "train", "val":
        (np.arange(2000) ** 2 % 37).astype(np.uint16).tofile(folder / f"{name}.bin")
    (folder / "meta.pkl").write_bytes(pickle.dumps({"vocab_size": 40}))
