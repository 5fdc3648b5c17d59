"""Times rival calls, already warmed up, by the wall clock."""

from __future__ import annotations

import statistics
import timeit
from collections.abc import Callable, Sequence

from evenstep.cli.bench.results import Timing

Call = Callable[[], object]

TURNS = 5
MAX_CALLS_PER_TURN = 10
MIN_SERIES_CALLS = 2
SERIES_CALLS = 50


def _seconds_per_call(call: Call, wait: Call, calls: int) -> float:
    def run() -> None:
        for _ in range(calls):
            call()
        wait()

    return timeit.timeit(run, setup=wait, number=1) / calls  # with the garbage collector off


def _take_turn(call: Call, wait: Call, budget: float) -> list[float]:
    seconds = [_seconds_per_call(call, wait, 1)]
    while len(seconds) < MAX_CALLS_PER_TURN and sum(seconds) < budget:
        seconds.append(_seconds_per_call(call, wait, 1))
    return seconds


def time_rivals(
    rivals: Sequence[Call], wait: Call, single_budget: float, series_budget: float
) -> list[Timing]:
    """`wait` returns once the device is idle. The budgets are in seconds, for each rival."""
    # Taking turns spreads a change of clock speed, or a busy neighbour, over all rivals.
    samples: list[list[float]] = [[] for _ in rivals]
    for _ in range(TURNS):
        for call, seconds in zip(rivals, samples, strict=True):
            seconds += _take_turn(call, wait, single_budget / TURNS)

    timings = []
    for call, seconds in zip(rivals, samples, strict=True):
        single = statistics.median(seconds)
        calls = int(max(MIN_SERIES_CALLS, min(series_budget / single, SERIES_CALLS)))
        series = _seconds_per_call(call, wait, calls)
        timings.append(Timing(1e3 * single, len(seconds), 1e3 * series, calls))
    return timings
