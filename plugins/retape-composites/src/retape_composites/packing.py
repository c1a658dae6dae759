"""Batches of sequences of different lengths: padded, or packed step by step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import retape
from retape import Tensor
from retape.plugin import check_tensors, export, namespace

namespace("nn.utils.rnn", "Batches of sequences of different lengths.")
public = export("nn.utils.rnn")


@public
class PackedSequence(NamedTuple):
    """Each step of the sequences that still last, the longest first, and how many those are."""

    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        """As `Tensor.to`. `batch_sizes` stays on the CPU."""
        data = self.data.to(*args, **kwargs)
        orders = (x if x is None else x.to(data.device) for x in self[2:])
        return PackedSequence(data, self.batch_sizes, *orders)

    def cpu(self) -> PackedSequence:
        return self.to("cpu")

    def cuda(self, device: Any = "cuda") -> PackedSequence:
        return self.to(device)

    def float(self) -> PackedSequence:
        return self.to(retape.float32)

    def double(self) -> PackedSequence:
        return self.to(retape.float64)

    @property
    def is_cuda(self) -> bool:
        return self.data.is_cuda


def _indices(values: Any, like: Tensor) -> Tensor:
    return retape.tensor(values, dtype=retape.int64, device=like.device)


@public
def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Leave out the padding. With `enforce_sorted`, the lengths must not increase."""
    name = "pack_padded_sequence"
    check_tensors(name, input)
    x = input.transpose(0, 1) if batch_first else input
    sizes = np.array(
        [int(n) for n in (lengths.tolist() if isinstance(lengths, Tensor) else lengths)]
    )
    if (
        x.shape[1:2] != sizes.shape
        or not sizes.size
        or not 0 < sizes.min() <= sizes.max() <= len(x)
    ):
        raise RuntimeError(
            f"{name}: got lengths {sizes.tolist()} for shape {list(input.shape)}; give each "
            f"sequence a length from 1 to {len(x)}"
        )
    if enforce_sorted and (np.diff(sizes) > 0).any():
        raise RuntimeError(
            f"{name}: lengths {sizes.tolist()} are not in decreasing order; pass "
            "enforce_sorted=False"
        )
    order = np.argsort(-sizes, kind="stable")
    lasting = np.arange(sizes.max())[:, None] < sizes[order]
    steps, ranks = lasting.nonzero()
    data = x[_indices(steps, x), _indices(order[ranks], x)]
    orders = () if enforce_sorted else (_indices(order, x), _indices(order.argsort(), x))
    return PackedSequence(data, retape.tensor(lasting.sum(1), device="cpu"), *orders)


def unsorted_indices(sequence: PackedSequence) -> Tensor | None:
    """A sequence that a program has made itself may have only `sorted_indices`."""
    _, _, forth, back = sequence
    return forth.argsort() if back is None and forth is not None else back


@public
def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The padded sequences in their first order, and their lengths."""
    data, counts = sequence.data, np.array(sequence.batch_sizes.tolist())
    if (length := len(counts) if total_length is None else total_length) < len(counts):
        raise ValueError(
            f"pad_packed_sequence: total_length={total_length} must be at least {len(counts)}"
        )
    lasting = np.arange(counts[0]) < counts[:, None]
    padded = data.new_full((length, int(counts[0]), *data.shape[1:]), padding_value)
    padded = padded.index_put(tuple(_indices(x, data) for x in lasting.nonzero()), data)
    lengths = retape.tensor(lasting.sum(0), device="cpu")
    if (back := unsorted_indices(sequence)) is not None:
        padded, lengths = padded.index_select(1, back), lengths[back.cpu()]
    return padded.transpose(0, 1) if batch_first else padded, lengths


@public
def pad_sequence(
    sequences: Tensor | Sequence[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """The sequences side by side, each padded to the length of the longest."""
    check_tensors("pad_sequence", *(listed := list(sequences)))
    if not listed or padding_side not in ("left", "right"):
        raise RuntimeError(
            f"pad_sequence: got {len(listed)} sequences and padding_side={padding_side!r}; pass "
            "at least one, and 'left' or 'right'"
        )
    longest, direction = max(map(len, listed)), 1 if padding_side == "right" else -1
    pairs = [[x, x.new_full((longest - len(x), *x.shape[1:]), padding_value)] for x in listed]
    return retape.stack([retape.cat(pair[::direction]) for pair in pairs], 0 if batch_first else 1)


@public
def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False
) -> list[Tensor]:
    """Each sequence without the padding on its right."""
    sequences = padded_sequences.unbind(0 if batch_first else 1)
    return [x[: int(length)] for x, length in zip(sequences, lengths, strict=True)]


@public
def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """`pad_sequence`, and then `pack_padded_sequence`."""
    lengths = list(map(len, sequences))
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


@public
def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """Each sequence by itself."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
