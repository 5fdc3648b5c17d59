"""torch's devices as the library takes them, and the memory that is lent to Muon's products."""

import torch
from torch import Tensor

from evenstep import _blas

# A CPU gains nothing from larger batches, and malloc would map them afresh in every step.
_SMALL_WORKSPACE = 2**24


def pair(device: torch.device) -> tuple[int, int]:
    return (1, device.index) if device.type == "cuda" else (0, 0)


def workspace_limit(device: torch.device, asked: int, *, in_buckets: bool = False) -> int:
    """A bucket has few matrices too."""
    return min(asked, _SMALL_WORKSPACE) if device.type == "cpu" or in_buckets else asked


def new_workspace(device: torch.device, size: int) -> Tensor:
    """From torch's allocator, and for one call: between steps the model has that memory."""
    _blas.preload(device.type != "cpu")
    return torch.empty(size, dtype=torch.uint8, device=device)
