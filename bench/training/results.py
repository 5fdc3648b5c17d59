"""Finished runs: their JSON form, and the table that judges them."""

import dataclasses
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from training.plan import BASELINE, SETTINGS


class Point(NamedTuple):
    step: int
    training: float
    held_out: float


@dataclass(frozen=True)
class Run:
    setting: str
    arm: str
    seed: int
    seconds: float
    curve: list[Point]


@dataclass(frozen=True)
class Comparison:
    """An arm's curves and the baseline's, for the seeds that both have."""

    arm: str
    curves: list[list[Point]]
    baseline: list[list[Point]]


@dataclass
class Results:
    conditions: str  # the text, the model and the steps, which merged files must share
    machine: str
    runs: list[Run] = field(default_factory=list)

    def save(self, path: Path) -> None:
        partial = path.with_name(path.name + ".part")  # being killed must not cost earlier runs
        partial.write_text(json.dumps(dataclasses.asdict(self)))
        partial.replace(path)

    def comparisons(self, setting: str) -> list[Comparison]:
        """Of a run that was repeated, the last counts."""
        curves: dict[str, dict[int, list[Point]]] = {arm: {} for arm in SETTINGS[setting].arms}
        for run in self.runs:
            if run.setting == setting:
                curves[run.arm][run.seed] = run.curve
        return [
            Comparison(arm, [own[s] for s in seeds], [curves[BASELINE][s] for s in seeds])
            for arm, own in curves.items()
            if (seeds := sorted(own.keys() & curves[BASELINE].keys()))
        ]


def load(paths: Iterable[Path]) -> Results:
    files = [json.loads(path.read_text()) for path in paths]
    conditions = {file["conditions"] for file in files}
    if len(conditions) > 1:
        raise ValueError(f"these runs can't be compared: {' against '.join(sorted(conditions))}")
    runs = [
        Run(**{**run, "curve": [Point(*point) for point in run["curve"]]})
        for file in files
        for run in file["runs"]
    ]
    return Results(conditions.pop(), "; ".join(sorted({file["machine"] for file in files})), runs)


def _spread(losses: list[float]) -> float:
    return (max(losses) - min(losses)) / fmean(losses)


def _table_row(setting: str, comparison: Comparison) -> list[str]:
    cells = [setting, comparison.arm, str(len(comparison.curves))]
    misses = []
    for loss in ("training", "held_out"):
        own, baseline = (
            [getattr(curve[-1], loss) for curve in curves]
            for curves in (comparison.curves, comparison.baseline)
        )
        difference = fmean(own) / fmean(baseline) - 1
        cells += [f"{fmean(own):.4f}", f"{difference:+.2%}", f"{_spread(own):.2%}"]
        if not abs(difference) <= max(SETTINGS[setting].tolerance, _spread(baseline)):
            misses.append(f"{loss.replace('_', '-')} {'lower' if difference < 0 else 'higher'}")
    return [*cells, "baseline" if comparison.arm == BASELINE else ", ".join(misses) or "matches"]


def format_table(results: Results) -> str:
    header = ["Setting", "Arm", "Seeds"]
    for loss in ("Training loss", "Held-out loss"):
        header += [loss, "Difference", "Spread"]
    header.append("Verdict")
    rows = [_table_row(name, each) for name in SETTINGS for each in results.comparisons(name)]
    table = "\n".join(f"| {' | '.join(row)} |" for row in (header, len(header) * ["---"], *rows))
    return (
        f"{results.conditions}. {results.machine}.\n\n{table}\n\n"
        "Losses are means over the seeds, and the spread is their range. An arm matches if both "
        "differences are within the baseline's spread or, except for Muon, within 0.5%."
    )
