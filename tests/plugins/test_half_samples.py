"""The conformance kit's samples in bfloat16 follow float32, on both devices."""

import numpy as np
import pytest

import retape
import retape_testing
from retape_testing._calls import SampleCall

CASES = [
    case
    for case in retape_testing.cases()
    if (case.check.__name__, case.dtype) == ("values", "float32")
    and SampleCall.of(case.sample, "float32").varied
    and case.plugin not in ("random", "fft")  # one draws other numbers, and the other refuses
]


def results(call, device, dtype):
    """Those of the sample and then its gradients, from inputs that bfloat16 holds exactly."""
    tensors = [
        x.bfloat16().to(dtype) if x.dtype is retape.float32 else x for x in call.tensors(device)
    ]
    leaves = [tensors[at].requires_grad_() for at in call.varied]
    found = call.run(tensors)
    if ends := [y for y in found if y.requires_grad and y.is_floating_point()]:
        seeds = [retape.ones_like(y) for y in ends]
        found += retape.autograd.grad(ends, leaves, seeds, materialize_grads=True)
    return [np.array(y.tolist(), complex) for y in found]


@pytest.mark.full
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_sample(case):
    call = SampleCall.of(case.sample, "float32")
    expected = results(call, "cpu", retape.float32)
    for device in ("cpu", "cuda") if case.quick else ("cpu",):
        for found, exact in zip(results(call, device, retape.bfloat16), expected, strict=True):
            scale = np.abs(exact[np.isfinite(exact)]).max(initial=1)
            np.testing.assert_allclose(found, exact, rtol=0, atol=scale * 2**-5)
