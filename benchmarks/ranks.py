"""A contender that is a job of several ranks on this host, with one thread each."""

from __future__ import annotations

import contextlib
import importlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from multiprocessing.connection import Client, Listener
from pathlib import Path
from typing import Any

Run = Callable[..., Any]
"""`run(function, *arguments)` calls the function in a contender, and gives its result."""


@contextlib.contextmanager
def job(framework: str, size: int) -> Iterator[Run]:
    """Every rank makes each call, and the result is rank 0's."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    settings = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback}
    launcher = [str(Path(sys.executable).with_name("mpiexec")), "-n", str(size)]
    with tempfile.TemporaryDirectory() as folder, Listener(f"{folder}/calls") as listener:
        command = [*launcher, sys.executable, "-m", __name__, framework, folder]
        with (
            subprocess.Popen(command, env=os.environ | settings, stdin=subprocess.DEVNULL),
            contextlib.ExitStack() as stack,
        ):
            ranks = [stack.enter_context(listener.accept()) for _ in range(size)]

            def run(function: Callable[..., Any], *arguments: Any) -> Any:
                for rank in ranks:
                    rank.send((function, arguments))
                return dict(rank.recv() for rank in ranks)[0]

            yield run


def _serve(framework: str, folder: str) -> None:
    with Client(f"{folder}/calls") as calls:
        distributed = importlib.import_module(framework).distributed
        options: dict[str, Any] = {}
        if framework == "torch":
            rank, size = (int(os.environ[name]) for name in ("PMI_RANK", "PMI_SIZE"))
            options = {"init_method": f"file://{folder}/store", "rank": rank, "world_size": size}
        distributed.init_process_group("gloo", **options)
        with contextlib.suppress(EOFError):
            while True:
                function, arguments = calls.recv()
                calls.send((distributed.get_rank(), function(*arguments)))
        distributed.destroy_process_group()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
