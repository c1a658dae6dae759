"""The checks that every sample gets. Each raises AssertionError, or Skipped."""

from __future__ import annotations

import contextlib
import itertools
import re
import unittest
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import retape
from retape import Tensor
from retape._core import primitives
from retape._core.op import Op
from retape._core.state import EAGER, Tracer, intercepted, state
from retape._core.tensor import allocate
from retape.plugin import Sample
from retape_testing._calls import Array, SampleCall, host
from retape_testing._reach import reach

_TOLERANCES = {"float16": 1e-3, "float32": 2e-5, "float64": 1e-10}
_TF32_TOLERANCE = 4e-3  # of the largest element; an operand keeps 11 bits
_STEP, _DIFFERENCE_TOLERANCE = 1e-6, 1e-6
_Function = Callable[[Sequence[Tensor]], list[Tensor]]


class Skipped(unittest.SkipTest):
    """A check could not run; the message says why. pytest reports it as a skip."""


@contextlib.contextmanager
def tf32(*, allowed: bool) -> Iterator[None]:
    convolution, matmul = retape.backends.cudnn.allow_tf32, retape.get_float32_matmul_precision()
    retape.backends.cudnn.allow_tf32 = retape.backends.cuda.matmul.allow_tf32 = allowed
    try:
        yield
    finally:
        retape.backends.cudnn.allow_tf32 = convolution
        retape.set_float32_matmul_precision(matmul)


def _compare(
    what: str, found: Sequence[Array], expected: Sequence[Array], slack: float = 1
) -> None:
    """Errors count relative to each element, or to 1 or the median element if those are larger."""
    assert len(found) == len(expected), f"{what}: {len(found)} results, not {len(expected)}"
    for index, (ours, theirs) in enumerate(zip(found, expected)):
        label = f"{what}, result {index}"
        assert ours.dtype == theirs.dtype, f"{label}: dtype {ours.dtype}, not {theirs.dtype}"
        assert ours.shape == theirs.shape, f"{label}: shape {ours.shape}, not {theirs.shape}"
        if ours.dtype.kind != "f":
            np.testing.assert_array_equal(ours, theirs, err_msg=label)
            continue
        sizes = np.abs(theirs[np.isfinite(theirs)])
        tolerance = slack * _TOLERANCES[ours.dtype.name]
        floor = tolerance * max(1.0, float(np.median(sizes)) if sizes.size else 0)
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=floor, err_msg=label)


def _reference(call: SampleCall) -> Callable[[], list[Array]]:
    if (reference := call.reference()) is None:
        raise Skipped("PyTorch, the reference, is not installed")
    return reference


def values(sample: Sample, device: str, dtype: str) -> None:
    """Results agree with the reference, and the inputs stay as they were."""
    call = SampleCall.of(sample, dtype)
    expected, tensors = _reference(call)(), call.tensors(device)
    _compare("values", [host(x) for x in call.run(tensors)], expected)
    for tensor, array in zip(tensors, call.arrays):
        np.testing.assert_array_equal(host(tensor), array, err_msg="an input was changed")


def degenerate(sample: Sample, device: str, dtype: str) -> None:
    """With empty and with 0-d inputs, the result or the refusal is the reference's."""
    first = next((x.shape for x in SampleCall.of(sample, dtype).arrays if x.shape), (0,))
    variants: dict[str, Callable[[tuple[int, ...]], tuple[int, ...]]] = {
        "empty first axis": lambda shape: tuple(0 if n == first[0] else n for n in shape),
        "empty last axis": lambda shape: tuple(0 if n == first[-1] else n for n in shape),
        "0-d": lambda shape: (),
    }
    for what, reshape in variants.items():
        call = SampleCall.of(sample, dtype, reshape)
        expected = _outcome(_reference(call))
        found = _outcome(lambda: _derivatives(call, call.tensors(device), 1)[0])  # noqa: B023
        if isinstance(expected, Exception):
            assert isinstance(found, Exception), f"{what}: accepted, but expected {expected!r}"
        else:
            assert not isinstance(found, Exception), f"{what}: refused with {found!r}"
            _compare(what, found, expected)


