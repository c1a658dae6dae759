"""int8 and int16 follow PyTorch's."""

import numpy as np
import pytest
import torch

import retape

VALUES = [[-128, -7, 0, 5], [127, 100, -100, 5]]
CASES = {
    "wrap": lambda fw, x: x * x * x + x,
    "promote": lambda fw, x: x + x.to(fw.uint8),
    "divide": lambda fw, x: (x // 3, x % -3, x / 2),
    "bits": lambda fw, x: (~x & 21, x.abs(), -x, x.sign()),
    "cast": lambda fw, x: ((x.float() * 2.5).to(x.dtype), x.double(), x.bool(), x.long()),
    "reduce": lambda fw, x: (x.sum(1), x.amin(0), *x.max(1), x.argmin(), x.cumsum(1), x.prod(0)),
    "sort": lambda fw, x: (*x.sort(1), x.topk(2).values),
    "index": lambda fw, x: (x[:, [3, 0]], x[x > 0], fw.cat([x, x]), x.clamp(-3, 9), x.flip(0)),
    "scatter": lambda fw, x: x.index_add(0, fw.tensor([1, 1], device=x.device), x),
    "product": lambda fw, x: x @ x.T,
    "pool": lambda fw, x: fw.nn.functional.pad(x, (1, 1), value=-2),
}


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize(
    "case", [pytest.param(x, marks=() if x == "promote" else pytest.mark.full) for x in CASES]
)
def test_results_follow_pytorch(case, dtype, device):
    def results(fw, device):
        found = CASES[case](fw, fw.tensor(VALUES, dtype=getattr(fw, dtype), device=device))
        return [x.cpu().numpy() for x in (found if isinstance(found, tuple) else [found])]

    for found, expected in zip(results(retape, device), results(torch, "cpu"), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_they_are_saved_shared_and_drawn(dtype, tmp_path):
    array = np.array(VALUES, dtype)
    retape.save(retape.from_dlpack(array), tmp_path / "x")
    np.testing.assert_array_equal(retape.load(tmp_path / "x").numpy(), array, strict=True)
    drawn = retape.randint(-3, 2, (200,), dtype=getattr(retape, dtype))
    assert set(drawn.tolist()) == set(range(-3, 2))
