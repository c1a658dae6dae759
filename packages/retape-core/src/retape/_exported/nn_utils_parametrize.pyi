# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from collections.abc import Iterator
from retape.nn._module import Module
from retape_composites.parametrize import ParametrizationList as _parametrize_ParametrizationList

ParametrizationList = _parametrize_ParametrizationList
def cached() -> Iterator[None]:
    """A `with` block in which each parametrized tensor is computed only once."""
def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether this tensor is parametrized, or with None any."""
def register_parametrization(module: Module, tensor_name: str, parametrization: Module, *, unsafe: bool = False) -> Module:
    """Have `module.<tensor_name>` give `parametrization` of what it gave so far."""
def remove_parametrizations(module: Module, tensor_name: str, leave_parametrized: bool = True) -> Module:
    """Make the tensor a plain one again, with its present value or else with the original's."""
def type_before_parametrizations(module: Module) -> type:
    """The class that the module was made of."""
