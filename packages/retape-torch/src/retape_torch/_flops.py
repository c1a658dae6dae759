"""`torch.utils.flop_counter`: the multiplications and additions in products and convolutions."""

from __future__ import annotations

import inspect
import math
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, Self

from retape import nn
from retape._core.state import Tracer, intercepted, state
from retape._runtime.layout import broadcast_shapes


def _of_matmul(a: Any, b: Any, **attributes: Any) -> int:
    batch = broadcast_shapes("matmul", [a.shape[:-2], b.shape[:-2]])
    return math.prod((*batch, *a.shape[-2:], b.shape[-1]))


def _of_convolution(x: Any, weight: Any, bias: Any, *, window: Any) -> int:
    return math.prod((len(x), *weight.shape, *window.output))


def _of_weights(x: Any, y: Any, *, window: Any, order: Any) -> int:
    return math.prod((*y.shape, x.shape[1] // window.groups, *window.kernel))


_MULTIPLICATIONS: dict[str, Callable[..., int]] = {
    "matmul": _of_matmul,
    "linear": lambda x, weight, bias, tf32: x.numel() * len(weight),
    "convolution": _of_convolution,
    "convolution_transposed": _of_convolution,
    "convolution_weights": _of_weights,
}


def _running_modules() -> list[str]:
    """Their paths, from the class of the outermost."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    found = [frame.f_locals.get("self") for frame in frames if frame.f_code.co_name == "forward"]
    running = [x for x in found if isinstance(x, nn.Module)]
    named = running[-1].named_modules(prefix=type(running[-1]).__name__) if running else ()
    return [name for name, module in named if any(module is x for x in running)]


class FlopCounterMode(Tracer):
    """Counts inside its block, for "Global" and for each module's forward pass, by op."""

    def __init__(self, mods: Any = None, depth: int = 2, display: bool = True) -> None:
        self._depth, self._display = depth, display
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)

    def call(self, op: Any, inputs: Any, attributes: Any, targets: Any) -> None:
        if multiplications := _MULTIPLICATIONS.get(op.name):
            op._infer([x if x is None else x._spec for x in inputs], attributes)  # which checks
            for name in "Global", *_running_modules():
                self._counts[name][op.name] += 2 * multiplications(*inputs, **attributes)

    def __enter__(self) -> Self:
        self._counts.clear()
        state.tracer.settle(None)
        self._scope = intercepted(self)
        self._scope.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._scope.__exit__(*exception)
        if self._display:
            print(self.get_table())

    def get_total_flops(self) -> int:
        return self._counts.get("Global", Counter()).total()

    def get_flop_counts(self) -> dict[str, dict[str, int]]:
        return {name: dict(counts) for name, counts in self._counts.items()}

    def get_table(self, depth: int | None = None) -> str:
        shown = (x for x in self._counts if x.count(".") < (depth or self._depth))
        return "\n".join(f"{name:<40} {self._counts[name].total():>20,}" for name in shown)
