"""Plugins that add modules, layers and other classes."""

import pytest

SIGNAL = """
    import retape
    from retape.plugin import export, namespace

    namespace("signal", "Filters and windows.")
    namespace("signal.windows")
    namespace("nn.init")

    @export("signal", "signal.diff")
    def difference(input: retape.Tensor) -> retape.Tensor:
        return input[1:] - input[:-1]

    @export("signal.windows")
    def boxcar(length: int) -> retape.Tensor:
        return retape.ones(length)

    @export("nn.init")
    def sevens_(tensor: retape.Tensor) -> retape.Tensor:
        return tensor.fill_(7)

    @export("nn")
    class Difference(retape.nn.Module):
        def forward(self, input):
            return difference(input)

    class Unexported(Difference):
        pass

    @export("signal")
    class Filter(Difference):
        pass

    instance = Difference()
"""


def adding(path, name):
    return f"""
        from retape.plugin import export, namespace
        namespace({path!r})

        @export({path!r})
        def {name}(input):
            return input
    """


@pytest.fixture
def signals(install_plugin):
    install_plugin("signals", SIGNAL)


@pytest.mark.parametrize("first", ["retape", "retape.signal.windows", "signals"])
def test_an_added_namespace_is_a_module(python, signals, first):
    script = f"""
        import {first}
        import pickle, retape.signal
        from retape.signal.windows import boxcar

        assert retape.signal.__doc__ == "Filters and windows."
        assert pickle.loads(pickle.dumps(boxcar)) is boxcar
        out = retape.empty(0)
        retape.signal.diff(boxcar(3), out=out)
        print(out.tolist(), retape.nn.init.sevens_(out).tolist())
    """
    assert python("-W", "error", "-c", script).stdout == "[0.0, 0.0] [7.0, 7.0]\n"


def test_a_class_is_exported_without_its_subclasses(python, signals):
    script = """
        import pickle, retape
        from retape.nn import *

        model = pickle.loads(pickle.dumps(Sequential(Difference(), retape.signal.Filter())))
        assert not hasattr(retape.nn, "Unexported") and not hasattr(retape.nn, "Filter")
        print(model(retape.tensor([1.0, 4.0, 9.0])).tolist())
    """
    assert python("-W", "error", "-c", script).stdout == "[2.0]\n"


def test_the_launcher_gives_it_pytorchs_name(python, signals, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import torch.signal.windows, retape\n"
        "from torch.nn import Difference\n"
        "from torch.signal import difference\n"
        "assert torch.signal.windows is retape.signal.windows\n"
        "import torch.signal.absent\n"
    )
    said = python("-m", "retape", "run", str(script), status=1).stderr
    assert "does not have torch.signal.absent" in said


def test_plugins_share_a_namespace(python, signals, install_plugin):
    install_plugin("more", adding("signal.windows", "hann"))
    python("-W", "error", "-c", "from retape.signal.windows import boxcar, hann")


@pytest.mark.parametrize(
    ("path", "name", "clash"),
    [
        ("signal", "diff", "retape.signal.diff is claimed by both 'signals' and 'ulterior'"),
        ("retape", "signal", "retape.signal is claimed by both 'signals' and 'ulterior'"),
        ("sin", "wave", "retape.sin is claimed by both 'elementwise' and 'ulterior'"),
        ("nn", "Linear", "retape.nn.Linear is claimed by both 'core' and 'ulterior'"),
    ],
)
def test_a_clash_names_both_plugins(python, signals, install_plugin, path, name, clash):
    install_plugin("ulterior", adding(path, name))
    assert clash in python("-c", "import retape", status=1).stderr


def test_a_broken_plugin_leaves_no_namespace(python, install_plugin):
    install_plugin("broken", adding("signal", "f") + "\n        import no_such_module")
    python("-c", "import retape; assert not hasattr(retape, 'signal')")


def test_a_place_must_be_declared_and_public():
    from retape.plugin import export, namespace

    with pytest.raises(ValueError, match=r"'tensor' is not in .* namespace\(\)"):
        export("tensor")(lambda: None)
    for path in ("", "_core", "a..b", "Tensor", "retape.fft"):
        with pytest.raises(ValueError, match="such as 'fft'"):
            namespace(path)


def test_the_names_of_an_absent_plugin_say_what_to_install(python):
    script = """
        import retape
        from retape._exported.providers import PROVIDED

        PROVIDED["signals"] = "signal.windows.boxcar nn.Difference"
        retape._registry._explain_absences()
        for home, name in (retape.signal.windows, "boxcar"), (retape.nn, "Difference"):
            try:
                getattr(home, name)
            except AttributeError as error:
                print(error)
    """
    assert python("-c", script).stdout.count("install retape-signals") == 2


def test_the_reference_and_the_stubs_cover_added_names(python, signals):
    script = """
        from tools import reference, stubs

        pages = reference.pages()
        assert "boxcar" in pages["retape.signal.windows"] and "Difference" in pages["retape.nn"]
        assert stubs.supported({"signals"})["torch.signal.windows"] == ["boxcar"]
        assert not any("Difference" in text for text in stubs.stubs().values())
        for exports in stubs._exports({"signals"}).values():
            print(stubs._Stub(exports, methods=False).text())
    """
    written = python("-c", script).stdout
    assert "signal = _signal" in written and "def boxcar(length: int) -> Tensor" in written
