"""The base class of optimizers."""

from __future__ import annotations

import copy
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

from retape._core.hooks import RemovableHandle, add_hook, changed_arguments
from retape._core.origins import warn
from retape._core.state import state
from retape._core.tensor import Tensor

Params = Iterable[Tensor] | Iterable[dict[str, Any]] | Iterable[tuple[str, Tensor]]
_Hook = Callable[..., Any]


class Optimizer:
    """The parameters in `param_groups`, and each one's `state`. Subclasses define `step`."""

    param_groups: list[dict[str, Any]]  # dicts of "params" and options, to be edited at any time
    _hooked_step: ClassVar[Any] = None  # the class's own `step`, as opposed to those of its bases

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        step: Any = cls.step
        if not any(step is getattr(base, "_hooked_step", None) for base in cls.__mro__):
            cls.step = step = _with_hooks(step)  # type: ignore[method-assign]
        cls._hooked_step = step

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        name = type(self).__name__
        if isinstance(params, Tensor):
            raise TypeError(f"{name}: params must be an iterable of tensors; pass [tensor]")
        self.defaults = defaults
        self.state: dict[Tensor, Any] = defaultdict(dict)
        self.param_groups = []
        given: list[Any] = list(params)
        if not given:
            raise ValueError(f"{name}: the optimizer got an empty parameter list")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    # Groups

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add this very dict of "params" and options, and fill in the defaults that it lacks."""
        name = type(self).__name__
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise TypeError(f"{name}: a group must be a dict with 'params', got {param_group!r}")
        param_group.update(_listed(name, param_group["params"]))
        _check_group(self, param_group)
        for option, default in self.defaults.items():
            param_group.setdefault(option, default)
        self.param_groups.append(param_group)

    # Stepping

    def step(self, closure: Any = None) -> Any:
        """Update the parameters. `closure`, if given, computes the loss and its gradients."""
        raise NotImplementedError(f"{type(self).__name__} has no step method; define one")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop every parameter's gradient, or fill it with zeros."""
        for group in self.param_groups:
            for parameter in group["params"]:
                grad = None if set_to_none else parameter.grad
                parameter.grad = grad if grad is None else grad.detach().zero_()

    def register_step_pre_hook(self, hook: _Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` before `step`; it may return other arguments.

        `args` starts with the optimizer.
        """
        return _add_hook(self, "step_pre", hook)

    def register_step_post_hook(self, hook: _Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` after `step`."""
        return _add_hook(self, "step_post", hook)

    # Saving and loading

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups, with each parameter replaced by its number."""
        for hook in _hooks(self, "state_dict_pre"):
            hook(self)
        numbers: dict[Any, int] = {}
        for number, parameter in enumerate(_parameters_of(self.param_groups)):
            numbers.setdefault(parameter, number)
        saved = {
            "state": {numbers.get(key, key): value for key, value in self.state.items()},
            "param_groups": [
                {**group, "params": [numbers[parameter] for parameter in group["params"]]}
                for group in self.param_groups
            ],
        }
        return _through_hooks(self, "state_dict_post", saved)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Replace the state and the groups by copies of what `state_dict` gave.

        The copies are on the parameters' devices and in their dtypes, and go to `__setstate__`.
        """
        state_dict = _through_hooks(self, "load_state_dict_pre", dict(state_dict))
        saved, groups = copy.deepcopy(state_dict["param_groups"]), self.param_groups
        found, wanted = ([len(group["params"]) for group in x] for x in (saved, groups))
        if found != wanted:
            raise ValueError(
                f"load_state_dict: the saved groups have {found} parameters, but this optimizer's "
                f"have {wanted}; build it with the same groups"
            )
        owners = dict(zip(_parameters_of(saved), _parameters_of(groups)))
        loaded = {
            owners.get(key, key): _moved(value, owners.get(key))
            for key, value in state_dict["state"].items()
        }
        for new, old in zip(saved, groups):
            new["params"] = old["params"]
            if "param_names" in old:
                new.setdefault("param_names", old["param_names"])
        self.__setstate__({"state": defaultdict(dict, loaded), "param_groups": saved})
        for hook in _hooks(self, "load_state_dict_post"):
            hook(self)

    def __getstate__(self) -> dict[str, Any]:
        """What a copy or a pickle keeps. A subclass with attributes of its own adds them."""
        return {"defaults": self.defaults, "state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_groups" in state:  # as release 0.1 pickled them
            self.param_groups = vars(self).pop("_groups")

    def register_state_dict_pre_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` before `state_dict`."""
        return _add_hook(self, "state_dict_pre", hook, prepend)

    def register_state_dict_post_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` after `state_dict`; it may return another."""
        return _add_hook(self, "state_dict_post", hook, prepend)

    def register_load_state_dict_pre_hook(
        self, hook: _Hook, prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` before loading; it may return another to load."""
        return _add_hook(self, "load_state_dict_pre", hook, prepend)

    def register_load_state_dict_post_hook(
        self, hook: _Hook, prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(optimizer)` after loading."""
        return _add_hook(self, "load_state_dict_post", hook, prepend)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {number}")
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([*lines, ")"])


def _parameters_of(groups: Iterable[dict[str, Any]]) -> list[Any]:
    return [parameter for group in groups for parameter in group["params"]]


def _listed(name: str, params: Any) -> dict[str, list[Any]]:
    """A group's "params" as a list, and its "param_names" if they came as pairs."""
    if isinstance(params, set):
        raise TypeError(f"{name}: a set's order changes between runs; pass a list of tensors")
    listed = [params] if isinstance(params, Tensor) else list(params)
    pairs = [x for x in listed if isinstance(x, tuple) and len(x) == 2]
    if not pairs:
        return {"params": listed}
    if len(pairs) < len(listed):
        raise ValueError(f"{name}: only some parameters have names; name all of them, or none")
    return {"params": [x for _, x in pairs], "param_names": [key for key, _ in pairs]}


def _check_group(optimizer: Optimizer, group: dict[str, Any]) -> None:
    name, others = type(optimizer).__name__, optimizer.param_groups
    known = set(map(id, _parameters_of(others)))
    for x in group["params"]:
        if not isinstance(x, Tensor):
            raise TypeError(f"{name}: can only optimize tensors, got {type(x).__name__}")
        if not (x.is_leaf or x.retains_grad or optimizer.defaults.get("differentiable")):
            raise ValueError(f"{name}: can't optimize a non-leaf tensor; detach() it first")
        if id(x) in known:
            raise ValueError(f"{name}: a parameter is in more than one group; list it once")
    if any(("param_names" in other) != ("param_names" in group) for other in others):
        raise ValueError(f"{name}: only some groups have names; name all parameters, or none")
    if len(set(group["params"])) < len(group["params"]):
        warn(f"{name}: a group has duplicate parameters, which each step updates twice")


def _moved(value: Any, like: Tensor | None, key: object = None) -> Any:
    if isinstance(value, dict):
        return {name: _moved(item, like, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_moved(item, like) for item in value)
    if not isinstance(value, Tensor) or like is None:
        return copy.deepcopy(value)
    follows = like.is_floating_point() and value.is_floating_point() and key != "step"
    kind = like.dtype if follows else value.dtype
    return value.detach().to(like.device, kind, copy=True)


def _add_hook(
    optimizer: Optimizer, event: str, hook: _Hook, prepend: bool = False
) -> RemovableHandle:
    """A table is made on first use: a subclass that wraps an optimizer may skip `__init__`."""
    return add_hook(vars(optimizer).setdefault(f"_optimizer_{event}_hooks", {}), hook, prepend)


def _hooks(optimizer: Optimizer, event: str) -> list[_Hook]:
    return list(vars(optimizer).get(f"_optimizer_{event}_hooks", {}).values())


def _through_hooks(optimizer: Optimizer, event: str, state_dict: dict[str, Any]) -> dict[str, Any]:
    for hook in _hooks(optimizer, event):
        if (changed := hook(optimizer, state_dict)) is not None:
            state_dict = changed
    return state_dict


def _with_hooks(step: Callable[..., Any]) -> Any:
    """`step` between the step hooks. They run once, even if it calls `super().step`."""

    @functools.wraps(step)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        optimizer = args[0]
        if type(optimizer)._hooked_step is not hooked:
            return step(*args, **kwargs)
        for hook in _hooks(optimizer, "step_pre"):
            if (changed := hook(optimizer, args, kwargs)) is not None:
                args, kwargs = changed_arguments("step", changed)
        result = step(*args, **kwargs)
        state.tracer.end_step()
        for hook in _hooks(optimizer, "step_post"):
            hook(optimizer, args, kwargs)
        return result

    return hooked


def check_optimizer(name: str, optimizer: object) -> None:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"{name}: {type(optimizer).__name__} is not an Optimizer")


def check_options(name: str, test: Callable[[Any], bool], wanted: str, **options: Any) -> None:
    for option, value in options.items():
        if not test(value):
            raise ValueError(f"{name}: invalid {option} value {value}; it must be {wanted}")


def check_not_negative(name: str, **options: Any) -> None:
    check_options(name, lambda value: value >= 0, "at least 0", **options)


def check_betas(name: str, betas: tuple[float, float]) -> None:
    wanted = "two numbers, each at least 0 and below 1"
    check_options(name, lambda x: len(x) == 2 and all(0 <= y < 1 for y in x), wanted, betas=betas)
