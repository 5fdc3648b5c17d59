"""`evenstep info`."""

from __future__ import annotations

import argparse
import platform

import evenstep
from evenstep.cli.errors import Status
from evenstep.cli.machine import describe, list_devices

SUMMARY = "show the devices, instruction set and BLAS, and run a self-test"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 if every self-test passes, 1 if one fails, 2 for trouble."


def _describe_blas(device: str) -> str:
    try:
        return evenstep.blas_name(device)
    except RuntimeError as error:  # no failure: only matrix products need it
        return f"not available: {error}"


def run(_arguments: argparse.Namespace) -> Status:
    print(f"evenstep {evenstep.__version__}, Python {platform.python_version()}")
    status = Status.OK
    for device in list_devices():
        print(f"\n{device.device}: {describe(device)}")
        print(f"  BLAS:      {_describe_blas(device.device)}")
        try:
            evenstep.self_test(device.device)
        except RuntimeError as error:
            print(f"  self-test: FAILED: {error}")
            status = Status.CHECK_FAILED
        else:
            print("  self-test: passed")
    return status
