"""docs/plugins.md builds examples/retape-scan, and each of its steps works."""

import ast
import importlib
import re
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/retape-scan"
PAGE = (ROOT / "docs/plugins.md").read_text()
TUTORIAL, REFERENCE = PAGE.split("\n## Reference\n")
STEPS = TUTORIAL.split("\n### ")[1:]


def blocks(text):
    """The file that each block belongs to, or "" for a script, and its code."""
    return re.findall(r"```(?:python|toml)\n(?:# (\S+)\n)?(.*?)```", text, re.DOTALL)


def files_after(steps):
    files = {}
    for name, code in blocks("".join(STEPS[:steps])):
        if name:
            files[name] = files.get(name, "") + code
    return files


def promised_by(script):
    return re.findall(r"print\(.*\)  # (.*)", script)


@pytest.fixture
def build(tmp_path, install_plugin):
    """Installs the plugin as it is after some steps."""

    def build(steps):
        files = files_after(steps)
        for name, code in files.items():
            (path := tmp_path / name.removeprefix("src/")).parent.mkdir(exist_ok=True)
            path.write_text(code)
        project = tomllib.loads(files["pyproject.toml"])["project"]
        ((name, module),) = project["entry-points"]["retape"].items()
        install_plugin(name, "")
        next(tmp_path.glob("*/entry_points.txt")).write_text(f"[retape]\n{name} = {module}\n")

    return build


def test_the_steps_add_up_to_the_example():
    def content(name, code):
        return sorted(map(ast.dump, ast.parse(code).body)) if name.endswith(".py") else code

    paths = [EXAMPLE / "pyproject.toml", *EXAMPLE.glob("src/**/*.py"), *EXAMPLE.glob("tests/*.py")]
    example = {path.relative_to(EXAMPLE).as_posix(): path.read_text() for path in paths}
    built = files_after(len(STEPS))
    assert built.keys() == example.keys()
    for name, code in built.items():
        assert content(name, code) == content(name, example[name]), name


def test_the_example_uses_no_private_name():
    for path in EXAMPLE.glob("src/**/*.py"):
        assert not re.findall(r"\._[a-z]\w*|import .*\b_\w+|numba", path.read_text()), path


@pytest.mark.parametrize("steps", [1, *(pytest.param(n, marks=pytest.mark.full) for n in (3, 5))])
def test_the_first_script_prints_what_it_says(python, build, steps):
    build(steps)
    (script,) = [code for name, code in blocks(TUTORIAL) if not name]
    assert python("-W", "error", "-c", script).stdout.splitlines() == promised_by(script)


def test_each_order_of_derivative_runs_its_own_cuda_kernel(python, build):
    build(len(STEPS))
    script = """
        import retape_scan, retape
        from retape_testing import assembly

        def penalty(device):
            a = retape.linspace(-1, 1, 12, device=device).view(4, 3).requires_grad_()
            h = retape_scan.linear_scan(a, a.detach())
            (slope,) = retape.autograd.grad(h, a, h, create_graph=True)
            return retape.autograd.grad(slope, a, slope.detach())[0].cpu()

        assert retape.allclose(penalty("cuda"), penalty("cpu"), atol=1e-5)
        print(*[report.name for report in assembly.reports(lambda: penalty("cuda"))])
    """
    launched = python("-W", "error", "-c", script).stdout.split()
    assert {"forward", "backward", "double_backward"} <= set(launched)


@pytest.mark.full
@pytest.mark.parametrize(("steps", "selection"), [(2, "not cuda"), (4, "not cuda"), (5, "")])
def test_the_plugin_passes_its_own_tests(python, build, tmp_path, steps, selection):
    build(steps)
    printed = python("-m", "pytest", "-q", "-k", selection, str(tmp_path / "tests")).stdout
    assert " passed" in printed and "skipped" not in printed


def test_the_scripts_of_the_reference_print_what_they_say(capsys):
    script = "".join(code for _, code in blocks(REFERENCE))
    exec(script, {"__name__": "page"})
    assert capsys.readouterr().out.splitlines() == promised_by(script) != []


@pytest.mark.parametrize("module", ["", ".scalar", ".cpu", ".cuda", ".bases"])
def test_the_reference_has_every_public_name(module):
    quoted = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", REFERENCE))))
    assert set(importlib.import_module(f"retape.plugin{module}").__all__) <= quoted
