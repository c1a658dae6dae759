"""The random transforms draw what torchvision's do, from retape's generator."""

import collections
import math

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

import retape
from benchmarks import feeding
from benchmarks.loader import differences
from retape_vision import transforms as T
from tests.vision.pictures import as_tensor, gaps, photo

PHOTO = photo()
DEFAULT_LEVEL = 0.09, 7, 5, 9, 0.27, 7, 178.5  # the arguments of `operations` at magnitude 9 of 30


@pytest.fixture(autouse=True)
def seeded():
    retape.manual_seed(0)


def assert_drawn_alike(found, expected):
    """Each is rows of numbers, whose columns are compared."""
    assert not differences(*([dict(enumerate(x)) for x in rows] for rows in (found, expected)))


def assert_shares(outcomes, expected):
    counts = collections.Counter(outcomes)
    assert counts.keys() == expected.keys()
    for outcome, share in expected.items():
        mean = share * counts.total()
        assert abs(counts[outcome] - mean) <= 4 * math.sqrt(mean * (1 - share))


def uniform(*ranges):
    return np.random.default_rng(0).uniform(*np.transpose(ranges), (4000, len(ranges)))


def test_differences_tells_distributions_apart():
    def samples(count, shift=0, spread=1, share=0.25):
        return [
            {"level": chance.normal(shift, spread), "erased": float(chance.random() < share)}
            for _ in range(count)
        ]

    chance = np.random.default_rng(0)
    usual = samples(2048)
    assert differences(usual, usual) == differences(usual, samples(500)) == []
    assert differences(usual, samples(2048, shift=0.3)) == ["level"]
    assert differences(samples(2048, shift=0.3), usual) == ["level"]
    assert differences(usual, samples(2048, spread=1.6)) == ["level"]
    assert differences(usual, samples(2048, share=0.4)) == ["erased"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("step", "trait"),
    [(1, "left against right"), (2, "share left black"), (5, "share erased")],
    ids=["flip", "RandAugment", "erasing"],
)
def test_the_benchmark_notices_a_missing_step(step, trait):
    def outputs(steps):
        return [feeding.traits(T.Compose(steps)(shaded).numpy()) for _ in range(700)]

    shaded = Image.linear_gradient("L").rotate(90).convert("RGB")
    recipe = [T.RandomResizedCrop(32), *feeding.recipe(T)[1:]]
    assert trait in differences(outputs(recipe), outputs(recipe[:step] + recipe[step + 1 :]))


def test_the_generator_decides_every_draw():
    def draws():
        return [steps(PHOTO).numpy().tobytes() for _ in range(4)]

    steps, state = T.Compose(feeding.recipe(T)), retape.get_rng_state()
    first, second = draws(), draws()
    retape.set_rng_state(state)
    assert draws() == first
    assert len({*first, *second}) == 8


def rectangles(rows, columns, scale, ratio):
    """Top, left, height and width, by rejection."""
    shares, logs, down, across = uniform(scale, np.log(ratio), (0, 1), (0, 1)).T
    height, width = (np.sqrt(rows * columns * shares * np.exp(x)).round() for x in (logs, -logs))
    top, left = np.floor(down * (rows - height + 1)), np.floor(across * (columns - width + 1))
    return np.transpose([top, left, height, width])[(height <= rows) & (width <= columns)]


def test_random_resized_crops():
    image, crop = Image.new("L", (500, 375)), T.RandomResizedCrop(224)
    found = [crop.get_params(image, crop.scale, crop.ratio) for _ in range(3000)]
    assert_drawn_alike(found, rectangles(375, 500, (0.08, 1), (3 / 4, 4 / 3)))
    assert crop.get_params(image, (2, 2), (0.4, 0.6)) == (0, 137, 375, 225)  # none fits
    assert crop(Image.new("RGB", (900, 1))).size == (224, 224)


