# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from collections.abc import Iterable
from retape import Tensor
from retape._exported import nn_utils_parametrizations as _nn_utils_parametrizations
from retape._exported import nn_utils_parametrize as _nn_utils_parametrize
from retape._exported import nn_utils_rnn as _nn_utils_rnn
from retape.nn._module import Module

def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """All the parameters' elements, one after another."""
parametrizations = _nn_utils_parametrizations
parametrize = _nn_utils_parametrize
def remove_spectral_norm(module: Module, name: str = 'weight') -> Module:
    """Undo `spectral_norm`, and keep the weight's value."""
def remove_weight_norm(module: Module, name: str = 'weight') -> Module:
    """Undo `weight_norm`, and keep the weight's value."""
rnn = _nn_utils_rnn
def spectral_norm(module: Module, name: str = 'weight', n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None) -> Module:
    """As `parametrizations.spectral_norm`, with `weight_orig`, `weight_u` and `weight_v`."""
def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make each parameter's `data` its part of `vec`, whose memory it then shares."""
def weight_norm(module: Module, name: str = 'weight', dim: int | None = 0) -> Module:
    """As `parametrizations.weight_norm`, with the parameters `weight_g` and `weight_v`."""
