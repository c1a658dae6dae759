"""Ops that something outside the process can observe."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from retape._core.op import Op
from retape._core.tensor import Tensor
from retape._core.writes import check_writable


class Effect(Op):
    """An op such as a collective, declared by its shape rule, with an output for each input.

    Graphs keep all of its calls in their order, and never merge or repeat one. Its planner may
    find an output at the address of that output's input.
    """

    _has_pure_rules = False

    def overwrite(self, tensors: Sequence[Tensor], **attributes: Any) -> None:
        """Replace each tensor's values by its output, unseen by autograd and its version checks."""
        self._check_inputs(tensors)
        targets = tuple(x.detach() for x in tensors)
        self._infer([x._spec for x in targets], attributes)
        for target in targets:
            check_writable(self.name, target, recorded=False)
        self._run(targets, attributes, targets)
