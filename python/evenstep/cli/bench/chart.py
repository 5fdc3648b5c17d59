"""Results as a chart: a panel for each job, and in it the speedups on each workload."""

from __future__ import annotations

import io
import math
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from evenstep.cli.bench.results import Cell, Results

_COLORS = {"one step": "#1f5fa8", "back to back": "#9cc3e6"}
_MUTED = "#555555"
_BAR_HEIGHT = 0.38
_ROOM_FOR_LABELS = 1.5
_STYLE: dict[Any, object] = {
    "font.size": 9,
    "text.parse_math": False,
    "svg.hashsalt": "evenstep",  # equal results give equal files
}


def _times(cell: Cell) -> list[tuple[float, float]]:
    """evenstep's and PyTorch's milliseconds, for each kind of bar."""
    if not (cell.evenstep and cell.pytorch):
        return []
    return [
        (cell.evenstep.single_ms, cell.pytorch.single_ms),
        (cell.evenstep.series_ms, cell.pytorch.series_ms),
    ]


def _format_ms(milliseconds: float) -> str:
    return f"{milliseconds:.{0 if milliseconds >= 100 else 1 if milliseconds >= 10 else 2}f}"


def _draw_panel(axes: Axes, cells: list[Cell], largest_speedup: float) -> None:
    for row, cell in enumerate(cells):
        if cell.skipped:
            axes.text(1, row, "  skipped", color=_MUTED, va="center")
        for bar, (ours, theirs) in enumerate(_times(cell)):
            middle = row + (bar - 0.5) * _BAR_HEIGHT
            axes.barh(middle, theirs / ours, _BAR_HEIGHT, color=list(_COLORS.values())[bar])
            speedup = axes.text(
                max(theirs / ours, 1), middle, f" {theirs / ours:.2f}x", va="center", weight="bold"
            )
            times = f"  {_format_ms(theirs)} \N{RIGHTWARDS ARROW} {_format_ms(ours)} ms"
            axes.annotate(times, (1, 0.5), xycoords=speedup, va="center", color=_MUTED, size=8)
    axes.axvline(1, color="black", linewidth=0.8, linestyle="--")
    axes.set_title(cells[0].title, loc="left", weight="bold")
    axes.set_yticks(range(len(cells)), [cell.workload for cell in cells])
    axes.set_xticks([1], ["PyTorch"])
    axes.set(xlim=(0, _ROOM_FOR_LABELS * largest_speedup), ylim=(len(cells) - 0.5, -0.5))
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def _draw(results: Results) -> Figure:
    panels: dict[str, list[Cell]] = {}
    for cell in results.cells:
        panels.setdefault(cell.job, []).append(cell)
    speedups = [theirs / ours for cell in results.cells for ours, theirs in _times(cell)]
    workloads = max(map(len, panels.values()))
    columns = 2 if len(panels) > 1 and workloads > 1 else 1
    rows = math.ceil(len(panels) / columns)

    figure = Figure((10, 1 + rows * (0.6 + 0.45 * workloads)), dpi=150, layout="constrained")
    for place, cells in enumerate(panels.values(), start=1):
        _draw_panel(figure.add_subplot(rows, columns, place), cells, max(1, *speedups))
    figure.suptitle(f"Speed of the optimizer step, as a multiple of PyTorch's\n{results.caption}")
    legend = [Patch(color=color, label=label) for label, color in _COLORS.items()]
    figure.legend(handles=legend, loc="outside lower center", ncols=len(legend), frameon=False)
    return figure


def render_chart(results: Results, image_format: str) -> bytes:
    image = io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        undated = {"Date": None} if image_format == "svg" else None
        _draw(results).savefig(image, format=image_format, metadata=undated)
    return image.getvalue()
