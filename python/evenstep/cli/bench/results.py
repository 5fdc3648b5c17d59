"""The results of a run, and their JSON form."""

from __future__ import annotations

import dataclasses
import json
import math
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Timing:
    single_ms: float  # the median of calls that each start and end with an idle device
    single_calls: int
    series_ms: float  # per call, back to back
    series_calls: int

    def __post_init__(self) -> None:
        if not all(0 < number < math.inf for number in dataclasses.astuple(self)):
            raise ValueError("times and counts must be positive")


@dataclass(frozen=True)
class Cell:
    """One job on one workload: both timings, or why it was skipped."""

    job: str
    title: str
    workload: str
    evenstep: Timing | None = None
    pytorch: Timing | None = None
    skipped: str | None = None
    limit_ms: float | None = None  # for the bytes that the step must move

    def __post_init__(self) -> None:
        if bool(self.evenstep and self.pytorch) == bool(self.skipped):
            raise ValueError("a cell needs either both timings or a reason for skipping it")


def _parse_cell(fields: dict[str, Any]) -> Cell:
    for side in ("evenstep", "pytorch"):
        if fields.get(side) is not None:
            fields[side] = Timing(**fields[side])
    return Cell(**fields)


@dataclass(frozen=True)
class Results:
    device: str
    hardware: str
    evenstep_version: str
    pytorch_version: str
    cells: list[Cell]

    @property
    def caption(self) -> str:
        versions = f"evenstep {self.evenstep_version}, PyTorch {self.pytorch_version}"
        return f"{self.hardware}; {versions}"

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), indent=2)

    @classmethod
    def from_json(cls, text: bytes) -> Results:
        fields = json.loads(text)
        if not isinstance(fields, dict) or "cells" not in fields:
            raise ValueError('it has no "cells"')
        fields["cells"] = [_parse_cell(cell) for cell in fields["cells"]]
        return cls(**fields)
