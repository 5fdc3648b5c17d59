"""`evenstep bench`."""

from __future__ import annotations

import argparse
from pathlib import Path

from evenstep.cli.bench.jobs import JOBS
from evenstep.cli.bench.results import Results
from evenstep.cli.bench.table import format_results
from evenstep.cli.bench.workloads import WORKLOADS
from evenstep.cli.errors import CommandError, Status, require_library, trying_to
from evenstep.cli.options import non_negative_number, positive_integer

SUMMARY = "time the optimizer step against PyTorch's on this machine"

_ALL = "all"
_DEFAULT_SECONDS = 1.0
_CHART_SUFFIXES = (".svg", ".png", ".pdf")


def _chart_path(text: str) -> Path:
    """Checked now, so that a slip doesn't cost a whole run."""
    path = Path(text)
    if path.suffix.lower() not in _CHART_SUFFIXES:
        raise argparse.ArgumentTypeError(f"{text} must end in one of {', '.join(_CHART_SUFFIXES)}")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {path.parent}")
    return path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    parser.add_argument(
        "--threads", type=positive_integer, metavar="N", help="for both sides (default: PyTorch's)"
    )
    for flag, table, default in (
        ("--workloads", WORKLOADS, "all on a GPU, the first on a CPU"),
        ("--jobs", JOBS, "the commonest"),
    ):
        parser.add_argument(
            flag,
            nargs="+",
            choices=[*(row.name for row in table), _ALL],
            metavar="NAME",
            help=f"any of %(choices)s (default: {default})",
        )
    parser.add_argument(
        "--seconds",
        type=non_negative_number,
        help=f"time budget of each measurement (default: {_DEFAULT_SECONDS:g})",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of the table")
    parser.add_argument(
        "--plot",
        type=_chart_path,
        metavar="FILE",
        help=f"also draw a chart: {', '.join(_CHART_SUFFIXES)}",
    )
    parser.add_argument(
        "--load", type=Path, metavar="FILE", help="show results saved from --json; time nothing"
    )


def _measure(arguments: argparse.Namespace) -> Results:
    require_library("torch", "bench")
    from evenstep.cli.bench.runner import choose_device, measure_all

    device = choose_device(arguments.device, arguments.threads)
    on_gpu = device.device != "cpu"
    workloads = WORKLOADS if on_gpu else WORKLOADS[:1]
    if arguments.workloads:
        workloads = [each for each in WORKLOADS if {each.name, _ALL} & {*arguments.workloads}]
    jobs = [job for job in JOBS if ("cuda" if on_gpu else "cpu") in job.default_on]
    if arguments.jobs:
        jobs = [job for job in JOBS if {job.name, _ALL} & {*arguments.jobs}]
    seconds = _DEFAULT_SECONDS if arguments.seconds is None else arguments.seconds
    return measure_all(device, workloads, jobs, seconds)


def _load(arguments: argparse.Namespace) -> Results:
    for option in ("device", "threads", "workloads", "jobs", "seconds"):
        if getattr(arguments, option) is not None:
            raise CommandError(f"--{option} has no meaning with --load, which times nothing")
    with trying_to(f"read {arguments.load} as the output of bench --json"):
        return Results.from_json(arguments.load.read_bytes())


def run(arguments: argparse.Namespace) -> Status:
    if arguments.plot:
        require_library("matplotlib", "--plot")
    results = _load(arguments) if arguments.load else _measure(arguments)
    print(results.to_json() if arguments.json else format_results(results))
    if all(cell.skipped for cell in results.cells):
        raise CommandError("nothing was timed: try a smaller one of --workloads")
    if arguments.plot:
        from evenstep.cli.bench.chart import render_chart

        image = render_chart(results, arguments.plot.suffix[1:].lower())
        with trying_to(f"write {arguments.plot}"):
            arguments.plot.write_bytes(image)
    return Status.OK