def _outcome(function: Callable[[], list[Array]]) -> list[Array] | Exception:
    try:
        return function()
    except (IndexError, RuntimeError, ValueError) as error:
        if type(error).__module__.startswith("retape_testing"):  # the emulator caught a bad access
            raise
        return error


def errors(sample: Sample, device: str, dtype: str) -> None:
    """The call raises what the sample says."""
    assert sample._error is not None
    kind, pattern = sample._error
    call = SampleCall.of(sample, dtype)
    try:
        for result in call.run(call.tensors(device)):
            host(result)  # a GPU reports faults when it is waited for
    except kind as error:
        assert re.search(pattern, str(error)), f"the message {str(error)!r} lacks {pattern!r}"
    else:
        raise AssertionError(f"nothing was raised; expected {kind.__name__}")


def _noise(like: Sequence[Any], seed: int) -> list[Array]:
    rng = np.random.default_rng(seed)
    return [rng.uniform(-1, 1, x.shape).astype(np.float32).astype(x.dtype) for x in like]


def _pullback(function: _Function, count: int) -> _Function:
    """From `count` inputs and a gradient for each of the function's results, to the inputs'."""

    def pulled(operands: Sequence[Tensor]) -> list[Tensor]:
        inputs = operands[:count]
        pairs = [(y, g) for y, g in zip(function(inputs), operands[count:]) if y.requires_grad]
        if not pairs:
            return [retape.zeros_like(x) for x in inputs]
        outputs, seeds = zip(*pairs)
        return list(
            retape.autograd.grad(outputs, inputs, seeds, True, True, materialize_grads=True)
        )

    return pulled


def _orders(
    call: SampleCall, tensors: Sequence[Tensor], highest: int, prepare: Callable[[Tensor], Tensor]
) -> Iterator[tuple[_Function, list[Tensor], list[Array]]]:
    """The sample and then its pullbacks, each with its operands and floating-point results."""

    def sampled(operands: Sequence[Tensor]) -> list[Tensor]:
        given = dict(zip(call.varied, operands))
        results = call.run([given.get(i, x) for i, x in enumerate(tensors)])
        return [y for y in results if y.is_floating_point()]

    function: _Function = sampled
    operands = [tensors[i].detach().requires_grad_() for i in call.varied]
    for order in range(highest + 1):
        results = [host(y) for y in function(operands)]
        yield function, operands, results
        seeds = [retape.tensor(g, device=operands[0].device) for g in _noise(results, order)]
        function = _pullback(function, len(operands))
        operands = operands + [prepare(g).requires_grad_() for g in seeds]


def _derivatives(
    call: SampleCall, tensors: Sequence[Tensor], highest: int, prepare: Any = Tensor.detach
) -> list[list[Array]]:
    levels = [[host(y) for y in call.run(tensors)]]
    if call.varied:
        levels += [results for _, _, results in _orders(call, tensors, highest, prepare)][1:]
    return levels


def _compare_orders(what: str, found: list[list[Array]], expected: list[list[Array]]) -> None:
    for order, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        _compare(f"{what}, derivative {order}", ours, theirs, slack=5**order)


def gradients(sample: Sample, device: str, dtype: str) -> None:
    """Derivatives to third order agree with finite differences along a random direction."""
    call = SampleCall.of(sample, "float64")
    levels = list(_orders(call, call.tensors(device), 3, Tensor.detach))
    for order, ((function, operands, results), (_, _, slopes)) in enumerate(
        itertools.pairwise(levels)
    ):
        points = [host(x) for x in operands]
        direction, weights = _noise(points, 100 + order), _noise(results, order)
        above, below = (
            function(
                [
                    retape.tensor(x + step * v, device=device, requires_grad=True)
                    for x, v in zip(points, direction)
                ]
            )
            for step in (_STEP, -_STEP)
        )
        changes = [(host(a) - host(b)) / (2 * _STEP) * w for a, b, w in zip(above, below, weights)]
        measured = sum(change.sum() for change in changes)
        derived = sum((slope * v).sum() for slope, v in zip(slopes, direction))
        scale = 1 + sum(np.linalg.norm(x) for x in (*changes, *results))
        assert abs(measured - derived) <= _DIFFERENCE_TOLERANCE * scale, (
            f"derivative {order + 1} is {derived}, but finite differences give {measured}"
        )


