"""Compares the entries of two files and ranks what it finds."""

from __future__ import annotations

import dataclasses
import enum
import reprlib
from dataclasses import dataclass

import numpy as np

import evenstep
from evenstep.cli.diff.entries import UNNAMED, Entries, Tensor, from_numpy
from evenstep.cli.errors import trying_to


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float
    equal_nan: bool


class Verdict(enum.IntEnum):
    """From the worst to the best."""

    MISSING = enum.auto()
    INCOMPARABLE = enum.auto()
    NOT_FINITE = enum.auto()
    TENSOR_DIFFERS = enum.auto()
    VALUE_DIFFERS = enum.auto()
    CLOSE = enum.auto()


@dataclass(frozen=True)
class Finding:
    key: str
    verdict: Verdict
    detail: evenstep.Report | str

    @property
    def close(self) -> bool:
        return self.verdict is Verdict.CLOSE

    @property
    def rank(self) -> tuple[Verdict, float]:
        # Unlike the largest errors, RMS depends neither on the scale nor on one element near zero.
        return self.verdict, 0 if isinstance(self.detail, str) else -self.detail.rms


def _contrast(key: str, verdict: Verdict, in_actual: str, in_expected: str) -> Finding:
    return Finding(key, verdict, f"{in_actual} in A, {in_expected} in B")


def _describe(entry: object) -> str:
    return f"{entry.dtype} {entry.shape}" if isinstance(entry, Tensor) else reprlib.repr(entry)


def _compare_tensors(key: str, actual: Tensor, expected: Tensor, tolerance: Tolerance) -> Finding:
    if actual.shape != expected.shape:
        return _contrast(key, Verdict.INCOMPARABLE, f"shape {actual.shape}", f"{expected.shape}")
    if actual.family != expected.family:
        return _contrast(key, Verdict.INCOMPARABLE, f"type {actual.dtype}", expected.dtype)
    report = evenstep.compare(actual.array, expected.array, **dataclasses.asdict(tolerance))
    if report.ok:
        return Finding(key, Verdict.CLOSE, report)
    if report.actual_nans or report.expected_nans or report.actual_infs or report.expected_infs:
        return Finding(key, Verdict.NOT_FINITE, report)
    return Finding(key, Verdict.TENSOR_DIFFERS, report)


def _lift_number(entry: object, other: object) -> object:
    """A float gets the tolerance, and any number may meet a tensor. Two integers stay exact."""
    if isinstance(entry, float | complex):
        return from_numpy(np.asarray(entry))
    if isinstance(entry, int) and isinstance(other, float | Tensor):
        against_float = isinstance(other, float) or other.family == "float"
        return from_numpy(np.asarray(float(entry) if against_float else entry))
    return entry


def _compare_entries(key: str, actual: object, expected: object, tolerance: Tolerance) -> Finding:
    a, b = _lift_number(actual, expected), _lift_number(expected, actual)
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return _compare_tensors(key, a, b, tolerance)
    if isinstance(actual, Tensor) or isinstance(expected, Tensor):
        return _contrast(key, Verdict.INCOMPARABLE, _describe(actual), _describe(expected))
    if actual == expected:
        return Finding(key, Verdict.CLOSE, f"{_describe(actual)} in both")
    return _contrast(key, Verdict.VALUE_DIFFERS, _describe(actual), _describe(expected))


def _named_after(entries: Entries, other: Entries) -> Entries:
    """A bare array takes the key of the other file's only entry."""
    if list(entries) == [UNNAMED] and len(other) == 1:
        return dict.fromkeys(other, entries[UNNAMED])
    return entries


def compare_files(actual: Entries, expected: Entries, tolerance: Tolerance) -> list[Finding]:
    """One finding for each key of either file, the worst first."""
    actual = _named_after(actual, expected)
    expected = _named_after(expected, actual)
    findings = []
    for key in actual | expected:
        if key in actual and key in expected:
            with trying_to(f"compare {key}"):
                findings.append(_compare_entries(key, actual[key](), expected[key](), tolerance))
        else:
            findings.append(
                Finding(key, Verdict.MISSING, f"only in {'A' if key in actual else 'B'}")
            )
    return sorted(findings, key=lambda finding: finding.rank)
