"""The `evenstep` command. A subcommand imports PyTorch only once it needs it."""

from __future__ import annotations

import argparse
import os
import signal
import sys
import traceback
from collections.abc import Sequence

import evenstep
from evenstep.cli import bench, diff, info
from evenstep.cli.errors import CommandError, Status
from evenstep.cli.text import printable

_SUBCOMMANDS = {"info": info, "bench": bench, "diff": diff}
_KILLED_BY = 128  # plus a signal's number, as shells report it


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="evenstep", description="Check and time evenstep, and compare tensor files."
    )
    parser.add_argument("--version", action="version", version=f"evenstep {evenstep.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in _SUBCOMMANDS.items():
        subparser = subparsers.add_parser(name, help=module.SUMMARY, description=module.SUMMARY)
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command and returns its exit status."""
    arguments = _make_parser().parse_args(argv)
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except CommandError as error:
        print(f"evenstep: {printable(str(error))}", file=sys.stderr)
        return Status.TROUBLE
    except BrokenPipeError:
        # As after `| head`. Python would flush again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _KILLED_BY + signal.SIGPIPE
    except KeyboardInterrupt:
        return _KILLED_BY + signal.SIGINT
    except Exception:
        # Left to Python, a crash would exit with 1, which means "different".
        traceback.print_exc()
        return Status.TROUBLE
    return status
