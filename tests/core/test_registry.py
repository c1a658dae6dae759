"""Plugins that are found through their entry points: sound, clashing and broken."""

import pytest

PLUGIN = """
    import sys
    from retape.plugin import elementwise, export, hookimpl

    @elementwise()
    def {op}(x):
        return x * x * x

    @export("retape", "Tensor", "F")
    def {function}(input):
        return {op}(input)

    @hookimpl
    def {hook}():
        return [sys.modules[__name__]]
"""


def source(op="cubed", function="cube", hook="retape_modules"):
    return PLUGIN.format(op=op, function=function, hook=hook)


@pytest.mark.parametrize("imports", ["retape", "cubes, retape"])
def test_a_plugin_adds_differentiable_functions_and_methods(python, install_plugin, imports):
    install_plugin("cubes", source())
    script = f"""
        import {imports}
        x = retape.tensor(2.0, requires_grad=True)
        x.cube().backward()
        print(retape.cube(x).item(), retape.nn.functional.cube(x).item(), x.grad.item())
    """
    assert python("-W", "error", "-c", script).stdout == "8.0 8.0 12.0\n"


@pytest.mark.parametrize(
    ("names", "clash"),
    [
        ({"op": "mul"}, "op 'mul' is claimed by both 'elementwise' and 'rival'"),
        ({"function": "sin"}, "retape.sin is claimed by both 'elementwise' and 'rival'"),
        ({"function": "detach"}, "Tensor.detach is claimed by both 'core' and 'rival'"),
    ],
)
def test_a_clash_names_both_plugins(python, install_plugin, names, clash):
    install_plugin("rival", source(**names))
    assert clash in python("-c", "import retape", status=1).stderr


@pytest.mark.parametrize(
    ("text", "reason"),
    [("import no_such_module", "no_such_module"), (source(hook="retape_module"), "retape_module")],
    ids=["failing import", "misspelt hook"],
)
def test_a_broken_plugin_is_skipped_and_spares_the_others(python, install_plugin, text, reason):
    install_plugin("broken", text)
    finished = python("-c", "import retape; print(retape.ones(2).sum().item())")
    assert finished.stdout == "2.0\n"
    assert finished.stderr.count("failed to load") == 1
    assert "'broken'" in finished.stderr and reason in finished.stderr


def test_import_loads_no_compiler_and_no_other_framework(python):
    loaded = python("-c", "import retape, sys; print(*sys.modules)").stdout.split()
    assert not {"numba", "llvmlite", "cuda", "torch", "retape_testing"} & set(loaded)
