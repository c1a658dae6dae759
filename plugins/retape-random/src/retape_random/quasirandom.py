"""Points that fill a cube more evenly than random ones. SciPy makes them, on the CPU."""

from __future__ import annotations

from typing import Self

import retape
from retape import Tensor
from retape.plugin import export, import_lazily, integer, namespace

namespace("quasirandom", "Low-discrepancy sequences.")


@export("quasirandom")
class SobolEngine:
    """Sobol's sequence in [0, 1), which `scramble` randomises. With no `seed`, it draws one."""

    MAXBIT, MAXDIM = 30, 21201

    def __init__(self, dimension: int, scramble: bool = False, seed: int | None = None) -> None:
        if not 1 <= integer("SobolEngine", dimension) <= self.MAXDIM:
            raise ValueError(f"SobolEngine: dimension {dimension} is not from 1 to {self.MAXDIM}")
        self.dimension, self.scramble, self.seed = dimension, scramble, seed
        if scramble and seed is None:
            seed = int(retape.randint(2**62, (), device="cpu"))
        sobol = import_lazily("scipy.stats.qmc").Sobol
        self._engine = sobol(dimension, scramble=scramble, bits=self.MAXBIT, seed=seed)

    @property
    def num_generated(self) -> int:
        return int(self._engine.num_generated)

    def draw(
        self, n: int = 1, out: Tensor | None = None, dtype: retape.dtype | None = None
    ) -> Tensor:
        """The next `n` points, one in each row."""
        if (n := integer("draw", n)) < 0:
            raise ValueError(f"draw: cannot draw {n} points; pass a count of at least 0")
        first = [self._engine.random(min(n, 1))]  # SciPy warns of any other first count
        rest = [self._engine.random(n - 1)] if n > 1 else []
        points = retape.cat([retape.from_numpy(x) for x in first + rest])
        return retape.clone(points.to(dtype or retape.get_default_dtype()), out=out)  # type: ignore[call-arg]

    def draw_base2(
        self, m: int, out: Tensor | None = None, dtype: retape.dtype | None = None
    ) -> Tensor:
        """`draw(2**m)`, which must bring the number of points to a power of two."""
        if (total := self.num_generated + 2**m).bit_count() > 1:
            raise ValueError(
                f"draw_base2: {total} points in all would not be balanced, as that is no power "
                "of 2; use draw"
            )
        return self.draw(2**m, out, dtype)

    def reset(self) -> Self:
        """Go back to the first point."""
        self._engine.reset()
        return self

    def fast_forward(self, n: int) -> Self:
        """Skip `n` points."""
        if n:
            self._engine.fast_forward(n)
        return self
