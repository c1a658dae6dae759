"""An integer that a tensor's dtype cannot hold keeps its value. Python is the oracle."""

import operator

import numpy as np
import pytest

import retape

BYTES = [1, 44, 156, 255]
OUTSIDE = [
    ("uint8", 300),
    ("uint8", 256),
    ("uint8", -100),
    ("int32", 2**32 + 44),
    ("int32", -(2**40)),
]
FORMS = [int, np.int64, retape.tensor]


def cases():
    for dtype, number in OUTSIDE:
        for form in FORMS:
            yield retape.tensor(BYTES, dtype=getattr(retape, dtype)), number, form(number)


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge"])
def test_comparisons(name):
    compare = getattr(operator, name)
    for x, number, given in cases():
        expected = [compare(value, number) for value in BYTES]
        assert compare(x, given).tolist() == expected
        assert getattr(x.clone(), f"{name}_")(given).tolist() == expected
        assert getattr(retape, name)(given, x).tolist() == [compare(number, v) for v in BYTES]


def test_a_multiple_of_the_range_is_true():
    x = retape.tensor([0, 7], dtype=retape.uint8)
    assert x.logical_and(retape.tensor(256)).tolist() == [False, True]


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (retape.floor_divide, operator.floordiv),
        (retape.remainder, operator.mod),
        (lambda x, y: retape.div(x, y, rounding_mode="trunc"), lambda x, y: int(x / y)),
        (retape.maximum, max),
        (retape.minimum, min),
        (retape.add, operator.add),
        (retape.mul, operator.mul),
    ],
    ids=["floor_divide", "remainder", "trunc_divide", "maximum", "minimum", "add", "mul"],
)
def test_only_the_result_wraps_round(function, exact):
    for x, number, given in cases():
        expected = np.array([exact(value, number) for value in BYTES]).astype(x.dtype.name)
        np.testing.assert_array_equal(function(x, given).numpy(), expected, strict=True)


def test_clamp(device):
    x = retape.tensor(BYTES, dtype=retape.uint8, device=device)
    for y in x.clamp(-100, 200), x.clone().clamp_(-100, 200):
        assert (y.dtype, y.tolist()) == (retape.uint8, [1, 44, 156, 200])
    assert x.clamp(max=retape.tensor(300)).tolist() == BYTES
    with pytest.raises(RuntimeError, match="clamp: 300 cannot be converted to uint8"):
        x.clamp(max=300)
