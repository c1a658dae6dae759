"""The conformance run."""

from __future__ import annotations

import sys
import textwrap
import time
from collections import Counter
from collections.abc import Sequence

from retape import cuda
from retape._api.registry import registry
from retape._runtime.cpu.pool import thread_count
from retape._runtime.device import resolve
from retape_testing._cases import plugin_names, samples_of
from retape_testing._workers import Selection, Verdict, verdicts

_GPU_JOBS = 16  # each worker holds a CUDA context of its own, in the GPU's memory
_CLEAR_LINE = "\r\x1b[K"


def _device_name(device: str) -> str:
    try:
        return "the CPU" if resolve(device).type == "cpu" else cuda.get_device_name(device)
    except (RuntimeError, ValueError) as error:
        sys.exit(f"cannot check {device}: {error}")


def _show_progress(counts: Counter[Verdict], total: int) -> None:
    done = counts.total()
    line = f"{done} of {total} checks, {counts[Verdict.FAILED]} failed"
    if sys.stderr.isatty():
        print(_CLEAR_LINE + line * (done < total), end="", file=sys.stderr, flush=True)
    elif 10 * done // total > 10 * (done - 1) // total:
        print(line, file=sys.stderr)


def _report_failure(title: str, message: str) -> None:
    print(_CLEAR_LINE * sys.stderr.isatty(), end="", file=sys.stderr, flush=True)
    print(f"FAILED {title}\n{textwrap.indent(message.strip(), '    ')}", flush=True)


def run(plugins: Sequence[str], device: str, quick: bool, jobs: int | None, timeout: int) -> int:
    if not __debug__:
        sys.exit("the checks are assertions; run Python without -O or PYTHONOPTIMIZE")
    start, name = time.perf_counter(), _device_name(device)
    broken = [plugin for plugin in plugins or registry.failures if plugin in registry.failures]
    loaded = tuple(plugin for plugin in plugins or plugin_names() if plugin not in broken)
    selection = Selection(loaded, device, quick)
    jobs = jobs or (thread_count() if device == "cpu" else min(thread_count(), _GPU_JOBS))
    total = len(selection.cases) + len(broken)
    print(f"Running {total} checks on {name}, {jobs} at a time", flush=True)

    for plugin in broken:
        _report_failure(f"{plugin}: loading the plugin", repr(registry.failures[plugin]))
    counts, skipped = Counter({Verdict.FAILED: len(broken)}), Counter[tuple[str, str]]()
    for case, verdict, message in verdicts(selection, jobs=jobs, timeout=timeout):
        counts[verdict] += 1
        if verdict is Verdict.FAILED:
            _report_failure(str(case), message)
        elif verdict is Verdict.SKIPPED:
            skipped[case.check.__name__, message] += 1
        _show_progress(counts, total)

    for (check, reason), count in sorted(skipped.items()):
        print(f"Skipped {count} {check!r} checks: {reason}")
    for plugin in loaded:
        if not samples_of(plugin):
            print(f"Skipped the plugin {plugin!r}: it has no samples")
    tally = ", ".join(f"{counts[verdict]} {verdict.value}" for verdict in Verdict)
    print(f"{tally} on {name} in {time.perf_counter() - start:.0f} s")
    return 1 if counts[Verdict.FAILED] else 0
