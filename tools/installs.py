"""Prove that retape installs and works, in new environments outside the checkout.

Usage: python tools/installs.py PROOF [PLUGIN...], or the nox sessions installs, oldest and newest.
All environments share the usual kernel cache.
"""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
BUNDLE, EXAMPLE = "retape", "retape-scan"
FOLDERS = {BUNDLE: Path(), EXAMPLE: Path("examples", EXAMPLE)} | {
    path.name: path.relative_to(ROOT) for path in ROOT.glob("p*/retape-*")
}


def run(*command: object, **options: Any) -> str:
    """The output of a command, which must succeed."""
    words = list(map(str, command))
    print("$", *words, flush=True)
    finished = subprocess.run(words, stdout=subprocess.PIPE, text=True, **options)
    if finished.returncode:
        sys.exit(f"{finished.stdout}\nthe command above failed")
    return str(finished.stdout)


def settings(name: str) -> dict[str, Any]:
    return tomllib.loads((ROOT / FOLDERS[name] / "pyproject.toml").read_text())


def needed_by(*requirements: str) -> set[str]:
    """Those of these that are ours, and all of ours that they declare."""
    ours = {re.split(r"[^\w-]", text)[0] for text in requirements} & set(FOLDERS)
    return ours.union(*(needed_by(*settings(name)["project"]["dependencies"]) for name in ours))


def at_lower_bounds(requirements: Iterable[str]) -> list[str]:
    return [text.replace(">=", "==") for text in requirements]


class Workshop:
    """A temporary folder, with a copy of the working tree from which distributions are built."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.source, self.dist = folder, folder / "source", folder / "dist"
        listing = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
        for name in listing.splitlines():
            if (ROOT / name).exists():
                (self.source / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, self.source / name)

    @functools.cached_property
    def builder(self) -> Environment:
        """The oldest setuptools that the projects allow. Those before 70.1 need `wheel`."""
        oldest = at_lower_bounds(settings(BUNDLE)["build-system"]["requires"])
        return Environment(self, *oldest, "wheel", "build")

    def built(self, name: str, kind: str = "wheel") -> Path:
        folder = self.dist / kind / name
        if not folder.exists():
            options = "-qq", "--no-isolation", f"--{kind}", f"--outdir={folder}"
            self.builder.run("python", "-m", "build", *options, self.source / FOLDERS[name])
        return next(folder.iterdir())

    def wheels(self, *requirements: str) -> list[Path]:
        """As files, so that pip never looks for one of our names in an index."""
        return [self.built(name) for name in sorted(needed_by(*requirements))]


class Environment:
    """A virtual environment. Its programs find nothing else on PATH, and so no C compiler."""

    def __init__(self, workshop: Workshop, *requirements: object) -> None:
        self._workshop, self._home = workshop, Path(tempfile.mkdtemp(dir=workshop.folder))
        venv.create(self._home, symlinks=True)
        self._python = self._home / "bin" / "python"
        self.install(*requirements)

    def _pip(self, *arguments: object) -> str:
        return run(sys.executable, "-m", "pip", "--python", self._python, *arguments)

    def install(self, *requirements: object) -> None:
        self._pip("install", "--no-compile", "--only-binary=:all:", *requirements)

    def installed(self) -> set[str]:
        return {line.partition("==")[0] for line in self._pip("list", "--format=freeze").split()}

    def keep_only(self, names: set[str]) -> None:
        self._pip("uninstall", "--yes", *self.installed() - names)

    def run(self, *command: object, **variables: str) -> str:
        hidden = "PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "RETAPE_CUDA", "CC", "CUDA_HOME"
        kept = {name: value for name, value in os.environ.items() if name not in hidden}
        variables = kept | {"PATH": str(self._python.parent)} | variables
        return run(*command, cwd=self._home, env=variables)

    def show(self, *command: object, **variables: str) -> str:
        print(output := self.run(*command, **variables), flush=True)
        return output

    def exercise(self, task: str, *launcher: str, **variables: str) -> None:
        script = self._workshop.source / "tools" / "exercises.py"
        self.show(*launcher, "python", "-W", "error", script, task, **variables)

    def launch(self) -> None:
        script = self._home / "script.py"
        script.write_text("import torch.nn\nprint(torch.nn.__name__)")
        assert self.run("python", "-m", "retape", "run", script) == "retape.nn\n"

    def check(self, *arguments: str, **variables: str) -> None:
        self.show("python", "-m", "retape", "check", "--quick", *arguments, **variables)


def bundle(workshop: Workshop) -> None:
    """The wheel, the sdist and a git URL each install and train, with nothing of CUDA's."""
    packaged = set(zipfile.ZipFile(wheel := workshop.built(BUNDLE)).namelist())
    for folder in workshop.source.glob("p*/retape-*/src"):
        files = [x for x in folder.glob("*/**/*") if x.is_file() and ".egg-info" not in str(x)]
        lacking = {file.relative_to(folder).as_posix() for file in files} - packaged
        assert not lacking, f"the wheel lacks {lacking}"

    # The URL gives the last commit, not the working tree.
    for origin in (wheel, workshop.built(BUNDLE, "sdist"), f"git+{ROOT.as_uri()}"):
        environment = Environment(workshop, origin)
        unwanted = [x for x in environment.installed() if re.search("cuda|nvidia|torch", x)]
        assert not unwanted, f"the CPU path brought {unwanted}"
        # With no kernel cached, the first has to show that it can compile by itself.
        cold = {"RETAPE_CACHE_DIR": str(workshop.folder / "kernels")} if origin == wheel else {}
        environment.exercise("classify", **cold)
        environment.launch()
        assert "needs the `cuda` extra" in environment.show("python", "-m", "retape", "info")


