"""The devices of this machine."""

from __future__ import annotations

import sys
import warnings

import evenstep
from evenstep.cli.errors import trying_to


def list_devices() -> list[evenstep.DeviceInfo]:
    """A warning, such as that of an old driver, is printed without Python's source lines."""
    with trying_to("list the devices"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        devices = evenstep.devices()
    for warning in caught:
        print(f"evenstep: warning: {warning.message}", file=sys.stderr)
    return devices


def describe(device: evenstep.DeviceInfo) -> str:
    threads = f", {device.threads} thread{'s' * (device.threads > 1)}" if device.threads else ""
    return f"{device.name} ({device.isa}{threads})"
