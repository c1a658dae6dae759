"""One step of each recurrent cell, and its gradient. They serve both scalars and tensors.

Each gate has a `driven` term, from the input, and one that is `fed_back` from the hidden state.
A state is the hidden state, and for an LSTM also its cell.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import retape
from retape.plugin import Scalar
from retape.plugin import scalar as s

GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}
_Values = Sequence[Any]


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + s.exp(-x)) if isinstance(x, Scalar) else x.sigmoid()


def _tanh(x: Any) -> Any:
    return s.tanh(x) if isinstance(x, Scalar) else x.tanh()


def _where(condition: Any, x: Any, y: Any) -> Any:
    return (s.where if isinstance(condition, Scalar) else retape.where)(condition, x, y)


def _lstm_gates(driven: _Values, fed_back: _Values) -> _Values:
    admit, keep, new, emit = (x + y for x, y in zip(driven, fed_back))
    return _sigmoid(admit), _sigmoid(keep), _tanh(new), _sigmoid(emit)


def _gru_gates(driven: _Values, fed_back: _Values) -> _Values:
    reset, update = (_sigmoid(x + y) for x, y in zip(driven[:2], fed_back))
    return reset, update, _tanh(driven[2] + reset * fed_back[2])


def advance(mode: str, driven: _Values, fed_back: _Values, state: _Values) -> _Values:
    """The next state."""
    if mode == "LSTM":
        admit, keep, new, emit = _lstm_gates(driven, fed_back)
        cell = keep * state[1] + admit * new
        return emit * _tanh(cell), cell
    if mode == "GRU":
        _, update, new = _gru_gates(driven, fed_back)
        return (new + update * (state[0] - new),)
    total = driven[0] + fed_back[0]
    return (_tanh(total) if mode == "RNN_TANH" else _where(total <= 0, 0, total),)


def pull_back(
    mode: str, driven: _Values, fed_back: _Values, state: _Values, grads: _Values
) -> tuple[_Values, _Values, _Values]:
    """From the next state's gradients to those of `advance`'s arguments, or 0 for none."""
    if mode == "LSTM":
        admit, keep, new, emit = _lstm_gates(driven, fed_back)
        squashed = _tanh(keep * state[1] + admit * new)
        cell = grads[1] + grads[0] * emit * (1 - squashed * squashed)
        gates = (
            cell * new * (admit * (1 - admit)),
            cell * state[1] * (keep * (1 - keep)),
            cell * admit * (1 - new * new),
            grads[0] * squashed * (emit * (1 - emit)),
        )
        return gates, gates, (0, cell * keep)
    if mode == "GRU":
        reset, update, new = _gru_gates(driven, fed_back)
        of_new = grads[0] * (1 - update) * (1 - new * new)
        of_reset = of_new * fed_back[2] * (reset * (1 - reset))
        shared = of_reset, grads[0] * (state[0] - new) * (update * (1 - update))
        return (*shared, of_new), (*shared, of_new * reset), (grads[0] * update,)
    (hidden,) = advance(mode, driven, fed_back, state)
    is_tanh = mode == "RNN_TANH"
    total = grads[0] * (1 - hidden * hidden) if is_tanh else _where(hidden <= 0, 0, grads[0])
    return (total,), (total,), (0,)
