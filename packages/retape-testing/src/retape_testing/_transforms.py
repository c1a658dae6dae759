"""The checks of a sample under `vmap` and in forward mode."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

import retape
from retape import Tensor, func
from retape.plugin import Sample
from retape_testing._calls import SampleCall, host
from retape_testing._checks import Skipped, _compare, _noise

_EXAMPLES, _MOST_OPERANDS = 3, 6


def _on(like: Tensor, arrays: Sequence[Any]) -> list[Tensor]:
    return [retape.tensor(array, device=like.device) for array in arrays]


def _floats(call: SampleCall, tensors: Sequence[Tensor], *varied: Tensor) -> list[Tensor]:
    """The floating-point results, with these in place of the tensors that are differentiated."""
    given = dict(zip(call.varied, varied))
    results = call.run([given.get(at, x) for at, x in enumerate(tensors)])
    return [y for y in results if y.is_floating_point()]


def _with_gradients(call: SampleCall, tensors: Sequence[Tensor], run: Any) -> list[Tensor]:
    """What `run` gives, and the gradients of a weighted sum of it."""
    leaves = [tensors[at].requires_grad_() for at in call.varied]
    results = run(*tensors)
    if not (roots := [y for y in results if y.requires_grad]):
        return [*results, *map(retape.zeros_like, leaves)]
    seeds = _on(roots[0], _noise([host(y) for y in roots], 0))
    return [*results, *retape.autograd.grad(roots, leaves, seeds, materialize_grads=True)]


def batched(sample: Sample, device: str, dtype: str) -> None:
    """`vmap` gives what a loop gives, with gradients both inside it and through it."""
    calls = [SampleCall.of(sample, dtype, seed=seed) for seed in range(_EXAMPLES)]
    call, count = calls[0], len(calls[0].arrays)
    floats = [y for y in call.run(call.tensors(device)) if y.is_floating_point()]
    seeds = [retape.tensor(g, device=device) for g in _noise([host(y) for y in floats], 1)]

    def example(*tensors: Tensor) -> list[Tensor]:
        results = call.run(tensors)
        if call.varied and seeds:
            function = functools.partial(_floats, call, tensors)
            results += func.vjp(function, *(tensors[at] for at in call.varied))[1](seeds)
        return results

    def loop(dims: Sequence[int | None], *tensors: Tensor) -> list[Tensor]:
        rows = [
            example(*(x if dim is None else x.select(dim, at) for x, dim in zip(tensors, dims)))
            for at in range(_EXAMPLES)
        ]
        return list(map(retape.stack, zip(*rows)))

    # All operands are mapped, and then each alone, along its last dimension.
    alone = [tuple(-1 if at == chosen else None for at in range(count)) for chosen in range(count)]
    for dims in [(0,) * count, *alone[:_MOST_OPERANDS]]:
        arrays = [
            column[0] if dim is None else np.stack(column, dim)
            for column, dim in zip(zip(*(x.arrays for x in calls)), dims)
        ]
        try:
            found, expected = (
                _with_gradients(call, [retape.tensor(x, device=device) for x in arrays], run)
                for run in (func.vmap(example, dims, 0, "same"), functools.partial(loop, dims))
            )
        except RuntimeError as error:
            if "cannot be read" in str(error) or "can observe" in str(error):
                raise Skipped("vmap allows neither reads of values nor effects") from error
            may_write = callable(sample.function) or sample.function.endswith("_")
            if may_write and None in dims and "that all examples share" in str(error):
                continue
            raise
        _compare(f"vmap along {dims}", [*map(host, found)], [*map(host, expected)], slack=25)


def forward(sample: Sample, device: str, dtype: str) -> None:
    """Forward mode is the transpose of reverse mode: `<J v, w> = <v, J^T w>`."""
    call = SampleCall.of(sample, dtype)
    tensors = call.tensors(device)
    function, primals = functools.partial(_floats, call, tensors), [tensors[i] for i in call.varied]
    if not (results := function(*primals)):
        return
    v, w = (_on(x[0], _noise([*map(host, x)], seed)) for seed, x in enumerate((primals, results)))
    pushed = func.jvp(function, tuple(primals), tuple(v))[1]
    pulled = func.vjp(function, *primals)[1](w)
    sides = [
        np.asarray(sum(np.sum(host(a) * host(b), dtype=float) for a, b in zip(*pair)))
        for pair in ((pushed, w), (pulled, v))
    ]
    _compare("forward against reverse mode", sides[:1], sides[1:], slack=25)
