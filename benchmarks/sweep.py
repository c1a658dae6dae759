"""Time single eager ops against PyTorch's, and print a Markdown table."""

from __future__ import annotations

import argparse
import importlib
import re

import numpy as np

from benchmarks import operations, processes, tables
from benchmarks.contender import seconds_per_call


def seconds(framework: str, device: str, index: int, order: str, duration: float) -> float:
    fw = importlib.import_module(framework)
    call = operations.prepare(fw, device, operations.OPERATIONS[index], order)
    call()
    return seconds_per_call(call, lambda _: device == "cpu" or fw.cuda.synchronize(), duration)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", type=re.compile, help="chooses rows")
    parser.add_argument("--device", default="cpu")
    processes.add_turn_options(parser, rounds=3, seconds=0.05)
    options = parser.parse_args()
    # Under its real name, the function can be sent to other processes.
    timer = importlib.import_module("benchmarks.sweep").seconds
    print(tables.line("Plugin", "Op", "Pass", "retape", "PyTorch", "PyTorch / retape"))
    print(tables.line("---", "---", "---", "---:", "---:", "---:"))
    with processes.start(RETAPE_COMPILE="0") as ours, processes.start() as theirs:
        for index, operation in enumerate(operations.OPERATIONS):
            for order in operation.orders:
                if options.pattern.search(f"{operation.plugin} {operation} {order}"):
                    case = options.device, index, order, options.seconds
                    runs = {"retape": ours, "torch": theirs}
                    rounds = [
                        [run(timer, name, *case) for name, run in runs.items()]
                        for _ in range(options.rounds)
                    ]
                    times = np.transpose(rounds).tolist()
                    cells = *map(tables.duration, times), tables.ratio(times[1], times[0])
                    print(
                        tables.line(operation.plugin, f"`{operation}`", order, *cells), flush=True
                    )


if __name__ == "__main__":
    main()
