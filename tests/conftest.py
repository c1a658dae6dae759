"""Tiers and devices. "cuda" is the emulator unless pytest is given --gpu."""

import os

import pytest


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow tier")
    parser.addoption("--gpu", action="store_true", help="run CUDA tests on a GPU, not the emulator")


def pytest_configure(config):
    if not config.getoption("--gpu"):
        os.environ["RETAPE_CUDA"] = "emulate"
    if hasattr(config, "workerinput"):  # the workers of pytest-xdist already fill the cores
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.param
