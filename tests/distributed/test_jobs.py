"""Real jobs give one process's results, and end with a message when a rank goes wrong."""

import re
import shutil
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PYTEST = "-m", "pytest", "-xqs", "-p", "no:cacheprovider", "-p", "no:hypothesispytest"
START = """
import datetime, os, signal, sys, time
import retape, retape.distributed as dist
x, last = retape.tensor([1.0]), os.environ["RANK"] == "1"
"""


def assert_passes(job):
    assert job.returncode == 0 and " passed" in job.stdout, job.stdout


def test_two_ranks(mpiexec, pytestconfig):
    tier = filter(pytestconfig.getoption, ("--full", "--gpu", "--deferred"))
    assert_passes(mpiexec(*PYTEST, *tier, str(HERE / "on_ranks.py"), timeout=900))


@pytest.mark.full
def test_three_ranks(mpiexec):
    assert_passes(mpiexec(*PYTEST, str(HERE / "on_ranks.py"), ranks=3, timeout=900))


@pytest.mark.skipif(not shutil.which("cc"), reason="the stand-ins need a C compiler")
def test_nccl_against_the_stand_in(mpiexec):
    plugins = "-p", "tests.runtime.cuda.stand_in", "-p", "tests.distributed.nccl_stand_in"
    assert_passes(mpiexec(*PYTEST, "--gpu", *plugins, str(HERE / "on_nccl.py"), RETAPE_CUDA=""))


STALL = """
import types
from tests.distributed import nccl_stand_in
from tests.runtime.cuda import stand_in
stand_in.pytest_configure()
nccl_stand_in.pytest_configure(types.SimpleNamespace(add_cleanup=(kept := []).append))
x = x.cuda()
dist.init_process_group(timeout=datetime.timedelta(seconds=5))
dist.all_reduce(x)  # the stand-in's stream runs only when it is waited for
time.sleep(1000)
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="the stand-ins need a C compiler")
def test_a_stalled_nccl_call_ends_the_job(mpiexec):
    job = mpiexec("-c", START + STALL, RETAPE_CUDA="")
    assert job.returncode and "ncclCommAbort True" in job.stdout, job.stdout
    assert "waited 5 s for NCCL while taking the sum of float32[1];" in job.stdout


def after_joining(deed, options=""):
    return f"dist.init_process_group({options})\nif last: {deed}\ndist.all_reduce(x)"


FAULTS = {
    "raises": (after_joining("raise KeyError('lost')"), "KeyError: 'lost'", "rank 1 raised"),
    "raises before joining": ("assert not last, 'lost'\ndist.init_process_group()", "Error: lost"),
    "raises, and closes the group": (
        "dist.init_process_group()\ntry: 1 / (not last); dist.barrier()\n"
        "finally: dist.destroy_process_group()",
        "ZeroDivisionError",
    ),
    "dies": (after_joining("os.kill(os.getpid(), signal.SIGKILL)"), "Killed"),
    "raises, and has a child": (
        after_joining("time.sleep(1000 * (os.fork() == 0)); raise KeyError"),
        "rank 1 raised",
    ),
    "dies while workers load": (
        "from retape.utils.data import DataLoader\n"
        "next(batches := iter(DataLoader(range(99), num_workers=1)))\n"
        + after_joining("os.kill(os.getpid(), signal.SIGKILL)"),
        "Killed",
    ),
    "leaves early": (after_joining("sys.exit(0)"), "but rank 1 is leaving the job"),
    "leaves a compiled step": (
        "dist.init_process_group()\nstep = retape.compile(lambda: dist.all_reduce(x))\n"
        "for _ in range(2 if last else 3): step()",
        "but rank 1 is leaving the job",
    ),
    "leaves before joining": (
        "if last: sys.exit(0)\ndist.init_process_group()",
        "another rank has left without calling it",
    ),
    "never joins": (
        "if last: time.sleep(1000)\ndist.init_process_group(timeout=datetime.timedelta(seconds=1))",
        "rank 0 waited 1 s in init_process_group",
    ),
    "stalls": (
        "dist.init_process_group()\ndist.destroy_process_group()\n"
        + after_joining("time.sleep(1000)", "timeout=datetime.timedelta(seconds=1)"),
        "rank 0 waited 1 s for the other ranks while taking the sum of float32[1]",
    ),
    "is interrupted while waiting": (
        "dist.init_process_group()\ndist.all_reduce(x)\nif last: time.sleep(1000)\n"
        "signal.signal(signal.SIGALRM, signal.default_int_handler); signal.alarm(1)\n"
        "try: dist.all_reduce(x)\nexcept KeyboardInterrupt: pass",
        "rank 0 left in the middle of a collective",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_ends_the_job_with_a_message(mpiexec, fault):
    script, *messages = FAULTS[fault]
    job = mpiexec("-c", START + script, timeout=60)
    assert job.returncode != 0 and all(text in job.stdout for text in messages), job.stdout


def test_a_rank_that_skips_all_clean_up_takes_the_others_with_it(mpiexec):
    job = mpiexec("-c", START + after_joining("os._exit(3)") + "\nprint('went on')", timeout=60)
    assert job.returncode != 0 and "went on" not in job.stdout


@pytest.mark.full
def test_the_example_in_the_docs_prints_what_it_says(mpiexec):
    page = (HERE.parents[1] / "docs/distributed.md").read_text()
    source = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    job = mpiexec("-c", source)
    assert (job.returncode, job.stdout.split()) == (0, re.findall(r"print\(.*\)  # (.*)", source))


def test_a_usual_script_ends_well_and_keeps_its_thread_count(mpiexec, tmp_path):
    script = """if True:
        import os, time, torch, torch.distributed as dist
        from torch.nn.parallel import DistributedDataParallel as DDP

        dist.init_process_group("gloo", "env://", rank=int(os.environ["RANK"]), world_size=2)
        model = DDP(torch.nn.Linear(3, 1))
        dist.destroy_process_group()
        time.sleep(0.5 * int(os.environ["LOCAL_RANK"]))
        os.write(1, f"{torch.get_num_threads()} threads\\n".encode())
    """
    (path := tmp_path / "train.py").write_text(script)
    job = mpiexec("-m", "retape", "run", str(path), OMP_NUM_THREADS="3")
    assert (job.returncode, job.stdout) == (0, "3 threads\n" * 2)


def test_staging_through_the_host_is_announced_once(mpiexec):
    script = "dist.init_process_group()\nx = x.cuda()\nfor _ in 'ab': dist.all_reduce(x)"
    job = mpiexec("-W", "always::RuntimeWarning", "-c", START + script, RETAPE_CUDA="emulate")
    assert job.returncode == 0 and job.stdout.count("copied through the host") == 2, job.stdout


def test_a_missing_extra_is_named(mpiexec):
    job = mpiexec("-c", f"{START}sys.modules['mpi4py'] = None\ndist.init_process_group()")
    assert job.returncode != 0 and "pip install mpi4py mpich" in job.stdout
