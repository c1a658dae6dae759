"""The caching allocator."""

import gc
import sys
import weakref

import pytest

import retape
from retape._runtime.cpu.available_memory import AvailableMemory
from retape._runtime.device import CPU, backend_of
from retape._runtime.memory import Allocator

MIB = 1 << 20


class System:
    """Hands out blocks, up to `capacity` bytes of them alive at once."""

    class Block:
        def __init__(self, address, size):
            self.address, self.size = address, size

    def __init__(self, capacity=2**60):
        self.capacity, self.blocks, self.requests = capacity, weakref.WeakSet(), 0

    def in_use(self):
        return sum(block.size for block in self.blocks)

    def reserve(self, size):
        if self.in_use() + size > self.capacity:
            raise MemoryError
        self.requests += 1
        self.blocks.add(block := self.Block(self.requests << 40, size))
        return block


def test_a_block_is_reused_once_it_is_free_and_not_before():
    system = System()
    allocate = Allocator("test", system.reserve).supplier(1000)
    first, second = allocate(), allocate()
    address, first.version = first.address, 3
    assert second.address != address
    del first
    third = allocate()
    assert (third.address, third.version, system.requests) == (address, 0, 2)


@pytest.mark.parametrize("nbytes", [0, 1, 64, 65, 1000, 4097, MIB + 1, 3 * 2**33 - 1])
def test_rounding_wastes_at_most_an_eighth(nbytes):
    allocator = Allocator("test", System().reserve)
    allocator.supplier(nbytes)()
    assert max(nbytes, 1) <= allocator.reserved <= max(nbytes * 9 / 8, nbytes + 64)


def test_ever_new_sizes_do_not_pile_up():
    system = System()
    allocator = Allocator("test", system.reserve)
    for size in range(100, 1000, 10):
        allocator.supplier(size * MIB)()
        assert allocator.reserved == system.in_use() <= 3 * 1024 * MIB


def test_the_cache_is_given_back_before_memory_runs_out():
    allocator = Allocator("test", System(100 * MIB).reserve)
    allocator.supplier(64 * MIB)()
    held = allocator.supplier(80 * MIB)()
    with pytest.raises(retape.OutOfMemoryError, match="allocate 64 MiB with 80 MiB in use"):
        allocator.supplier(64 * MIB)()
    del held
    assert allocator.supplier(64 * MIB)().address


def test_a_view_keeps_its_memory(device):
    view = retape.full((1000,), 7.0, device=device)[5:7]
    retape.zeros(1000, device=device)
    assert view.tolist() == [7, 7]


@pytest.mark.cold
def test_a_tensor_beyond_any_memory_raises(device):
    with pytest.raises(retape.OutOfMemoryError, match="smaller"):
        retape.empty(2**55, device=device)
    assert retape.ones(1, device=device).item() == 1


def test_freeing_runs_no_python_in_which_ctrl_c_would_be_lost():
    allocator, events = Allocator("test", System().reserve), []
    storage = allocator.supplier(64)()
    sys.setprofile(lambda frame, event, _: events.append(event))
    del storage
    sys.setprofile(None)
    assert allocator.cached == 64 and "call" not in events


def machine(root, files):
    """8,000 MiB and 100 of swap, of which 5,000 and 50 are free."""
    sizes = {"MemTotal": 8000, "MemAvailable": 5000, "SwapTotal": 100, "SwapFree": 50}
    meminfo = "".join(f"{name}:   {1024 * size} kB\n" for name, size in sizes.items())
    for name, text in ({"proc/meminfo": meminfo} | files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return AvailableMemory(root)


JOB = {
    "proc/self/cgroup": "0::/job/step\n",
    "sys/fs/cgroup/job/step/memory.max": "max\n",
    "sys/fs/cgroup/job/memory.max": f"{1000 * MIB}\n",
    "sys/fs/cgroup/job/memory.stat": f"anon {300 * MIB}\nfile {600 * MIB}\nanon_thp {MIB}\n",
}
OLD_CONTAINER = {
    "proc/self/cgroup": "4:memory:/docker/1f\n1:cpu:/docker/1f\n0::/\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{1000 * MIB}\n",
    "sys/fs/cgroup/memory/memory.stat": f"total_rss {200 * MIB}\ntotal_shmem {MIB}\n",
}


@pytest.mark.parametrize(
    ("files", "reserved", "left"),
    [({}, 0, 5050), ({}, 8000, 100), (JOB, 0, 700), (JOB, 900, 100), (OLD_CONTAINER, 0, 799)],
)
def test_room_is_the_least_that_the_machine_and_its_groups_leave(tmp_path, files, reserved, left):
    assert machine(tmp_path, files).left(reserved * MIB) == left * MIB


def test_a_system_that_tells_nothing_sets_no_limit(tmp_path):
    assert AvailableMemory(tmp_path).left(0) > 2**60


@pytest.mark.cold
def test_the_cpu_gives_back_its_cache_and_then_refuses_what_linux_would_grant(
    tmp_path, monkeypatch
):
    backend = backend_of(CPU)
    backend.allocator.release()
    limit = {"sys/fs/cgroup/job/memory.max": str(backend.allocator.reserved + 1000 * MIB)}
    monkeypatch.setattr(backend, "_available", machine(tmp_path, JOB | limit))
    retape.empty(200 * MIB, dtype=retape.uint8)
    assert backend.allocator.cached >= 200 * MIB
    held = [retape.empty(448 * MIB, dtype=retape.uint8) for _ in range(2)]
    assert backend.allocator.cached < MIB
    with pytest.raises(retape.OutOfMemoryError, match="the CPU is out of memory"):
        held[0] + held[1]
    del held
    backend.allocator.release()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_tensors_that_fit_one_by_one_do_not_add_up_to_more_than_the_machine_has():
    third, held = AvailableMemory().left(0) // 3, []  # never touched
    with pytest.raises(retape.OutOfMemoryError):
        for _ in range(1000):
            held.append(retape.empty(third, dtype=retape.uint8))
    assert len(held) >= 2
    del held
    backend_of(CPU).allocator.release()


def test_a_step_that_exceeds_the_budget_changes_no_weight(python):
    script = """
        import retape
        w = retape.ones(1, requires_grad=True)
        def step(x):
            w.grad = None
            (x * w).flip(0).sum().backward()
            with retape.no_grad():
                w.add_(w.grad)
        for run in step, retape.compile(step):
            try:
                run(retape.ones(1).expand(20_000_000))
            except retape.OutOfMemoryError:
                print(w.item())
            run(retape.ones(1).expand(2))
        print(w.item())
    """
    assert python("-c", script, RETAPE_MEMORY_MB="50").stdout.split() == ["1.0", "3.0", "5.0"]


def test_a_block_outlives_a_cycle_that_held_its_tensor(device):
    for turn in range(3):
        x = retape.full((777,), float(turn), device=device)
        assert x.tolist() == [turn] * 777
        x.itself = x
        del x
        gc.collect()
