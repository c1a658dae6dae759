"""The base class of optimizers."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

from retape._core.observed import Observed, observer_of, report_use
from retape._core.state import state
from retape._core.tensor import Tensor

Params = Iterable[Tensor] | Iterable[dict[str, Any]] | Iterable[tuple[str, Tensor]]


class Group(Observed, dict[str, Any]):
    """A parameter group. A trace depends on just the options that it reads or sets."""

    _watches_itself = True

    def __getitem__(self, key: str) -> Any:
        self._report(key)
        return super().__getitem__(key)

    def __setitem__(self, key: str, value: Any) -> None:
        self._report(key)
        super().__setitem__(key, value)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def _report(self, key: str) -> None:
        if (observer := observer_of(self)) and key in self:
            observer.watch_item(self, key, f"the optimizer's {key!r}")


class Optimizer(Observed):
    """Holds `param_groups` and each parameter's `state`. Subclasses define `step`."""

    _unwatched: ClassVar[tuple[str, ...]] = ()  # a trace depends on every other attribute

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        name = type(self).__name__
        if isinstance(params, Tensor):
            raise TypeError(f"{name}: params must be an iterable of tensors; pass [tensor]")
        self.defaults = defaults
        self.state: dict[Tensor, Any] = defaultdict(dict)
        self._groups: list[Any] = []
        given: list[Any] = list(params)
        if not given:
            raise ValueError(f"{name}: the optimizer got an empty parameter list")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        if state.observer is not None:
            report_use(self)
            state.observer.watch(type(self).step, "step")  # which nn.Graph calls unseen
        return self._groups

    @param_groups.setter
    def param_groups(self, groups: list[dict[str, Any]]) -> None:
        self._groups = groups

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add `param_group["params"]`, with options that override the defaults."""
        name = type(self).__name__
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise TypeError(f"{name}: a group must be a dict with 'params', got {param_group!r}")
        if isinstance(given := param_group["params"], set):
            raise TypeError(f"{name}: a set's order changes between runs; pass a list of tensors")
        listed = [given] if isinstance(given, Tensor) else list(given)
        named = all(isinstance(x, tuple) and len(x) == 2 for x in listed)
        group = Group(param_group, params=[x[1] for x in listed] if named else listed)
        if named and listed:
            group["param_names"] = [x[0] for x in listed]
        known = {id(x) for other in self._groups for x in other["params"]}
        for x in group["params"]:
            if not isinstance(x, Tensor):
                raise TypeError(f"{name}: can only optimize tensors, got {type(x).__name__}")
            if not x.is_leaf:
                raise ValueError(f"{name}: can't optimize a non-leaf tensor; detach() it first")
            if id(x) in known:
                raise ValueError(f"{name}: a parameter is in more than one group; list it once")
        for option, default in self.defaults.items():
            group.setdefault(option, default)
        self._groups.append(group)

    def step(self, closure: Any = None) -> Any:
        """Update the parameters. `closure`, if given, computes the loss and its gradients."""
        raise NotImplementedError(f"{type(self).__name__} has no step method; define one")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop every parameter's gradient, or fill it with zeros."""
        for group in self.param_groups:
            for parameter in group["params"]:
                grad = None if set_to_none else parameter.grad
                parameter.grad = grad if grad is None else grad.detach().zero_()

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups, with each parameter replaced by its number."""
        numbers = {parameter: number for number, parameter in enumerate(self._parameters())}
        return {
            "state": {numbers.get(key, key): value for key, value in self.state.items()},
            "param_groups": [
                {**group, "params": [numbers[parameter] for parameter in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take a copy of what `state_dict` gave, moved to the parameters' devices and dtypes."""
        saved = state_dict["param_groups"]
        found, wanted = ([len(group["params"]) for group in x] for x in (saved, self.param_groups))
        if found != wanted:
            raise ValueError(
                f"load_state_dict: the saved groups have {found} parameters, but this optimizer's "
                f"have {wanted}; build it with the same groups"
            )
        owners = dict(zip((n for group in saved for n in group["params"]), self._parameters()))
        loaded = {
            owners.get(key, key): _moved(value, owners.get(key))
            for key, value in state_dict["state"].items()
        }
        self.state.clear()
        self.state.update(loaded)
        for group, options in zip(self.param_groups, saved):
            group.update(copy.deepcopy({k: v for k, v in options.items() if k != "params"}))

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {number}")
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([*lines, ")"])


def _moved(value: Any, like: Tensor | None, key: object = None) -> Any:
    if isinstance(value, dict):
        return {name: _moved(item, like, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_moved(item, like) for item in value)
    if not isinstance(value, Tensor) or like is None:
        return copy.deepcopy(value)
    kind = like.dtype if value.is_floating_point() and key != "step" else value.dtype
    return value.detach().to(like.device, kind, copy=True)


def check_optimizer(name: str, optimizer: object) -> None:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"{name}: {type(optimizer).__name__} is not an Optimizer")


def check_options(name: str, test: Callable[[Any], bool], wanted: str, **options: Any) -> None:
    for option, value in options.items():
        if not test(value):
            raise ValueError(f"{name}: invalid {option} value {value}; it must be {wanted}")


def check_not_negative(name: str, **options: Any) -> None:
    check_options(name, lambda value: value >= 0, "at least 0", **options)
