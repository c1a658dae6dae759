"""Turns a sample into arrays, and calls it on retape or on its reference."""

from __future__ import annotations

import dataclasses
import functools
import importlib.util
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import retape
from retape import Tensor
from retape.plugin import Sample, Values

Array = NDArray[Any]


def _leaves(nest: Any) -> Iterator[Values | Array]:
    if isinstance(nest, list | tuple):
        for item in nest:
            yield from _leaves(item)
    elif isinstance(nest, Values | np.ndarray):
        yield nest


def _filled(nest: Any, operands: Iterator[Any]) -> Any:
    if isinstance(nest, list | tuple):
        return type(nest)(_filled(item, operands) for item in nest)
    return next(operands) if isinstance(nest, Values | np.ndarray) else nest


def _drawn(values: Values, dtype: str, rng: np.random.Generator) -> Array:
    if values.dtype is not None and not values.dtype.startswith("float"):
        return np.array(rng.integers(int(values.low), int(values.high), values.shape), values.dtype)
    count = math.prod(values.shape)
    spread = (rng.permutation(count) + rng.uniform(0.2, 0.8, count)) / max(count, 1)
    numbers = (values.low + spread * (values.high - values.low)).astype(np.float32)
    return numbers.reshape(values.shape).astype(values.dtype or dtype)


def _results(returned: Any) -> list[Any]:
    return list(returned) if isinstance(returned, tuple | list) else [returned]


@dataclasses.dataclass(frozen=True)
class SampleCall:
    """A sample with values for its tensors. `varied` lists those that are differentiated."""

    sample: Sample
    arrays: Sequence[Array]
    varied: Sequence[int]

    @staticmethod
    def of(
        sample: Sample,
        dtype: str,
        reshape: Callable[[tuple[int, ...]], tuple[int, ...]] = tuple,
        seed: int = 0,
    ) -> SampleCall:
        leaves, rng = operands_of(sample), np.random.default_rng(seed)
        arrays = [
            _drawn(Values(*reshape(x.shape), low=x.low, high=x.high, dtype=x.dtype), dtype, rng)
            if isinstance(x, Values)
            else x
            for x in leaves
        ]
        varied = [i for i, x in enumerate(leaves) if isinstance(x, Values) and x.dtype is None]
        return SampleCall(sample, arrays, varied)

    def tensors(self, device: str) -> list[Tensor]:
        return [retape.tensor(array, device=device) for array in self.arrays]

    def run(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        if hasattr(retape, "manual_seed"):
            retape.manual_seed(0)
        results = self._apply(_resolved(retape, self.sample.function), tensors)
        return [retape.tensor(x) if isinstance(x, bool) else x for x in results]

    def reference(self) -> Callable[[], list[Array]] | None:
        """What gives the expected results, if the sample has a reference that is installed."""
        if (given := self.sample._reference) is not None:
            return lambda: [np.asarray(x) for x in self._apply(given, self.arrays, protect=False)]
        if (torch := self.pytorch()) is None:
            return None
        return lambda: [
            np.asarray(x) for x in self.run_pytorch(torch, list(map(torch.tensor, self.arrays)))
        ]

    def pytorch(self) -> Any:
        """The module `torch`, if it is installed and is the sample's reference."""
        named = isinstance(self.sample.function, str) and self.sample._reference is None
        return (
            importlib.import_module("torch")
            if named and importlib.util.find_spec("torch")
            else None
        )

    def run_pytorch(self, torch: Any, tensors: Sequence[Any]) -> list[Any]:
        try:
            function = _resolved(torch, self.sample.function)
        except AttributeError:
            raise AssertionError(
                f"PyTorch has no {self.sample.function}; give the sample a reference with .against"
            ) from None
        return [torch.as_tensor(x) for x in self._apply(function, tensors)]

    def _apply(self, function: Any, operands: Any, *, protect: bool = True) -> list[Any]:
        args, values = _filled(
            [self.sample.args, list(self.sample.kwargs.values())], iter(operands)
        )
        name = self.sample.function if isinstance(self.sample.function, str) else ""
        if protect and name.endswith(("_", "__setitem__")) and not name.endswith("__getitem__"):
            args = (args[0].clone(), *args[1:])
        returned = function(*args, **dict(zip(self.sample.kwargs, values)))
        return _results(args[0] if returned is None else returned)


def operands_of(sample: Sample) -> list[Values | Array]:
    return list(_leaves([sample.args, list(sample.kwargs.values())]))


def _resolved(framework: Any, function: str | Callable[..., Any]) -> Any:
    if callable(function):
        return function
    path = function.replace("F.", "nn.functional.", function.startswith("F."))
    return functools.reduce(getattr, path.split("."), framework)


def host(tensor: Tensor) -> Array:
    return tensor.numpy(force=True)


def describe(sample: Sample) -> str:
    def text(value: Any) -> str:
        if isinstance(value, Values | np.ndarray):
            return f"{value.dtype or ''}<{'x'.join(map(str, value.shape))}>"
        return f"[{','.join(map(text, value))}]" if isinstance(value, list | tuple) else repr(value)

    name = getattr(sample.function, "__name__", sample.function)
    words = [*map(text, sample.args), *(f"{k}={text(v)}" for k, v in sample.kwargs.items())]
    return f"{name}({', '.join(words)})"
