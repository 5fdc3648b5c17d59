"""Draws the time and the GPU's memory of a whole training step, from whole_step.py's --json."""

import argparse
import json
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

PEER, OURS, LIMIT = "#8c8c8c", "#0072b2", "#d9d9d9"


class Look(NamedTuple):
    title: str
    color: str


# From the top of the chart down.
ARMS = {
    "torch": Look("PyTorch, fused AdamW", PEER),
    "bitsandbytes": Look("bitsandbytes, 8-bit AdamW", PEER),
    "on-gpu": Look("evenstep, 8-bit AdamW", OURS),
    "offload": Look("evenstep, state in CPU memory", OURS),
    "offload-all": Look("evenstep, state and gradients\nin CPU memory", OURS),
    "in-backward": Look("evenstep, updating during backward", OURS),
    "in-backward-offload": Look("evenstep, state in CPU memory,\nupdating during backward", OURS),
    "in-backward-offload-all": Look(
        "evenstep, state and gradients in CPU memory,\nupdating during backward", OURS
    ),
    "limit": Look("Forward and backward alone,\nwith no optimizer", LIMIT),
}
PANELS = (("ms", "Time of a step, ms", ",.0f"), ("peak_gb", "Peak GPU memory, GB", ".1f"))


def label_of(arm: dict[str, Any]) -> str:
    unclipped = arm["name"] != "limit" and arm.get("clips") is False
    return ARMS[arm["name"]].title + ", no clipping" * unclipped


def draw_bars(axes: Axes, arms: list[dict[str, Any]], key: str, form: str) -> None:
    lengths = [arm.get(key, 0) for arm in arms]
    colors = [ARMS[arm["name"]].color for arm in arms]
    bars = axes.barh(range(len(arms)), lengths, height=0.62, color=colors)
    figures = [format(arm[key], form) if key in arm else "did not run" for arm in arms]
    axes.bar_label(bars, figures, padding=4)
    axes.set_xlim(0, 1.2 * max(lengths) or 1)
    axes.set_xticks([])
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw(results: dict[str, Any], run: dict[str, Any], path: Path) -> None:
    arms = sorted(run["arms"], key=lambda arm: list(ARMS).index(arm["name"]))
    tokens = run["tokens"] * run["micro_batches"]
    title = f"A whole training step: Llama {results['model']} in bf16, {tokens:,} tokens"
    versions = (f"{name} {number.split('+')[0]}" for name, number in results["versions"].items())
    # Text stays text, which keeps the file small, and equal results give equal files.
    with matplotlib.rc_context(
        {
            "font.size": 10,
            "font.sans-serif": ["DejaVu Sans"],
            "svg.fonttype": "none",
            "svg.hashsalt": "evenstep",
        }
    ):
        layout = ConstrainedLayoutEngine(w_pad=0.15, h_pad=0.08)
        figure = Figure((9, 1.2 + 0.4 * len(arms)), layout=layout, facecolor="white")
        grid = figure.subplots(1, len(PANELS), sharey=True, squeeze=False)[0]
        for axes, (key, heading, form) in zip(grid, PANELS, strict=True):
            draw_bars(axes, arms, key, form)
            axes.set_title(heading, loc="left", size=10, weight="bold")
        grid[0].set_yticks(range(len(arms)), [label_of(arm) for arm in arms])
        grid[0].invert_yaxis()
        figure.suptitle(title, weight="bold")
        figure.supxlabel(f"Shorter is better. {results['machine']}; {', '.join(versions)}", size=8)
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("chart", type=Path, help=".svg, .png or .pdf")
    parser.add_argument("--run", metavar="TOKENSxMICROBATCHES", help="if the file has several")
    arguments = parser.parse_args()
    results = json.loads(arguments.results.read_text())
    runs = {f"{run['tokens']}x{run['micro_batches']}": run for run in results["runs"]}
    chosen = arguments.run or (next(iter(runs)) if len(runs) == 1 else None)
    if chosen not in runs:
        parser.error(f"--run must be one of {', '.join(runs)}")
    draw(results, runs[chosen], arguments.chart)


if __name__ == "__main__":
    main()
