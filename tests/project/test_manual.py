"""The manual's samples run and print what they say, its links hold, and its reference is whole."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import retape
from retape._api.registry import CORE, registry
from tools import reference, stubs

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
QUICK = {"README.md", "gradients.md", "graphs.md"}


def script_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.M))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=() if page.name in QUICK else pytest.mark.full)
        for page in PAGES
        if script_of(page) and page.name != "plugins.md"  # whose blocks are a package's files
    ],
)
def test_a_page_prints_what_it_says(page, tmp_path):
    (tmp_path / "page.py").write_text(script := script_of(page))
    launcher = ["-m", "retape", "run"] if page.name == "README.md" else []
    finished = subprocess.run(
        [sys.executable, *launcher, "page.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert finished.returncode == 0, finished.stderr
    lines = iter(finished.stdout.splitlines())
    for promise in re.findall(r"print\(.*\)  # (.*)", script):
        pattern = ".*".join(map(re.escape, promise.split("...")))
        assert any(re.fullmatch(pattern, line) for line in lines), (promise, finished.stdout)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.+\]\(docs/(.+)\) \|", (ROOT / "README.md").read_text(), re.M)
    assert sorted(listed) == sorted(page.name for page in ROOT.glob("docs/*.md"))


def test_the_reference_has_every_name():
    pages = reference.pages()
    headings = set(re.findall(r"^###? `(\w+)`", "".join(pages.values()), re.M))
    plugins = {CORE, *registry.plugin_names()}
    assert {x for names in stubs.supported(plugins).values() for x in names} <= headings
    assert "```python\nrelu(input: Tensor, inplace: bool = False)" in pages["retape.nn.functional"]
    assert "## `ReduceOp`" in pages["retape.distributed"]  # a class that a plugin exports
    assert "zeros_like" not in pages["retape.nn.parallel"]  # which only imports it
    assert retape.nn.Linear.__doc__ in pages["retape.nn"]
    assert "`shfl_sync`" in pages["retape.plugin.cuda"]
