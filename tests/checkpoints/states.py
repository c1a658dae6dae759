"""What the tests save, and an exact comparison."""

from collections import Counter, OrderedDict, defaultdict
from pathlib import Path

import numpy as np

import retape
from retape._core.host import as_array

DTYPES = ("bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64")


def version_1():
    """The contents of version-1.safetensors, which has every tag. Neither may ever change."""
    weight = retape.nn.Parameter(retape.tensor([[1.5, -0.0], [float("inf"), float("nan")]]))
    images = retape.tensor(np.arange(24, dtype=np.uint8).reshape(1, 2, 4, 3)).permute(0, 3, 1, 2)
    return {
        "model": OrderedDict(weight=weight, again=weight, tied=weight.detach(), images=images),
        "dtypes": {x: retape.tensor([0.0, 1.0, 3.0], dtype=getattr(retape, x)) for x in DTYPES},
        "shapes": (retape.tensor(2.0, requires_grad=True), retape.tensor(np.zeros((0, 3)))),
        "gpu": retape.tensor([4, 5], device="cuda"),
        "keys": {0: "int", "0": "str", (1, None): "tuple", 2.5: "float", True: "bool"},
        "numbers": [None, False, -7, 2**53 + 1, -(2**127), 0.1, -0.0, 1.0, 5e-324],
        "not finite": [float("nan"), float("inf"), float("-inf")],
        "text": ["猫", "caf\udce9", b"\x00\xff", Path("runs/first")],
        "numpy": [np.float32(0.1), np.int16(-3), np.bool_(True), np.arange(3, dtype=np.uint32)],
        "containers": [{1}, frozenset({"a"}), Counter(a=2), defaultdict(list, a=[1]), (), [], {}],
        "retape": [retape.Size([2, 3]), retape.bfloat16, retape.device("cuda", 1)],
    }


def version_2():
    """The contents of version-2.safetensors, likewise."""
    state = version_1()
    state["model"]._metadata = OrderedDict({"": {"version": 1}, "norm": {"version": 2}})
    return state


def version_3():
    """The contents of version-3.safetensors, likewise."""
    waves = retape.tensor([[1 + 2j, -3j], [0.1, 4 - 1j]], dtype=retape.complex128)
    small = [retape.tensor([-3, 7], dtype=x) for x in (retape.int8, retape.int16, retape.complex64)]
    return version_2() | {"new": [0.5 - 2j, waves.T, retape.nn.Parameter(waves), *small]}


def exactly(x):
    """Equal for two states only if their types, orders, layouts and bits are."""
    if isinstance(x, retape.Tensor):
        layout = x.shape, x.numel() and x._spec.order
        return type(x), x.dtype, x.device, x.requires_grad, layout, as_array(x).tobytes()
    if isinstance(x, np.ndarray | np.generic):
        return type(x), x.dtype, x.shape, x.tobytes()
    if isinstance(x, dict):
        attributes = getattr(x, "default_factory", None), getattr(x, "_metadata", None)
        return type(x), attributes, exactly(list(x.items()))
    return type(x), list(map(exactly, x)) if isinstance(x, list | tuple) else repr(x)
