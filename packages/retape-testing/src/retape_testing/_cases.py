"""Which checks a plugin's samples get."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from retape import cuda
from retape._api.registry import CORE, registry
from retape.plugin import Sample, Values
from retape_testing import _checks, _core_samples, _transforms
from retape_testing._calls import describe, operands_of

_Check = Callable[[Sample, str, str], None]


@dataclass(frozen=True)
class Case:
    """One check of one sample. Those that are `quick` touch each kernel once, on small inputs."""

    plugin: str
    sample: Sample
    check: _Check
    device: str
    dtype: str
    quick: bool

    def run(self) -> None:
        """Raise AssertionError if the check fails, or Skipped if it cannot run."""
        with _checks.tf32(allowed=False):
            self.check(self.sample, self.device, self.dtype)

    def __str__(self) -> str:
        title = f"{self.plugin}: {describe(self.sample)} {self.check.__name__} {self.dtype}"
        return title if self.device == "cpu" else f"{title} on {self.device}"


def samples_of(plugin: str) -> list[Sample]:
    if plugin == CORE:
        return _core_samples.SAMPLES
    if error := registry.failures.get(plugin):
        raise LookupError(f"the plugin {plugin!r} failed to load; repair it") from error
    if plugin not in plugin_names():
        raise LookupError(f"no plugin named {plugin!r} is loaded; choose from {plugin_names()}")
    return [sample for found in registry.call(plugin, "retape_samples") for sample in found]


def plugin_names() -> list[str]:
    return [CORE, *registry.plugin_names()]


def cases(*plugins: str, device: str = "cpu") -> list[Case]:
    """Every check of the samples of these plugins, or of all that are installed."""
    samples = [(name, sample) for name in plugins or plugin_names() for sample in samples_of(name)]
    return [case for plugin, sample in samples for case in cases_for(plugin, sample, device)]


def suite(plugin: str) -> list[Case]:
    """The whole kit for one plugin: its checks on the CPU and on CUDA, and its kernels' assembly.

    Where device "cuda" is unavailable, one case that is skipped says why.
    """
    if not (samples := samples_of(plugin)):
        raise LookupError(f"the plugin {plugin!r} has no samples; give it a hook retape_samples")
    if not cuda.is_available():
        return [*cases(plugin), Case(plugin, samples[0], unavailable, "cuda", "float32", True)]
    assembled = [Case(plugin, x, assembly, "cuda", "float32", False) for x in samples]
    sound = [case for case in assembled if case.sample._error is None]
    return [*cases(plugin), *cases(plugin, device="cuda"), *sound]


def unavailable(sample: Sample, device: str, dtype: str) -> None:
    raise _checks.Skipped(f"no check ran on CUDA: {cuda._why_unavailable()}")


def assembly(sample: Sample, device: str, dtype: str) -> None:
    """The kernels assemble for real GPUs, with no spills and no unmeant float64."""
    from retape_testing.assembly import check_sample  # needs the `cuda` extra

    with _checks.tf32(allowed=True):  # so that a sample's tensor-core kernels count too
        check_sample(sample, dtype)
    check_sample(sample, dtype)


def cases_for(plugin: str, sample: Sample, device: str) -> list[Case]:
    return [
        Case(plugin, sample, check, device, dtype, quick and not sample._full)
        for check, dtype, quick in _checks_for(sample, device)
    ]


def _checks_for(sample: Sample, device: str) -> Iterator[tuple[_Check, str, bool]]:
    """The check, its dtype, and whether it is quick. Off the CPU, compiling is the main cost."""
    if sample._error:
        yield _checks.errors, "float32", True
        return
    on_cpu, operands = device == "cpu", operands_of(sample)
    differentiable = any(isinstance(x, Values) and x.dtype is None for x in operands)
    has_reference = sample._reference is not None or isinstance(sample.function, str)
    for dtype in ("float32", "float64") if differentiable else ("float32",):
        if has_reference:
            yield _checks.values, dtype, on_cpu
        if not on_cpu:
            yield _checks.devices, dtype, dtype == "float32"
    yield _checks.strided, "float32", on_cpu
    yield _checks.reordered, "float32", False
    yield _checks.compiled, "float32", False
    if operands and on_cpu:
        yield _transforms.batched, "float64", False
    if has_reference and any(isinstance(x, Values) for x in operands):
        yield _checks.degenerate, "float32", on_cpu
    if differentiable:
        yield _checks.gradients, "float64", on_cpu
        if on_cpu and sample._reference is None and isinstance(sample.function, str):
            yield _checks.reachability, "float64", True
            yield _checks.outer_reachability, "float64", False
        if on_cpu:
            yield _transforms.forward, "float64", False
        yield _checks.precision, "float32", on_cpu
        yield _checks.definition, "float64", on_cpu
