"""make_grid and save_image."""

import io

import numpy as np
import pytest
from PIL import Image

import retape
from retape_vision.utils import make_grid, save_image
from tests.vision.pictures import as_tensor, assert_same, photo

IMAGES = np.random.default_rng(0).uniform(-2, 3, (5, 3, 4, 6)).astype(np.float32)


@pytest.mark.parametrize(("nrow", "padding", "shape"), [(2, 1, (16, 15)), (8, 0, (4, 30))])
def test_images_fill_the_grid_row_by_row(nrow, padding, shape):
    expected = np.full((3, *shape), 0.5, np.float32)
    for index, image in enumerate(IMAGES):
        top, left = np.multiply(divmod(index, nrow), (4 + padding, 6 + padding)) + padding
        expected[:, top : top + 4, left : left + 6] = image
    batch = retape.tensor(IMAGES, requires_grad=True)
    for images in batch, list(batch):
        assert make_grid(images, nrow, padding, pad_value=0.5).numpy().tolist() == expected.tolist()


def test_one_grey_image_becomes_rgb_with_no_margin():
    assert make_grid(retape.tensor(IMAGES[0, 0])).tolist() == [IMAGES[0, 0].tolist()] * 3


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0, 0.25, 0.5, 1]),
        ({"scale_each": True}, [0, 1, 0, 1]),
        ({"value_range": (0, 2)}, [0, 0, 0.5, 1]),
    ],
)
def test_normalizing_stretches_a_copy(options, expected):
    images = retape.tensor([-1.0, 0, 1, 3]).view(2, 1, 1, 2)
    assert make_grid(images, padding=0, normalize=True, **options)[0, 0].tolist() == expected
    assert images.flatten().tolist() == [-1, 0, 1, 3]


def test_a_saved_image_has_the_same_pixels(tmp_path):
    save_image(as_tensor(photo()) / 255, tmp_path / "фото.png")
    with Image.open(tmp_path / "фото.png") as saved:
        assert_same(saved, photo())


def test_saving_rounds_and_clips():
    save_image(retape.tensor([[-1, 0.4 / 255, 0.6 / 255, 2]]), file := io.BytesIO(), "PNG")
    assert np.asarray(Image.open(file))[0, :, 0].tolist() == [0, 0, 1, 255]


def test_what_is_no_image_is_refused(tmp_path):
    with pytest.raises(TypeError, match="a tensor or a list"):
        make_grid(IMAGES)
    for shape in (3,), (0, 3, 4, 4), (1, 2, 3, 4, 4):
        with pytest.raises(ValueError, match="batch, channels, height, width"):
            make_grid(retape.zeros(shape))
    with pytest.raises(ValueError, match="nrow >= 1"):
        make_grid(retape.tensor(IMAGES), 0)
    with pytest.raises(ValueError, match="channels before the height"):
        save_image(retape.zeros(9, 9, 3), tmp_path / "a.png")
    assert not [*tmp_path.iterdir()]
