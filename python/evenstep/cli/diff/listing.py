"""Findings as text."""

from __future__ import annotations

from collections.abc import Sequence

import evenstep
from evenstep.cli.diff.findings import Finding, Tolerance, Verdict
from evenstep.cli.text import format_table

_HEADER = ("key", "mismatches", "rms", "max abs", "max rel", "max ulp", "first mismatch")


def _format_element(value: complex | None) -> str:
    return str(value) if isinstance(value, int) else f"{value:.9g}"


def _describe_mismatch(report: evenstep.Report) -> str:
    if report.ok:
        return ""
    place = f"{list(report.first_index)}: " if report.first_index else ""
    actual, expected = map(_format_element, (report.first_actual, report.first_expected))
    if actual == expected:  # two f64 values can agree in nine digits
        actual, expected = str(report.first_actual), str(report.first_expected)
    notes = [f"{place}{actual} in A, {expected} in B"]
    for kind, in_actual, in_expected in (
        ("NaNs", report.actual_nans, report.expected_nans),
        ("infinities", report.actual_infs, report.expected_infs),
    ):
        if in_actual or in_expected:
            notes.append(f"{kind}: {in_actual} in A, {in_expected} in B")
    return "; ".join(notes)


def _row(finding: Finding) -> Sequence[str]:
    if isinstance(finding.detail, str):
        return finding.key, finding.detail
    report = finding.detail
    errors = (report.rms, report.max_abs, report.max_rel, report.max_ulp)
    return (
        finding.key,
        f"{report.mismatches:,} of {report.count:,}",
        *(f"{error:.3g}" for error in errors),
        _describe_mismatch(report),
    )


def format_findings(findings: Sequence[Finding]) -> str:
    rows = [_row(finding) for finding in findings]
    has_numbers = any(len(row) == len(_HEADER) for row in rows)
    return format_table([_HEADER, *rows] if has_numbers else rows, "<>>>>><")


def summarize(findings: Sequence[Finding], tolerance: Tolerance) -> str:
    close = sum(finding.close for finding in findings)
    missing = sum(finding.verdict is Verdict.MISSING for finding in findings)
    counts = {"different": len(findings) - close - missing, "missing": missing, "close": close}
    tally = ", ".join(f"{count} {label}" for label, count in counts.items() if count)
    verdict = "are close" if close == len(findings) else "differ"
    return (
        f"The files {verdict} (rtol {tolerance.rtol:g}, atol {tolerance.atol:g}). Entries: {tally}."
    )
