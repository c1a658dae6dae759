"""MNIST and CIFAR, from small files in their standard formats. Nothing here uses the network."""

import gzip
import hashlib
import io
import pickle
import re
import shutil
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest

from retape_vision.datasets import CIFAR10, CIFAR100, MNIST, FakeData, FashionMNIST

CHANCE = np.random.default_rng(0)
DIGITS, LABELS = CHANCE.integers(0, 256, (5, 28, 28), np.uint8), np.uint8([3, 1, 4, 1, 5])
ROWS = CHANCE.integers(0, 256, (12, 3072), np.uint8)  # red, then green, then blue
BATCHES = [*map("data_batch_{}".format, range(1, 6)), "test_batch"]


def idx(array):
    return struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_mnist(folder, spelling="{}-idx{}-ubyte.gz", pack=gzip.compress):
    folder.mkdir(parents=True)
    for split, part in ("train", slice(3)), ("t10k", slice(3, 5)):
        for kind, array in ("images", DIGITS[part]), ("labels", LABELS[part]):
            (folder / spelling.format(f"{split}-{kind}", array.ndim)).write_bytes(pack(idx(array)))
    return folder


@pytest.mark.parametrize(
    ("dataset", "folder", "spelling", "pack"),
    [
        (MNIST, "MNIST/raw", "{}-idx{}-ubyte.gz", gzip.compress),
        (MNIST, "MNIST/raw", "{}-idx{}-ubyte", bytes),
        (MNIST, "MNIST/raw", "{}-idx{}-ubyte.gz", bytes),
        (MNIST, "MNIST", "{}.idx{}-ubyte", bytes),
        (FashionMNIST, "FashionMNIST/raw", "{}-idx{}-ubyte.gz", gzip.compress),
    ],
)
def test_mnist_is_read_from_its_files(tmp_path, dataset, folder, spelling, pack):
    write_mnist(tmp_path / folder, spelling, pack)
    training, testing = dataset(tmp_path), dataset(str(tmp_path), False, np.asarray, str)
    assert (training.data.tolist(), training.targets.tolist()) == (DIGITS[:3].tolist(), [3, 1, 4])
    image, label = training[-1]
    assert (image.mode, image.tobytes(), label, type(label)) == ("L", DIGITS[2].tobytes(), 4, int)
    assert [(x.tolist(), y) for x, y in testing] == list(zip(DIGITS[3:].tolist(), "15"))
    assert len(training.classes) == 10


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"<html>Not found</html>",
        idx(DIGITS)[:-1],
        idx(LABELS),
        idx(DIGITS[:2]),
        gzip.compress(idx(DIGITS[:3]))[:-9],
    ],
    ids=["empty", "web page", "cut", "labels", "too few", "cut archive"],
)
def test_a_damaged_mnist_file_is_named(tmp_path, content):
    path = write_mnist(tmp_path / "MNIST/raw") / "train-images-idx3-ubyte.gz"
    path.write_bytes(content)
    with pytest.raises(RuntimeError, match=re.escape(str(path)) + ".*fetch"):
        MNIST(tmp_path)


@pytest.mark.parametrize("dataset", [MNIST, CIFAR10])
def test_a_missing_dataset_says_where_it_belongs(tmp_path, dataset):
    with pytest.raises(RuntimeError, match=f"download=True, or save .* as {tmp_path}"):
        dataset(tmp_path)


def test_a_download_is_kept_only_if_its_sum_is_right(tmp_path):
    mirror, root = write_mnist(tmp_path / "mirror"), tmp_path / "root"

    class Mirrored(MNIST):
        mirrors = f"{(tmp_path / 'gone').as_uri()}/", f"{mirror.as_uri()}/"

    with pytest.raises(RuntimeError, match="MD5 sum"):
        Mirrored(root, download=True)
    assert not [*root.glob("*/raw/*")]
    Mirrored.resources = [
        (name, hashlib.md5((mirror / name).read_bytes()).hexdigest()) for name, _ in MNIST.resources
    ]
    assert Mirrored(root, download=True).targets.tolist() == [3, 1, 4]
    shutil.rmtree(mirror)
    assert len(Mirrored(root, download=True)) == 3


