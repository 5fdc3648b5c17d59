"""What an optimizer tells of its run, put together from the library's numbers.

A tensor may come in several parts, one from each rank that holds a shard.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from evenstep import _core

Key = str | int  # a parameter's name, or its index where there are no names

NO_GRAD, UNKNOWN = -1.0, -2.0  # as in evenstep.h
UNMEASURED = (
    "grad_norms: the last step measured no gradients, and they are gone. Give the optimizer "
    "skip_nonfinite=True or a max_grad_norm"
)
_NAMES_SHOWN = 5
_CAUSES = {
    "nonfinite": "a gradient held inf or NaN",
    "overflow": "the gradient norm {norm:.4g} could have overflowed the state",
    "spike": "the gradient norm {norm:.4g} was a spike, above {limit:.4g}",
    "found_inf": "found_inf was set",
    "grad_scale": "the gradients' scale was not positive and finite",
    "lr": "the learning rate was inf or NaN",
}


class Skip(NamedTuple):
    """A step that was skipped."""

    step: int  # its number, from 1. Skipped steps count
    reason: str  # "nonfinite", "overflow", "spike", "found_inf", "grad_scale" or "lr"
    names: list[Key]  # of the tensors that caused it
    grad_norm: float
    limit: float  # above which a norm was a spike; infinite if there was none

    def __str__(self) -> str:
        cause = _CAUSES[self.reason].format(norm=self.grad_norm, limit=self.limit)
        shown = ", ".join(map(str, self.names[:_NAMES_SHOWN]))
        others = len(self.names) - _NAMES_SHOWN
        where = f" ({shown}{f' and {others} more' if others > 0 else ''})" if self.names else ""
        return f"step {self.step} was skipped: {cause}{where}"


class SkipPart(NamedTuple):
    """What one of the library's optimizers knows of its last skip."""

    step: int
    reason: str
    grad_norm: float
    limit: float
    rises: dict[Key, float]


def join_skips(parts: Sequence[SkipPart]) -> Skip | None:
    if not (step := max((part.step for part in parts), default=0)):
        return None
    latest = [part for part in parts if part.step == step]
    rises: dict[Key, float] = {}
    for part in latest:
        for key, rise in part.rises.items():
            rises[key] = rises.get(key, 0) + rise
    # One rank's flag reaches the others as an infinite norm.
    first = next((part for part in latest if part.reason == "found_inf"), latest[0])
    _, reason, norm, limit, _ = first
    keys = list(rises)
    names = [keys[i] for i in _core.find_causes(reason, norm, limit, list(rises.values()))]
    return Skip(step, reason, names, norm, limit)


def join_norms(parts: Iterable[float]) -> float:
    norms = [norm for norm in parts if norm != NO_GRAD]
    return UNKNOWN if UNKNOWN in norms else math.hypot(*norms) if norms else NO_GRAD


ReportPart = tuple[float, float, float, int, int, int]  # as evs_param_report


def join_reports(parts: Sequence[ReportPart]) -> ReportPart:
    weights, grads, updates, moved, lost, estimated = zip(*parts, strict=True)
    norms = join_norms(weights), join_norms(grads), join_norms(updates)
    return *norms, sum(moved), sum(lost), any(estimated)


class TensorSizes(NamedTuple):
    """Sizes are root mean squares. None stands for no gradient, or for what can't be told."""

    elements: int
    weight: float
    grad: float | None  # of the last step, unscaled and before the clip
    update: float | None  # of the last step, before rounding
    ratio: float | None  # of the update to the weight
    lost: float | None  # the share of the updated elements that rounding left as they were
    estimated: bool  # the update, and so the last two


def _sizes(elements: int, part: ReportPart) -> TensorSizes:
    weight, grad, update, moved, lost, estimated = part
    root = math.sqrt(elements) or 1
    is_known = update != UNKNOWN
    return TensorSizes(
        elements,
        weight / root,
        None if grad < 0 else grad / root,
        update / root if is_known else None,
        update / weight if is_known and weight else None,
        lost / max(moved, 1) if is_known else None,
        bool(estimated),
    )


def _cell(value: float | None, form: str, estimated: bool = False) -> str:
    return "-" if value is None else "~" * estimated + format(value, form)


class StepReport(Mapping[Key, TensorSizes]):
    """Each tensor's sizes, by name or index. It prints as a table."""

    def __init__(self, rows: dict[Key, tuple[int, ReportPart]]) -> None:
        self._rows = rows

    def __getitem__(self, key: Key) -> TensorSizes:
        return _sizes(*self._rows[key])

    def __iter__(self) -> Iterator[Key]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        table = [("tensor", "elements", "weight", "grad", "update", "ratio", "lost")]
        table += [
            (
                str(key),
                f"{row.elements:,}",
                _cell(row.weight, ".2e"),
                _cell(row.grad, ".2e"),
                _cell(row.update, ".2e", row.estimated),
                _cell(row.ratio, ".2e", row.estimated),
                _cell(row.lost, ".1%", row.estimated),
            )
            for key, row in self.items()
        ]
        first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        return "\n".join(
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in table
        )