def test_erased_rectangles():
    image, erase = retape.empty(3, 200, 300), T.RandomErasing()
    found = [erase.get_params(image, erase.scale, erase.ratio, 0)[:4] for _ in range(2000)]
    assert_drawn_alike(found, rectangles(200, 300, (0.02, 0.33), (0.3, 3.3)))


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("value", [(1, 2, 3), "random"])
def test_erasing_covers_one_rectangle(value, inplace):
    image = retape.full((3, 224, 224), 9.0)
    found = T.RandomErasing(1, (0.2, 0.3), value=value, inplace=inplace)(image).numpy()
    _, rows, columns = np.nonzero(found != 9)
    cover = found[:, rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    assert cover.size == len(rows) == pytest.approx(0.25 * found.size, rel=0.21)
    means, deviation = (0, 1) if value == "random" else (value, 0)
    np.testing.assert_allclose(cover.mean((1, 2)), means, atol=0.05)
    np.testing.assert_allclose(cover.std((1, 2)), deviation, atol=0.05)
    assert (image.numpy() != 9).any() == inplace


def test_random_crops_reach_every_place():
    cells = Image.fromarray(np.uint8([[1, 2, 3]]))
    found = [T.RandomCrop((1, 3), (1, 0), fill=9)(cells).tobytes() for _ in range(300)]
    assert_shares(found, dict.fromkeys([b"\11\1\2", b"\1\2\3", b"\2\3\11"], 1 / 3))
    found = [T.RandomCrop((1, 4), pad_if_needed=True)(cells).tobytes() for _ in range(300)]
    assert_shares(found, dict.fromkeys([b"\0\1\2\3", b"\1\2\3\0"], 1 / 2))


def test_colour_jitter():
    jitter = T.ColorJitter(1.5, 0.4, (1, 2), 0.1)
    ranges = jitter.brightness, jitter.contrast, jitter.saturation, jitter.hue
    drawn = [jitter.get_params(*ranges) for _ in range(2000)]
    assert_drawn_alike([x[1:] for x in drawn], uniform((0, 2.5), (0.6, 1.4), (1, 2), (-0.1, 0.1)))
    assert len({tuple(x[0]) for x in drawn}) == 24
    assert T.ColorJitter()(PHOTO) is PHOTO


def test_random_affine_maps():
    warp = T.RandomAffine(20, (0.2, 0.1), (0.5, 1.5), (1, 9, -20, 20))
    ranges = warp.degrees, warp.translate, warp.scale, warp.shear
    found = [np.hstack(warp.get_params(*ranges, (500, 300))) for _ in range(2000)]
    expected = uniform((-20, 20), (-100, 100), (-30, 30), (0.5, 1.5), (1, 9), (-20, 20))
    assert_drawn_alike(found, expected)


@pytest.mark.parametrize(
    ("transform", "shares"),
    [
        (T.RandomApply([str.upper, str.split], 0.3), {"['A']": 0.3, "a": 0.7}),
        (T.RandomChoice([str.upper, len], [1, 3]), {"A": 0.25, "1": 0.75}),
        (T.RandomOrder([T.Lambda(str.upper), "{}b".format]), {"Ab": 0.5, "AB": 0.5}),
    ],
    ids=["apply", "choice", "order"],
)
def test_random_combinations(transform, shares):
    assert_shares([str(transform("a")) for _ in range(1000)], shares)


@pytest.mark.parametrize(
    ("flip", "share", "flipped"),
    [
        (T.RandomHorizontalFlip(), 0.5, ImageOps.mirror),
        (T.RandomVerticalFlip(0.2), 0.2, ImageOps.flip),
    ],
)
def test_flips_happen_as_often_as_asked(flip, share, flipped):
    expected = {flipped(PHOTO).tobytes(): share, PHOTO.tobytes(): 1 - share}
    assert_shares([flip(PHOTO).tobytes() for _ in range(1000)], expected)


def operations(slope, right, down, degrees, enhancement, bits, threshold):
    """The chance of each result of torchvision's fourteen operations, worked out with Pillow."""

    def mapped(*matrix):
        return PHOTO.transform(PHOTO.size, Image.Transform.AFFINE, matrix)

    results = []
    for sign in 1, -1:
        kinds = ImageEnhance.Brightness, ImageEnhance.Color, ImageEnhance.Contrast
        results += [
            x(PHOTO).enhance(1 + sign * enhancement) for x in (*kinds, ImageEnhance.Sharpness)
        ]
        results += [mapped(1, sign * slope, 0, 0, 1, 0), mapped(1, 0, 0, sign * slope, 1, 0)]
        results += [mapped(1, 0, sign * right, 0, 1, 0), mapped(1, 0, 0, 0, 1, sign * down)]
        results += [PHOTO, PHOTO.rotate(sign * degrees), ImageOps.posterize(PHOTO, bits)]
        results += [ImageOps.solarize(PHOTO, threshold), ImageOps.autocontrast(PHOTO)]
        results += [ImageOps.equalize(PHOTO)]
    return collections.Counter(image.tobytes() for image in results)


@pytest.mark.parametrize(
    ("augment", "levels"),
    [
        (T.RandAugment(1), [DEFAULT_LEVEL]),
        (T.TrivialAugmentWide(2), [(0, 0, 0, 0, 0, 8, 255), (0.99, 32, 32, 135, 0.99, 2, 0)]),
    ],
    ids=["RandAugment", "TrivialAugmentWide"],
)
def test_policies_pick_evenly_among_their_operations(augment, levels):
    counts = sum((operations(*level) for level in levels), collections.Counter())
    expected = {result: count / counts.total() for result, count in counts.items()}
    assert_shares([augment(PHOTO).tobytes() for _ in range(2000)], expected)


def test_rand_augment_applies_two_operations_by_default():
    def looks_changed_once(augment):
        return [[augment(PHOTO).tobytes() in once] for _ in range(200)]

    once, twice = operations(*DEFAULT_LEVEL), T.Compose([T.RandAugment(1)] * 2)
    assert_drawn_alike(looks_changed_once(T.RandAugment()), looks_changed_once(twice))


@pytest.mark.full
def test_rand_augment_treats_bytes_as_it_treats_photos():
    def augmented(image, seed):
        retape.manual_seed(seed)
        return T.RandAugment(1)(image)

    for seed in range(80):
        assert (gaps(augmented(as_tensor(PHOTO), seed), augmented(PHOTO, seed)) > 1).mean() < 0.005
