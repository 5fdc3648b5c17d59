"""What the steps have noted, over all devices and ranks, and across new builds of the stepper."""

import math
from collections.abc import Iterable
from typing import Any, TypeVar

from torch import Tensor

from evenstep._watching import (
    NO_GRAD,
    UNMEASURED,
    Key,
    ReportPart,
    Skip,
    SkipPart,
    StepReport,
    join_norms,
    join_reports,
    join_skips,
)
from evenstep.torch._distributed import ranks, shards
from evenstep.torch._step.device import DeviceOptimizer
from evenstep.torch._step.enlisting import Inputs
from evenstep.torch._step.stepper import Stepper
from evenstep.torch._step.totals import Totals

T = TypeVar("T")
_Rows = dict[Key, tuple[int, T]]  # each with the elements of the whole tensor


def _count_steps(states: Iterable[Any], skipped_steps: Tensor) -> int:
    """Checkpoints have no count of the optimizer's own."""
    counts = (state.get("step") for state in states if isinstance(state, dict))
    numbers = (
        float(shards.local(count))
        for count in counts
        if isinstance(count, int | float) or (isinstance(count, Tensor) and count.numel() == 1)
    )
    return int(max((n for n in numbers if 0 <= n < 2**53), default=0)) + int(skipped_steps)


def _rows_of(stepper: Stepper, part: DeviceOptimizer, values: list[T]) -> _Rows[T]:
    keys, elements = stepper.keys[part], part.elements
    return {keys[place]: (elements[place], values[place]) for place in sorted(elements)}


def _is_alone(stepper: Stepper) -> bool:
    return len(stepper.parts) == 1 and stepper.ranks.shard_group is None


def _gather_rows(stepper: Stepper, own: _Rows[T] | Exception) -> _Rows[list[T]]:
    """A rank that can't tell its rows tells the others why, since they would wait for it."""
    everyones = ranks.gather(own, stepper.ranks.shard_group)
    rows: _Rows[list[T]] = {key: (0, []) for key in stepper.all_keys}
    for each in everyones:
        if isinstance(each, Exception):
            raise each
        for key, (elements, part) in each.items():
            known, parts = rows.get(key, (0, []))
            if parts and known != elements:
                raise ValueError(
                    f"parameter {key}: is another tensor on another rank; give the optimizer "
                    "named_parameters()"
                )
            rows[key] = elements, [*parts, part]
    return {key: row for key, row in rows.items() if row[1]}


class Journal:
    """The library's journal goes with its stepper, so what must outlive that is kept here."""

    def __init__(self) -> None:
        self._steps: int | None = None  # before the present stepper; None before the first
        self._skips: list[SkipPart] = []
        self._group: Any = None
        self._cut_step = 0  # the last that two steppers shared

    def hand_to(self, stepper: Stepper) -> None:
        for part in stepper.parts:
            part.restart_journal(self._steps or 0)

    def begin(self, inputs: Inputs, totals: Totals) -> None:
        if self._steps is None:
            self._steps = _count_steps(inputs.state.values(), totals.main["skipped_steps"])

    def take_from(self, stepper: Stepper, *, mid_step: bool = False) -> int:
        """Returns the steps so far."""
        self._group = stepper.ranks.shard_group
        skips = []
        for part in stepper.finished_parts():
            steps, step, reason, norm, limit, rises = part.read_skip()
            by_key = dict(zip(stepper.keys[part], rises, strict=False))
            skips.append(SkipPart(step, reason, norm, limit, by_key))
        if any(skip.step for skip in skips):
            self._skips = skips
        self._steps = steps - mid_step
        self._cut_step = steps if mid_step else self._cut_step
        return self._steps

    def note_outside_skip(self, stepper: Stepper | None, inputs: Inputs, totals: Totals) -> None:
        self.begin(inputs, totals)
        self._steps = 1 + (self.take_from(stepper) if stepper else self._steps or 0)
        self._skips = [SkipPart(self._steps, "found_inf", math.nan, math.inf, {})]
        if stepper:
            self.hand_to(stepper)

    def last_skip(self, stepper: Stepper | None) -> Skip | None:
        if stepper:
            self.take_from(stepper)
        everyones = ranks.gather(self._skips, self._group)
        return join_skips([skip for skips in everyones for skip in skips])

    def _check_whole(self, stepper: Stepper | None, call: str) -> None:
        is_lost = self._steps is not None and not stepper
        if is_lost or (stepper and self._cut_step and self.take_from(stepper) == self._cut_step):
            raise RuntimeError(
                f"{call}: the optimizer has been built anew since its last step began, after a "
                "change of its parameters or its mode; ask again after the next step"
            )

    def _own_norms(self, stepper: Stepper, inputs: Inputs) -> _Rows[float]:
        self._check_whole(stepper, "grad_norms")
        rows: _Rows[float] = {}
        for part in stepper.parts_to_read(inputs, for_report=False):
            if (norms := part.grad_norms()) is None:
                raise RuntimeError(UNMEASURED)
            rows |= _rows_of(stepper, part, norms)
        return {key: row for key, row in rows.items() if row[1] != NO_GRAD}

    def grad_norms(self, stepper: Stepper | None, inputs: Inputs) -> dict[Key, float]:
        if not stepper:
            self._check_whole(stepper, "grad_norms")
            return {}
        if _is_alone(stepper):
            return {key: norm for key, (_, norm) in self._own_norms(stepper, inputs).items()}
        rows = _gather_rows(stepper, ranks.attempt(lambda: self._own_norms(stepper, inputs)))
        return {key: join_norms(parts) for key, (_, parts) in rows.items()}

    def _own_report(self, stepper: Stepper, inputs: Inputs) -> _Rows[ReportPart]:
        self._check_whole(stepper, "report")
        rows: _Rows[ReportPart] = {}
        for part in stepper.parts_to_read(inputs, for_report=True):
            own = part.report()
            for place in part.elements if stepper.ranks.are_several else ():
                if not stepper.ranks.counts(part.listed[place].param):
                    # Another rank counts this replica. Its norm is 0 here, unless it isn't finite.
                    own[place] = 0.0, own[place][1], 0.0, 0, 0, 0
            rows |= _rows_of(stepper, part, own)
        return rows

    def report(self, stepper: Stepper | None, inputs: Inputs) -> StepReport:
        if not stepper:
            self._check_whole(stepper, "report")
            raise RuntimeError("report: tells of the last step, and there has been none")
        if _is_alone(stepper):
            return StepReport(self._own_report(stepper, inputs))
        rows = _gather_rows(stepper, ranks.attempt(lambda: self._own_report(stepper, inputs)))
        return StepReport({key: (n, join_reports(parts)) for key, (n, parts) in rows.items()})
