"""A job on two hosts, which are network namespaces with one cable between them."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.distributed.test_jobs import HERE, PYTEST, START, assert_passes

pytestmark = pytest.mark.full
ADDRESSES = "10.213.0.1", "10.213.0.2"


def ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture
def hosts():
    """Their names. Each has only a loopback and `wire`, which leads to the other."""
    names = [f"retape-{os.getpid()}-{address}" for address in ADDRESSES]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", names[0]]).returncode:
        pytest.skip("network namespaces need iproute2, and root")
    try:
        ip("netns", "add", names[1])
        ip("-n", names[0], "link", "add", "wire", "type", "veth", "peer", "wire", "netns", names[1])
        for name, address in zip(names, ADDRESSES):
            ip("-n", name, "address", "add", f"{address}/30", "dev", "wire")
            ip("-n", name, "link", "set", "wire", "up")
            ip("-n", name, "link", "set", "lo", "up")
        wait_until(lambda: all("state UP" in ip("-n", x, "link", "show", "wire") for x in names))
        yield names
    finally:
        for name in names:
            subprocess.run(
                f"ip netns pids {name} | xargs -r kill -9; ip netns del {name}", shell=True
            )


@pytest.fixture
def across(hosts, mpiexec, tmp_path):
    """Starts a rank on each host, from the first. A script stands in for ssh."""
    (login := tmp_path / "login").write_text(
        f'#!/bin/sh\nhost=retape-{os.getpid()}-$1; shift; exec ip netns exec "$host" sh -c "$*"\n'
    )
    login.chmod(0o755)
    launcher = "ip", "netns", "exec", hosts[0], Path(sys.executable).with_name("mpiexec")
    launcher += "-hosts", ",".join(ADDRESSES), "-iface", "wire", "-launcher", "rsh"
    launcher += "-launcher-exec", login
    # Both hosts could reach the same shared memory, which real ones cannot.
    return lambda *x, **options: mpiexec(*x, launcher=launcher, UCX_TLS="tcp,self", **options)


def test_two_hosts_give_what_one_does(across, hosts):
    assert_passes(across(*PYTEST, str(HERE / "on_ranks.py"), "-k", "not shared_out", timeout=900))
    sent = ip("netns", "exec", hosts[1], "cat", "/sys/class/net/wire/statistics/tx_bytes")
    assert int(sent) > 200_000


CUT = """
import subprocess
from retape_collectives.mpi import Job

def cut():
    subprocess.run(["ip", "link", "set", "wire", "down"], check=True)

dist.init_process_group(timeout=datetime.timedelta(seconds=5))
assert (os.environ["LOCAL_RANK"], os.environ["LOCAL_WORLD_SIZE"]) == ("0", "1")
if last:
    open(sys.argv[2], "w").write(str(os.getpid()))
dist.all_reduce(x)
if last and sys.argv[1] == "between calls":
    time.sleep(0.5)
    cut()
elif last:
    Job.all_reduce = lambda *args, move=Job.all_reduce: (time.sleep(0.5), cut(), move(*args))
while True:
    dist.all_reduce(x)
"""


@pytest.mark.parametrize("when", ["between calls", "in a call"])
def test_a_lost_link_ends_the_job_on_both_hosts(across, tmp_path, when):
    job = across("-c", START + CUT, when, str(tmp_path / "pid"), timeout=60)
    assert job.returncode and "waited 5 s for the other ranks while taking the sum" in job.stdout
    command = Path("/proc", (tmp_path / "pid").read_text(), "cmdline")  # a zombie's is empty
    wait_until(lambda: subprocess.getoutput(f"cat {command} 2> /dev/null") == "")
