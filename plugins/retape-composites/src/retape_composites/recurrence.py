"""Many steps of a recurrent layer as one op, so that they cost one call and one weight gradient.

Everything has time as its first dimension, and the batch as its second. `states` has a dimension
before those, for the hidden state and an LSTM's cell, and begins with the given state.
Their definitions give both ops their higher derivatives.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import retape
from retape import Tensor
from retape.nn import functional as F
from retape.plugin import Buffer, Epilogue, Plan, Scalar, Spec, check_floating, op
from retape_composites import cells
from retape_matmul.contraction import Contraction
from retape_matmul.dispatch import contract


@op(outputs=("states", "fed_back"))
def recurrence(
    driven: Spec, first: Spec, weight: Spec, bias: Spec | None, *, mode: str
) -> tuple[Spec, Spec]:
    """The states, and the gates' terms `hidden @ weight.T + bias` that led to each."""
    check_floating(mode, driven, first, weight, bias)
    (parts, batch, width), gates = first.shape, cells.GATES[mode] * first.shape[2]
    found = [list(x.shape) for x in (driven, weight, bias) if x]
    if found != [[driven.shape[0], batch, gates], [gates, width], [gates]][: len(found)]:
        raise RuntimeError(
            f"{mode}: for a state of width {width}, every weight and bias needs {gates} rows, and "
            f"weight_hh {width} columns; got gates, weight_hh and bias_hh of shapes {found}"
        )
    return first.like((parts, driven.shape[0] + 1, batch, width)), driven.like()


@op(outputs=("of_driven", "of_fed_back", "of_first"))
def recurrence_backward(
    driven: Spec,
    fed_back: Spec,
    states: Spec,
    weight: Spec,
    grad_states: Spec,
    grad_fed_back: Spec,
    *,
    mode: str,
) -> tuple[Spec, ...]:
    return driven.like(), driven.like(), states.like((states.shape[0], *states.shape[2:]))


@recurrence.gradient("driven", "first", "weight", "bias", zeros=True)
def _(
    grad: Tensor,
    grad_fed_back: Tensor,
    driven: Tensor,
    weight: Tensor,
    states: Tensor,
    fed_back: Tensor,
    wanted: tuple[bool, ...],
    mode: str,
) -> tuple[Tensor | None, ...]:
    of_driven, of_fed_back, of_first = recurrence_backward(
        driven, fed_back, states, weight, grad, grad_fed_back, mode=mode
    )
    of_weight = of_fed_back.flatten(0, 1).T @ states[0, :-1].flatten(0, 1) if wanted[2] else None
    return of_driven, of_first, of_weight, of_fed_back


def gates_of(x: Tensor, mode: str) -> Sequence[Tensor]:
    return x.chunk(cells.GATES[mode], -1)


@recurrence.definition
def _(driven: Tensor, first: Tensor, weight: Tensor, bias: Tensor | None, *, mode: str) -> Any:
    states, fed_back = [first], []
    for step in driven:
        state = states[-1].unbind()
        fed_back.append(F.linear(state[0], weight, bias))
        terms = gates_of(step, mode), gates_of(fed_back[-1], mode)
        states.append(retape.stack(cells.advance(mode, *terms, state)))
    return retape.stack(states, 1), retape.stack(fed_back)


@recurrence_backward.definition
def _(
    driven: Tensor,
    fed_back: Tensor,
    states: Tensor,
    weight: Tensor,
    grad_states: Tensor,
    grad_fed_back: Tensor,
    *,
    mode: str,
) -> Any:
    *arriving, last = (x.unbind() for x in grad_states.unbind(1))
    carried, of_driven, of_fed_back = list(last), list[Tensor](), list[Tensor]()
    for *terms, state, grads, extra in reversed(
        [*zip(driven, fed_back, states.unbind(1), arriving, grad_fed_back)]
    ):
        gates = gates_of(terms[0], mode), gates_of(terms[1], mode)
        outer, inner, direct = cells.pull_back(mode, *gates, state.unbind(), carried)
        of_driven.insert(0, retape.cat(outer, -1))
        of_fed_back.insert(0, retape.cat(inner, -1) + extra)
        carried = [*map(operator.add, grads, direct)]
        carried[0] = carried[0] + of_fed_back[0] @ weight
    return retape.stack(of_driven), retape.stack(of_fed_back), retape.stack(carried)


def _at(x: Buffer, *indices: int) -> Buffer:
    offset, rank = sum(map(operator.mul, indices, x.strides)), len(indices)
    return x.strided(x.shape[rank:], x.strides[rank:], offset)


def _parts(x: Buffer, *indices: int) -> list[Buffer]:
    return [_at(x, part, *indices) for part in range(x.shape[0])]


def _gates(x: Buffer, step: int, mode: str) -> list[Buffer]:
    width = x.shape[2] // cells.GATES[mode]
    return [_at(x, step).narrow(1, start, width) for start in range(0, x.shape[2], width)]


def _grouped(function: Any, groups: Sequence[Sequence[Buffer]]) -> tuple[Any, list[Buffer]]:
    """A scalar function and its inputs, for one that takes a sequence for each group."""

    def flat(*values: Scalar) -> tuple[Scalar, ...]:
        remaining = iter(values)
        return tuple(function(*([next(remaining) for _ in group] for group in groups)))

    return flat, [x for group in groups for x in group]


@recurrence.planner()
def _(plan: Plan, *buffers: Any, mode: str) -> None:
    driven, first, weight, bias, states, fed_back = buffers
    plan.copy(first, states.strided(first.shape, (states.strides[0], *states.strides[2:])))
    columns = weight.permute((1, 0))
    columns = plan.dense(columns) if driven.shape[0] > 2 else columns  # once, not at each step
    for step in range(driven.shape[0]):
        terms = Epilogue.storing(_at(fed_back, step))
        terms = terms if bias is None else terms.after(operator.add, bias)
        contract(plan, Contraction(_at(states, 0, step), columns, terms, 0, 1))
        groups = _gates(driven, step, mode), _gates(fed_back, step, mode), _parts(states, step)
        advance = _grouped(functools.partial(cells.advance, mode), groups)
        plan.map(*advance, _parts(states, step + 1))


@recurrence_backward.planner()
def _(plan: Plan, *buffers: Buffer, mode: str) -> None:
    driven, fed_back, states, weight, grad_states, grad_fed_back, *outputs = buffers
    of_driven, of_fed_back, of_first = outputs

    def pull_back(*groups: Sequence[Scalar]) -> list[Scalar]:
        *given, grads, extra = groups
        outer, inner, direct = cells.pull_back(mode, *given)
        return [*outer, *map(operator.add, inner, extra), *map(operator.add, grads, direct)]

    carried = _parts(grad_states, driven.shape[0])
    drafts = [_parts(plan.scratch(of_first.shape, of_first.dtype)) for _ in range(3)]
    for step in reversed(range(driven.shape[0])):
        earlier = drafts[step % 2] if step else _parts(of_first)
        terms = _gates(driven, step, mode), _gates(fed_back, step, mode), _parts(states, step)
        groups = *terms, carried, _parts(grad_states, step), _gates(grad_fed_back, step, mode)
        gates = *_gates(of_driven, step, mode), *_gates(of_fed_back, step, mode)
        plan.map(*_grouped(pull_back, groups), [*gates, drafts[2][0], *earlier[1:]])
        hidden = Epilogue.storing(earlier[0]).after(operator.add, drafts[2][0])
        contract(plan, Contraction(_at(of_fed_back, step), weight, hidden, 0, 1))
        carried = earlier
