"""Random numbers that steer Python code, such as where to crop an image."""

from __future__ import annotations

import random

from retape_random import generators


def host_stream() -> random.Random:
    """Python's generator, seeded by one draw of the CPU's default generator.

    So it follows `manual_seed` and `set_rng_state`, at a fraction of the cost of a random tensor.
    """
    generator = generators._host_default()
    with generators._drawing:
        seed, offset = generator._seed.numpy(), generator._offset.numpy()
        place = seed.tobytes() + offset.tobytes()
        offset += 1
    return random.Random(place)  # bytes are hashed, so neighbouring places share nothing
