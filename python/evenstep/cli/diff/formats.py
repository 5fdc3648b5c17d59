"""Opens one file, by the ending of its name. No code in it is run."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from pathlib import Path

import numpy as np

from evenstep import _files
from evenstep.cli.diff.entries import Entries, Opaque, read_from
from evenstep.cli.diff.npy import open_npy, open_npz
from evenstep.cli.diff.pytorch import open_saved
from evenstep.cli.diff.tensors import from_raw, mapped, raw_type
from evenstep.cli.errors import CommandError, require_library, trying_to

_FINITE = {"F8_E4M3": "fn", "F8_E8M0": "fnu"}  # what safetensors leaves off PyTorch's names


def _read_safetensor(path: Path, code: str, shape: list[int], offset: int) -> object:
    dtype = re.sub(r"^\D+(?=\d)", lambda kind: _files.KINDS[kind[0]], code).lower() + _FINITE.get(
        code, ""
    )
    if packed := re.match(r"float([46])(?!\d)", dtype):
        return Opaque(dtype, shape, mapped(path, offset, math.prod(shape) * int(packed[1]) // 8))
    element = raw_type(dtype)
    data = mapped(path, offset, math.prod(shape) * element.itemsize)
    return from_raw(np.ndarray(shape, element, data), dtype)


def _open_safetensors(path: Path) -> Entries:
    try:
        with _files.loading(path) as (_, header):
            tensors = sorted(header.tensors)
    except ValueError as error:  # whose message starts with the path
        raise CommandError(f"cannot read {error}") from error
    return {
        key: functools.partial(_read_safetensor, path, code, shape, offset)
        for key, code, shape, offset in tensors
    }


def _open_pytorch(path: Path) -> Entries:
    with path.open("rb") as file:
        require_library("torch", f"reading {path}")
        return open_saved(file, functools.partial(mapped, path))


def _open(path: Path, cleanup: contextlib.ExitStack) -> Entries:
    match path.suffix.lower():
        case ".safetensors":
            return _open_safetensors(path)
        case ".npy":
            return open_npy(path)
        case ".npz":
            return open_npz(path, cleanup)
    return _open_pytorch(path)


def open_file(path: Path, cleanup: contextlib.ExitStack) -> Entries:
    """Opening the file and reading an entry both raise CommandError if they fail."""
    with trying_to(f"read {path}"):
        return read_from(path, _open(path, cleanup))
