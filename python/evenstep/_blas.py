"""Loads the BLAS that pip installed, so that the library finds it by its name alone."""

import ctypes
import functools
import importlib.util
import os
from pathlib import Path


def _load(package: str, pattern: str) -> None:
    spec = importlib.util.find_spec(package)
    for folder in (spec and spec.submodule_search_locations) or ():
        for library in Path(folder).glob(pattern):
            ctypes.CDLL(str(library))


@functools.cache
def preload(gpu: bool) -> None:
    """Where there is none, the library looks on the system's paths, and says what to install."""
    if gpu:
        _load("nvidia", "*/lib/libcublas.so.*")
    elif not os.environ.get("EVENSTEP_BLAS"):
        _load("scipy_openblas32", "lib/libscipy_openblas.so")
