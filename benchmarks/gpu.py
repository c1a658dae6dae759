"""Do all that only a GPU can show, the most telling first, within a limit of time.

Each part is a command of its own, so a crash ends only that part. The results go to gpu.md and
gpu.json as they come. With RETAPE_CUDA=emulate this is a rehearsal, on the smallest inputs.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

_ROOT = Path(__file__).parents[1]
_SMALL = "beam burgers navier_stokes poisson force_field"
# All contenders of these three at once would not fit in 80 GB.
_MEDIUM, _LARGE = "resnet50_batch1 gradient_penalty", "resnet50_batch16"
_REHEARSAL = (
    "This is a rehearsal in the emulator, with the peers on the CPU: no time here is a GPU's."
)


class _Part(NamedTuple):
    """`weight` is its share of the time that is left. `rehearsal` replaces `inputs` without a GPU.

    In `command`, {json} is a file for its measurements, and {wait} most of its share.
    """

    weight: int
    command: str
    inputs: str = ""
    rehearsal: str = ""


_REPORT = (
    "python -m benchmarks.report --mode undecorated pure --device=cuda --json={json} "
    "--together={wait} --rounds=3 --seconds=0.15"
)
_REHEARSED_REPORT = "--peer-device=cpu --rounds=1 --mode=pure beam"
_PYTEST = "python -m pytest -q --tb=short --numprocesses=auto"
_TESTS = (
    "tests/runtime/cuda/test_on_a_gpu.py tests/runtime/cuda/test_replay.py "
    "tests/compiler/test_one_kernel.py tests/compiler/test_statistics.py"
)
_VARIANTS = (
    "tests/runtime/cuda/test_contraction.py tests/runtime/cuda/test_templates.py "
    "tests/core/test_half_precision.py tests/nn/test_autocast.py tests/nn/test_attention.py "
    "tests/plugins/test_indexing.py tests/trace/test_changing_sizes.py "
    "tests/trace/test_forward_propagation.py"
)
_KERNELS = "python -m benchmarks.kernels"
_SANITIZER = f"compute-sanitizer --error-exitcode=1 --tool={{tool}} {_KERNELS} --repeats=1"
_PARTS = {
    "info": _Part(1, "python -m retape info"),
    "check": _Part(9, "python -m retape check --device=cuda", "", "--quick fft"),
    "small": _Part(14, _REPORT, _SMALL, _REHEARSED_REPORT),
    "medium": _Part(12, _REPORT, _MEDIUM, _REHEARSED_REPORT),
    "large": _Part(10, _REPORT, _LARGE, _REHEARSED_REPORT),
    "tests": _Part(3, f"{_PYTEST} {_TESTS}", "--gpu"),
    "orders": _Part(2, _KERNELS, f"{_SMALL} {_MEDIUM} {_LARGE}", "--repeats=1 beam"),
    "variants": _Part(4, f"{_PYTEST} -k cuda {_VARIANTS}", "--gpu --full"),
    "memcheck": _Part(1, _SANITIZER.format(tool="memcheck"), "burgers gradient_penalty", "beam"),
    "racecheck": _Part(2, _SANITIZER.format(tool="racecheck"), "beam burgers", "beam"),
}


def _run(command: list[str], seconds: float, markdown: Path) -> str:
    """Append a command's output to the file, and tell how it ended."""
    if command[0] != "python" and not shutil.which(command[0]):
        return f"skipped, as there is no {command[0]}"
    with markdown.open("a") as output:
        process = subprocess.Popen(
            [sys.executable if word == "python" else word for word in command],
            cwd=_ROOT,
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        return f"failed with status {status}" if (status := process.wait(seconds)) else "passed"
    except subprocess.TimeoutExpired:
        return "ran out of time"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # its workers too
        process.wait()


def run(parts: dict[str, _Part], seconds: float, folder: Path) -> list[dict[str, Any]]:
    """A record of each part. The time that one leaves goes to those after it."""
    emulated, deadline = bool(os.environ.get("RETAPE_CUDA")), time.monotonic() + seconds
    markdown, measurements = folder / "gpu.md", folder / "part.json"
    records: list[dict[str, Any]] = []
    markdown.write_text("# retape on a GPU\n" + f"\n{_REHEARSAL}\n" * emulated)
    for at, (name, part) in enumerate(parts.items()):
        start, weights = time.monotonic(), [x.weight for x in parts.values()][at:]
        share = (deadline - start) * part.weight / sum(weights)
        allowed = min(1.5 * share, deadline - start)
        words = shlex.split(f"{part.command} {part.rehearsal if emulated else part.inputs}")
        command = [word.format(json=measurements, wait=int(0.8 * share)) for word in words]
        with markdown.open("a") as file:
            file.write(f"\n## {name}\n\n```text\n$ {shlex.join(command)}\n")
        outcome = _run(command, allowed, markdown)
        records.append({"part": name, "outcome": outcome, "seconds": time.monotonic() - start})
        if measurements.exists():
            records[-1]["report"] = json.loads(measurements.read_text())
            measurements.unlink()
        summary = f"{name}: {outcome}, after {records[-1]['seconds']:.0f} s"
        with markdown.open("a") as file:
            file.write(f"```\n\n{summary}.\n")
        (folder / "gpu.json").write_text(json.dumps({"emulated": emulated, "parts": records}))
        print(summary, flush=True)
    return records


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"default: {', '.join(_PARTS)}")
    parser.add_argument("--minutes", type=float, default=8, help="the limit; default: 8")
    parser.add_argument("--out", type=Path, default=Path("build"), help="default: build")
    options = parser.parse_args()
    if unknown := [name for name in options.parts if name not in _PARTS]:
        parser.error(f"no part is named {unknown[0]!r}; choose from {', '.join(_PARTS)}")
    options.out.mkdir(parents=True, exist_ok=True)
    parts = {name: _PARTS[name] for name in options.parts or _PARTS}
    records = run(parts, 60 * options.minutes, options.out.resolve())
    sys.exit(any(record["outcome"].startswith(("failed", "ran")) for record in records))


if __name__ == "__main__":
    main()
