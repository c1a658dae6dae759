"""Every plugin's samples, through the conformance kit."""

import pytest

import retape_testing


def tiered(device):
    return [
        pytest.param(case, id=str(case), marks=() if case.quick else pytest.mark.full)
        for case in retape_testing.cases(device=device)
    ]


@pytest.mark.parametrize("case", tiered("cpu"))
def test_cpu(case):
    case.run()


@pytest.mark.parametrize("case", tiered("cuda"))
def test_cuda(case):
    case.run()
