"""Random orders and seeds, which do not depend on the default device."""

from __future__ import annotations

import random

import numpy as np

import retape
from retape._runtime.device import CPU, device, opened_backends


def device_of(generator: retape.Generator | None) -> device:
    return CPU if generator is None else generator.device


def permutation(count: int, generator: retape.Generator | None) -> list[int]:
    drawn = retape.randperm(count, generator=generator, device=device_of(generator))
    order: list[int] = drawn.tolist()
    return order


def fresh_seed(generator: retape.Generator | None) -> int:
    return int(retape.randint(0, 2**62, (), generator=generator, device=device_of(generator)))


def seed_everything(seed: int) -> None:
    if any(getattr(backend, "forked", False) for backend in opened_backends()):
        retape.set_rng_state(retape.Generator().manual_seed(seed).get_state())  # only the CPU's
    else:
        retape.manual_seed(seed)
    # Exactly what the customary `worker_init_fn` does. That runs only in a persistent worker's
    # first epoch, which would otherwise differ between a resumed run and an unbroken one.
    random.seed(seed % 2**32)
    np.random.seed(seed % 2**32)
