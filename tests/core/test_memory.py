"""The caching allocator."""

import weakref

import pytest

import retape
from retape._devices.memory import Allocator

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


def test_a_tensor_beyond_any_memory_raises(device):
    with pytest.raises(retape.OutOfMemoryError, match="smaller"):
        retape.empty(2**55, device=device)
    assert retape.ones(1, device=device).item() == 1