def _pytorch_reach(call: SampleCall) -> tuple[list[int], list[str]]:
    """The operands that PyTorch can differentiate by, and the derivatives that it gives."""
    if (torch := call.pytorch()) is None:
        raise Skipped("PyTorch, the reference, is not installed")

    def run(chosen: Sequence[int]) -> Any:
        tensors = [torch.tensor(x, requires_grad=at in chosen) for at, x in enumerate(call.arrays)]
        return call.run_pytorch(torch, tensors), [tensors[at] for at in chosen]

    varied = []
    for at in call.varied:
        with contextlib.suppress(RuntimeError):  # as for a running mean
            run([at])
            varied.append(at)
    return varied, reach(torch, *run(varied))


def _reach(call: SampleCall, device: str, varied: Sequence[int], how: str) -> list[str]:
    """`how` is "eagerly", "inside a graph", where no kernel runs, or "through a graph"."""
    tensors = call.tensors(device)
    inputs = [tensors[at].requires_grad_() for at in varied]

    def explore(run: Any = call.run) -> list[str]:
        return reach(retape, run(tensors), inputs)

    try:
        if how == "inside a graph":
            return retape.compile(explore)()
        return explore(call.run if how == "eagerly" else retape.compile(call.run))
    except RuntimeError as error:
        if "reads a tensor's value" in str(error):
            return explore()
        raise


def _compare_reach(sample: Sample, device: str, dtype: str, *ways: str) -> None:
    call = SampleCall.of(sample, dtype)
    varied, expected = _pytorch_reach(call)
    for how in ways:
        found = set(_reach(call, device, varied, how))
        lacking = [phrase for phrase in expected if phrase not in found]
        assert not lacking, (
            f"{how}, only PyTorch has {lacking[0]}; if that derivative is zero, name the input in "
            "the rule's depends_on"
        )


def reachability(sample: Sample, device: str, dtype: str) -> None:
    """To third order, there is a gradient and a history wherever PyTorch has one."""
    _compare_reach(sample, device, dtype, "inside a graph")


def outer_reachability(sample: Sample, device: str, dtype: str) -> None:
    """So there is in eager mode, and when a compiled function is differentiated from outside."""
    _compare_reach(sample, device, dtype, "eagerly", "through a graph")


def precision(sample: Sample, device: str, dtype: str) -> None:
    """float32 derivatives to second order agree with float64's."""
    single, double = (SampleCall.of(sample, kind) for kind in ("float32", "float64"))
    found, exact = (_derivatives(call, call.tensors(device), 2) for call in (single, double))
    rounded = [
        [b.astype(a.dtype) for a, b in zip(ours, theirs)] for ours, theirs in zip(found, exact)
    ]
    _compare_orders("float32 against float64", found, rounded)


def devices(sample: Sample, device: str, dtype: str) -> None:
    """Results and derivatives to second order agree with the CPU's, and roughly so in TF32."""
    call = SampleCall.of(sample, dtype)
    found, expected = (_derivatives(call, call.tensors(place), 2) for place in (device, "cpu"))
    _compare_orders(f"{device} against the CPU", found, expected)
    if dtype != "float32" or not call.varied:
        return
    with tf32(allowed=True), warnings.catch_warnings():
        warnings.filterwarnings("error", ".*TF32")  # a fallback would hide a faulty kernel
        rounded = _derivatives(call, call.tensors(device), 1)
    for order, results in enumerate(rounded):
        for ours, exact in zip(results, found[order], strict=True):
            limit = _TF32_TOLERANCE * np.abs(exact[np.isfinite(exact)]).max(initial=1)
            label = f"TF32 against float32, derivative {order}"
            np.testing.assert_allclose(ours, exact, rtol=0, atol=limit, err_msg=label)


