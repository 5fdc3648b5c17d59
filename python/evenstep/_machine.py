"""The devices of this machine."""

import re
import warnings
from dataclasses import dataclass

from evenstep import _blas, _core


@dataclass(frozen=True)
class DeviceInfo:
    """`device` is "cpu" or "cuda:N". A GPU has 0 threads."""

    device: str
    name: str
    isa: str
    threads: int


def _parse(device: str) -> tuple[int, int]:
    match = re.fullmatch(r"cpu|(cuda)(?::(\d{1,6}))?", str(device))
    if not match:
        raise ValueError(f'device: is {device!r}, but must be "cpu", "cuda" or "cuda:N"')
    return int(bool(match[1])), int(match[2] or 0)


def devices() -> list[DeviceInfo]:
    """The CPU, then each GPU. One that cannot be used is left out, with a warning."""
    found = [DeviceInfo("cpu", *_core.describe((0, 0)))]
    try:
        found.extend(
            DeviceInfo(f"cuda:{i}", *_core.describe((1, i))) for i in range(_core.count_gpus())
        )
    except RuntimeError as error:
        warnings.warn(str(error), RuntimeWarning, stacklevel=2)
    return found


def blas_name(device: str = "cpu") -> str:
    """Loads the library that `matmul` uses on this device, and describes it."""
    parsed = _parse(device)
    _blas.preload(gpu=bool(parsed[0]))
    return _core.blas_name(parsed)


def self_test(device: str = "cpu") -> None:
    """Raises RuntimeError unless a few steps give a known result and the scalar CPU's bits."""
    _core.self_test(_parse(device))
