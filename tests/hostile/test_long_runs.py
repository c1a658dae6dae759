"""Memory stays flat, and a seed gives the same bits."""

import gc
import sys

import numpy as np
import pytest

from hostile.training import Training
from retape._runtime.cpu import target
from retape._runtime.device import CPU, backend_of

full = pytest.mark.full


def footprint():
    """Python's blocks, the bytes of tensors, and the kernels that are loaded for good."""
    return sys.getallocatedblocks(), backend_of(CPU).allocator.reserved, len(target._addresses)


@pytest.mark.parametrize(
    ("compiled", "steps"),
    [
        (False, 500),
        (True, 500),
        ("pure", 3000),
        *(pytest.param(x, 10_000, marks=full) for x in (False, True)),
    ],
)
def test_steps_leave_nothing_behind(compiled, steps):
    def train(count):
        for step in range(count):
            training.optimizer.param_groups[0]["lr"] = 1e-3 / (1 + step % 50)
            training.step(training.batch())
        assert gc.collect() == 0 or count < steps, "a step makes reference cycles"
        return footprint()

    training = Training(compiled=compiled)
    gc.collect()
    gc.disable()  # so that cycles show too
    try:
        (blocks, *before), (blocks_after, *after) = train(100), train(steps)
    finally:
        gc.enable()
    assert after == before and blocks_after - blocks < 400


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=full)])
def test_ever_changing_shapes_fill_the_caches_and_then_take_no_more(python, compiled):
    script = f"""
        import gc, os, random, sys
        sys.path.append("tests")
        from hostile.training import Training
        from retape._core import keys, tape
        from retape._runtime.spec import Spec
        from retape._trace import steps, tree
        from retape.autograd import _gradients
        keys._CACHED_PLANS, tree._MOST_GRAPHS, tree._MOST_MISSES = 8, 4, 8  # to fill soon
        tree._CHANGING = 99  # as if they could not be padded
        training, sizes = Training(compiled={compiled}), random.Random(0).sample(range(99, 299), 96)
        for _ in range(4):
            for _ in range(24):
                training.optimizer.param_groups[0]["lr"] = 1e-9 * len(sizes)
                training.step(training.batch(sizes.pop()))
            _gradients._is_laid_out_as.cache_clear(), steps._reports_faults.cache_clear()  # bounded
            tape.backward_spec_of.cache_clear()
            gc.collect()
            pages = int(open("/proc/self/statm").read().split()[1])
            print(len(Spec._interned), pages * os.sysconf("SC_PAGE_SIZE"))
    """
    specs, resident = np.loadtxt(python("-c", script).stdout.splitlines()).T
    assert specs[-1] < specs[0] + 24  # any plan, graph or tensor that is kept keeps its specs
    assert np.diff(resident).min() < 1 << 20  # a late first use of the compiler may take more


SEEDED = """
    import hashlib, retape
    from retape import nn
    from retape.nn import functional as F

    def step(x, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss

    for run in step, retape.compile(step):
        retape.manual_seed({seed})
        model = nn.Sequential({layers}, nn.Dropout(), nn.Flatten(), nn.Linear(256, 10))
        optimizer = retape.optim.Adam(model.parameters())
        losses = [run({inputs}, retape.randint(10, (512,))) for _ in range(5)]
        results = [*losses, *model.state_dict().values()]
        assert all(x.isfinite().all() for x in losses)
        print(hashlib.sha256(b"".join(x.detach().numpy().tobytes() for x in results)).hexdigest())
"""


@full
@pytest.mark.parametrize(
    ("layers", "inputs"),
    [
        ("nn.Embedding(7, 32), nn.LayerNorm(32)", "retape.randint(7, (512, 8))"),
        ("nn.Conv2d(3, 16, 2), nn.BatchNorm2d(16), nn.MaxPool2d(2)", "retape.randn(512, 3, 9, 9)"),
    ],
    ids=["tokens", "images"],
)
def test_a_seed_gives_the_same_bits_run_after_run(python, layers, inputs):
    def digests(seed, hashing):
        script = SEEDED.format(seed=seed, layers=layers, inputs=inputs)
        return python("-c", script, OMP_NUM_THREADS="3", PYTHONHASHSEED=hashing).stdout.split()

    first = digests(0, "1")
    assert first == digests(0, "2") == digests(0, "3")
    assert set(first).isdisjoint(digests(1, "1"))


def test_two_processes_train_to_the_same_bits(python):
    script = """
        import sys
        sys.path.append("tests")
        from hostile.training import Training
        for training in Training(compiled=False), Training(compiled=True):
            print([training.step(training.batch(30_000) / 1000).item() for _ in range(2)])
            print(training.values())
    """
    first, second = (python("-c", script, OMP_NUM_THREADS="3", PYTHONHASHSEED=x) for x in "12")
    assert first.stdout == second.stdout and "nan" not in first.stdout
