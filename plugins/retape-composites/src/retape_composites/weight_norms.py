"""Weight norm (Salimans and Kingma, 2016) and spectral norm (Miyato et al., 2018).

Each comes as a parametrization, and in PyTorch's older form of a hook before `forward`.
"""

from __future__ import annotations

from typing import Any

import retape
from retape import Tensor, nn
from retape.nn import functional as F
from retape.plugin import export, namespace
from retape_composites.parametrize import register_parametrization

namespace("nn.utils")
namespace("nn.utils.parametrizations", "Weight norm and spectral norm.")

_TRANSPOSED = nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d


def _parameter(function: str, module: nn.Module, name: str) -> Any:
    if not isinstance(weight := getattr(module, name, None), Tensor):
        raise ValueError(f"{function}: {type(module).__name__} has no parameter {name!r}")
    return weight


class _Hook:
    """Sets a module's attribute `name` before each `forward`."""

    name: str

    def compute_weight(self, module: Any, training: bool) -> Tensor:
        raise NotImplementedError

    def __call__(self, module: nn.Module, inputs: object) -> None:
        setattr(module, self.name, self.compute_weight(module, module.training))

    def install(self, function: str, module: nn.Module, **parts: Tensor) -> None:
        if self.name not in module._parameters:
            raise RuntimeError(f"{function}: {self.name!r} is no parameter; apply it only once")
        del module._parameters[self.name]
        for suffix, part in parts.items():
            is_trained = isinstance(part, nn.Parameter)
            register: Any = module.register_parameter if is_trained else module.register_buffer
            register(f"{self.name}_{suffix}", part)
        module.register_forward_pre_hook(self)

    @classmethod
    def uninstall(cls, function: str, module: nn.Module, name: str, *suffixes: str) -> None:
        for handle, hook in module._forward_pre_hooks.items():
            if isinstance(hook, cls) and hook.name == name:
                weight = nn.Parameter(hook.compute_weight(module, False))
                for attribute in name, *(f"{name}_{suffix}" for suffix in suffixes):
                    delattr(module, attribute)
                module.register_parameter(name, weight)
                return handle.remove()
        raise ValueError(f"{function}: it is not applied to {name!r} of {type(module).__name__}")


# Weight norm


class _WeightNorm(nn.Module):
    """A length for each index along `dim`, or one for all, and a direction."""

    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim  # as in PyTorch, -1 also stands for all

    def _lengths(self, v: Tensor) -> Tensor:
        if self.dim == -1:
            return retape.linalg.vector_norm(v)
        others = [dim for dim in range(v.ndim) if dim != self.dim % v.ndim]
        return retape.linalg.vector_norm(v, dim=others, keepdim=True) if others else v.abs()

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return weight_v * (weight_g / self._lengths(weight_v))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return self._lengths(weight), weight


class _WeightNormHook(_Hook):
    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.norm = name, _WeightNorm(dim)

    def compute_weight(self, module: Any, training: bool) -> Tensor:
        return self.norm.forward(*[getattr(module, f"{self.name}_{part}") for part in "gv"])


class _OlderKeys:
    """Lets a parametrization load what the hook has saved."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, module: nn.Module, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        for at, part in enumerate("gv"):
            if (old := f"{prefix}{self._name}_{part}") in state:
                state[f"{prefix}parametrizations.{self._name}.original{at}"] = state.pop(old)


@export("nn.utils.parametrizations.weight_norm")
def _weight_norm(module: nn.Module, name: str = "weight", dim: int | None = 0) -> nn.Module:
    """Train a weight's length and its direction apart, for each index along `dim`."""
    _parameter("weight_norm", module, name)
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(_OlderKeys(name))
    return module


@export("nn.utils")
def weight_norm(module: nn.Module, name: str = "weight", dim: int | None = 0) -> nn.Module:
    """As `parametrizations.weight_norm`, with the parameters `weight_g` and `weight_v`."""
    hook = _WeightNormHook(name, dim)
    g, v = hook.norm.right_inverse(_parameter("weight_norm", module, name).detach())
    hook.install("weight_norm", module, g=nn.Parameter(g), v=nn.Parameter(v))
    hook(module, ())
    return module


