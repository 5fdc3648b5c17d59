"""Compares the entries of two checkpoints and ranks what it finds."""

from __future__ import annotations

import dataclasses
import enum
import reprlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

import evenstep
from evenstep import _core
from evenstep.cli.diff.entries import Entries, Instance, Opaque, Tensor
from evenstep.cli.diff.tensors import UNNAMED_TYPE, as_numpy, from_numpy, from_raw
from evenstep.cli.errors import trying_to

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 60


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float
    equal_nan: bool
    strict: bool


class Verdict(enum.IntEnum):
    """From the worst to the best."""

    MISSING = enum.auto()
    INCOMPARABLE = enum.auto()
    NOT_FINITE = enum.auto()
    TENSOR_DIFFERS = enum.auto()
    VALUE_DIFFERS = enum.auto()
    LEFT_OUT = enum.auto()
    CLOSE = enum.auto()


class Caveat(enum.Enum):
    """Why "close" means less than it seems to. The JSON has these names, in lower case."""

    INTEGER_TOLERANCE = "Integers that differ, and passed by the tolerance (--strict fails them)"
    ATOL = "Passed only by atol (--strict fails them)"
    RANK_PART = "DTensors, of which the files hold only one rank's part"
    OBJECT = "Objects whose classes were not loaded, compared by the fields that they saved"


@dataclass(frozen=True)
class Finding:
    key: str
    verdict: Verdict
    detail: evenstep.Report | str
    caveats: tuple[Caveat, ...] = ()

    @property
    def status(self) -> str:
        """As the summary and the JSON have it."""
        differs = Verdict.MISSING < self.verdict < Verdict.LEFT_OUT
        return "different" if differs else self.verdict.name.lower()

    @property
    def rank(self) -> tuple[Verdict, float]:
        # Unlike the largest errors, RMS depends neither on the scale nor on one element near zero.
        return self.verdict, 0 if isinstance(self.detail, str) else -self.detail.rms

    def fails(self, tolerance: Tolerance) -> bool:
        return self.verdict < (Verdict.CLOSE if tolerance.strict else Verdict.LEFT_OUT)


def _contrast(key: str, verdict: Verdict, in_actual: str, in_expected: str) -> Finding:
    return Finding(key, verdict, f"{in_actual} in A, {in_expected} in B")


def _describe(entry: object) -> str:
    if isinstance(entry, Tensor | Opaque):
        return f"{entry.dtype} {entry.shape}"
    return entry.name if isinstance(entry, Instance) else _SHORT.repr(entry)


def _describe_shape(tensor: Tensor) -> str:
    return f"{tensor.shape}" + (f" (one rank's part of {tensor.part_of})" if tensor.part_of else "")


def _comparable(actual: Tensor, expected: Tensor) -> tuple[Any, Any]:
    """evenstep.compare takes two floating types, two complex ones, or one integer type."""
    if actual.kind == expected.kind and actual.kind in "fc":
        return actual.array, expected.array
    a, b = as_numpy(actual), as_numpy(expected)
    common = np.promote_types(a.dtype, b.dtype)
    if common.kind == "f" and "f" not in (actual.kind, expected.kind):  # u64 and a signed type
        signed, unsigned = (a, b) if actual.kind == "i" else (b, a)
        if signed.min(initial=0) >= 0 or unsigned.max(initial=0) < 2**63:
            common = np.dtype(np.uint64 if signed.min(initial=0) >= 0 else np.int64)
    return a.astype(common, copy=False), b.astype(common, copy=False)


def _measure(a: Any, b: Any, rtol: float, atol: float, equal_nan: bool) -> evenstep.Report:
    if a.ndim <= _core.max_dims:
        return evenstep.compare(a, b, rtol=rtol, atol=atol, equal_nan=equal_nan)
    report = _measure(a.reshape(-1), b.reshape(-1), rtol, atol, equal_nan)
    index = report.first_index and tuple(map(int, np.unravel_index(report.first_index[0], a.shape)))
    return dataclasses.replace(report, first_index=index)


