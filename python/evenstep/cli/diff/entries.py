"""What a checkpoint holds, whatever its format: tensors and plain values, by key."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from evenstep.cli.errors import trying_to

UNNAMED = "(unnamed)"  # the key of a file that is one bare array

# An entry is read when its function is called, so that a checkpoint needn't fit in memory.
Read = Callable[[], object]
Entries = dict[str, Read]


@dataclass(frozen=True)
class Tensor:
    array: Any  # in a form that evenstep.compare takes: of NumPy, or of PyTorch if it is bf16
    dtype: str  # as stored, before any widening
    part_of: list[int] | None = None  # the whole's shape, if this is one rank's part

    @property
    def shape(self) -> list[int]:
        return list(self.array.shape)

    @property
    def kind(self) -> str:
        """As NumPy's: b, i, u, f or c."""
        return getattr(self.array.dtype, "kind", "f")


@dataclass(frozen=True)
class Opaque:
    """A tensor whose numbers can't be read."""

    dtype: str
    shape: list[int]
    data: NDArray[Any] | None  # its bytes, if it has any


@dataclass(frozen=True)
class Instance:
    """A pickled object. What it saved has entries of its own."""

    name: str  # its class's, with the arguments if it has nothing else


def at_hand(value: object) -> Read:
    return lambda: value


def join_keys(outer: str, inner: str) -> str:
    return ".".join(key for key in (outer, inner) if key != UNNAMED) or UNNAMED


def under(outer: str, entries: Entries) -> Iterable[tuple[str, Read]]:
    return ((join_keys(outer, key), read) for key, read in entries.items())


def collect(pairs: Iterable[tuple[str, Read]]) -> Entries:
    """Unlike dict(), it lets no entry hide another."""
    entries: Entries = {}
    for key, read in pairs:
        if key in entries:
            raise ValueError(f"two entries have the key {key}")
        entries[key] = read
    return entries


def read_from(path: Path, entries: Entries) -> Entries:
    """With errors that name the key and the file."""
    return {key: trying_to(f"read {key} in {path}")(read) for key, read in entries.items()}