def _scattered(x: Tensor) -> Tensor:
    """The same values with dimensions reversed in memory, gaps, and a start off any boundary."""
    room = x.new_zeros((*reversed(x.shape), 2))
    return room.select(-1, 1).permute(*reversed(range(x.ndim))).copy_(x).detach()


def _channels_last(x: Tensor) -> Tensor:
    return x.movedim(1, -1).contiguous().movedim(-1, 1).detach() if x.ndim > 2 else x.detach()


def strided(sample: Sample, device: str, dtype: str) -> None:
    """Results and gradients do not depend on how the inputs lie in memory."""
    call = SampleCall.of(sample, dtype)
    expected = _derivatives(call, call.tensors(device), 1)
    for arrange in (_scattered, _channels_last):
        found = _derivatives(call, [arrange(x) for x in call.tensors(device)], 1, arrange)
        _compare_orders(arrange.__name__.strip("_"), found, expected)


def compiled(sample: Sample, device: str, dtype: str) -> None:
    """In a graph, results and derivatives to second order are eager mode's."""
    call = SampleCall.of(sample, dtype)
    tensors = call.tensors(device)
    levels = list(_orders(call, tensors, 2, Tensor.detach))[1:] if call.varied else []

    def everything() -> list[list[Tensor]]:
        pulled = [function(operands) for function, operands, _ in levels]
        return [[y.detach() for y in results] for results in (call.run(tensors), *pulled)]

    found = retape.compile(everything)()
    ours, eager = ([[host(y) for y in level] for level in x] for x in (found, everything()))
    _compare_orders("compiled against eager", ours, eager)


class _Diversion(Tracer):
    """A tracer that has `run(op, inputs, attributes, targets)` execute each op."""

    def __init__(self, run: Callable[..., Sequence[Tensor]]) -> None:
        self._run = run

    def call(self, op: Op, inputs: Any, attributes: Any, targets: Any) -> tuple[Tensor, ...]:
        with intercepted(EAGER):
            return tuple(self._run(op, inputs, attributes, targets))

    def derivatives(self, call: SampleCall, device: str) -> list[list[Array]]:
        state.tracer.settle(None)
        with intercepted(self):
            return _derivatives(call, call.tensors(device), 2)


def definition(sample: Sample, device: str, dtype: str) -> None:
    """Ops agree with their definitions in simpler ops."""

    def run(op: Op, inputs: Any, attributes: Any, targets: Any) -> Sequence[Tensor]:
        if op._definition is None:
            return op._run(inputs, attributes, targets)
        return op._run_definition(inputs, attributes, ())

    call = SampleCall.of(sample, dtype)
    found = _derivatives(call, call.tensors(device), 2)
    _compare_orders("kernel against definition", found, _Diversion(run).derivatives(call, device))


def reordered(sample: Sample, device: str, dtype: str) -> None:
    """Planners cope with outputs in another memory order, which a graph may choose for them."""

    def run(op: Op, inputs: Any, attributes: Any, targets: Any) -> Sequence[Tensor]:
        if targets or type(op) is not Op:
            return op._run(inputs, attributes, targets)
        specs = op._infer([None if x is None else x._spec for x in inputs], attributes)
        turned = tuple(allocate(spec.like(order=spec.order[::-1])) for spec in specs)
        return [
            primitives.copy._run([y], {"dtype": spec.dtype, "order": spec.order})[0]
            for y, spec in zip(op._run(inputs, attributes, turned), specs)
        ]

    call = SampleCall.of(sample, dtype)
    expected = _derivatives(call, call.tensors(device), 2)
    what = "outputs in reverse memory order (see the planner's option `dense`)"
    _compare_orders(what, _Diversion(run).derivatives(call, device), expected)
