"""PyTorch at its best on each workload.

This folder has no `__init__.py`, so that asv, whose environments lack the peers, passes it by.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from benchmarks import tasks
from benchmarks.contender import Contender
from benchmarks.workloads import Workload

torch = import_module("torch")


def step_of(task: str, device: str, contender: Contender) -> tasks.Step:
    torch.backends.cudnn.benchmark = True
    layout = {"layout": getattr(torch, contender.variant)} if contender.variant else {}
    workload = tasks.WORKLOADS[task](torch, device, **layout)
    if contender.name == "PyTorch":
        return partial(workload.step, *workload.batch)
    for group in workload.optimizer.param_groups:
        group |= {"fused": True, "capturable": contender.name == "CUDA graphs"}
    if contender.name == "CUDA graphs":
        return _captured(workload)
    compile = partial(torch.compile, mode="default" if device == "cpu" else "reduce-overhead")
    if task.startswith("resnet"):
        workload.loss = compile(workload.loss)
        return partial(workload.step, *workload.batch)
    return _flattened(workload, compile)


def _flattened(workload: Workload, compile: Callable[..., Any]) -> tasks.Step:
    """torch.compile refuses nested gradients, but takes what `make_fx` has traced of them."""
    parameters = list(workload.model.parameters())

    def loss_and_gradients(parameters: Any, batch: Any) -> Any:
        loss = workload.loss(*batch)
        return loss, torch.autograd.grad(loss, parameters, materialize_grads=True)

    make_fx = import_module("torch.fx.experimental.proxy_tensor").make_fx
    flat = compile(make_fx(loss_and_gradients)(parameters, workload.batch))

    def step() -> Any:
        with torch.no_grad():
            loss, gradients = flat(parameters, workload.batch)
        for parameter, gradient in zip(parameters, gradients):
            alike = gradient.stride() == parameter.stride()  # as a fused optimizer needs
            parameter.grad = gradient if alike else torch.empty_like(parameter).copy_(gradient)
        workload.optimizer.step()
        return loss

    return step


def _captured(workload: Workload) -> tasks.Step:
    """The first steps are the warm-up that a capture needs, on a stream of their own."""
    graph, stream, losses = torch.cuda.CUDAGraph(), torch.cuda.Stream(), list[Any]()

    def step() -> Any:
        if len(losses) < 2:
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                losses.append(workload.step(*workload.batch))
            torch.cuda.synchronize()
            return losses[-1]
        if len(losses) == 2:
            with torch.cuda.graph(graph):
                losses.append(workload.step(*workload.batch))
        graph.replay()
        return losses[-1]

    return step
