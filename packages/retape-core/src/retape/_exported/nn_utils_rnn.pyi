# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from collections.abc import Sequence
from retape import Tensor
from retape_composites.packing import PackedSequence as _packing_PackedSequence

PackedSequence = _packing_PackedSequence
def pack_padded_sequence(input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True) -> _packing_PackedSequence:
    """Leave out the padding. With `enforce_sorted`, the lengths must not increase."""
def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> _packing_PackedSequence:
    """`pad_sequence`, and then `pack_padded_sequence`."""
def pad_packed_sequence(sequence: _packing_PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None) -> tuple[Tensor, Tensor]:
    """The padded sequences in their first order, and their lengths."""
def pad_sequence(sequences: Tensor | Sequence[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = 'right') -> Tensor:
    """The sequences side by side, each padded to the length of the longest."""
def unpack_sequence(packed_sequences: _packing_PackedSequence) -> list[Tensor]:
    """Each sequence by itself."""
def unpad_sequence(padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False) -> list[Tensor]:
    """Each sequence without the padding on its right."""
