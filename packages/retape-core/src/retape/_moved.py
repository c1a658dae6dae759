"""The names under which released pickles look for modules that have since moved."""

import importlib
import sys

_MOVED = {
    "_devices": "_runtime",
    "_devices.device": "_runtime.device",
    "_devices.dtypes": "_runtime.dtypes",
    "_devices.layout": "_runtime.layout",
    "_functions": "_api.functions",
    "_functions.conversion": "_api.functions.conversion",
    "_graph": "_compiler",
    "_graph.compiled": "_trace.compiled",
}

for _old, _new in _MOVED.items():
    sys.modules[f"retape.{_old}"] = importlib.import_module(f"retape.{_new}")
