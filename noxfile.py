"""Development tasks. `nox` runs lint, types and tests; `nox --no-venv` uses the current Python."""

import os
import tempfile
from pathlib import Path

import nox

nox.options.default_venv_backend = "venv"
nox.options.reuse_venv = "yes"
nox.options.sessions = ["lint", "types", "tests"]

PROJECT = nox.project.load_toml("pyproject.toml")
MEMBERS = [
    Path(source).parent for source in PROJECT["tool"]["setuptools"]["packages"]["find"]["where"]
]
PYTHONS = nox.project.python_versions(PROJECT)


def install(session: nox.Session, *requirements: str) -> None:
    if session.venv_backend != "none":
        # Most of what arrives is never imported; the rest is compiled once, on first use.
        session.install("--no-compile", *requirements)
        session.env["PYTHONDONTWRITEBYTECODE"] = ""


def prove(session: nox.Session, proof: str) -> None:
    install(session, "build", "pip>=22.3")
    session.run("python", "tools/installs.py", proof, *session.posargs)


@nox.session
def train(session: nox.Session) -> None:
    """Train a small ResNet on handwritten digits."""
    install(session, "-e", ".[examples]")
    session.run("python", "examples/train_resnet.py", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, formatting and the direction of imports."""
    install(session, *nox.project.dependency_groups(PROJECT, "lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    sources = os.pathsep.join(str(member / "src") for member in MEMBERS)
    session.run("lint-imports", "--no-logo", env={"PYTHONPATH": sources})


@nox.session
def types(session: nox.Session) -> None:
    """Check the annotations."""
    install(session, "-e", ".", *nox.project.dependency_groups(PROJECT, "types"))
    session.run("mypy", *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the default tier, which touches every kernel on small inputs."""
    install(session, "-e", ".[test]")
    session.run("pytest", "--numprocesses=auto", *session.posargs)


@nox.session
def deferred(session: nox.Session) -> None:
    """Run the default tier with all code deferred from its first call."""
    install(session, "-e", ".[test]")
    session.run("pytest", "--numprocesses=auto", "--deferred", *session.posargs)


@nox.session
def full(session: nox.Session) -> None:
    """Run both tiers: every dtype, sample and whole model."""
    install(session, "-e", ".[test]", "jax", "folx")
    session.run("pytest", "--numprocesses=auto", "--full", *session.posargs)


@nox.session
def libraries(session: nox.Session) -> None:
    """Compare public programs' losses with PyTorch's, first beside it and then without it."""
    install(session, "-e", ".[test]", *nox.project.dependency_groups(PROJECT, "libraries-need"))
    install(session, "--no-deps", *nox.project.dependency_groups(PROJECT, "libraries"))
    tests = "pytest", "--numprocesses=auto", "-m", "libraries", "tests/libraries", *session.posargs
    session.run(*tests)
    session.run("python", "-m", "pip", "uninstall", "--yes", "torch")
    session.run(*tests)


@nox.session(python="3.12")
def gpu_host(session: nox.Session) -> None:
    """Compile and emulate CUDA kernels under NumPy 2.5, and the bindings that PyTorch pins."""
    install(session, "-e", ".[cuda]", "numpy==2.5.*", "cuda-bindings==13.0.3", "pytest")
    with tempfile.TemporaryDirectory() as cache:
        settings = {"RETAPE_CUDA": "emulate", "RETAPE_CACHE_DIR": cache}
        arguments = session.posargs or ["--quick", "matmul"]
        session.run("python", "-m", "retape", "check", "--device=cuda", *arguments, env=settings)
        files = [
            f"tests/runtime/cuda/test_{name}.py" for name in ("toolchain", "hardware", "emulator")
        ]
        session.run("pytest", *files, env=settings)


@nox.session
def cuda12(session: nox.Session) -> None:
    """Compile, assemble and emulate CUDA kernels with CUDA 12's tools, as for a T4."""
    install(session, "-e", ".[cuda12]", "pytest")
    settings = {"RETAPE_CUDA": "emulate:sm_75"}
    session.run("python", "-m", "retape", "check", "--device=cuda", "--quick", "conv", env=settings)
    files = [f"tests/runtime/cuda/test_{name}.py" for name in ("toolchain", "hardware")]
    session.run("pytest", *files, "tests/compiler/test_one_kernel.py")


@nox.session
def build(session: nox.Session) -> None:
    """Build the bundle and each member into dist/."""
    install(session, "build", "setuptools>=70.1")  # the first that needs no `wheel`
    for project in (Path(), *MEMBERS):
        session.run("python", "-m", "build", "--no-isolation", "--outdir=dist", str(project))


@nox.session
@nox.parametrize("proof", [nox.param(name, id=name) for name in ("bundle", "parts", "example")])
def installs(session: nox.Session, proof: str) -> None:
    """Install the bundle, its parts or the example plugin outside the checkout, and use them."""
    prove(session, proof)


@nox.session(python=PYTHONS[0])
def oldest(session: nox.Session) -> None:
    """Train and check on the oldest Python, with every dependency at its lower bound."""
    prove(session, "oldest")


@nox.session(python=PYTHONS[-1])
def newest(session: nox.Session) -> None:
    """Train and check on the newest Python, with the newest of every dependency."""
    prove(session, "newest")


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual into site/."""
    install(session, "-e", ".[vision]", *nox.project.dependency_groups(PROJECT, "docs"))
    session.run("mkdocs", *(session.posargs or ["build", "--strict"]))


@nox.session
def asv(session: nox.Session) -> None:
    """Run the benchmarks on the working tree, or give asv any other arguments."""
    install(session, "-e", ".", "asv")
    session.run("asv", "machine", "--yes", silent=True)
    session.run("asv", *(session.posargs or ["run", "--python=same", "--show-stderr"]))


@nox.session
def asv_quick(session: nox.Session) -> None:
    """Run each kind of benchmark once, on the small workloads, to show that it still works."""
    install(session, "-e", ".", "asv")
    session.run("asv", "machine", "--yes", silent=True)
    large = "resnet50|penalty|burgers|stokes|poisson|field|gpt|cold|cuda"
    chosen = rf"^(?!.*({large})).*(\)|import|backward)$"
    session.run("asv", "run", "--python=same", "--quick", "--show-stderr", f"--bench={chosen}")
