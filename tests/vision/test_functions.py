"""The functions of images. Pillow and torch.nn.functional are the references."""

import colorsys
import itertools
import pickle

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps

import retape
from retape_vision import transforms as T
from retape_vision.transforms import InterpolationMode as Mode
from retape_vision.transforms import functional as F
from tests.vision.pictures import as_tensor, assert_same, gaps, photo, planes

PHOTO = photo()
PIXELS = planes(PHOTO)
full = pytest.mark.full


@pytest.fixture(
    params=[Image.Image.copy, pytest.param(as_tensor, marks=full)], ids=["PIL", "bytes"]
)
def image(request):
    return request.param(PHOTO)


def assert_pixels(found, expected):
    np.testing.assert_array_equal(planes(found), expected, strict=True)


@pytest.mark.parametrize("mode", [Mode.BILINEAR, Mode.BICUBIC])
def test_the_resizing_kernel_gives_pillows_pixels(mode):
    chance = np.random.default_rng(0)
    noise = Image.fromarray(chance.choice(np.uint8([0, 90, 255]), (600, 600, 3)))  # it overshoots
    edges = [(0, 0, 1, 1, 5, 3), (3, 4, 590, 580, 1, 1), (0, 0, 70, 600, 530, 600)]
    drawn = np.hstack([chance.integers(-9, 500, (25, 2)), chance.integers(1, 150, (25, 4))])
    for top, left, height, width, *size in [*edges, *drawn.tolist()]:
        part = noise.crop((left, top, left + width, top + height))
        expected = part.resize(size[::-1], Image.Resampling[mode.name])
        assert_same(F.resized_crop(noise, top, left, height, width, size, mode), expected)


@pytest.mark.parametrize("kind", ["L", "RGB", "RGBA", "CMYK", "F"])
def test_pil_images_keep_their_mode_and_take_any_filter(kind):
    image = PHOTO.convert(kind)
    for ours, theirs in (Mode.LANCZOS, Image.LANCZOS), (Image.BICUBIC, Image.BICUBIC):
        assert_same(T.Resize((9, 70), ours)(image), image.resize((70, 9), theirs))


@pytest.mark.parametrize(
    ("shape", "size", "max_size", "expected"),
    [
        ((37, 52), 20, None, (20, 28)),
        ((52, 37), [20], None, (28, 20)),
        ((37, 52), 20, 24, (17, 24)),
        ((1, 52), 20, 24, (1, 24)),
    ],
)
def test_one_size_is_the_shorter_side(shape, size, max_size, expected):
    assert F.get_dimensions(F.resize(photo(*shape), size, max_size=max_size)) == [3, *expected]


@full
@pytest.mark.parametrize("size", [(13, 90), (50, 7)])
@pytest.mark.parametrize(
    ("mode", "antialias"),
    [*itertools.product([Mode.BILINEAR, Mode.BICUBIC], [True, False]), (Mode.NEAREST, False)],
)
def test_tensors_are_resized_as_interpolate_does_it(mode, antialias, size):
    batch = np.stack([PIXELS, PIXELS[::-1]]).astype(np.float32) / 255
    ours, theirs = retape.tensor(batch, requires_grad=True), torch.tensor(batch, requires_grad=True)
    found = F.resize(ours, size, mode, antialias=antialias)
    expected = torch.nn.functional.interpolate(theirs, size, mode=mode.value, antialias=antialias)
    found.square().sum().backward()
    expected.square().sum().backward()
    assert gaps(found, expected).max() < 1e-5
    assert gaps(ours.grad, theirs.grad).max() < 1e-4


def test_flips_and_crops(image):
    assert_pixels(F.hflip(image), PIXELS[..., ::-1])
    assert_pixels(F.vflip(image), PIXELS[:, ::-1])
    assert_pixels(T.CenterCrop((10, 21))(image), PIXELS[:, 14:24, 16:37])
    assert_pixels(T.CenterCrop((40, 52))(image), np.pad(PIXELS, [(0, 0), (1, 2), (0, 0)]))
    assert_same(F.crop(image, -3, 40, 9, 20), PHOTO.crop((40, -3, 60, 6)))
    crops = T.TenCrop(5)(image)
    assert_pixels(crops[1], PIXELS[:, :5, -5:])
    assert_pixels(crops[7], PIXELS[..., ::-1][:, -5:, :5])
    for five, ten in zip(T.FiveCrop(5)(image), crops[:5], strict=True):
        assert_same(five, ten)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
