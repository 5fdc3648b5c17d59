"""`evenstep diff`."""

from __future__ import annotations

import argparse
from pathlib import Path

from evenstep.cli.diff import keys
from evenstep.cli.diff.checkpoints import open_checkpoint
from evenstep.cli.diff.findings import Outcome, Tolerance, Verdict, compare_entries
from evenstep.cli.diff.json_output import format_json
from evenstep.cli.diff.listing import format_outcome
from evenstep.cli.errors import CommandError, Status, trying_to
from evenstep.cli.options import non_negative_number

SUMMARY = "compare two checkpoints or files of tensors, and list the worst differences first"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "An element passes if a == b, or if both are finite and |a - b| <= atol + rtol |b|. "
        "Exit status: 0 for close, 1 for different, 2 for trouble."
    )
    parser.add_argument(
        "actual",
        metavar="A",
        type=Path,
        help="what to check: a file of PyTorch's, .safetensors, .npy, .npz, an index or a folder",
    )
    parser.add_argument("expected", metavar="B", type=Path, help="the reference, in any of these")
    for flag, kind, default in (("--rtol", "relative", 1e-5), ("--atol", "absolute", 1e-8)):
        parser.add_argument(
            flag,
            type=non_negative_number,
            default=default,
            help=f"{kind} tolerance (default: %(default)g)",
        )
    parser.add_argument("--equal-nan", action="store_true", help="let NaN pass against NaN")
    parser.add_argument("--all", action="store_true", help="also list the entries that are close")
    parser.add_argument(
        "--ignore",
        action="append",
        metavar="PATTERN",
        help="skip the keys that match, as in 'optimizer' or '*.bias'; may be repeated",
    )
    parser.add_argument(
        "--strip-prefix",
        action="append",
        type=keys.as_prefix,
        metavar="PREFIX",
        help="remove it from both sides' keys, at the start or after a dot; may be repeated",
    )
    parser.add_argument(
        "--strict",
        action="store_true",
        help="fail integers that differ at all, what passes only by atol, and what is left out",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of the table")


def _compare(arguments: argparse.Namespace) -> Outcome:
    atol = 0.0 if arguments.strict else arguments.atol
    tolerance = Tolerance(arguments.rtol, atol, arguments.equal_nan, arguments.strict)
    ignoring, prefixes = keys.Ignoring(arguments.ignore or ()), arguments.strip_prefix or ()
    with (
        open_checkpoint(arguments.actual, ignoring) as a,
        open_checkpoint(arguments.expected, ignoring) as b,
    ):
        with trying_to("apply --strip-prefix"):
            actual, expected, ignored = keys.pair(a.entries, b.entries, ignoring, prefixes)
        findings = compare_entries(actual, expected, tolerance)
    suggested = keys.suggest_prefixes(actual, expected)
    return Outcome(findings, tolerance, ignored, (a.unread, b.unread), suggested)


def run(arguments: argparse.Namespace) -> Status:
    outcome = _compare(arguments)
    if all(finding.verdict is Verdict.LEFT_OUT for finding in outcome.findings):
        cause = (
            "--ignore leaves nothing"
            if outcome.ignored
            else "neither file holds a tensor or a value"
        )
        if outcome.findings:
            cause = f"every entry is like {outcome.findings[0].key}, {outcome.findings[0].detail}"
        raise CommandError(f"nothing to compare: {cause}")
    print(format_json(outcome) if arguments.json else format_outcome(outcome, arguments.all))
    return Status.OK if outcome.close else Status.CHECK_FAILED
