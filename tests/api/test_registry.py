"""Plugins that are found through their entry points: sound, clashing and broken."""

import textwrap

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


@pytest.mark.parametrize("first", ["retape", "layered", "layered.ops"])
def test_a_package_is_registered_whole_whichever_is_imported_first(
    python, install_plugin, tmp_path, first
):
    install_plugin("layered", "")
    (package := tmp_path / "layered").mkdir()
    (package / "__init__.py").write_text("from layered.ops import cube, cubed")
    (package / "ops.py").write_text(textwrap.dedent(source()))
    script = f"""
        import {first}, layered.ops, retape
        registered, _ = retape._registry.ops["cubed"]
        assert registered is layered.cubed is layered.ops.cubed and hasattr(retape, "cube")
    """
    python("-W", "error", "-c", script)


def test_kernels_that_fail_to_import_name_their_plugin(python, install_plugin):
    text = """
        from retape.plugin import hookimpl, op
        same = op()(lambda x: x.like())

        @hookimpl
        def retape_kernels(device_type):
            import no_such_module
    """
    install_plugin("lazy", text)
    said = python("-c", "import retape, lazy; lazy.same(retape.tensor(1.0))", status=1).stderr
    assert "no_such_module" in said and "retape_kernels of the retape plugin 'lazy'" in said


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
    [
        ("import no_such_module", "no_such_module"),
        (source(hook="retape_module"), "retape_module"),
        ("raise SystemExit('no licence')", "no licence"),
    ],
    ids=["failing import", "misspelt hook", "exit"],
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
