"""Finds the kernels behind each op's derivatives, by following its gradient rules with no data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np

from retape import Tensor
from retape._api.registry import registry
from retape._codegen.scalar import as_tuple
from retape._core.op import Attributes, Inputs, Op, View
from retape._core.state import GradMode, Tracer, intercepted
from retape._core.tensor import wrap
from retape._runtime.memory import Borrowed
from retape.autograd import _engine
from retape.plugin import Spec
from retape_testing._calls import SampleCall
from retape_testing._cases import plugin_names, samples_of


class _OpCall(NamedTuple):
    op: Op
    specs: tuple[Spec | None, ...]
    attributes: Attributes


def _placeholder(spec: Spec) -> Tensor:
    """Holds zeros, for the few functions whose shapes depend on values."""
    memory = np.zeros(spec.nbytes + 1, np.uint8)
    return wrap(spec, Borrowed(memory.ctypes.data, memory))


class _ShapesOnly(Tracer):
    """A tracer that notes each call, and runs only its shape rule."""

    def __init__(self) -> None:
        self.calls: list[_OpCall] = []

    def call(
        self, op: Op, inputs: Inputs, attributes: Attributes, targets: tuple[Tensor, ...]
    ) -> tuple[Tensor, ...]:
        specs = tuple(None if x is None else x._spec for x in inputs)
        self.calls.append(_OpCall(op, specs, attributes))
        if isinstance(op, View) and inputs[0] is not None:
            return (op._alias(inputs[0], attributes),)
        return targets or tuple(map(_placeholder, op._infer(specs, attributes)))


@contextmanager
def _noting() -> Iterator[list[_OpCall]]:
    with intercepted(tracer := _ShapesOnly()):
        yield tracer.calls


def _leaf(spec: Spec) -> Tensor:
    return _placeholder(spec).requires_grad_(spec.dtype.is_floating_point)


def _two_orders(call: _OpCall) -> Iterator[list[_OpCall]]:
    """The calls that this call's backward makes, and then those of its double grad."""
    inputs = [None if spec is None else _leaf(spec) for spec in call.specs]
    with _noting():
        outputs: Sequence[Tensor] = as_tuple(call.op(*inputs, **call.attributes))
    leaves = [x for x in inputs if x is not None and x.requires_grad]
    for create_graph in (True, False):  # an op with no rule uses its kernel only in the latter
        roots = [y for y in outputs if y.requires_grad]
        seeds, outputs = [_leaf(y._spec.like()) for y in roots], []
        with _noting() as calls, GradMode(create_graph):
            for x in leaves if roots else ():
                with suppress(NotImplementedError):  # such as a running mean, which has no gradient
                    outputs += _gradient(roots, seeds, x)
        yield calls
        leaves = leaves + seeds


def _gradient(roots: Sequence[Tensor], seeds: Sequence[Tensor], x: Tensor) -> list[Tensor]:
    """Straight from the engine, since `autograd.grad` would make kernels write out its zeros."""
    edges = [edge for root in roots if (edge := root._gradient_edge())]
    found = _engine.propagate(list(zip(edges, seeds)), {(x, 0)}, retain_graph=True)
    return [grad for grad in found.values() if isinstance(grad, Tensor)]


def _sampled_calls() -> list[_OpCall]:
    samples = [sample for name in plugin_names() for sample in samples_of(name)]
    with _noting() as calls:
        for sample in (sample for sample in samples if sample._error is None):
            call = SampleCall.of(sample, "float32")
            with suppress(Exception):  # `check` is what reports a sample that fails
                call.run(call.tensors("cpu"))
    return calls


def derivative_kernels() -> dict[Op, tuple[set[str], set[str]]]:
    """For each op that the samples reach, the ops that its backward and its double grad run."""
    found: dict[Op, tuple[set[str], set[str]]] = {}
    registered = {op for op, _ in registry.ops.values()}
    seen: set[object] = set()

    def survey(calls: Sequence[_OpCall]) -> Iterator[_OpCall]:
        for call in calls:
            variant = (call.op, *[spec and (spec.dtype, spec.ndim) for spec in call.specs])
            if call.op in registered and variant not in seen:
                seen.add(variant)
                kernels = found.setdefault(call.op, (set(), set()))
                for names, made in zip(kernels, _two_orders(call)):
                    names.update(c.op.name for c in made if not isinstance(c.op, View))
                    yield from made

    calls = _sampled_calls()
    for _ in ("forward ops", "their derivatives"):  # no further: a chain of rules need not end
        calls = list(survey(calls))
    return found