def parts(workshop: Workshop, *plugins: str) -> None:
    """The core works alone and with some plugins, and each plugin with only what it declares."""
    environment = Environment(workshop, *workshop.wheels("retape-core"))
    environment.exercise("differentiate")
    core = environment.installed()

    environment.install(*workshop.wheels("retape-torch"))
    environment.launch()
    environment.keep_only(core)

    environment.install(*workshop.wheels("retape-matmul"))
    environment.exercise("regress")
    environment.keep_only(core)

    environment.install(*workshop.wheels("retape-vision"))
    environment.exercise("classify")
    environment.keep_only(core)

    for plugin in plugins or ("core", *settings(BUNDLE)["project"]["entry-points"]["retape"]):
        environment.install(*workshop.wheels(f"retape-{plugin}", "retape-testing"))
        environment.check(plugin)
        environment.keep_only(core)


def example(workshop: Workshop) -> None:
    """The example plugin passes its tests beside the bundle, and beside the parts that it names."""
    named = settings(EXAMPLE)["project"]["optional-dependencies"]
    cuda = settings(BUNDLE)["project"]["optional-dependencies"]["cuda"]
    environment = Environment(workshop, "pytest", *cuda)
    tools = environment.installed()
    for requirements in (named["bundle"], [*named["parts"], "retape-testing"]):
        environment.install(*workshop.wheels(*requirements))
        environment.install(workshop.source / FOLDERS[EXAMPLE])
        assert environment.installed() & set(FOLDERS) == needed_by(EXAMPLE, *requirements)
        tests = workshop.source / FOLDERS[EXAMPLE] / "tests"
        assert "skipped" not in environment.show("python", "-m", "pytest", "-q", "-Werror", tests)
        environment.keep_only(tools)


def _train_and_check(environment: Environment, plugins: Sequence[str]) -> None:
    environment.show("python", "-m", "retape", "info")
    environment.exercise("classify")
    environment.exercise("transform")
    environment.check(*plugins)


def oldest(workshop: Workshop, *plugins: str) -> None:
    """Every lower bound that the bundle declares for users is true."""
    project = settings(BUNDLE)["project"]
    extras = [x for e in ("cuda", "mpi", "vision") for x in project["optional-dependencies"][e]]
    pins = at_lower_bounds([*project["dependencies"], *extras])
    environment = Environment(workshop, workshop.built(BUNDLE), *pins)
    _train_and_check(environment, plugins)
    environment.check("--device=cuda", "conv", RETAPE_CUDA="emulate")
    environment.exercise("communicate", "mpiexec", "-n", "2")


def newest(workshop: Workshop, *plugins: str) -> None:
    """The bundle works with the newest releases that it allows."""
    _train_and_check(Environment(workshop, f"{workshop.built(BUNDLE)}[vision]"), plugins)


if __name__ == "__main__":
    proofs: dict[str, Any] = {f.__name__: f for f in (bundle, parts, example, oldest, newest)}
    if len(sys.argv) < 2 or sys.argv[1] not in proofs:
        sys.exit(f"name a proof: {', '.join(proofs)}")
    with tempfile.TemporaryDirectory() as temporary:
        proofs[sys.argv[1]](Workshop(Path(temporary)), *sys.argv[2:])
