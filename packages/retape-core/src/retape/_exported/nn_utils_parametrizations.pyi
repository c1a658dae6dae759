# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from retape.nn._module import Module

def spectral_norm(module: Module, name: str = 'weight', n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None) -> Module:
    """Divide a weight by its largest singular value, as a matrix whose rows lie along `dim`."""
def weight_norm(module: Module, name: str = 'weight', dim: int | None = 0) -> Module:
    """Train a weight's length and its direction apart, for each index along `dim`."""
