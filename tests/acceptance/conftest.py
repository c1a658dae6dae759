"""The cases are written against PyTorch's API, so that `fw` may be either framework."""

import pytest

import retape


@pytest.fixture
def fw():
    return retape


@pytest.fixture(params=["eager", "compiled"])
def jit(request):
    """`compile`, or nothing: an eager call defines what a compiled one gives."""
    return retape.compile if request.param == "compiled" else lambda function: function
