"""What a file holds, whatever its format: tensors and plain values, by key."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

UNNAMED = "(unnamed)"  # the key of a file that is one bare array

# Each entry is read when its function is called, so that a file needn't fit in memory.
Entries = dict[str, Callable[[], object]]


@dataclass(frozen=True)
class Tensor:
    array: Any  # of NumPy or PyTorch, in a form that evenstep.compare takes
    dtype: str  # as stored, before any widening

    @property
    def shape(self) -> list[int]:
        return list(self.array.shape)

    @property
    def family(self) -> str:
        """Tensors of one family can be compared."""
        computed = str(self.array.dtype)
        return next((kind for kind in ("float", "complex") if kind in computed), self.dtype)


def from_numpy(array: NDArray[Any]) -> object:
    """Text, dates, records and long doubles become plain values."""
    if array.dtype.kind not in "biufc" or array.dtype.type in (np.longdouble, np.clongdouble):
        return array.tolist()
    native = np.require(array, array.dtype.newbyteorder("="), ["ALIGNED", "ENSUREARRAY"])
    return Tensor(native, array.dtype.name)
