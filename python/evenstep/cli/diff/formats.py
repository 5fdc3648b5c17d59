"""Opens a file with its format's own library. None of them runs code from the file."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from evenstep.cli.diff.entries import UNNAMED, Entries, from_numpy
from evenstep.cli.errors import CommandError, require_library, trying_to

_SAFETENSORS_TYPES_NUMPY_LACKS = ("BF16", "F8_", "F6_", "F4")


def _open_npy(path: Path, _cleanup: contextlib.ExitStack) -> Entries:
    array = np.lib.format.open_memmap(path, mode="r")
    return {UNNAMED: lambda: from_numpy(array)}


def _open_npz(path: Path, cleanup: contextlib.ExitStack) -> Entries:
    file = cleanup.enter_context(path.open("rb"))
    archive = cleanup.enter_context(np.lib.npyio.NpzFile(file, allow_pickle=False))

    def read(key: str) -> object:
        member = archive[key]  # bytes, if it isn't an array
        return from_numpy(member) if isinstance(member, np.ndarray) else member

    return {key: functools.partial(read, key) for key in archive}


def _open_safetensors(path: Path, cleanup: contextlib.ExitStack) -> Entries:
    @functools.cache
    def opened(framework: str) -> Any:
        return cleanup.enter_context(safe_open(path, framework))

    def read(key: str) -> object:
        dtype = opened("numpy").get_slice(key).get_dtype()
        if not dtype.startswith(_SAFETENSORS_TYPES_NUMPY_LACKS):
            return from_numpy(opened("numpy").get_tensor(key))
        require_library("torch", f"reading the {dtype} tensors of {path}")
        from evenstep.cli.diff.pytorch import from_torch

        return from_torch(opened("pt").get_tensor(key))

    keys = opened("numpy").keys()
    return {key: functools.partial(read, key) for key in keys}


def _open_pytorch(path: Path, _cleanup: contextlib.ExitStack) -> Entries:
    require_library("torch", f"reading {path}")
    from evenstep.cli.diff.pytorch import load_checkpoint

    return load_checkpoint(path)


_OPENERS: dict[str, Callable[[Path, contextlib.ExitStack], Entries]] = {
    ".safetensors": _open_safetensors,
    ".npy": _open_npy,
    ".npz": _open_npz,
    **dict.fromkeys((".pt", ".pth", ".pth.tar", ".bin", ".ckpt"), _open_pytorch),
}
SUFFIXES = ", ".join(_OPENERS)


@contextlib.contextmanager
def open_entries(path: Path) -> Iterator[Entries]:
    """Opening the file and reading an entry both raise CommandError if they fail."""
    with contextlib.ExitStack() as cleanup:
        with trying_to(f"read {path}"):
            path.open("rb").close()  # the system names a missing file or a folder best
            suffix = next(filter(path.name.lower().endswith, _OPENERS), None)
            if suffix is None:
                raise CommandError(f"cannot read {path}: its name must end in one of {SUFFIXES}")
            entries = _OPENERS[suffix](path, cleanup)

        def read(key: str) -> object:
            with trying_to(f"read {key} in {path}"):
                return entries[key]()

        yield {key: functools.partial(read, key) for key in entries}
