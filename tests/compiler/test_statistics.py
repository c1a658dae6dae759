"""On a GPU, a convolution takes the sums for the batch norm that follows it."""

import numpy as np
import pytest

import retape
from retape._compiler.passes import fusion
from retape._runtime.cuda import linking
from retape.nn import functional as F

full = pytest.mark.full
CASES = {
    "channels first": (F.conv2d, retape.contiguous_format, (70, 8, 1, 1), {}, True),
    "channels last": (F.conv2d, retape.channels_last, (70, 8, 3, 3), {"padding": 1}, True),
    "groups": (F.conv2d, retape.contiguous_format, (12, 4, 3, 3), {"groups": 2}, True),
    "phases": (F.conv_transpose2d, retape.contiguous_format, (8, 6, 2, 2), {"stride": 2}, False),
}


@pytest.mark.parametrize(
    "case", [pytest.param(x, marks=() if x == "channels first" else full) for x in CASES]
)
@pytest.mark.parametrize(("offset", "spread"), [(0, 1), (4096, 1), (4096, 0)])
def test_the_sums_are_as_accurate_as_a_pass_of_their_own(monkeypatch, case, offset, spread):
    convolve, layout, filters, options, taken = CASES[case]
    monkeypatch.setattr(fusion, "_LONG_ROW", 100)
    monkeypatch.setattr(retape.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(linking, "observers", [(plans := []).append])
    rng = np.random.default_rng(0)
    image, weight = (
        offset + spread * rng.integers(-3, 4, (3, 8, 9, 11)),
        rng.integers(-2, 3, filters),
    )

    def run(device, compile):
        def layer(x, w):
            y = convolve(x, w, **options)
            mean, var = y.new_zeros(y.shape[1]), y.new_zeros(y.shape[1])
            return F.batch_norm(y, mean, var, training=True, momentum=1).relu(), mean, var

        x, w = (retape.tensor(z, dtype=retape.float32, device=device) for z in (image, weight))
        return compile(layer)(x.contiguous(memory_format=layout), w)

    for found, expected in zip(run("cuda", retape.compile), run("cpu", lambda layer: layer)):
        np.testing.assert_allclose(found.cpu().numpy(), expected.numpy(), rtol=1e-6, atol=1e-6)
    products = [x for calls in plans for x in calls if x.variant.name == "contract_tiles"]
    assert any(call.variant.kernel.widens for call in products) == taken