def test_padding(image, mode):
    assert_pixels(
        T.Pad((1, 2, 3, 4), 0, mode)(image), np.pad(PIXELS, [(0, 0), (2, 4), (1, 3)], mode)
    )
    expected = np.pad(PIXELS[..., 1:-1], [(0, 0), (2, 2), (0, 0)], mode)
    assert_pixels(F.pad(image, (-1, 2), padding_mode=mode), expected)


def test_margins_take_a_colour(image):
    assert_same(F.pad(image, 2, (1, 2, 3)), ImageOps.expand(PHOTO, 2, (1, 2, 3)))


def test_padding_keeps_a_palette():
    mask = PHOTO.convert("P")
    assert_same(F.pad(mask, 2, 0, "edge").convert("RGB"), F.pad(mask.convert("RGB"), 2, 0, "edge"))


def test_turning_and_moving(image):
    for options in {}, {"expand": True}, {"center": (3, 8)}:
        expected = PHOTO.rotate(17, fillcolor=(9, 9, 9), **options)
        assert (gaps(F.rotate(image, 17, fill=9, **options), expected) > 0).mean() < 0.005
    found = F.affine(image, 17, (2, -3), 1, 0)
    assert (gaps(found, PHOTO.rotate(-17, translate=(2, -3))) > 0).mean() < 0.005


@pytest.mark.parametrize(
    ("scale", "shear", "matrix"),
    [
        (2, 0, (0.5, 0, 0, 0, 0.5, 0)),
        (1, 30, (1, 3**-0.5, 0, 0, 1, 0)),
        (1, (0, 30), (1, 0, 0, 3**-0.5, 1, 0)),
    ],
)
def test_scaling_and_shearing(image, scale, shear, matrix):
    expected = PHOTO.transform(PHOTO.size, Image.Transform.AFFINE, matrix)
    assert_same(F.affine(image, 0, (0, 0), scale, shear, center=(0, 0)), expected)


@full
def test_tensors_are_turned_as_grid_sample_does_it():
    values, cos, sin = PIXELS[None].astype(np.float32) / 255, np.cos(0.5), np.sin(0.5)
    theta = torch.tensor([[[cos, -sin * 37 / 52, 0], [sin * 52 / 37, cos, 0]]]).float()
    grid = torch.nn.functional.affine_grid(theta, values.shape, align_corners=False)
    expected = torch.nn.functional.grid_sample(torch.tensor(values), grid, align_corners=False)
    found = F.rotate(retape.tensor(values), np.degrees(0.5), Mode.BILINEAR)
    assert gaps(found, expected).max() < 1e-5
    share = torch.nn.functional.grid_sample(torch.ones(values.shape), grid, align_corners=False)
    found = F.rotate(retape.tensor(values), np.degrees(0.5), Mode.BILINEAR, fill=0.7)
    assert gaps(found, expected * share + 0.7 * (1 - share)).max() < 1e-5


