"""Settings for matrix products on a GPU."""

from retape._api.registry import export

_PRECISIONS = ("highest", "high", "medium")


class _Matmul:
    __slots__ = ("_precision",)

    def __init__(self) -> None:
        self._precision = "highest"

    @property
    def allow_tf32(self) -> bool:
        """Whether float32 products may round their operands to TF32 and use tensor cores."""
        return self._precision != "highest"

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        self._precision = "high" if allowed else "highest"


matmul = _Matmul()


@export("retape")
def set_float32_matmul_precision(precision: str) -> None:
    """Keep float32 products exact ("highest"), or allow TF32 on a GPU ("high", "medium")."""
    if precision not in _PRECISIONS:
        raise ValueError(f"set_float32_matmul_precision: {precision!r} is not in {_PRECISIONS}")
    matmul._precision = precision


@export("retape")
def get_float32_matmul_precision() -> str:
    """The setting of `set_float32_matmul_precision`."""
    return matmul._precision
