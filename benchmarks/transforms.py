"""Time `retape.func` against `torch.func`, and print a Markdown table."""

from __future__ import annotations

import argparse
import contextlib
import importlib
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks import processes, tables
from benchmarks.contender import seconds_per_call
from benchmarks.tasks import HOT_STEPS
from benchmarks.workloads import normal, seed_weights

_Call = Callable[[], list[Any]]


def _network(fw: ModuleType, device: str, *widths: int) -> Any:
    layers = [x for pair in pairwise(widths) for x in (fw.nn.Linear(*pair), fw.nn.Tanh())]
    return seed_weights(fw, fw.nn.Sequential(*layers[:-1])).to(device).requires_grad_(False)


def _per_sample_gradients(fw: ModuleType, net: Any, x: Any) -> _Call:
    """Each example's gradient by all the weights of a classifier."""
    weights, labels = dict(net.named_parameters()), normal(fw, x.device, 2, len(x), 10).argmax(1)

    def loss(weights: dict[str, Any], x: Any, label: Any) -> Any:
        logits = fw.func.functional_call(net, weights, x[None])
        return fw.nn.functional.cross_entropy(logits, label[None])

    gradients = fw.func.vmap(fw.func.grad(loss), in_dims=(None, 0, 0))
    return lambda: list(gradients(weights, x, labels).values())


def dense_gradients(fw: ModuleType, device: str, batch: int) -> _Call:
    net = _network(fw, device, 32, 64, 64, 10)
    return _per_sample_gradients(fw, net, normal(fw, device, 1, batch, 32))


def convolutional_gradients(fw: ModuleType, device: str, batch: int) -> _Call:
    nn = fw.nn
    net = nn.Sequential(
        *(nn.Conv2d(1, 16, 3), nn.Tanh(), nn.AvgPool2d(2)),
        *(nn.Conv2d(16, 32, 3), nn.Tanh(), nn.AvgPool2d(2)),
        *(nn.Flatten(), nn.Linear(800, 32), nn.Tanh(), nn.Linear(32, 10)),
    )
    net = seed_weights(fw, net).to(device).requires_grad_(False)
    return _per_sample_gradients(fw, net, normal(fw, device, 1, batch, 1, 28, 28))


def hessians(fw: ModuleType, device: str, batch: int) -> _Call:
    """A scalar field's Hessian at each point of a batch in three dimensions."""
    net, points = _network(fw, device, 3, 64, 64, 64, 1), normal(fw, device, 1, batch, 3)
    at_each = fw.func.vmap(fw.func.hessian(lambda x: net(x)[0]))
    return lambda: [at_each(points)]


_BATCHES = {dense_gradients: (64, 1024), convolutional_gradients: (64, 256), hessians: (256, 4096)}
TASKS = {f"{f.__name__}_{n}": partial(f, batch=n) for f, sizes in _BATCHES.items() for n in sizes}
_CONTENDERS = "torch.func", "undecorated", "pure"
_step: Callable[[], object]


def prepare(contender: str, task: str, device: str) -> list[np.ndarray]:
    """Build the task and make its loop hot; gives the last pass's results."""
    global _step
    fw = importlib.import_module("torch" if contender == "torch.func" else "retape")
    call = TASKS[task](fw, device)
    call = fw.compile(call, pure=True) if contender == "pure" else call

    def step() -> list[Any]:
        results = call()
        results[0].sum().item()  # with all results alive, so that each is computed
        return results

    _step = step
    for _ in range(HOT_STEPS):
        step()
    return [x.cpu().numpy() for x in step()]


def seconds(duration: float) -> float:
    return seconds_per_call(_step, lambda _: None, duration)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.transforms", description=__doc__)
    parser.add_argument("start", nargs="?", default="", help="chooses rows by their first letters")
    parser.add_argument("--device", default="cpu")
    processes.add_turn_options(parser)
    options = parser.parse_args()
    # Under its real name, the module's functions can be sent to other processes.
    module = importlib.import_module("benchmarks.transforms")
    print(tables.head("Task", "`torch.func`", "Undecorated", "Ratio", "`pure=True`", "Ratio"))
    for task in (name for name in TASKS if name.startswith(options.start)):
        with contextlib.ExitStack() as stack:
            runs = {name: stack.enter_context(processes.start()) for name in _CONTENDERS}
            peer, *ours = (run(module.prepare, x, task, options.device) for x, run in runs.items())
            for results in ours:
                for found, expected in zip(results, peer, strict=True):
                    np.testing.assert_allclose(found, expected, 1e-4, 1e-5, err_msg=task)
            times = processes.take_turns(runs, options.rounds, module.seconds, options.seconds)
        theirs = times.pop("torch.func")
        cells = [y for x in times.values() for y in (tables.duration(x), tables.ratio(theirs, x))]
        print(tables.line(task, tables.duration(theirs), *cells), flush=True)


if __name__ == "__main__":
    main()
