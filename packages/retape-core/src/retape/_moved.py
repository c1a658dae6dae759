"""The names under which released pickles look for what has since moved."""

import importlib
import sys

from retape.optim import _optimizer

# Each old package, its new name, and the modules in it that pickles refer to.
_MOVED = (
    ("_devices", "_runtime", "device dtypes layout memory spec"),
    (
        "_functions",
        "_api.functions",
        "conversion diagonals exchange legacy reading resources views",
    ),
    ("_graph", "_trace", "compiled"),
)

for _old, _new, _modules in _MOVED:
    for _tail in ("", *(f".{name}" for name in _modules.split())):
        sys.modules[f"retape.{_old}{_tail}"] = importlib.import_module(f"retape.{_new}{_tail}")

vars(_optimizer)["Group"] = dict  # a parameter group
