"""Folders of torch.distributed.checkpoint, whose own reader runs the pickle in .metadata."""

from __future__ import annotations

import functools
import math
import mmap
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evenstep.cli.diff.entries import UNNAMED, Entries, Opaque, Tensor, collect, read_from, under
from evenstep.cli.diff.pickles import Call, unpickle
from evenstep.cli.diff.pytorch import open_saved
from evenstep.cli.diff.shards import inside
from evenstep.cli.diff.tensors import in_memory
from evenstep.cli.errors import require_library, trying_to

METADATA = ".metadata"


class _Piece(NamedTuple):
    """Part of a rank's file, as torch.save wrote it."""

    path: Path
    offset: int
    length: int
    corner: tuple[int, ...]  # where it starts in the whole tensor

    def open(self) -> Entries:
        # Unlike the heap, a map of its own goes back to the system once the piece is copied.
        data: Any = mmap.mmap(-1, self.length, mmap.MAP_PRIVATE)
        with self.path.open("rb") as file:
            file.seek(self.offset)
            file.readinto(data)
        return open_saved(data, in_memory(data))


def _assemble(shape: list[int], pieces: list[_Piece]) -> object:
    if not math.prod(shape):  # no rank need have written it
        return Tensor(np.empty(shape), "empty")
    whole: Any = None
    dtype, filled = "", 0
    for piece in pieces:
        part: Any = piece.open()[UNNAMED]()
        if part.shape == shape:
            return part
        is_opaque = isinstance(part, Opaque)
        values = part.data if is_opaque else part.array
        if whole is None:
            dtype = part.dtype
            is_numpy = isinstance(values, np.ndarray)
            whole = np.zeros(shape, values.dtype) if is_numpy else values.new_zeros(shape)
        ends = map(sum, zip(piece.corner, part.shape, strict=True))
        whole[tuple(map(slice, piece.corner, ends))] = values
        filled += math.prod(part.shape)
        del part, values  # before the next piece is read
    if filled != math.prod(shape):
        raise ValueError(f"its pieces hold {filled} elements, but its shape is {shape}")
    return Opaque(dtype, shape, whole) if is_opaque else Tensor(whole, dtype)


def _pieces_by_key(folder: Path, places: dict[Call, Call]) -> dict[str, list[_Piece]]:
    pieces = defaultdict(list)
    for index, place in places.items():
        if extensions := place.state.get("transform_descriptors"):
            raise ValueError(f"it was saved with {', '.join(extensions)}, which is not supported")
        path = inside(folder, place.state["relative_path"])
        offset, length = place.state["offset"], place.state["length"]
        if offset + length > path.stat().st_size:
            raise ValueError(f"{path.name} is truncated")
        corner = index.state.get("offset")
        pieces[index.state["fqn"]].append(
            _Piece(path, offset, length, corner.args[0] if corner else ())
        )
    return pieces


def open_distributed(path: Path) -> Entries:
    """`path` is that of the folder's .metadata."""
    with trying_to(f"read {path}"), path.open("rb") as file:
        require_library("torch", f"reading {path.parent}")
        metadata = unpickle(file)
        if not isinstance(metadata, Call) or not metadata.name.endswith(".Metadata"):
            raise ValueError("torch.distributed.checkpoint didn't write it")
        pieces = _pieces_by_key(path.parent, metadata.state["storage_data"])

        def open_item(key: str, item: Call) -> Entries:
            if not item.name.endswith(".TensorStorageMetadata"):
                [piece] = pieces[key]
                return piece.open()
            shape = list(item.state["size"].args[0])
            return {UNNAMED: functools.partial(_assemble, shape, pieces[key])}

        items = metadata.state["state_dict_metadata"].items()
        entries = collect(pair for key, item in items for pair in under(key, open_item(key, item)))
    return read_from(path.parent, entries)
