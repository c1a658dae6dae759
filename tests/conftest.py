"""Tiers and devices. "cuda" is the emulator unless pytest is given --gpu."""

import math
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow tier")
    parser.addoption("--gpu", action="store_true", help="run CUDA tests on a GPU, not the emulator")
    parser.addoption("--deferred", action="store_true", help="defer all code from its first call")


def pytest_configure(config):
    if not config.getoption("--gpu"):
        os.environ["RETAPE_CUDA"] = "emulate"
    if hasattr(config, "workerinput"):  # the workers of pytest-xdist already fill the cores
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_modifyitems(config, items):
    def runs(item):
        if item.get_closest_marker("libraries"):
            return config.getoption("markexpr") == "libraries"
        return config.getoption("--full") or not item.get_closest_marker("full")

    config.hook.pytest_deselected(items=[item for item in items if not runs(item)])
    items[:] = filter(runs, items)


@pytest.fixture
def counts(monkeypatch):
    """Forgets undecorated code's traces, and sets how soon new ones are deferred and compiled."""
    from retape._core.state import state
    from retape._trace import loops, tree

    def start(**changes):
        state.tracer.end_step()
        loops.TREE.__init__(loops.TREE.name, eager_to_compile=False)
        for name, value in changes.items():
            monkeypatch.setattr(tree, name, value)

    return start


@pytest.fixture(autouse=True)
def _deferral(request, counts):
    """No test's bits depend on which tests ran before it."""
    if request.config.getoption("--deferred") and not request.node.get_closest_marker("cold"):
        counts(MISSES_TO_LEARN=0, RUNS_TO_COMPILE=2, LEAST_GAIN=-math.inf)
    else:
        counts()


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.param


@pytest.fixture
def python(tmp_path):
    """Runs a new interpreter, which finds the plugins that `install_plugin` has written."""

    def run(*arguments, status=0, **environment):
        path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
        finished = subprocess.run(
            [sys.executable, *map(textwrap.dedent, arguments)],
            env=os.environ | {"PYTHONPATH": path} | environment,
            cwd=Path(__file__).parents[1],
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert finished.returncode == status, finished.stdout + finished.stderr
        return finished

    return run


@pytest.fixture
def install_plugin(tmp_path):
    """Writes a one-module plugin with its entry point, as pip would."""

    def install(name, source):
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        metadata = tmp_path / f"{name}-1.0.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(f"[retape]\n{name} = {name}\n")

    return install
