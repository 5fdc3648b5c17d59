"""`evenstep diff`."""

from __future__ import annotations

import argparse
from pathlib import Path

from evenstep.cli.diff.findings import Tolerance, compare_files
from evenstep.cli.diff.formats import SUFFIXES, open_entries
from evenstep.cli.diff.listing import format_findings, summarize
from evenstep.cli.errors import CommandError, Status
from evenstep.cli.options import non_negative_number

SUMMARY = "compare two files of tensors, and list the worst differences first"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "An element passes if a == b, or if both are finite and |a - b| <= atol + rtol |b|. "
        "Exit status: 0 for close, 1 for different, 2 for trouble."
    )
    parser.add_argument("actual", metavar="A", type=Path, help=f"the file to check: {SUFFIXES}")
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


def run(arguments: argparse.Namespace) -> Status:
    tolerance = Tolerance(arguments.rtol, arguments.atol, arguments.equal_nan)
    with open_entries(arguments.actual) as actual, open_entries(arguments.expected) as expected:
        findings = compare_files(actual, expected, tolerance)
    if not findings:
        raise CommandError("nothing to compare: neither file holds a tensor or a value")
    listed = [finding for finding in findings if arguments.all or not finding.close]
    if listed:
        print(format_findings(listed), end="\n\n")
    print(summarize(findings, tolerance))
    return Status.OK if all(finding.close for finding in findings) else Status.CHECK_FAILED