def _compare_tensors(key: str, actual: Tensor, expected: Tensor, tolerance: Tolerance) -> Finding:
    if (actual.shape, actual.part_of) != (expected.shape, expected.part_of):
        shapes = f"shape {_describe_shape(actual)}", _describe_shape(expected)
        return _contrast(key, Verdict.INCOMPARABLE, *shapes)
    a, b = _comparable(actual, expected)
    has_integers = actual.kind in "biu" or expected.kind in "biu"
    caveats = [Caveat.RANK_PART] if actual.part_of else []
    report = _measure(a, b, 0 if has_integers else tolerance.rtol, 0, tolerance.equal_nan)
    if not report.ok and not tolerance.strict:
        report = _measure(a, b, tolerance.rtol, tolerance.atol, tolerance.equal_nan)
        caveats.append(Caveat.INTEGER_TOLERANCE if has_integers else Caveat.ATOL)
    if report.ok:
        return Finding(key, Verdict.CLOSE, report, tuple(caveats))
    if report.actual_nans or report.expected_nans or report.actual_infs or report.expected_infs:
        return Finding(key, Verdict.NOT_FINITE, report)
    return Finding(key, Verdict.TENSOR_DIFFERS, report)


def _compare_opaque(key: str, actual: Opaque, expected: Opaque) -> Finding:
    """It is left out only if nothing speaks for a difference."""
    kind = _describe(actual)
    if actual.data is None or expected.data is None:
        return Finding(key, Verdict.LEFT_OUT, f"left out: {kind} has no data")
    if actual.data.tobytes() == expected.data.tobytes():
        detail = f"left out: {kind} can't be read as numbers; its bytes are equal"
        return Finding(key, Verdict.LEFT_OUT, detail)
    return Finding(key, Verdict.INCOMPARABLE, f"{kind} can't be read as numbers; its bytes differ")


def _lift(entry: object, other: object) -> object:
    """A float gets the tolerance, and any number may meet a tensor. Two integers stay exact. An
    8-bit type without a name is taken for the other side's fp8."""
    if isinstance(entry, float | complex):
        return from_numpy(np.asarray(entry))
    if isinstance(entry, int) and isinstance(other, float | Tensor):
        return from_numpy(np.asarray(entry if -(2**63) <= entry < 2**64 else float(entry)))
    if isinstance(entry, Opaque) and entry.dtype == UNNAMED_TYPE and isinstance(other, Tensor):
        assert entry.data is not None
        return from_raw(entry.data, other.dtype) if other.dtype.startswith("float8") else entry
    return entry


def _compare_pair(key: str, actual: object, expected: object, tolerance: Tolerance) -> Finding:
    a, b = _lift(actual, expected), _lift(expected, actual)
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return _compare_tensors(key, a, b, tolerance)
    if isinstance(a, Opaque) and isinstance(b, Opaque) and _describe(a) == _describe(b):
        return _compare_opaque(key, a, b)
    if isinstance(actual, Tensor | Opaque) or isinstance(expected, Tensor | Opaque):
        return _contrast(key, Verdict.INCOMPARABLE, _describe(actual), _describe(expected))
    if actual == expected:
        caveats = (Caveat.OBJECT,) if isinstance(actual, Instance) else ()
        return Finding(key, Verdict.CLOSE, f"{_describe(actual)} in both", caveats)
    return _contrast(key, Verdict.VALUE_DIFFERS, _describe(actual), _describe(expected))


def compare_entries(actual: Entries, expected: Entries, tolerance: Tolerance) -> list[Finding]:
    """One finding for each key of either side, the worst first."""
    findings = []
    with tqdm(list(actual | expected), unit="entry", leave=False, disable=None) as keys:
        for key in keys:
            if key in actual and key in expected:
                with trying_to(f"compare {key}"):
                    findings.append(_compare_pair(key, actual[key](), expected[key](), tolerance))
            else:
                side = "A" if key in actual else "B"
                findings.append(Finding(key, Verdict.MISSING, f"only in {side}"))
    return sorted(findings, key=lambda finding: finding.rank)


@dataclass(frozen=True)
class Outcome:
    findings: list[Finding]
    tolerance: Tolerance
    ignored: list[str]  # keys
    unread: tuple[list[str], list[str]]  # files of A and of B
    suggested_prefixes: list[str]

    @property
    def close(self) -> bool:
        return not any(finding.fails(self.tolerance) for finding in self.findings)
