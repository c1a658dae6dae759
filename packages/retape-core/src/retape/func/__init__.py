"""Transforms of functions, which nest in any order, and modules as functions of their weights."""

from retape.func._derivatives import grad, grad_and_value, jvp, linearize, vjp
from retape.func._jacobians import hessian, jacfwd, jacrev
from retape.func._modules import functional_call, stack_module_state
from retape.func._vmap import vmap

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "linearize",
    "stack_module_state",
    "vjp",
    "vmap",
]
