"""Rows of text in aligned columns."""

from collections.abc import Sequence


def print_table(rows: Sequence[Sequence[str]], widest: int = 44) -> None:
    """A cell longer than `widest` pushes only its own row to the right."""
    widths = [min(max(map(len, column)), widest) for column in zip(*rows)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip())
