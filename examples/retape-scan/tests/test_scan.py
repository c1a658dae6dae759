import os

import pytest

import retape_testing

os.environ.setdefault("RETAPE_CUDA", "emulate")  # `RETAPE_CUDA= pytest` uses a GPU


@pytest.mark.parametrize("case", retape_testing.suite("scan"), ids=str)
def test_conformance(case):
    case.run()
