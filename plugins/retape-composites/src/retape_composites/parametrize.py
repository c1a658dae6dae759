"""A module's tensor as a function of others, computed whenever it is read."""

from __future__ import annotations

import contextlib
import contextvars
import copy
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import retape
from retape import Tensor, nn
from retape.plugin import export, namespace

namespace("nn.utils.parametrize", __doc__)
public = export("nn.utils.parametrize")

_cache = contextvars.ContextVar[dict[Any, Tensor] | None]("cache", default=None)


@public
class ParametrizationList(nn.ModuleList):
    """Functions to apply in turn to `original`, or to `original0`, `original1` and so on."""

    def __init__(
        self, modules: Sequence[nn.Module], original: Tensor, unsafe: bool = False
    ) -> None:
        super().__init__(modules)
        self.unsafe, parts = unsafe, self._inverse(original, strict=False)
        self.is_tensor = isinstance(parts, Tensor)
        if isinstance(original, nn.Parameter) and self.is_tensor:
            original.data = parts  # so that an optimizer that has it still trains it
            parts = original
        listed = [parts] if self.is_tensor else list(parts)
        self.ntensors = len(listed)
        for name, part in zip(self._names, listed):
            if not isinstance(original, nn.Parameter):
                self.register_buffer(name, part)
            else:
                own = part if part is original else nn.Parameter(part, original.requires_grad)
                self.register_parameter(name, own)

    @property
    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{at}" for at in range(self.ntensors)]

    def _inverse(self, value: Any, *, strict: bool) -> Any:
        with retape.no_grad():
            for module in reversed(self):
                if hasattr(module, "right_inverse"):
                    with contextlib.suppress(*() if strict else (NotImplementedError,)):
                        value = module.right_inverse(value)
                elif strict:
                    raise RuntimeError(
                        f"parametrize: {type(module).__name__} has no right_inverse; define one to "
                        "assign to the tensor"
                    )
        return value

    def right_inverse(self, value: Tensor) -> None:
        """Set the originals so that they give `value`."""
        parts = self._inverse(value, strict=True)
        for name, part in zip(self._names, [parts] if self.is_tensor else parts, strict=True):
            getattr(self, name).data = part

    def forward(self) -> Any:
        first, *others = self
        x = first(*[getattr(self, name) for name in self._names])
        for module in others:
            x = module(x)
        return x


def _property(name: str) -> property:
    def get(module: nn.Module) -> Any:
        functions = module.parametrizations[name]
        if (cache := _cache.get()) is None:
            return functions()
        if functions not in cache:
            cache[functions] = functions()
        return cache[functions]

    return property(get, lambda module, value: module.parametrizations[name].right_inverse(value))


def _refuse_pickling(module: nn.Module) -> NoReturn:
    raise RuntimeError("parametrize: a parametrized module cannot be pickled; save its state_dict")


def _deep_copy(module: nn.Module, memo: dict[int, Any]) -> nn.Module:
    twin = memo[id(module)] = object.__new__(type(module))
    vars(twin).update(copy.deepcopy(nn.Module.__getstate__(module), memo))
    return twin


def _give_class(module: nn.Module, base: type, names: Sequence[str]) -> None:
    """Properties belong to a class, so the module gets a new one: its copies share the old."""
    members = {"__getstate__": _refuse_pickling, "__deepcopy__": _deep_copy}
    members = members | {name: _property(name) for name in names}  # type: ignore[assignment]
    module.__class__ = type(f"Parametrized{base.__name__}", (base,), members) if names else base


def _check_like(name: str, function: nn.Module, before: Tensor, after: Any) -> None:
    if not isinstance(after, Tensor) or (after.shape, after.dtype) != (before.shape, before.dtype):
        raise ValueError(
            f"register_parametrization: {type(function).__name__} changes the shape or dtype of "
            f"{name!r}, which is {before.dtype.name}{list(before.shape)}; unsafe=True allows it"
        )


@public
def register_parametrization(
    module: nn.Module, tensor_name: str, parametrization: nn.Module, *, unsafe: bool = False
) -> nn.Module:
    """Have `module.<tensor_name>` give `parametrization` of what it gave so far."""
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            before = getattr(module, tensor_name)
            _check_like(tensor_name, parametrization, before, parametrization(before))
        module.parametrizations[tensor_name].append(parametrization)
        return module
    if {**module._parameters, **module._buffers}.get(tensor_name) is None:
        raise ValueError(
            f"register_parametrization: {type(module).__name__} has no parameter or buffer "
            f"{tensor_name!r}"
        )
    before = (original := getattr(module, tensor_name)).detach()
    functions = ParametrizationList([parametrization], original, unsafe)
    try:
        if not unsafe:
            _check_like(tensor_name, parametrization, before, functions())
    except BaseException:
        original.data = before
        raise
    base = type_before_parametrizations(module)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = nn.ModuleDict()
    module.parametrizations[tensor_name] = functions
    _give_class(module, base, list(module.parametrizations))
    return module


@public
def remove_parametrizations(
    module: nn.Module, tensor_name: str, leave_parametrized: bool = True
) -> nn.Module:
    """Make the tensor a plain one again, with its present value or else with the original's."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"remove_parametrizations: {tensor_name!r} is not parametrized")
    functions, base = module.parametrizations[tensor_name], type_before_parametrizations(module)
    if functions.is_tensor:
        plain = functions.original
        if leave_parametrized:
            plain.data = functions().detach()
    elif leave_parametrized:
        value = functions()
        plain = nn.Parameter(value) if value.requires_grad else value
    else:
        raise ValueError(
            f"remove_parametrizations: {tensor_name!r} has several originals; pass "
            "leave_parametrized=True"
        )
    del module.parametrizations[tensor_name]
    _give_class(module, base, list(module.parametrizations))
    if not module.parametrizations:
        del module.parametrizations
    if isinstance(plain, nn.Parameter):
        module.register_parameter(tensor_name, plain)
    else:
        module.register_buffer(tensor_name, plain)
    return module


@public
def is_parametrized(module: nn.Module, tensor_name: str | None = None) -> bool:
    """Whether this tensor is parametrized, or with None any."""
    if not isinstance(known := getattr(module, "parametrizations", None), nn.ModuleDict):
        return False
    return len(known) > 0 if tensor_name is None else tensor_name in known


@public
def type_before_parametrizations(module: nn.Module) -> type:
    """The class that the module was made of."""
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


@public
@contextlib.contextmanager
def cached() -> Iterator[None]:
    """A `with` block in which each parametrized tensor is computed only once."""
    token = _cache.set({} if (outer := _cache.get()) is None else outer)
    try:
        yield
    finally:
        _cache.reset(token)