@export("nn.utils")
def remove_weight_norm(module: nn.Module, name: str = "weight") -> nn.Module:
    """Undo `weight_norm`, and keep the weight's value."""
    _WeightNormHook.uninstall("remove_weight_norm", module, name, "g", "v")
    return module


# Spectral norm


class _PowerMethod:
    """Estimates a weight's largest singular value, from vectors that each use improves."""

    def __init__(self, module: nn.Module, iterations: int, eps: float, dim: int | None) -> None:
        if iterations < 1:
            raise ValueError(f"spectral_norm: n_power_iterations={iterations} must be positive")
        self.iterations, self.eps = iterations, eps
        self.dim = int(isinstance(module, _TRANSPOSED)) if dim is None else dim

    def matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.size(self.dim), -1)

    def unit(self, vector: Tensor) -> Tensor:
        return F.normalize(vector, dim=0, eps=self.eps)

    def start(self, weight: Tensor) -> list[Tensor]:
        return [self.unit(weight.new_empty(size).normal_()) for size in self.matrix(weight).shape]

    def improve(self, matrix: Tensor, first: Tensor, second: Tensor, iterations: int) -> None:
        with retape.no_grad():
            for _ in range(iterations):
                first.copy_(self.unit(matrix @ second))
                second.copy_(self.unit(matrix.mH @ first))

    def scaled(self, weight: Tensor, u: Tensor, v: Tensor) -> Tensor:
        """The vectors are copied, since a second call may come before this one's backward."""
        return weight / retape.vdot(u.clone(), self.matrix(weight) @ v.clone())


class _SpectralNorm(nn.Module):
    _FIRST_ITERATIONS = 15

    def __init__(self, weight: Tensor, method: _PowerMethod) -> None:
        super().__init__()
        self._method = method
        if weight.ndim > 1:
            self._u, self._v = map(nn.Buffer, method.start(weight.detach()))
            method.improve(method.matrix(weight), self._u, self._v, self._FIRST_ITERATIONS)

    def forward(self, weight: Tensor) -> Tensor:
        method = self._method
        if weight.ndim == 1:
            return method.unit(weight)
        if self.training:
            method.improve(method.matrix(weight), self._u, self._v, method.iterations)
        return method.scaled(weight, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


class _SpectralNormHook(_Hook):
    def __init__(self, name: str, method: _PowerMethod) -> None:
        self.name, self.method = name, method

    def compute_weight(self, module: Any, training: bool) -> Tensor:
        weight, u, v = (getattr(module, f"{self.name}_{part}") for part in ("orig", "u", "v"))
        if training:  # this form improves `v` first
            self.method.improve(self.method.matrix(weight).mH, v, u, self.method.iterations)
        return self.method.scaled(weight, u, v)


@export("nn.utils.parametrizations.spectral_norm")
def _spectral_norm(
    module: nn.Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> nn.Module:
    """Divide a weight by its largest singular value, as a matrix whose rows lie along `dim`."""
    method = _PowerMethod(module, n_power_iterations, eps, dim)
    weight = _parameter("spectral_norm", module, name)
    return register_parametrization(module, name, _SpectralNorm(weight, method))


@export("nn.utils")
def spectral_norm(
    module: nn.Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> nn.Module:
    """As `parametrizations.spectral_norm`, with `weight_orig`, `weight_u` and `weight_v`."""
    method = _PowerMethod(module, n_power_iterations, eps, dim)
    weight = _parameter("spectral_norm", module, name)
    u, v = method.start(weight.detach())
    _SpectralNormHook(name, method).install("spectral_norm", module, orig=weight, u=u, v=v)
    setattr(module, name, weight.data)  # so that initialising it reaches `weight_orig`
    return module


@export("nn.utils")
def remove_spectral_norm(module: nn.Module, name: str = "weight") -> nn.Module:
    """Undo `spectral_norm`, and keep the weight's value."""
    _SpectralNormHook.uninstall("remove_spectral_norm", module, name, "orig", "u", "v")
    return module
