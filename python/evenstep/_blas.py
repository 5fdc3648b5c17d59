"""Loads the BLAS that pip installed, so that the library finds it by its name alone."""

import ctypes
import functools
import importlib.util
import os
from pathlib import Path


def _load_first(package: str, pattern: str) -> None:
    spec = importlib.util.find_spec(package)
    folders = (spec and spec.submodule_search_locations) or ()
    if libraries := [each for folder in folders for each in sorted(Path(folder).glob(pattern))]:
        ctypes.CDLL(str(libraries[0]))


@functools.cache
def preload(gpu: bool) -> None:
    """Where there is none, the library looks on the system's paths, and says what to install."""
    if gpu and b"/libcublas.so" not in Path("/proc/self/maps").read_bytes():  # as PyTorch's is
        _load_first("nvidia", "*/lib/libcublas.so.*")
    if not gpu and not os.environ.get("EVENSTEP_BLAS"):
        _load_first("scipy_openblas32", "lib/libscipy_openblas.so")
