"""`python -m retape`, run as a user runs it."""

import re

import pytest

PLUGIN = """
    import os, sys, time
    import retape
    from retape.plugin import Sample, Values, elementwise, hookimpl, op

    @elementwise()
    def triple(x):
        return x * 3

    @op()
    def unplanned(x):
        return x.like()

    triple.gradients(x=lambda grad: triple(grad))
    unplanned.definition(lambda x: x.sin())
    X = Values(3, dtype="float32")

    def wrong(x):
        return x + 1

    def crash(x):
        os.abort()

    def hang(x):
        time.sleep(600)

    def poison(x):
        def refuse(*arguments):
            raise RuntimeError("the context is lost")

        backend = retape._runtime.device.backend_of(x.device)
        backend.upload = backend.download = refuse
        return x.cpu()

    @hookimpl
    def retape_modules():
        return [sys.modules[__name__]]

    @hookimpl
    def retape_samples():
        return {}
"""
GOOD = "Sample(lambda x: triple(x), Values(3)).against(lambda x: x + x + x)"
WITHOUT = "import runpy, sys; sys.modules[{!r}] = None; runpy.run_module('retape')"


@pytest.fixture
def retape(python):
    return lambda *arguments, **options: python("-m", "retape", *arguments, **options)


def test_info_names_plugins_devices_and_failures(retape, install_plugin):
    install_plugin("broken", "raise ImportError('no wings')")
    text = retape("info", RETAPE_CUDA="emulate", OMP_NUM_THREADS="3").stdout
    assert re.search(r"plugin elementwise +[1-9]\d* ops, .* from retape", text)
    assert re.search(r"plugin broken +failed to load: .*no wings", text)
    assert re.search(r"cuda:0 .*emulat", text, re.IGNORECASE) and "3 threads" in text


def test_info_explains_a_bad_setting_and_a_double_installation(retape, install_plugin):
    install_plugin("retape_core", "")
    text = retape("info", RETAPE_CUDA="yes").stdout
    assert re.search(r"cuda +unavailable: RETAPE_CUDA='yes' is unknown", text)
    assert "retape and retape-core own the same files" in text


def test_ops_follows_the_real_gradient_rules(retape, install_plugin):
    samples = f"[{GOOD}, Sample(lambda x: unplanned(x), Values(3))]"
    install_plugin("extra", PLUGIN.format(samples))
    finished = retape("ops", RETAPE_DEBUG="2")
    rows = {
        line.split()[0]: re.split("  +", line)[1:] for line in finished.stdout.split("\n") if line
    }
    assert rows["triple"] == ["extra", "cpu cuda", "triple", "triple"]
    assert rows["unplanned"] == ["extra", "cpu* cuda*", "cos, mul", "mul, neg, sin"]
    second = "tanh_backward, tanh_double_grad"
    assert rows["tanh"] == ["elementwise", "cpu cuda", "tanh_backward", second]
    assert rows["erf"][2:] == ["erf'", "erf''"]
    assert " us " not in finished.stderr, "a kernel ran"


def test_check_passes_a_sound_plugin(retape, install_plugin, device):
    install_plugin("extra", PLUGIN.format(f"[{GOOD}]"))
    finished = retape("check", "--device", device, "--jobs=1", "extra")
    assert re.search(r"^[1-9]\d* passed, 0 failed, 0 skipped on", finished.stdout, re.MULTILINE)
    assert re.search(r"(\d+) of \1 checks", finished.stderr)


def test_check_reports_every_failure_and_goes_on(retape, install_plugin):
    faults = "Sample(f, X).raises(KeyError, '') for f in (wrong, crash, poison)"
    install_plugin("extra", PLUGIN.format(f"[*({faults}), {GOOD}]"))
    install_plugin("broken", "raise ImportError('no wings')")
    text = retape("check", "--jobs=1", "extra", "broken", status=1).stdout
    failed = re.findall(r"^FAILED (\w+: \w+)", text, re.MULTILINE)
    assert failed == ["broken: loading", "extra: wrong", "extra: crash", "extra: poison"]
    assert "the worker crashed" in text and "11 passed, 4 failed" in text


