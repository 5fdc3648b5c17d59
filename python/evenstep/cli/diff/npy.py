"""NumPy's files. Its own reader would run a pickle, and refuses a type that JAX writes."""

from __future__ import annotations

import ast
import contextlib
import functools
import math
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np

from evenstep.cli.diff.entries import UNNAMED, Entries, collect, under
from evenstep.cli.diff.objects import flatten
from evenstep.cli.diff.pickles import unpickle
from evenstep.cli.diff.tensors import (
    UNNAMED_TYPE,
    Fetch,
    from_numpy,
    from_raw,
    in_memory,
    mapped,
    raw_type,
)

# NumPy writes the types of ml_dtypes, which JAX uses, by their width alone.
_OF_JAX = {"V2": "bfloat16", "f1": "float8_e5m2", "V1": UNNAMED_TYPE}


def _read_header(file: IO[bytes]) -> dict[str, Any]:
    major, _ = np.lib.format.read_magic(file)
    size = int.from_bytes(file.read(2 if major == 1 else 4), "little")
    return dict(ast.literal_eval(file.read(size).decode("utf-8" if major > 2 else "latin1")))


def _open_array(file: IO[bytes], file_size: int, open_data: Callable[[], Fetch]) -> Entries:
    header = _read_header(file)
    code, shape, start = header["descr"], header["shape"], file.tell()
    of_jax = _OF_JAX.get(code[1:]) if isinstance(code, str) else None
    dtype = raw_type(of_jax) if of_jax else np.lib.format.descr_to_dtype(code)
    if dtype.hasobject:
        return flatten(unpickle(file))
    size = math.prod(shape) * dtype.itemsize
    if start + size > file_size:
        raise ValueError("it is truncated")

    def read() -> object:
        order: Any = "F" if header["fortran_order"] else "C"
        array = np.ndarray(shape, dtype, open_data()(start, size), order=order)
        if dtype.kind == "V" and not dtype.names:
            return from_raw(array, of_jax or f"void{8 * dtype.itemsize}")
        return from_numpy(array)

    return {UNNAMED: read}


def open_npy(path: Path) -> Entries:
    with path.open("rb") as file:
        return _open_array(file, path.stat().st_size, lambda: functools.partial(mapped, path))


def open_npz(path: Path, cleanup: contextlib.ExitStack) -> Entries:
    archive = cleanup.enter_context(zipfile.ZipFile(path))

    def open_member(member: zipfile.ZipInfo) -> Entries:
        if not member.filename.endswith(".npy"):
            return {UNNAMED: functools.partial(archive.read, member)}
        with archive.open(member) as file:
            return _open_array(file, member.file_size, lambda: in_memory(archive.read(member)))

    return collect(
        pair
        for member in archive.infolist()
        for pair in under(member.filename.removesuffix(".npy"), open_member(member))
    )
