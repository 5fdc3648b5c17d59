"""From stored bytes to tensors. Types go by the names that NumPy and PyTorch share."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenstep.cli.diff.entries import Opaque, Tensor
from evenstep.cli.errors import require_library

Fetch = Callable[[int, int], NDArray[np.uint8]]  # takes an offset in a file, and a size

UNNAMED_TYPE = "8-bit type that NumPy saved without its name"
_OF_NUMPY = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)")
_OF_TORCH = re.compile(r"bfloat16|float8_\w+|complex32")


def mapped(path: Path, offset: int, size: int) -> NDArray[np.uint8]:
    """A map for each tensor: one of the whole file would keep every page that was read."""
    if not size:
        return np.empty(0, np.uint8)
    return np.asarray(np.memmap(path, np.uint8, "r", offset, size))


def in_memory(data: bytes) -> Fetch:
    return lambda offset, size: np.frombuffer(data, np.uint8, size, offset)


def raw_type(dtype: str) -> np.dtype[np.void]:
    """As wide as an element, and at least a byte."""
    bits = re.search(r"\d+", dtype)
    return np.dtype(f"V{max(int(bits[0]) // 8, 1) if bits else 1}")


def from_numpy(array: NDArray[Any]) -> object:
    """Text, dates, records and long doubles become plain values."""
    if array.dtype.kind not in "biufc" or array.dtype.type in (np.longdouble, np.clongdouble):
        return array.tolist()
    native = np.require(array, array.dtype.newbyteorder("="), ["ALIGNED", "ENSUREARRAY"])
    return Tensor(native, array.dtype.name)


def _through_torch(raw: NDArray[Any], dtype: str) -> Tensor | None:
    require_library("torch", f"reading {dtype} tensors")
    import torch

    if not hasattr(torch, dtype):
        return None
    bits = np.require(raw.view(f"i{raw.itemsize}"), requirements=["ALIGNED"])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the memory is read-only, or the type experimental
        tensor = torch.from_numpy(bits).view(getattr(torch, dtype))
    if dtype == "bfloat16":
        return Tensor(tensor, dtype)
    wide = torch.complex64 if tensor.is_complex() else torch.float32
    return Tensor(tensor.to(wide).numpy(), dtype)


def from_raw(raw: NDArray[Any], dtype: str) -> object:
    """`raw` has the shape, and elements of the right width."""
    if _OF_NUMPY.fullmatch(dtype):
        return from_numpy(raw.view(dtype))
    tensor = _through_torch(raw, dtype) if _OF_TORCH.fullmatch(dtype) else None
    return tensor or Opaque(dtype, list(raw.shape), raw)


def as_numpy(tensor: Tensor) -> NDArray[Any]:
    array = tensor.array
    return array if isinstance(array, np.ndarray) else array.float().numpy()
