"""Checkpoint files as safetensors. What they hold is the library's to decide."""

import math
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors

FilePath = str | os.PathLike[str]
Metadata = list[tuple[str, str]]
# A key, a type as the file names it, a shape, and where the bytes are.
Entry = tuple[str, str, list[int], int]
# Takes entries with their addresses, or with 0 for those that the library will write itself. It
# returns the open file and each entry's offset in it.
LayOut = Callable[[Metadata, list[Entry]], tuple[int, list[int]]]

KINDS = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint", "C": "complex"}


class Header(NamedTuple):
    metadata: Metadata
    tensors: list[Entry]  # with their offsets


def _kind_and_bits(dtype: str) -> tuple[str, int]:
    found = re.match(r"(\D+)(\d+)", dtype)
    return (found[1], int(found[2])) if found else (dtype, 8)


def _size(dtype: str, shape: list[int]) -> int:
    return math.prod(shape) * _kind_and_bits(dtype)[1] // 8


def open_again(file: int, framework: str) -> Any:
    """By its descriptor, since a save may have put another file at its path meanwhile."""
    return safetensors.safe_open(f"/proc/self/fd/{file}", framework)


def _read_header(file: int) -> Header:
    """The package makes sure that the tensors follow each other up to the file's end."""
    with open_again(file, "numpy") as opened:
        offset, tensors = os.fstat(file).st_size, []
        for key in reversed(opened.offset_keys()):
            part = opened.get_slice(key)
            offset -= _size(part.get_dtype(), part.get_shape())
            tensors.append((key, part.get_dtype(), part.get_shape(), offset))
        return Header(list((opened.metadata() or {}).items()), tensors)


def _write_container(path: Path, metadata: Metadata, tensors: list[Entry]) -> None:
    """The package wants all tensors on the host at once. Zeros that were never written take no
    memory, and keep the places of those that aren't there."""
    sizes = [_size(dtype, shape) for _, dtype, shape, _ in tensors]
    zeros = np.zeros(max(sizes), np.uint8)
    specs = {}
    for (key, dtype, shape, address), size in zip(tensors, sizes, strict=True):
        kind, bits = _kind_and_bits(dtype)
        specs[key] = safetensors.TensorSpec(
            dtype=f"{KINDS[kind]}{bits}",
            shape=shape,
            data_ptr=address or zeros.ctypes.data,
            data_len=size,
        )
    safetensors.serialize_file(specs, path, dict(metadata))


def _regular_file(path: FilePath) -> Path:
    if (os.path.lexists(path) or os.fspath(path).endswith("/")) and not os.path.isfile(path):
        raise ValueError(f"{os.fspath(path)}: is not a regular file")
    return Path(path).resolve()


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def saving(path: FilePath, notes: dict[str, str]) -> Iterator[LayOut]:
    """The file takes the path's place only when it is whole, and on the disk. `notes` are more
    metadata, which the library ignores."""
    target = _regular_file(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{os.fspath(path)}: cannot be written: its folder doesn't exist")
    with ExitStack() as stack:
        folder = stack.enter_context(
            tempfile.TemporaryDirectory(".part", ".evenstep-", target.parent)
        )
        draft, plain = Path(folder, "draft"), Path(folder, "plain")

        def lay_out(metadata: Metadata, tensors: list[Entry]) -> tuple[int, list[int]]:
            try:
                _write_container(draft, [*metadata, *notes.items()], tensors)
            except safetensors.SafetensorError as error:
                raise OSError(f"{os.fspath(path)}: cannot be written: {error}") from error
            file = stack.enter_context(draft.open("r+b")).fileno()
            offsets = {key: offset for key, _, _, offset in _read_header(file).tensors}
            return file, [offsets[key] for key, *_ in tensors]

        yield lay_out
        plain.touch()  # which gets the permissions of any new file; the package's are private
        shutil.copymode(target if target.exists() else plain, draft)
        _flush(draft)
        draft.replace(target)
        _flush(target.parent)


@contextmanager
def loading(path: FilePath) -> Iterator[tuple[int, Header]]:
    """The open file and its header. A refusal from inside gets the file's name."""
    with _regular_file(path).open("rb") as file:
        try:
            yield file.fileno(), _read_header(file.fileno())
        except safetensors.SafetensorError as error:
            raise ValueError(
                f"{os.fspath(path)}: is truncated, or not safetensors: {error}"
            ) from error
        except ValueError as error:
            raise ValueError(f"{os.fspath(path)}: {error}") from None
