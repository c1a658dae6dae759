"""ImageFolder, on folders as people really have them."""

import os
import re
import unicodedata

import numpy as np
import pytest
from PIL import ExifTags, Image

import retape
from retape.utils.data import DataLoader
from retape_vision import transforms
from retape_vision.datasets import DatasetFolder, ImageFolder
from retape_vision.datasets.folder import default_loader
from tests.vision.pictures import PORTRAIT, gaps, photo


def fill(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        photo(8, 8).save(root / name, "PNG")
    return root


def listed(dataset):
    return [(os.path.relpath(path, dataset.root), label) for path, label in dataset.samples]


def test_photos_are_found_in_order_and_litter_is_not(tmp_path):
    photos = "Zebra/a.JPG", "Zebra/b.Jpeg", "Zebra/2019/c.PNG", "cat/d e.webp", "猫/кот 🐈.jpg"
    litter = (
        *(".DS_Store", "cover.jpg", "__MACOSX/cat/._d.jpg", ".ipynb_checkpoints/a.png"),
        *("cat/.DS_Store", "cat/._photo.jpg", "cat/Thumbs.db", "cat/d.jpg.xmp", "cat/@eaDir/d.jpg"),
    )
    dataset = ImageFolder(fill(tmp_path, *litter, *reversed(photos)))
    assert dataset.classes == ["Zebra", "cat", "猫"]
    assert dataset.class_to_idx == {"Zebra": 0, "cat": 1, "猫": 2}
    assert listed(dataset) == list(zip(photos, [0, 0, 0, 1, 2]))
    assert [label for _, label in dataset] == dataset.targets == [0, 0, 0, 1, 2]


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_labels_do_not_depend_on_how_accents_are_stored(tmp_path, form):
    accented = unicodedata.normalize(form, "éclair")
    assert ImageFolder(fill(tmp_path, f"{accented}/a.png", "fig/a.png")).classes[0] == "fig"


def test_links_are_followed_but_not_in_circles(tmp_path):
    fill(tmp_path, "root/a/1.png", "elsewhere/2.png")
    for link, target in ("b", "elsewhere"), ("a/self", "root/a"), ("a/top", "root"):
        (tmp_path / "root" / link).symlink_to(tmp_path / target)
    assert listed(ImageFolder(tmp_path / "root")) == [("a/1.png", 0), ("b/2.png", 1)]


def test_photos_that_pillow_cannot_read_are_not_dropped_silently(tmp_path):
    with pytest.warns(UserWarning, match=r"left out 1 photos.*IMG_1\.HEIC"):
        assert len(ImageFolder(fill(tmp_path, "a/IMG_1.HEIC", "a/IMG_2.JPG"))) == 1


def test_missing_and_empty_classes_are_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="no class folders"):
        ImageFolder(fill(tmp_path, "loose.png"))
    with pytest.raises(FileNotFoundError, match=r"\['a'\] have no file.*allow_empty"):
        ImageFolder(fill(tmp_path, "a/notes.txt", "b/1.png"))
    assert listed(ImageFolder(tmp_path, allow_empty=True)) == [("b/1.png", 1)]


def test_the_caller_may_choose_files_and_read_them(tmp_path):
    fill(tmp_path, "a/1.NPY", "a/2.png")
    dataset = DatasetFolder(tmp_path, os.path.basename, ".npy", str.lower, lambda label: label - 1)
    assert list(dataset) == [("1.npy", -1)]
    chosen = ImageFolder(tmp_path, is_valid_file=lambda path: path.endswith("NPY"))
    assert listed(chosen) == [("a/1.NPY", 0)]
    with pytest.raises(ValueError, match="either extensions or is_valid_file"):
        DatasetFolder(tmp_path, default_loader)


def turned(grey):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return grey.transpose(Image.Transpose.ROTATE_90), {"exif": exif}


def cut_out(grey, mode):
    """Black ink, as opaque as the photo is dark."""
    ink = Image.new(mode, grey.size, "black")
    ink.putalpha(grey.point(lambda value: 255 - value))
    return ink, {}


def clear_palette(grey):
    ink = grey.convert("P")
    ink.putpalette(bytes(768))
    return ink, {"transparency": bytes(range(255, -1, -1))}


