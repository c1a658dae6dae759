"""A contender's own process, or its job of several ranks, which makes the calls that it is sent."""

from __future__ import annotations

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.connection import Client, Listener
from pathlib import Path
from typing import Any, TypeVar

_Key = TypeVar("_Key")
REST = 0.25  # seconds between turns, in which the last contender's threads stop spinning


class Run:
    """`run(function, *arguments)` calls the function in every rank, and gives one result."""

    def __init__(self, process: subprocess.Popen[bytes], connections: Sequence[Any]) -> None:
        self._process, self._connections = process, connections

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            for connection in self._connections:
                connection.send((function, arguments))
            return min((connection.recv() for connection in self._connections), key=_rank)[1]
        except (EOFError, OSError):
            sys.exit(f"{function.__name__}{arguments} failed")

    def kill(self) -> None:
        self._process.kill()


@contextlib.contextmanager
def start(ranks: int = 1, python: str = sys.executable, **settings: str) -> Iterator[Run]:
    """Several ranks share this host, with one thread each."""
    launcher = []
    if ranks > 1:
        launcher = [str(Path(python).with_name("mpiexec")), "-n", str(ranks)]
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        settings |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback}
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        listener = stack.enter_context(Listener(f"{folder}/calls"))
        command = [*launcher, python, "-m", __name__, f"{folder}/calls"]
        environment = os.environ | settings | {"BENCHMARK_FOLDER": folder}
        root = Path(__file__).parents[1]
        process = subprocess.Popen(command, env=environment, cwd=root, stdin=subprocess.DEVNULL)
        stack.enter_context(process)
        yield Run(process, [stack.enter_context(listener.accept()) for _ in range(ranks)])


def _rank(answer: tuple[int, Any]) -> int:
    return answer[0]


def add_turn_options(
    parser: argparse.ArgumentParser, *, rounds: int = 5, seconds: float = 0.3
) -> None:
    add = parser.add_argument
    add("--rounds", type=int, default=rounds)
    add("--seconds", type=float, default=seconds, help="the least that a turn lasts")


def take_turns(
    runs: Mapping[_Key, Run], rounds: int, *call: Any, rest: float = REST
) -> dict[_Key, Sequence[Any]]:
    """Each contender's result in each round. Taking turns spreads the machine's drift over all."""
    results: dict[_Key, list[Any]] = {key: [] for key in runs}
    for turn in range(rounds):
        for key in reversed(results) if turn % 2 else results:
            time.sleep(rest)
            results[key].append(runs[key](*call))
    return dict(results)


def _serve(address: str) -> None:
    with Client(address) as calls, contextlib.suppress(EOFError):
        while True:
            function, arguments = calls.recv()
            calls.send((int(os.environ.get("PMI_RANK", 0)), function(*arguments)))


if __name__ == "__main__":
    _serve(sys.argv[1])