def test_check_ends_a_case_that_hangs(retape, install_plugin):
    install_plugin("extra", PLUGIN.format("[Sample(hang, X)]"))
    finished = retape("check", "--timeout=1", "extra", status=1)
    assert "took over 1 s" in finished.stdout


def test_check_says_what_it_skips_without_pytorch(retape, install_plugin, tmp_path):
    install_plugin("extra", PLUGIN.format("[Sample('neg', X)]"))
    install_plugin("no_torch", "import sys; sys.modules['torch'] = None")
    text = retape("check", "--jobs=1", "extra", "no_torch").stdout
    assert "Skipped 1 'values' checks: PyTorch, the reference, is not installed" in text
    assert "Skipped the plugin 'no_torch': it has no samples" in text
    assert "4 passed, 0 failed, 2 skipped" in text


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["check", "poolin"], 2, "no plugin is named 'poolin'; choose from core, "),
        (["check", "--jobs=0"], 2, "'0' is not a positive"),
        (["check", "--device=tpu"], 1, "cannot check tpu: device: 'tpu' is unknown"),
    ],
)
def test_bad_arguments_are_explained(retape, arguments, status, message):
    assert message in retape(*arguments, status=status).stderr


@pytest.mark.parametrize(
    ("module", "message"),
    [("numba_cuda", "needs the `cuda` extra"), ("retape_testing", "install retape-testing")],
)
def test_check_says_what_is_missing(python, module, message):
    status = 1 if module == "numba_cuda" else 2
    script = WITHOUT.format(module)
    assert message in python("-c", script, "check", "--device=cuda", status=status).stderr


SCRIPT = """
import multiprocessing, sys
import torch.nn.functional as F
import torch, neighbour
from torch.optim.lr_scheduler import StepLR
from torchvision.models import resnet18

def framework(_):
    return torch.tensor.__module__

if __name__ == "__main__":
    import retape
    assert torch.Tensor is retape.Tensor and F is retape.nn.functional and neighbour.nn is retape.nn
    assert F.__spec__.name == "retape.nn.functional" and not hasattr(torch, "masked")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*pool.map(framework, [0]), resnet18.__module__, *sys.argv[1:])
    sys.exit(3)
"""


def test_run_gives_a_script_and_its_children_retape_for_torch(retape, tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "neighbour.py").write_text("from torch import nn")
    (folder / "train.py").write_text(SCRIPT)
    printed = retape(
        "run", str(folder / "train.py"), "--help", "-h", "--lr=1", "x", status=3
    ).stdout
    assert printed == "retape retape_vision.models --help -h --lr=1 x\n"


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("import torch.masked", "torch.masked"),
        pytest.param("from torch.nn import CTCLoss", "torch.nn.CTCLoss", marks=pytest.mark.full),
        pytest.param(
            "import torchvision.tv_tensors", "torchvision.tv_tensors", marks=pytest.mark.full
        ),
        pytest.param("torch.special.zeta", "torch.special.zeta", marks=pytest.mark.full),
        pytest.param("torch.Tensor().coalesce()", "Tensor.coalesce", marks=pytest.mark.full),
        pytest.param("[].size", None, marks=pytest.mark.full),
    ],
)
def test_run_says_which_name_is_lacking(retape, tmp_path, line, name):
    (script := tmp_path / "script.py").write_text(f"import torch\n{line}")
    said = retape("run", str(script), status=1).stderr
    assert re.findall(r"retape, which does not have (\S+)\. ", said) == [name] * bool(name)
    assert f'last):\n  File "{script}", line 2' in said


@pytest.mark.full
def test_run_needs_a_script(retape):
    assert "there is no script 'absent.py'" in retape("run", "absent.py", status=2).stderr
    assert "required: script.py" in retape("run", status=2).stderr