@full
@pytest.mark.parametrize("angle", [90, -90, 270])
def test_a_quarter_turn_between_pixels_loses_none(angle):
    cells = retape.arange(1.0, 37 * 52 + 1).view(1, 37, 52)
    turned = F.rotate(cells, angle, expand=True).numpy()
    assert turned[turned > 0].tolist() == np.rot90(cells.numpy()[0], angle // 90).ravel().tolist()


@full
def test_a_matrix_is_a_grey_image():
    jitter = T.ColorJitter((1.2, 1.2), 0, (2, 2), (0.1, 0.1))
    grey = as_tensor(PHOTO.convert("L"))
    assert jitter(grey[0]).tolist() == jitter(grey)[0].tolist()


def test_a_pil_image_is_antialiased_anyway():
    with pytest.warns(UserWarning, match="always antialiased"):
        assert_same(F.resize(PHOTO, 9, antialias=False), F.resize(PHOTO, 9))


# Pillow rounds the grey or smooth image that it blends with, and tensors are cut off at the end.
@pytest.mark.parametrize(
    ("ours", "theirs", "levels"),
    [
        (
            T.ColorJitter(brightness=(1.4, 1.4)),
            lambda x: ImageEnhance.Brightness(x).enhance(1.4),
            1,
        ),
        (T.ColorJitter(contrast=(0.6, 0.6)), lambda x: ImageEnhance.Contrast(x).enhance(0.6), 1),
        (T.ColorJitter(saturation=(1.6, 1.6)), lambda x: ImageEnhance.Color(x).enhance(1.6), 1),
        (T.RandomAdjustSharpness(1.9, 1), lambda x: ImageEnhance.Sharpness(x).enhance(1.9), 1),
        (T.Grayscale(), ImageOps.grayscale, 1),
        (T.RandomGrayscale(1), lambda x: x.convert("L").convert("RGB"), 1),
        (T.RandomAutocontrast(1), ImageOps.autocontrast, 1),
        (T.RandomInvert(1), ImageOps.invert, 0),
        (T.RandomSolarize(100, 1), lambda x: ImageOps.solarize(x, 100), 0),
        (T.RandomPosterize(3, 1), lambda x: ImageOps.posterize(x, 3), 0),
        (T.RandomEqualize(1), ImageOps.equalize, 0),
        (lambda x: F.adjust_gamma(x, 2), lambda x: x.point(lambda v: v * v / 255), 1),
    ],
    ids=lambda value: type(value).__name__,
)
def test_colours_change_as_in_pillow(image, ours, theirs, levels):
    found = ours(image)
    assert isinstance(found, type(image))
    assert gaps(found, theirs(PHOTO)).max() <= levels


def test_a_third_of_a_turn_of_hue_passes_each_channel_on():
    primaries = Image.fromarray(np.uint8([255 * np.eye(3)]))
    assert_pixels(F.adjust_hue(primaries, 1 / 3), np.roll(planes(primaries), 1, 0))


@full
@pytest.mark.parametrize("turn", [0.2, -0.31])
def test_the_hue_of_tensors(turn):
    def turned(colour):
        hue, *rest = colorsys.rgb_to_hsv(*colour)
        return colorsys.hsv_to_rgb((hue + turn) % 1, *rest)

    expected = np.apply_along_axis(turned, 0, PIXELS / 255)
    np.testing.assert_allclose(F.adjust_hue(T.ToTensor()(PHOTO), turn), expected, atol=1e-5)


@full
def test_blurring_is_a_convolution_with_mirrored_edges():
    across, down = (torch.signal.windows.gaussian(n, std=s) for n, s in [(5, 1.0), (3, 0.4)])
    kernel = torch.outer(down / down.sum(), across / across.sum())[None, None]
    padded = np.pad(PIXELS.astype(np.float32), [(0, 0), (1, 1), (2, 2)], "reflect")
    expected = torch.nn.functional.conv2d(torch.tensor(padded)[:, None], kernel)[:, 0]
    assert gaps(F.gaussian_blur(PHOTO, (5, 3), (1.0, 0.4)), expected).max() < 0.501


@pytest.mark.parametrize("kind", ["L", "LA", "RGB", "RGBA", "CMYK", "I", "F"])
def test_images_become_tensors_and_come_back(kind):
    image = PHOTO.convert(kind)
    assert_same(T.PILToTensor()(image), image)
    expected = planes(image) if kind in "IF" else planes(image) / np.float32(255)
    for source in image, np.asarray(image):
        assert_pixels(tensor := T.ToTensor()(source), expected)
        assert tensor.is_contiguous()
    assert_same(T.ToPILImage(kind)(tensor), image)


def test_values_beyond_white_and_black_do_not_wrap_round():
    assert F.to_pil_image(retape.tensor([[-0.1, 1.1]])).tobytes() == bytes([0, 255])


@full
@pytest.mark.parametrize("dtype", [retape.float32, retape.float64, retape.int32])
def test_every_byte_survives_a_wider_type(dtype):
    levels = retape.arange(256, dtype=retape.uint8).view(1, 16, 16)
    wide = T.ConvertImageDtype(dtype)(levels)
    assert wide.max().item() == (1 if dtype.is_floating_point else 255 << 23)
    assert_same(F.convert_image_dtype(wide, retape.uint8), levels)


@pytest.mark.parametrize("inplace", [False, True])
def test_normalizing(inplace):
    x, mean, std = T.ToTensor()(PHOTO), np.float32([0.1, 0.2, 0.3]), np.float32([0.4, 0.5, 0.6])
    expected = (planes(x) - mean[:, None, None]) / std[:, None, None]
    found = T.Normalize(mean.tolist(), std.tolist(), inplace)(x)
    assert_pixels(found, expected)
    assert (found is x) == inplace


@full
def test_a_batch_is_transformed_alike_on_both_devices_and_in_a_graph():
    steps = retape.nn.Sequential(
        T.Resize(12), T.CenterCrop(14), T.Normalize(0.5, (0.2, 0.3, 0.4)), T.Pad(1, 0, "reflect")
    )
    batch = retape.stack([F.to_tensor(PHOTO), F.to_tensor(F.hflip(PHOTO))])
    expected = retape.stack([steps(image) for image in batch])
    for found in steps(batch), steps(batch.cuda()), retape.compile(steps)(batch):
        assert gaps(found, expected).max() < 1e-5


@full
def test_a_graph_does_not_freeze_a_random_transform():
    retape.manual_seed(0)
    flip, image = retape.compile(T.RandomHorizontalFlip()), F.to_tensor(PHOTO)
    assert {flip(image).equal(image) for _ in range(20)} == {False, True}


def test_a_pipeline_pickles_and_prints():
    steps = T.Compose([T.Resize(9, Mode.BICUBIC), T.RandomRotation((5, 5)), T.ToTensor()])
    assert_same(pickle.loads(pickle.dumps(steps))(PHOTO), steps(PHOTO))
    assert "Resize(size=9" in repr(steps)


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda: T.Compose([T.ToTensor]), TypeError, r"like ToTensor\(\)"),
        (lambda: T.Normalize(0, 1)(PHOTO), TypeError, "put ToTensor before"),
        (lambda: T.Normalize(0, 1)(as_tensor(PHOTO)), TypeError, "expected floats"),
        (lambda: T.Normalize(0, (1, 0, 1))(retape.empty(3, 2, 2)), ValueError, "divide by std"),
        (lambda: T.Normalize((0, 0, 0), 1)(retape.empty(1, 2, 2)), RuntimeError, "has 3 values"),
        (lambda: T.ToTensor()(as_tensor(PHOTO)), TypeError, "got Tensor"),
        (lambda: T.ToPILImage()(retape.zeros(9, 9, 3)), ValueError, "channels first"),
        (lambda: T.Resize(0), ValueError, "at least 1"),
        (lambda: T.Resize(8)(np.asarray(PHOTO)), TypeError, "got ndarray"),
        (lambda: T.Resize(8)(Image.new("RGB", (0, 4))), ValueError, "4 by 0 pixels"),
        (lambda: T.Resize(8, "cubic")(PHOTO), TypeError, "InterpolationMode"),
        (lambda: T.Resize((8, 8), max_size=9)(PHOTO), ValueError, "max_size"),
        (lambda: T.RandomCrop(99)(PHOTO), ValueError, "pad_if_needed"),
        (lambda: T.FiveCrop(99)(PHOTO), ValueError, "exceeds"),
        (lambda: T.Pad((1, 2, 3))(PHOTO), ValueError, "1, 2 or 4"),
        (lambda: T.Pad(1.5)(PHOTO), TypeError, "pad: expected an integer"),
        (lambda: T.Pad(-30)(PHOTO), ValueError, "cut off less"),
        (lambda: T.Pad(1, 0, "wrap")(PHOTO), ValueError, "'wrap'"),
        (lambda: T.ColorJitter(hue=0.6), ValueError, r"hue=0\.6"),
        (lambda: T.ColorJitter(-1), ValueError, "brightness=-1"),
        (lambda: T.RandomResizedCrop(8, ratio=(0, 1)), ValueError, r"ratio=\(0, 1\)"),
        (lambda: T.RandomHorizontalFlip(2)(PHOTO), ValueError, "p must be"),
        (lambda: T.RandAugment(magnitude=31), ValueError, "magnitude=31"),
        (lambda: T.RandAugment()(retape.empty(3, 2, 2)), TypeError, "before ToTensor"),
        (lambda: T.RandomErasing()(PHOTO), TypeError, "put ToTensor before"),
        (lambda: T.GaussianBlur(4)(PHOTO), ValueError, "odd sizes"),
    ],
)
def test_mistakes_are_named(mistake, kind, words):
    with pytest.raises(kind, match=words):
        mistake()
