"""The comparison with the peers runs, and refuses to time a wrong answer."""

import importlib.util
import json
import re

import pytest

from benchmarks import tables
from benchmarks.report import check_losses


def test_the_report_prints_and_stores_the_chosen_row(python, tmp_path):
    path = tmp_path / "report.json"
    options = "--mode=eager", "--rounds=2", "--seconds=0.01", f"--json={path}"
    printed = python("-m", "benchmarks.report", "add", *options).stdout
    assert re.findall(r"^\| (\w+) \| eager \| \S+ .?s \| \S+ .?s \|", printed, re.M) == ["add"]
    (row,) = json.loads(path.read_text())["rows"]
    assert [(x["name"], x["losses"], len(x["seconds"])) for x in row["contenders"]] == [
        (name, [3.75] * 3, 2) for name in ("PyTorch", "eager")
    ]


@pytest.mark.full
@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="JAX is not installed")
def test_jax_trains_as_pytorch_does(python):
    options = "--mode=compiled", "--rounds=1", "--seconds=0.01", "--peers=JAX"
    assert re.search(r"JAX .* \d+% \|", python("-m", "benchmarks.report", "beam", *options).stdout)


def test_the_sweep_prints_the_chosen_op(python):
    printed = python("-m", "benchmarks.sweep", "on 8 8, 8 8 forward", "--rounds=1").stdout
    assert [line.split(" | ")[0] for line in printed.splitlines()[2:]] == ["| matmul"]


@pytest.mark.full
def test_transforms_are_timed_once_they_agree(python):
    printed = python("-m", "benchmarks.transforms", "hessians_256", "--rounds=1").stdout
    assert [line.split(" | ")[0] for line in printed.splitlines()[2:]] == ["| hessians_256"]


def test_a_peer_is_shown_at_its_best():
    times = [("compiled", 1), ("PyTorch", 9), ("PyTorch", 6), ("JAX", 4), ("JAX", 2)]
    contenders = [{"name": name, "seconds": [x]} for name, x in [*times, ("torch.compile", 3)]]
    (line,) = tables.speed_lines({"task": "t", "contenders": contenders})
    assert "| 1 s | 6 s | JAX 2 s, torch.compile 3 s | 6.00 (6.00 to 6.00) | 2.00 (" in line


@pytest.mark.parametrize("losses", [[7.1, 6.1, 5.1], [7.0, 7.0, 7.0], [7.0, 6.0, float("nan")]])
def test_losses_that_stray_are_refused(losses):
    check_losses("task", [7.001, 6.002, 5.01], [7.0, 6.0, 5.0])
    with pytest.raises(SystemExit, match="do not follow PyTorch's"):
        check_losses("task", losses, [7.0, 6.0, 5.0])
