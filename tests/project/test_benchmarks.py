"""The comparison with the peers runs, and refuses to time a wrong answer."""

import importlib.util
import json
import re

import pytest

from benchmarks import gpu, tables
from benchmarks.report import check_losses
from tests.runtime.cuda.plans import needs_emulator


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


@pytest.mark.full
def test_both_modes_are_timed_once_they_agree(python):
    printed = python("-m", "benchmarks.modes", "beam", "--rounds=1").stdout
    (row,) = printed.splitlines()[2:]
    assert row.startswith("| beam |") and row.endswith("| reverse |")


@pytest.mark.full
def test_attention_is_timed_once_it_agrees(python):
    printed = python("-m", "benchmarks.attention", "--tokens=64", "--rounds=1").stdout
    assert [line.split(" | ")[0] for line in printed.splitlines()[2:]] == ["| retape", "| PyTorch"]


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


def test_the_gpu_command_outlives_a_crash_and_a_hang(tmp_path):
    scripts = {
        "crash": "import os; print(1 + 1, flush=True); os.abort()",
        "hang": "import time; time.sleep(1000)",
        "fine": "import sys; open(sys.argv[1], mode=chr(119)).write(str([7]))",
    }
    parts = {name: gpu._Part(1, f"python -c '{code}' {{json}}") for name, code in scripts.items()}
    records = gpu.run({**parts, "absent": gpu._Part(1, "no-such-program")}, 12, tmp_path)
    assert [x["outcome"].split()[0] for x in records] == ["failed", "ran", "passed", "skipped,"]
    assert json.loads((tmp_path / "gpu.json").read_text())["parts"][2]["report"] == [7]
    assert "\n2\n" in (tmp_path / "gpu.md").read_text()


@pytest.mark.full
@needs_emulator
def test_the_gpu_command_rehearses_in_the_emulator(python, tmp_path):
    python("-m", "benchmarks.gpu", "info", "check", "small", "orders", f"--out={tmp_path}")
    text = (tmp_path / "gpu.md").read_text()
    assert "no time here is a GPU's" in text and re.search(
        r"(?s)beam \| pure .*\| beam \| 3 ", text
    )


@pytest.mark.full
def test_the_code_for_a_gpu_is_few_launches_and_a_tight_loop(python):
    printed = python("-m", "benchmarks.gpu_code", "--rows", "resnet50_batch16").stdout
    rows = {x[0]: x[1:] for x in (line[2:-2].split(" | ") for line in printed.splitlines())}
    assert int(rows["resnet50_batch16"][0]) <= 600 and rows["resnet50_batch16"][-1] == "0"
    for operands in "both", "A", "B", "neither":
        assert int(rows[f"TF32, 128 x 128, {operands} along K"][-1]) <= 260
