"""The held-out curves, and below them each arm's distance from the baseline."""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from training.plan import ARMS, BASELINE, SETTINGS
from training.results import Results

COLORS = ("#000000", "#0072b2", "#009e73", "#e69f00", "#cc79a7", "#d55e00", "#56b4e9")


def draw(results: Results, path: Path) -> None:
    panels = {name: found for name in SETTINGS if (found := results.comparisons(name))}
    if not panels:
        raise ValueError(f"there is nothing to draw without runs of the arm {BASELINE}")
    # Text stays text, which keeps the file small, and equal results give equal files.
    with matplotlib.rc_context(
        {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "evenstep"}
    ):
        figure = Figure((10, 5), layout="constrained")
        grid = figure.subplots(2, len(panels), sharex="col", squeeze=False)
        lines = {}
        for (losses, gaps), (name, comparisons) in zip(grid.T, panels.items(), strict=True):
            for each in comparisons:
                steps, _, own = np.mean(each.curves, axis=0).T
                _, _, baseline = np.mean(each.baseline, axis=0).T
                style = {"color": COLORS[ARMS.index(each.arm) % len(COLORS)], "linewidth": 1.2}
                (lines[each.arm],) = losses.plot(steps, own, **style)
                gaps.plot(steps, 100 * (own / baseline - 1), **style)
            losses.set_title(name, loc="left", weight="bold")
            gaps.set_xlabel("step")
        for axes in grid.flat:
            axes.spines[["top", "right"]].set_visible(False)
            axes.locator_params(nbins=5)
        grid[0, 0].set_ylabel("mean held-out loss")
        grid[1, 0].set_ylabel("above torch in f32, %")
        figure.legend(
            lines.values(), lines, loc="outside lower center", ncols=len(lines), frameon=False
        )
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
