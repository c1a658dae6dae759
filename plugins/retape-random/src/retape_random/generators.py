"""Generators, and the default one of each device."""

from __future__ import annotations

import functools
import os
import struct
import threading
from collections.abc import Iterable
from typing import Any, Self

import retape
from retape import Tensor
from retape.plugin import Spec, add, export, filled, in_place, integer, per_example, spec_of
from retape_random import ops

Device = retape.device | str | int

_STATE = struct.Struct("<Qq")  # the seed and the offset
_FIRST_SEED = 67280421310721  # that of a new generator in PyTorch

# Kernels run without the GIL, so two threads could otherwise draw at one offset.
_drawing = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_drawing.acquire, after_in_parent=_drawing.release, after_in_child=_drawing.release
    )


@export("retape")
class Generator:
    """A stream of random numbers. A seed gives the same stream on every device.

    Its seed and its offset, which counts draws, are tensors on the device that are only ever
    written in place. So a replayed graph draws afresh, and follows a new seed.
    """

    def __init__(self, device: Device = "cpu") -> None:
        self._seed, self._offset = (retape.tensor(n, device=device) for n in (_FIRST_SEED, 0))

    @property
    def device(self) -> retape.device:
        return self._seed.device

    def manual_seed(self, seed: int) -> Self:
        """Start the stream that `seed` names."""
        return self._restart(_unsigned(seed), 0)

    def seed(self) -> int:
        """Start an unpredictable stream, and return its seed."""
        return self.manual_seed(_entropy()).initial_seed()

    def initial_seed(self) -> int:
        """The seed of the current stream."""
        return int(self._seed) % 2**64

    def get_state(self) -> Tensor:
        """The place in the stream, as bytes on the CPU."""
        packed = _STATE.pack(self.initial_seed(), int(self._offset))
        return retape.tensor(list(packed), dtype=retape.uint8, device="cpu")

    def set_state(self, new_state: Tensor) -> Self:
        """Go back to a place that `get_state` gave."""
        if not isinstance(new_state, Tensor) or new_state.dtype is not retape.uint8:
            raise TypeError(f"set_state: expected the uint8 tensor of get_state, got {new_state!r}")
        if new_state.shape != (_STATE.size,):
            raise RuntimeError(
                f"set_state: a state has {_STATE.size} bytes, not {list(new_state.shape)}; "
                "pass what retape's get_state or get_rng_state returned"
            )
        return self._restart(*_STATE.unpack(bytes(new_state.tolist())))

    def _restart(self, seed: int, offset: int) -> Self:
        with _drawing:
            self._seed.fill_(signed(seed))
            self._offset.fill_(offset)
        return self


def signed(bits: int) -> int:
    return (bits + 2**63) % 2**64 - 2**63


def _unsigned(seed: Any) -> int:
    value = integer("manual_seed", int(seed) if isinstance(seed, float) else seed)
    if not -(2**63) <= value < 2**64:
        raise ValueError(f"manual_seed: {seed} does not fit in 64 bits; use a smaller seed")
    return value % 2**64


def _entropy() -> int:
    return int.from_bytes(os.urandom(8))


_defaults: dict[retape.device, Generator] = {}
_first_seeds = dict.fromkeys(("cpu", "cuda", "meta"), _entropy())  # until a device has drawn


def _default(device: retape.device) -> Generator:
    with _drawing:
        if device not in _defaults:
            _defaults[device] = generator = Generator(device)
            # Not by an op, which a trace would record and repeat on every replay.
            generator._seed = retape.tensor(signed(_first_seeds[device.type]), device=device)
        return _defaults[device]


_host_default = functools.partial(_default, retape.device("cpu"))


def draw(
    name: str, distribution: ops.Distribution, like: Spec, generator: Generator | None
) -> Tensor:
    """The generator's next tensor."""
    if generator is None:
        generator = _default(like.device)
    elif not isinstance(generator, Generator):
        raise TypeError(f"{name}: generator must be a retape.Generator, not {generator!r}")
    elif generator.device != like.device:
        raise RuntimeError(
            f"{name}: the generator is on {generator.device} but the result is on {like.device}; "
            f"use retape.Generator('{like.device}')"
        )
    seed, offset, dims = generator._seed, generator._offset, tuple(range(like.ndim))
    blank = per_example(name, filled(like, 0))
    with _drawing:
        drawn: Tensor = ops.draw(
            blank, seed, offset, distribution=distribution, order=like.order, dims=dims
        )
        in_place(add, offset, offset, filled(spec_of(offset), 1))
    return drawn


def _seed_all(seed: int, *device_types: str) -> None:
    with _drawing:
        _first_seeds.update(dict.fromkeys(device_types, _unsigned(seed)))
        for device, generator in _defaults.items():
            if device.type in device_types:
                generator.manual_seed(seed)


@export("retape")
def manual_seed(seed: int) -> Generator:
    """Seed the default generator of every device, and return the CPU's."""
    with _drawing:
        generator = _host_default()
        _seed_all(seed, "cpu", "cuda")
        return generator


@export("retape")
def seed() -> int:
    """Seed the default generator of every device unpredictably, and return the seed."""
    return manual_seed(_entropy()).initial_seed()


@export("retape")
def initial_seed() -> int:
    """The seed of the CPU's default generator."""
    return _host_default().initial_seed()


@export("retape")
def get_rng_state() -> Tensor:
    """The state of the CPU's default generator."""
    return _host_default().get_state()


@export("retape")
def set_rng_state(new_state: Tensor) -> None:
    """Restore the CPU's default generator to what `get_rng_state` gave."""
    _host_default().set_state(new_state)


def _gpu_default(device: Device = "cuda") -> Generator:
    place = retape.device(device)
    if place.type != "cuda":
        raise ValueError(f"expected a CUDA device, such as 'cuda' or 0, but got {device!r}")
    index = retape.cuda.current_device() if place.index is None else place.index
    return _default(retape.device("cuda", index))


@export("cuda.manual_seed")
def _cuda_manual_seed(seed: int) -> None:
    """Seed the default generator of the current GPU, if there is one."""
    if retape.cuda.is_available():
        _gpu_default().manual_seed(seed)


@export("cuda.manual_seed_all")
def _cuda_manual_seed_all(seed: int) -> None:
    """Seed the default generator of every GPU."""
    if retape.cuda.is_available():
        _gpu_default()  # a graph can only seed generators that exist
    _seed_all(seed, "cuda")


@export("cuda.initial_seed")
def _cuda_initial_seed() -> int:
    """The seed of the current GPU's default generator."""
    return _gpu_default().initial_seed()


@export("cuda.get_rng_state")
def _cuda_get_rng_state(device: Device = "cuda") -> Tensor:
    """The state of a GPU's default generator."""
    return _gpu_default(device).get_state()


@export("cuda.set_rng_state")
def _cuda_set_rng_state(new_state: Tensor, device: Device = "cuda") -> None:
    """Restore a GPU's default generator to what `get_rng_state` gave."""
    _gpu_default(device).set_state(new_state)


@export("cuda.get_rng_state_all")
def _cuda_get_rng_state_all() -> list[Tensor]:
    """The state of each GPU's default generator."""
    return list(map(_cuda_get_rng_state, range(retape.cuda.device_count())))


@export("cuda.set_rng_state_all")
def _cuda_set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """Restore each GPU's default generator to what `get_rng_state_all` gave."""
    for index, new_state in enumerate(new_states):
        _cuda_set_rng_state(new_state, index)
