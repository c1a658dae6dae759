"""ImageFolder, on folders as people really have them."""

import os
import re
import struct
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


@pytest.mark.filterwarnings("error")
def test_photos_are_found_in_order_and_litter_is_not(tmp_path):
    photos = "Zebra/a.JPG", "Zebra/b.Jpeg", "Zebra/2019/c.PNG", "cat/d e.webp", "猫/кот 🐈.jpg"
    litter = (
        *(".DS_Store", "README", "labels.CSV", "__MACOSX/cat/._d.jpg", ".ipynb_checkpoints/a.png"),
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


@pytest.mark.parametrize("name", ["IMG_1.HEIC", "P1.RW2", "P1.orf", "x.3fr", "x.dcm", "scan0001"])
def test_what_may_be_a_photo_is_not_dropped_silently(tmp_path, name):
    with pytest.warns(UserWarning, match=f"left out 1 of .*{name}, for their format"):
        assert len(ImageFolder(fill(tmp_path, f"a/2019/{name}", "a/IMG_2.JPG"))) == 1


def test_photos_and_broken_links_beside_the_classes_are_pointed_out(tmp_path):
    (fill(tmp_path, "a/1.png", "unsorted.jpg") / "b").symlink_to("an unplugged disk")
    with pytest.warns(UserWarning, match=r"2 of the files \(.jpg, no extension\).*no class's"):
        assert ImageFolder(tmp_path).classes == ["a"]


@pytest.mark.filterwarnings("ignore:left out")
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


def tiff(content, size, bits, photometric=1, channels=1):
    """Forms that Pillow reads but does not write."""
    tags = {256: size[0], 257: size[1], 258: bits, 259: 1, 262: photometric, 273: 8}
    tags |= {277: channels, 278: size[1], 279: len(content)}
    fields = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    start = b"II*\0" + struct.pack("<I", 8 + len(content))
    return start + content + struct.pack("<H", len(tags)) + fields + bytes(4)


RAMP = np.arange(256)


def levels(path, **options):
    return np.asarray(default_loader(path, **options))[0, :, 0].tolist()


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_a_shallow_scan_in_a_deep_file_needs_its_white(tmp_path, name, bits):
    white, path = 2**bits - 1, tmp_path / name
    Image.fromarray(np.rint(RAMP[None] * white / 255).astype(np.uint16)).save(path)
    with pytest.raises(OSError, match=f"{name}.* end at {white}, .*white=4095"):
        default_loader(path)
    assert levels(path, white=white) == RAMP.tolist()
    assert max(levels(path, white=65535)) == round(white / 257)
    with pytest.raises(OSError, match=f"from 0 to {white}, not from 0 to 100;"):
        default_loader(path, white=100)


def test_a_file_that_states_its_depth_or_polarity_is_believed(tmp_path):
    twelve, path = np.rint(RAMP * 4095 / 255).astype(int), tmp_path / "a"
    packed = bytes.fromhex("".join(f"{value:03x}" for value in twelve))
    for content in (
        tiff(packed, (256, 1), 12),
        b"P5 256 1 4095 " + twelve.astype(">u2").tobytes(),
        tiff((65535 - RAMP * 257).astype("<u2").tobytes(), (256, 1), 16, photometric=0),
        tiff((RAMP * 257).repeat(3).astype("<u2").tobytes(), (256, 1), 16, 2, channels=3),
    ):
        path.write_bytes(content)
        assert levels(path) == RAMP.tolist()


def test_shallow_colour_in_a_deep_file_is_refused(tmp_path):
    content = (RAMP * 16).repeat(3).astype("<u2").tobytes()
    (path := tmp_path / "a.tif").write_bytes(tiff(content, (256, 1), 16, 2, channels=3))
    for white in None, 4095:
        with pytest.raises(OSError, match="only the top 8 bits"):
            default_loader(path, white=white)
    assert max(levels(path, white=65535)) == 15


@pytest.mark.parametrize("form", ["RGBA.png", "LA.png", "RGBA.tif", "RGBA.gif"])
@pytest.mark.parametrize("inks", [[0], [128], [200], [245], [255], [0, 255]], ids=str)
def test_a_drawing_in_any_ink_stands_out_from_a_clear_ground(tmp_path, form, inks):
    pixels = np.random.default_rng(0).integers(0, 256, (1, 20, 4), np.uint8)
    pixels[..., 3] = 0
    pixels[0, : len(inks)] = [(ink, ink, ink, 255) for ink in inks]
    Image.fromarray(pixels).convert(form[:-4]).save(tmp_path / form)
    found = levels(tmp_path / form)
    (ground,) = set(found[len(inks) :])
    assert found[: len(inks)] == inks and min(abs(ink - ground) for ink in inks) > 50


def test_an_unused_alpha_channel_hides_nothing(tmp_path):
    (image := photo().convert("RGBA")).putalpha(0)
    image.save(tmp_path / "a.png")
    assert not gaps(default_loader(tmp_path / "a.png"), photo()).any()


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
