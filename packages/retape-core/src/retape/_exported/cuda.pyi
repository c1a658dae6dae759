# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from collections.abc import Iterable
from retape import Tensor
from retape._runtime.device import device

def get_rng_state(device: device | str | int = 'cuda') -> Tensor:
    """The state of a GPU's default generator."""
def get_rng_state_all() -> list[Tensor]:
    """The state of each GPU's default generator."""
def initial_seed() -> int:
    """The seed of the current GPU's default generator."""
def manual_seed(seed: int) -> None:
    """Seed the default generator of the current GPU, if there is one."""
def manual_seed_all(seed: int) -> None:
    """Seed the default generator of every GPU."""
def set_rng_state(new_state: Tensor, device: device | str | int = 'cuda') -> None:
    """Restore a GPU's default generator to what `get_rng_state` gave."""
def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """Restore each GPU's default generator to what `get_rng_state_all` gave."""