class Python2Pickler(pickle._Pickler):
    """Writes text and bytes as Python 2's strings, as the published files have them."""

    def save(self, value, *options):
        if not isinstance(value, str | bytes):
            return super().save(value, *options)
        content = value.encode() if isinstance(value, str) else value
        return self.write(pickle.BINSTRING + struct.pack("<i", len(content)) + content)


def as_published(fields):
    Python2Pickler(file := io.BytesIO(), 2).dump(fields)
    return file.getvalue().replace(b"numpy._core", b"numpy.core")


def write_cifar(root, dumps=as_published, order="C"):
    (folder := root / "cifar-10-batches-py").mkdir()
    (folder / "batches.meta").write_bytes(dumps({"label_names": list("abcdefghij")}))
    for index, name in enumerate(BATCHES):
        rows = ROWS[2 * index : 2 * index + 2].copy(order)
        (folder / name).write_bytes(dumps({"data": rows, "labels": [index, 9], "batch_label": ""}))
    return folder


def archived(folder):
    path = folder.with_name("cifar-10-python.tar.gz")
    with tarfile.open(path, "w:gz") as archive:
        archive.add(folder, folder.name)
    shutil.rmtree(folder)
    return path


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("protocol", [None, 2, 4, 5])
@pytest.mark.parametrize("pack", [Path, archived])
def test_cifar10_is_read_from_its_folder_or_its_archive(tmp_path, pack, protocol, order):
    dumps = (lambda fields: pickle.dumps(fields, protocol)) if protocol else as_published
    source = pack(write_cifar(tmp_path, dumps, order))
    training, testing = CIFAR10(tmp_path), CIFAR10(tmp_path, train=False)
    assert (training.targets, testing.targets) == ([0, 9, 1, 9, 2, 9, 3, 9, 4, 9], [5, 9])
    assert training.class_to_idx["c"] == 2
    for (image, _), row in zip([*training, *testing], ROWS, strict=True):
        assert (image.mode, image.size) == ("RGB", (32, 32))
        assert b"".join(band.tobytes() for band in image.split()) == row.tobytes()
    assert [*tmp_path.iterdir()] == [source]


def test_cifar100_has_the_fine_labels(tmp_path):
    batch = {"data": ROWS[:2], "fine_labels": [1, 0], "coarse_labels": [0, 0]}
    (tmp_path / "train").write_bytes(as_published(batch))
    (tmp_path / "meta").write_bytes(as_published({"fine_label_names": ["apple", "bear"]}))
    dataset = CIFAR100(tmp_path)
    assert [dataset.classes[label] for _, label in dataset] == ["bear", "apple"]


@pytest.mark.parametrize("function", [open, np.save], ids=["builtins", "numpy"])
@pytest.mark.parametrize("pack", [Path, archived])
def test_a_pickle_runs_no_code(tmp_path, pack, function):
    mark = tmp_path / "mark.npy"

    class Call:
        def __reduce__(self):
            return function, (str(mark), "w")

    folder = write_cifar(tmp_path)
    (folder / "data_batch_3").write_bytes(pickle.dumps({"data": Call(), "labels": []}))
    pack(folder)
    with pytest.raises(RuntimeError, match="run no code"):
        CIFAR10(tmp_path)
    assert not mark.exists()


@pytest.mark.parametrize("damage", ["cut archive", "changed byte", "cut batch", "too few labels"])
def test_damaged_cifar_files_are_named(tmp_path, damage):
    source = write_cifar(tmp_path)
    if damage in ("cut archive", "changed byte"):
        source = archived(source)
        content = bytearray(source.read_bytes())
        content[len(content) // 2] ^= damage == "changed byte"
        source.write_bytes(content[:-999] if damage == "cut archive" else content)
    else:
        content = as_published({"data": ROWS[:2], "labels": [0]})
        (source / "data_batch_2").write_bytes(content[:999] if damage == "cut batch" else content)
    with pytest.raises(RuntimeError, match=re.escape(f"{source} is damaged")):
        CIFAR10(tmp_path)


def test_fake_data_repeats_by_index():
    data = FakeData(3, (3, 4, 5), 7)
    (image, label), (again, same) = data[1], data[-2]
    assert (image.size, image.mode, len([*data])) == ((5, 4), "RGB", 3) and 0 <= label == same < 7
    assert image.tobytes() == again.tobytes() != data[0][0].tobytes()