def with_exif(content):
    return lambda grey: (grey, {"exif": b"Exif\0\0" + content})


STORED = {
    "grey.png": lambda grey: (grey, {}),
    "grey.jpg": lambda grey: (grey, {"progressive": True}),
    "turned.jpg": turned,
    "turned.tiff": turned,
    "garbled exif.jpg": with_exif(b"no header here"),
    "garbled exif.png": with_exif(b"no header here"),
    "cut exif.jpg": with_exif(b"II*\0\x08\0\0\0\x09\0\x12\x01"),
    "alpha.png": lambda grey: cut_out(grey, "RGBA"),
    "grey alpha.png": lambda grey: cut_out(grey, "LA"),
    "palette.gif": lambda grey: (grey, {}),
    "palette alpha.png": clear_palette,
    "animated.gif": lambda grey: (grey, {"save_all": True, "append_images": [grey.rotate(90)]}),
    "print.jpg": lambda grey: (grey.convert("CMYK"), {}),
    "print.tif": lambda grey: (grey.convert("CMYK"), {}),
    "misnamed.jpg": lambda grey: (grey, {"format": "PNG"}),
    "deep.png": lambda grey: (Image.fromarray(np.asarray(grey, np.uint16) * 257), {}),
    "float.tiff": lambda grey: (Image.fromarray(np.asarray(grey, np.float32) / 255), {}),
}


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("name", STORED)
def test_a_photo_looks_the_same_however_it_is_stored(tmp_path, name):
    grey = photo().convert("L")
    stored, options = STORED[name](grey)
    (tmp_path / "a").mkdir()
    quality = {"quality": 100} if name.endswith("jpg") else {}
    stored.save(tmp_path / "a" / name, **quality, **options)
    ((found, _),) = ImageFolder(tmp_path)
    assert found.mode == "RGB"
    assert gaps(found, grey.convert("RGB")).max() <= (2 if quality else 0)


def test_a_photo_is_turned_upright_even_if_another_tag_is_malformed(tmp_path):
    orientation = b"\x12\x01\x03\0\x01\0\0\0\x06\0\0\0"
    resolution_as_text = b"\x1a\x01\x02\0\x03\0\0\x0072\0\0"
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + orientation + resolution_as_text + bytes(4)
    photo(10, 20).save(tmp_path / "a.jpg", exif=exif)
    assert default_loader(tmp_path / "a.jpg").size == (10, 20)


def test_measurements_are_not_mistaken_for_a_photo(tmp_path):
    Image.new("F", (4, 4), 3000.0).save(tmp_path / "heights.tif")
    with pytest.raises(OSError, match=r"heights\.tif.*your own loader"):
        default_loader(tmp_path / "heights.tif")


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("length", [0, 100, 5000, None], ids=["empty", "header", "half", "gone"])
def test_a_damaged_photo_is_reported_by_its_path(tmp_path, length, workers):
    damaged = fill(tmp_path, "犬/1.png", "犬/2.jpg") / "犬/2.jpg"
    loader = DataLoader(ImageFolder(tmp_path), collate_fn=len, num_workers=workers)
    damaged.write_bytes(PORTRAIT.read_bytes()[:length])
    if length is None:
        damaged.unlink()
    batches = iter(loader)
    assert next(batches) == 1
    with pytest.raises(OSError, match=re.escape(str(damaged))):
        next(batches)


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.full)])
def test_workers_augment_differently_and_repeatably(tmp_path, method):
    steps = [transforms.RandomCrop(6), transforms.ColorJitter(0.5), transforms.ToTensor()]
    dataset = ImageFolder(fill(tmp_path, *map("a/{}.png".format, range(8))))
    dataset.transform = transforms.Compose(steps)
    loader = DataLoader(
        dataset, 2, num_workers=2, multiprocessing_context=method, persistent_workers=True
    )

    def epoch(seed):
        retape.manual_seed(seed)
        return [image.tobytes() for images, _ in loader for image in images.numpy()]

    first = epoch(0)
    assert len({*first, *epoch(1)}) == 16
    assert epoch(0) == first
