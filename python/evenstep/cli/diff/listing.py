"""Findings as text."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

import evenstep
from evenstep.cli.diff.findings import Caveat, Finding, Outcome, Verdict
from evenstep.cli.diff.keys import outermost
from evenstep.cli.text import format_table, printable

_HEADER = ("key", "mismatches", "rms", "max abs", "max rel", "max ulp", "first mismatch")
_NAMES_IN_A_NOTE = 8


def _format_element(value: complex | None) -> str:
    return str(value) if isinstance(value, int) else f"{value:.9g}"


def describe_mismatch(report: evenstep.Report) -> str:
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
        describe_mismatch(report),
    )


def _table(findings: Sequence[Finding]) -> str:
    rows = [_row(finding) for finding in findings]
    has_numbers = any(len(row) == len(_HEADER) for row in rows)
    return format_table([_HEADER, *rows] if has_numbers else rows, "<>>>>><")


def _notes(outcome: Outcome, in_full: bool) -> Iterator[str]:
    a, b = outcome.unread
    lists = {
        caveat.value: [finding.key for finding in outcome.findings if caveat in finding.caveats]
        for caveat in Caveat
    }
    lists[Caveat.OBJECT.value] = outermost(lists[Caveat.OBJECT.value])
    lists |= {"Not read": a} if a == b else {"Not read in A": a, "Not read in B": b}
    for title, names in lists.items():
        shown = names if in_full else names[:_NAMES_IN_A_NOTE]
        more = f" and {len(names) - len(shown):,} more (see --all)" if shown != names else ""
        if names:
            yield f"{title}: {', '.join(shown)}{more}"
    if flags := [f"--strip-prefix {shlex.quote(each)}" for each in outcome.suggested_prefixes]:
        yield f"Keys differ by a prefix. To pair them, add: {' '.join(flags)}"


def _summary(outcome: Outcome) -> str:
    counts = Counter(finding.status for finding in outcome.findings)
    counts["ignored"] = len(outcome.ignored)
    order = ("different", "missing", "left_out", "ignored", "close")
    tally = ", ".join(f"{counts[each]} {each.replace('_', ' ')}" for each in order if counts[each])
    if counts["different"] or counts["missing"]:
        verdict = "The files differ"
    elif counts["left_out"]:
        verdict = "What was compared is close" if outcome.close else "Not all could be compared"
    else:
        verdict = "The files are close"
    tolerance = outcome.tolerance
    limit = "strict" if tolerance.strict else f"atol {tolerance.atol:g}"
    return f"{verdict} (rtol {tolerance.rtol:g}, {limit}). Entries: {tally}."


def format_outcome(outcome: Outcome, in_full: bool) -> str:
    listed = [each for each in outcome.findings if in_full or each.verdict is not Verdict.CLOSE]
    table = [_table(listed), ""] if listed else []
    return "\n".join([*table, *map(printable, _notes(outcome, in_full)), _summary(outcome)])
