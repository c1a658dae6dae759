"""Running a program on PyTorch, and under the launcher."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

PROGRAMS = Path(__file__).parent / "programs"
# DeepXDE takes any GPU, and transformers would ask for a package of compiled kernels.
ENVIRONMENT = {"RETAPE_CUDA": "", "USE_HUB_KERNELS": "0"}


def run(command, launched, folder=None, **environment):
    """What it prints."""
    path = os.pathsep.join(filter(None, [str(PROGRAMS), os.environ.get("PYTHONPATH")]))
    starter = ["-m", "retape", "run"] if launched else [PROGRAMS / "on_pytorch.py"]
    finished = subprocess.run(
        [sys.executable, *starter, *command],
        env=os.environ | ENVIRONMENT | {"PYTHONPATH": path} | environment,
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert finished.returncode == 0, finished.stdout[-2000:] + finished.stderr
    return finished.stdout


def last_report(output):
    return json.loads(output[output.rindex('{"losses"') :].splitlines()[0])["losses"]


def expected_losses(request, losses):
    """PyTorch's, which are kept for a later run that does not have it installed."""
    key = f"losses/{request.node.name}"
    if importlib.util.find_spec("torch"):
        request.config.cache.set(key, losses(launched=False))
    found = request.config.cache.get(key, None)
    assert found, "run this with PyTorch installed first"
    return found
