"""Compiling from a cold cache. `nox -s gpu_host` runs this on Python 3.12 with NumPy 2.5."""

FIRST_KERNELS = """
    import numpy as np
    import retape
    from retape._devices.cuda.toolchain import compiler
    from retape._devices.cuda import linking

    def assemble(calls):
        assert all(compiler.cubin(call.variant, "sm_90").startswith(b"\\x7fELF") for call in calls)

    had_row_stack = "row_stack" in vars(np)
    linking.observers.append(assemble)
    x = retape.tensor([[1.0, 2.0], [3.0, 4.0]], device="cuda")
    assert (x + x).sum(0).tolist() == [8, 12]
    assert ("row_stack" in vars(np)) == had_row_stack
"""


def test_the_first_kernels_compile_without_a_warning_and_only_once(python, tmp_path):
    settings = {"RETAPE_CACHE_DIR": str(tmp_path / "cache"), "RETAPE_DEBUG": "1"}
    first, second = (python("-Werror", "-c", FIRST_KERNELS, **settings) for _ in range(2))
    assert "compiled map_elements" in first.stderr
    assert "compiled" not in second.stderr
