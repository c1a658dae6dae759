"""A real photo, and ways to compare pictures."""

from importlib.metadata import distribution

import numpy as np
from PIL import Image

import retape

# Grace Hopper in uniform; matplotlib, which mlxtend requires, ships it.
PORTRAIT = distribution("matplotlib").locate_file(
    "matplotlib/mpl-data/sample_data/grace_hopper.jpg"
)


def photo(height=37, width=52):
    with Image.open(PORTRAIT) as portrait:
        return portrait.resize((width, height))


def planes(picture):
    """A PIL image's or a tensor's values, channels first."""
    if isinstance(picture, Image.Image):
        return np.atleast_3d(picture).transpose(2, 0, 1)
    return picture.detach().cpu().numpy()


def as_tensor(image):
    return retape.from_numpy(planes(image).copy())


def gaps(found, expected):
    found, expected = planes(found), planes(expected)
    assert found.shape == expected.shape
    return np.abs(found.astype(float) - expected)


def assert_same(found, expected):
    if isinstance(found, Image.Image) and isinstance(expected, Image.Image):
        assert found.mode == expected.mode
    np.testing.assert_array_equal(planes(found), planes(expected), strict=True)
