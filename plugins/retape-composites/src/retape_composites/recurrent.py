"""Recurrent layers and their cells, which can be differentiated to any order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import retape
from retape import Tensor
from retape.nn import Module, Parameter, init
from retape.nn import functional as F
from retape.plugin import check_tensors, export, integer, number
from retape_composites.cells import GATES, advance
from retape_composites.packing import PackedSequence, unsorted_indices
from retape_composites.recurrence import gates_of, recurrence

_MOST_LAYERS = 10_000
_MOST_STEPS = 64  # in one op, which needs a plan for each length, and a launch for each step
_State = Sequence[Tensor]  # the hidden state, and an LSTM's cell


def _advance(mode: str, driven: Tensor, fed_back: Tensor, state: _State) -> _State:
    return advance(mode, gates_of(driven, mode), gates_of(fed_back, mode), state)


def _in_stretches(
    mode: str, driven: Tensor, state: _State, weight: Tensor, bias: Tensor | None
) -> tuple[Tensor, _State]:
    last, outputs = retape.stack(state), []
    if retape.is_autocast_enabled(driven.device.type):
        last, weight = last.to(driven.dtype), weight.to(driven.dtype)
        bias = None if bias is None else bias.to(driven.dtype)
    for stretch in driven.split(_MOST_STEPS):
        states, _ = recurrence(stretch, last, weight, bias, mode=mode)
        outputs.append(states[0, 1:])
        last = states[:, -1]
    return retape.cat(outputs), last.unbind()


def _reordered(state: _State, order: Tensor | None) -> _State:
    return state if order is None else [part.index_select(1, order) for part in state]


def _mode(name: str, nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"{name}: unknown nonlinearity {nonlinearity!r}; use 'tanh' or 'relu'")
    return f"RNN_{nonlinearity.upper()}"


@export("nn")
class RNNBase(Module):
    """What `RNN`, `GRU` and `LSTM` share."""

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        if mode not in GATES:
            raise ValueError(f"{name}: unknown mode {mode!r}; use one of {', '.join(GATES)}")
        input_size, hidden_size, num_layers, proj_size = (
            integer(name, size) for size in (input_size, hidden_size, num_layers, proj_size)
        )
        dropout, bidirectional = number(name, dropout), bool(bidirectional)
        if min(hidden_size, num_layers) < 1 or not 0 <= dropout <= 1:
            raise ValueError(
                f"{name}: got hidden_size={hidden_size}, num_layers={num_layers} and "
                f"dropout={dropout}; the first two must be positive, and the last from 0 to 1"
            )
        if num_layers > _MOST_LAYERS:
            raise ValueError(f"{name}: got num_layers={num_layers}; use at most {_MOST_LAYERS}")
        if not 0 <= proj_size < (hidden_size if mode == "LSTM" else 1):
            raise ValueError(
                f"{name}: got proj_size={proj_size}; use 0, or in an LSTM less than hidden_size"
            )
        self.mode, self.input_size, self.hidden_size = mode, input_size, hidden_size
        self.num_layers, self.bias, self.batch_first = num_layers, bias, batch_first
        self.dropout, self.bidirectional, self.proj_size = float(dropout), bidirectional, proj_size
        self._flat_weights_names: list[str] = []
        for layer in range(num_layers):
            for suffix in self._suffixes(layer):
                for key, shape in self._shapes(layer).items():
                    weight = Parameter(retape.empty(shape, device=device, dtype=dtype))
                    setattr(self, key + suffix, weight)
                    self._flat_weights_names.append(key + suffix)
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def _shapes(self, layer: int) -> dict[str, tuple[int, ...]]:
        gates, emitted = GATES[self.mode] * self.hidden_size, self.proj_size or self.hidden_size
        taken = emitted * (1 + self.bidirectional) if layer else self.input_size
        shapes: dict[str, tuple[int, ...]]
        shapes = {"weight_ih": (gates, taken), "weight_hh": (gates, emitted)}
        if self.bias:
            shapes |= {"bias_ih": (gates,), "bias_hh": (gates,)}
        return shapes | {"weight_hr": (emitted, self.hidden_size)} if self.proj_size else shapes

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        for weight in self.parameters():
            init.uniform_(weight, -bound, bound)

    def flatten_parameters(self) -> None:
        """Nothing, as no kernel needs the weights in one block."""

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        """The last layer's output at each step, and each layer's last state."""
        if isinstance(input, PackedSequence):
            counts, back = input.batch_sizes.tolist(), unsorted_indices(input)
            states = self._first_states(input.data[None, : counts[0]], hx)
            x, last = self._layers(input.data, _reordered(states, input.sorted_indices), counts)
            output, last = input._replace(data=x), _reordered(last, back)
        elif input.ndim in (2, 3):
            swaps = self.batch_first and input.ndim == 3
            x = input.transpose(0, 1) if swaps else input
            x, last = self._layers(x, self._first_states(x, hx), None)
            output = x.transpose(0, 1) if swaps else x  # type: ignore[assignment]
        else:
            raise ValueError(
                f"{type(self).__name__}: expected a 2-d or 3-d input, got shape {list(input.shape)}"
            )
        return output, tuple(last) if self.mode == "LSTM" else last[0]

    def _layers(self, x: Tensor, states: _State, counts: list[int] | None) -> tuple[Tensor, _State]:
        """If `x` is packed, `counts` has the rows of each step."""
        starts, ends = iter(zip(*[part.unbind() for part in states])), []
        for layer in range(self.num_layers):
            x = F.dropout(x, self.dropout, self.training) if layer else x
            runs = [self._run(x, next(starts), suffix, counts) for suffix in self._suffixes(layer)]
            x = retape.cat([outputs for outputs, _ in runs], -1) if runs[1:] else runs[0][0]
            ends += [state for _, state in runs]
        return x, [retape.stack(parts) for parts in zip(*ends)]

    def _first_states(self, x: Tensor, given: Any) -> _State:
        count, is_lstm = self.num_layers * (1 + self.bidirectional), self.mode == "LSTM"
        widths = [self.proj_size or self.hidden_size, self.hidden_size][: 1 + is_lstm]
        shapes = [[count, *x.shape[1:-1], width] for width in widths]
        states = [*map(x.new_zeros, shapes)] if given is None else given if is_lstm else [given]
        if not isinstance(states, list | tuple):
            raise TypeError(f"LSTM: the state is a {type(given).__name__}; pass a pair (h, c)")
        check_tensors(type(self).__name__, *states)
        found = [list(state.shape) for state in states]
        if found != shapes or x.shape[-1] != self.input_size or not len(x):
            raise RuntimeError(
                f"{type(self).__name__}: expected steps of {self.input_size} features and states "
                f"of shapes {shapes}, got {len(x)} steps of {x.shape[-1]} and {found}"
            )
        return states

    def _run(
        self, x: Tensor, state: _State, suffix: str, counts: list[int] | None
    ) -> tuple[Tensor, _State]:
        """One layer in one direction."""

        def linear(x: Tensor, kind: str) -> Tensor:
            bias = getattr(self, f"bias_{kind}{suffix}", None)
            return F.linear(x, getattr(self, f"weight_{kind}{suffix}"), bias)

        if counts is None and not self.proj_size and not x.is_complex():
            return self._run_at_once(linear(x, "ih"), state, suffix)
        direction, outputs = -1 if suffix.endswith("reverse") else 1, []
        steps = linear(x, "ih").unbind() if counts is None else linear(x, "ih").split(counts)
        for driven in steps[::direction]:
            idle = counts is not None and len(driven) < counts[0]  # other sequences keep theirs
            own = [part[: len(driven)] for part in state] if idle else state
            new = _advance(self.mode, driven, linear(own[0], "hh"), own)
            new = [linear(new[0], "hr"), new[1]] if self.proj_size else new
            state = [retape.cat([x, y[len(x) :]]) for x, y in zip(new, state)] if idle else new
            outputs.append(new[0])
        return (retape.stack if counts is None else retape.cat)(outputs[::direction]), state

    def _run_at_once(self, driven: Tensor, state: _State, suffix: str) -> tuple[Tensor, _State]:
        weights = getattr(self, f"weight_hh{suffix}"), getattr(self, f"bias_hh{suffix}", None)
        if driven.ndim == 2:
            x, state = self._run_at_once(driven[:, None], [part[None] for part in state], suffix)
            return x[:, 0], [part[0] for part in state]
        if not suffix.endswith("reverse"):
            return _in_stretches(self.mode, driven, state, *weights)
        x, state = _in_stretches(self.mode, driven.flip(0), state, *weights)
        return x.flip(0), state

    def extra_repr(self) -> str:
        usual = {"proj_size": 0, "num_layers": 1, "bias": True, "batch_first": False}
        usual |= {"dropout": 0, "bidirectional": False}
        changed = [f"{key}={x}" for key in usual if (x := getattr(self, key)) != usual[key]]
        return ", ".join([str(self.input_size), str(self.hidden_size), *changed])


@export("nn")
class RNN(RNNBase):
    """Elman's network, whose `nonlinearity` is "tanh" or "relu"."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        mode = _mode("RNN", nonlinearity)
        super().__init__(mode, input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


@export("nn")
class GRU(RNNBase):
    """Gated recurrent units. The arguments are those of `RNNBase` after `mode`."""

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", input_size, hidden_size, *args, **kwargs)


@export("nn")
class LSTM(RNNBase):
    """Long short-term memory, whose state is a pair. It takes `RNNBase`'s other arguments."""

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", input_size, hidden_size, *args, **kwargs)


class _Cell(Module):
    """One step of one layer."""

    _mode: str

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        input_size, hidden_size = (
            integer(type(self).__name__, n) for n in (input_size, hidden_size)
        )
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        shapes = {
            "weight_ih": [input_size],
            "weight_hh": [hidden_size],
            "bias_ih": [],
            "bias_hh": [],
        }
        gates = GATES[self._mode] * hidden_size
        for name, rest in shapes.items():
            blank = retape.empty([gates, *rest], device=device, dtype=dtype)
            self.register_parameter(name, Parameter(blank) if rest or bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size or 1)
        for weight in self.parameters():
            init.uniform_(weight, -bound, bound)

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        """The next state."""
        name, is_lstm = type(self).__name__, self._mode == "LSTM"
        shapes = [[*input.shape[:-1], self.hidden_size]] * (1 + is_lstm)
        state = [*map(input.new_zeros, shapes)] if hx is None else hx if is_lstm else [hx]
        if not isinstance(state, list | tuple):
            raise TypeError(f"LSTMCell: the state is a {type(hx).__name__}; pass a pair (h, c)")
        check_tensors(name, *state)
        if input.ndim not in (1, 2):
            raise ValueError(f"{name}: expected a 1-d or 2-d input, got shape {list(input.shape)}")
        if (found := [list(x.shape) for x in state]) != shapes:
            raise RuntimeError(f"{name}: expected states of shapes {shapes}, got {found}")
        driven = F.linear(input, self.weight_ih, self.bias_ih)
        new = _advance(self._mode, driven, F.linear(state[0], self.weight_hh, self.bias_hh), state)
        return tuple(new) if is_lstm else new[0]

    def extra_repr(self) -> str:
        changed = ", bias=False" * (not self.bias) + ", nonlinearity=relu" * (
            self._mode == "RNN_RELU"
        )
        return f"{self.input_size}, {self.hidden_size}{changed}"


@export("nn")
class RNNCell(_Cell):
    """One step of `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.nonlinearity = nonlinearity
        super().__init__(input_size, hidden_size, bias, device, dtype)

    @property
    def _mode(self) -> str:  # type: ignore[override]
        return _mode("RNNCell", self.nonlinearity)


@export("nn")
class GRUCell(_Cell):
    """One step of `GRU`."""

    _mode = "GRU"


@export("nn")
class LSTMCell(_Cell):
    """One step of `LSTM`, whose state is a pair."""

    _mode = "LSTM"
