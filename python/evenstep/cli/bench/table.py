"""Results as a table."""

from __future__ import annotations

from evenstep.cli.bench.results import Cell, Results
from evenstep.cli.text import format_table, printable

_HEADER = (
    ("", "", "one step", "", "", "back to back", "", "", "of the limit", ""),
    ("job", "workload", *2 * ("evenstep", "PyTorch", "speedup"), "one step", "back to back"),
)


def _contest(evenstep_ms: float, pytorch_ms: float) -> tuple[str, ...]:
    return f"{evenstep_ms:.3f}", f"{pytorch_ms:.3f}", f"{pytorch_ms / evenstep_ms:.2f}x"


def _row(cell: Cell) -> tuple[str, ...]:
    if not (cell.evenstep and cell.pytorch):
        return cell.job, cell.workload, f"skipped: {cell.skipped}"
    return (
        cell.job,
        cell.workload,
        *_contest(cell.evenstep.single_ms, cell.pytorch.single_ms),
        *_contest(cell.evenstep.series_ms, cell.pytorch.series_ms),
        *(
            f"{cell.limit_ms / ms:.0%}" if cell.limit_ms else ""
            for ms in (cell.evenstep.single_ms, cell.evenstep.series_ms)
        ),
    )


def format_results(results: Results) -> str:
    table = format_table([*_HEADER, *map(_row, results.cells)], "<<>>>>>>>>")
    return f"{printable(results.caption)}\nMilliseconds per step\n\n{table}"
