"""Which derivatives exist. One that is zero is a tensor, and only an unused input has none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

_ORDERS = 3


def reach(framework: Any, results: Sequence[Any], inputs: Sequence[Any]) -> list[str]:
    """A phrase for each gradient to third order that is a tensor, and for each that has a history.

    Each gradient is differentiated by each input, with seeds that are constant and then with seeds
    that require grad, and count as inputs of the later orders.
    """
    found = [f"a history for result {at}" for at, y in enumerate(results) if y.requires_grad]
    named = {f"input {at}": x for at, x in enumerate(inputs)}
    outputs = [y for y in results if y.requires_grad]
    for seeded in (False, True) if outputs else ():
        name = "the results" + " (with seeds that require grad)" * seeded
        found += _onwards(framework, name, outputs, named, 1, seeded)
    return found


def _onwards(
    framework: Any, name: str, outputs: Any, inputs: dict[str, Any], order: int, seeded: bool
) -> list[str]:
    seeds = [framework.ones_like(y).requires_grad_(seeded) for y in outputs]
    try:
        grads = framework.autograd.grad(
            outputs, list(inputs.values()), seeds, create_graph=True, allow_unused=True
        )
    except RuntimeError:  # such as a derivative that is not implemented
        return []
    found, later = [], (inputs | {f"seed {order}": seeds[0]} if seeded else inputs)
    for variable, grad in zip(inputs, grads):
        if grad is not None:
            found.append(title := f"the gradient of {name} by {variable}")
            if grad.requires_grad:
                found.append(f"a history for {title}")
                if order < _ORDERS:
                    found += _onwards(framework, title, [grad], later, order + 1, seeded)
    return found
