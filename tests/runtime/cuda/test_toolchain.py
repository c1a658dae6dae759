"""Compiling from a cold cache, which needs workarounds under NumPy 2.5 and without a driver."""

import textwrap

FIRST_KERNEL = """
    import numpy as np

    names = set(vars(np))
    from retape._runtime.cuda.calls import Variant
    from retape._runtime.cuda.toolchain import compiler
    from retape.plugin import cuda

    @cuda.jit(device=True)
    def twice(x):
        return x + x

    @cuda.jit
    def double(x):
        x[cuda.threadIdx.x] = twice(x[cuda.threadIdx.x])

    assert compiler.cubin(Variant(double, ("*float32",)), 90)[1:4] == b"ELF"
    assert "row_stack" not in set(vars(np)) - names
"""


def test_the_first_kernel_compiles_without_a_warning_and_only_once(python, tmp_path):
    (script := tmp_path / "first.py").write_text(textwrap.dedent(FIRST_KERNEL))
    settings = {"RETAPE_CACHE_DIR": str(tmp_path / "cache"), "RETAPE_DEBUG": "1"}
    first, second = (python("-Werror", str(script), **settings) for _ in range(2))
    assert "compiled double" in first.stderr
    assert "compiled" not in second.stderr
