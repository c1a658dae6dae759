"""Gradients of any order."""

from retape._core.state import enable_grad, no_grad, set_grad_enabled
from retape.autograd._gradients import backward, grad

__all__ = ["backward", "enable_grad", "grad", "no_grad", "set_grad_enabled"]
