"""The names of a plugin that is absent say which distribution to install."""

import pytest

import retape
from retape._exported.providers import PROVIDED

WITHOUT = """
import importlib.metadata as metadata, pytest
everything = metadata.entry_points
metadata.entry_points = lambda **k: [e for e in everything(**k) if e.name not in {}]
"""


@pytest.fixture
def without(python):
    def run(plugins, script):
        return python("-W", "error", "-c", f"{WITHOUT.format(list(plugins))}\nif True:{script}")

    return run


def test_every_name_tells_its_distribution(without):
    script = """
        import importlib, retape
        from retape._api.namespaces import module_name
        from retape._api.registry import PROVIDED

        x = retape.tensor([1.0])
        for plugin, places in PROVIDED.items():
            for space, name in (place.rsplit(".", 1) for place in places.split()):
                home = x if space == "Tensor" else importlib.import_module(module_name(space))
                operator = name.startswith("__")
                assert hasattr(home, name) == operator, name
                with pytest.raises(TypeError if operator else AttributeError) as caught:
                    getattr(home, name)(x)
                caught.match(f"{name} comes from .*; install retape-{plugin}$")

        assert not hasattr(retape.Tensor, "sum") and x in {x}
        with pytest.raises(AttributeError, match="^module 'retape' has no attribute 'onnx'$"):
            retape.onnx
        for plugin, expressions in {
            "elementwise": ["x + 1", "2 * x", "-x", "x == x", "1 < x", "x += 1"],
            "matmul": ["x @ x"],
            "indexing": ["x[0]", "x[0] = 1"],
        }.items():
            for expression in expressions:
                with pytest.raises(TypeError, match=f"install retape-{plugin}"):
                    exec(expression)
    """
    without(PROVIDED, script)


def test_layers_tell_too_and_the_rest_works(without):
    script = """
        import retape
        from retape import nn

        x = retape.ones(1, 1, 4, 4)
        for plugin, layer in [
            ("conv", nn.Conv2d(1, 1, 1)),
            ("pooling", nn.MaxPool2d(2)),
            ("normalization", nn.BatchNorm2d(1)),
        ]:
            for model in (layer, nn.Sequential(layer), retape.compile(layer)):
                with pytest.raises(AttributeError, match=f"install retape-{plugin}"):
                    model(x)
        assert x.sum().item() == 16
    """
    without(["conv", "pooling", "normalization"], script)


def test_a_jacobian_tells_too(without):
    script = """
        import retape

        with pytest.raises(AttributeError, match="install retape-indexing"):
            retape.autograd.functional.jacobian(retape.clone, retape.ones(2))
    """
    without(["indexing"], script)


def test_a_plugin_that_failed_tells_why(without):
    script = """
        import sys
        sys.modules["retape_conv.ops"] = None
        with pytest.warns(UserWarning, match="'conv' .* failed to load"):
            import retape
        with pytest.raises(AttributeError, match="retape-conv, which failed .*retape_conv.ops"):
            retape.nn.functional.conv2d
    """
    without([], script)


def test_another_plugin_may_supply_an_absent_name(without, install_plugin):
    source = """
        from retape.plugin import export
        matmul = export("retape.matmul", "Tensor.__matmul__")(lambda a, b: "mine")
    """
    install_plugin("substitute", source)
    script = """
        import retape
        x = retape.tensor(1.0)
        assert x @ x == retape.matmul(x, x) == "mine" and not hasattr(x, "mm")
    """
    without(["matmul"], script)


def test_the_commands_tell_too(without, tmp_path):
    (program := tmp_path / "program.py").write_text("import torch; torch.nn.functional.conv2d")
    script = f"""
        import contextlib, sys
        from retape._cli import main
        for sys.argv[1:] in (["info"], ["check", "conv"], ["run", {str(program)!r}]):
            with contextlib.suppress(SystemExit):
                main()
    """
    finished = without(["conv"], script)
    assert "not installed; it is in retape-conv" in finished.stdout
    assert finished.stderr.count("install retape-conv") == 2
    assert "does not have" not in finished.stderr


def test_with_every_plugin_nothing_stands_in_the_way_of_a_lookup():
    for home in (retape, retape.nn.functional, retape.linalg, retape.Tensor):
        assert "__getattr__" not in vars(home)
