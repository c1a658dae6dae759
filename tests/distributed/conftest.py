"""Jobs of real ranks."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest


@pytest.fixture
def mpiexec():
    def run(*arguments, ranks=2, timeout=300, launcher=(), **environment):
        launcher = [*(launcher or [Path(sys.executable).with_name("mpiexec")]), "-n", str(ranks)]
        inherited = {k: v for k, v in os.environ.items() if not k.endswith(("RANK", "WORLD_SIZE"))}
        with subprocess.Popen(
            [*launcher, sys.executable, *map(textwrap.dedent, arguments)],
            env=inherited | environment,
            cwd=Path(__file__).parents[2],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as job:
            try:
                said, _ = job.communicate(timeout=timeout)
            except subprocess.TimeoutExpired:
                job.terminate()  # which mpiexec passes on to its ranks
                pytest.fail(f"the job hangs, having said:\n{job.communicate(timeout=30)[0]}")
        return subprocess.CompletedProcess(job.args, job.returncode, said)

    return run
