"""Findings as JSON. Its names are released: add to them, but change none."""

from __future__ import annotations

import dataclasses
import json
import math

from evenstep.cli.diff.findings import Finding, Outcome
from evenstep.cli.diff.listing import describe_mismatch

_FIGURES = (
    "count",
    "mismatches",
    "first_index",
    "rms",
    "max_abs",
    "max_rel",
    "max_ulp",
    "actual_nans",
    "expected_nans",
    "actual_infs",
    "expected_infs",
)


def _in_json(figure: object) -> object:
    """JSON has no infinity."""
    return None if isinstance(figure, float) and not math.isfinite(figure) else figure


def _entry(finding: Finding) -> dict[str, object]:
    detail = finding.detail
    return {
        "key": finding.key,
        "status": finding.status,
        "detail": detail if isinstance(detail, str) else describe_mismatch(detail),
        "caveats": [caveat.name.lower() for caveat in finding.caveats],
        "figures": None
        if isinstance(detail, str)
        else {name: _in_json(getattr(detail, name)) for name in _FIGURES},
    }


def format_json(outcome: Outcome) -> str:
    whole = {
        "close": outcome.close,
        **dataclasses.asdict(outcome.tolerance),
        "entries": [_entry(finding) for finding in outcome.findings],
        "ignored": outcome.ignored,
        "unread_in_a": outcome.unread[0],
        "unread_in_b": outcome.unread[1],
        "suggested_prefixes": outcome.suggested_prefixes,
    }
    return json.dumps(whole, indent=2, allow_nan=False)
