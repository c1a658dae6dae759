"""The bundle agrees with its members, and generated files with the source."""

import ast
import graphlib
import re
import sys
import tomllib
from pathlib import Path

import pytest

from tools import stubs

ROOT = Path(__file__).parents[2]
FOLDERS = sorted(path.parent for path in ROOT.glob("p*/retape-*/pyproject.toml"))
PROVIDERS = {"retape": "retape-core", "PIL": "pillow", "cuda": "numba-cuda"}


def settings(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())


def name_of(requirement):
    return re.match(r"[\w-]+", requirement)[0]


def requirements(project):
    return {*project["dependencies"]}.union(*project.get("optional-dependencies", {}).values())


BUNDLE = settings(ROOT)
MEMBERS = {folder.name: settings(folder)["project"] for folder in FOLDERS}


def test_every_tool_sees_every_member():
    sources = {f"{folder.relative_to(ROOT).as_posix()}/src" for folder in FOLDERS}
    packages = {path.parent.name for path in ROOT.glob("p*/retape-*/src/*/__init__.py")}
    assert set(BUNDLE["tool"]["setuptools"]["packages"]["find"]["where"]) == sources
    assert set(BUNDLE["tool"]["mypy"]["files"]) >= sources
    assert set(BUNDLE["tool"]["importlinter"]["root_packages"]) == packages


def test_the_bundle_has_the_members_plugins_and_dependencies():
    bundle, members = BUNDLE["project"], MEMBERS.values()
    entry_points = [m["entry-points"]["retape"] for m in members if "entry-points" in m]
    assert bundle["entry-points"]["retape"] == {k: v for e in entry_points for k, v in e.items()}
    assert set(bundle["dependencies"]) <= {r for m in members for r in m["dependencies"]}
    for name, member in MEMBERS.items():
        outside = {r for r in requirements(member) if name_of(r) not in MEMBERS}
        assert outside <= requirements(bundle), name
        if name != "retape-vision":  # what it needs is the bundle's `vision` extra
            assert outside & set(member["dependencies"]) <= set(bundle["dependencies"]), name


def test_versions_agree():
    import retape

    for name, member in MEMBERS.items():
        assert member["name"] == name
        assert member["version"] == BUNDLE["project"]["version"] == retape.__version__
        assert member["requires-python"] == BUNDLE["project"]["requires-python"]


def test_members_depend_on_each_other_without_cycles():
    needs = {name: set(map(name_of, m["dependencies"])) for name, m in MEMBERS.items()}
    order = [name for name in graphlib.TopologicalSorter(needs).static_order() if name in needs]
    assert order[0] == "retape-core"


def imported_by(folder):
    for path in folder.glob("src/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_member_declares_what_it_imports(folder):
    modules = set(imported_by(folder)) - sys.stdlib_module_names
    used = {PROVIDERS.get(module, module.replace("_", "-")) for module in modules}
    declared = {folder.name, *map(name_of, requirements(MEMBERS[folder.name]))}
    optional = {"retape-testing"} if folder.name == "retape-core" else set()  # the commands say so
    assert used - declared - optional == set()


def test_stubs_are_up_to_date():
    stale = [path.name for path, text in stubs.stubs().items() if path.read_text() != text]
    assert not stale, "run python tools/stubs.py"


def test_type_checkers_reach_every_stub():
    files = [*stubs.FOLDER.glob("*.pyi"), *stubs.FOLDER.parent.rglob("*.py")]
    imports = r"from retape\._exported(?:\.| import )(\w+)"
    imported = {name for path in files for name in re.findall(imports, path.read_text())}
    assert {path.stem for path in stubs.FOLDER.glob("*.pyi")} <= imported


def needed_by(member):
    direct = [name for name in map(name_of, MEMBERS[member]["dependencies"]) if name in MEMBERS]
    return {member}.union(*map(needed_by, direct))


@pytest.mark.full
@pytest.mark.parametrize("plugin", BUNDLE["project"]["entry-points"]["retape"])
def test_a_plugin_needs_only_the_plugins_that_it_declares(python, plugin):
    script = f"""
        import importlib.metadata as metadata
        wanted = {needed_by(f"retape-{plugin}")}
        found = [e for e in metadata.entry_points(group="retape") if f"retape-{{e.name}}" in wanted]
        everything = metadata.entry_points
        metadata.entry_points = lambda **k: found if k == {{"group": "retape"}} else everything(**k)

        import retape_testing
        for case in retape_testing.cases({plugin!r}):
            if case.quick and case.check.__name__ in ("gradients", "errors"):
                case.run()
    """
    python("-c", script)
