"""Text for a terminal."""

from __future__ import annotations

from collections.abc import Sequence

_WIDEST = 80  # a longer cell shifts only its own row


def printable(text: str) -> str:
    """Escapes control characters, so that text from a file can't forge a line or recolour one."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_table(rows: Sequence[Sequence[str]], alignments: str) -> str:
    """`alignments` has "<" or ">" for each column. The last cell of a short row spans the rest."""
    cells = [[printable(cell) for cell in row] for row in rows]
    padded_cells = [row if len(row) == len(alignments) else row[:-1] for row in cells]
    widths = [
        min(
            max((len(row[column]) for row in padded_cells if column < len(row)), default=0), _WIDEST
        )
        for column in range(len(alignments))
    ]
    lines = []
    for row, padded in zip(cells, padded_cells, strict=True):
        aligned = [f"{cell:{alignments[i]}{widths[i]}}" for i, cell in enumerate(padded)]
        lines.append("  ".join(aligned + row[len(padded) :]).rstrip())
    return "\n".join(lines)
