"""Host memory for what is offloaded: pinned for a GPU's parameters, and plain for the CPU's."""

import ctypes
import os
import weakref
from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from evenstep import _core
from evenstep.torch import _devices

_ALIGNMENT = 256
_COUNTS_BLOCK = 64 * _ALIGNMENT
_waiting: list[object] = []


def _release(memory: object) -> None:
    if torch.cuda.is_current_stream_capturing():
        _waiting.append(memory)
    else:
        _waiting.clear()


def _when_gone(owner: object, action: Callable[..., None], *arguments: object) -> None:
    """But not in a child of fork, which has neither the GPU nor the memory."""
    process = os.getpid()

    def act() -> None:
        if os.getpid() == process:
            action(*arguments)

    weakref.finalize(owner, act).atexit = False


def release_after(owner: object, memory: object) -> None:
    """Freeing pinned memory would spoil a graph's capture. So it goes with its owner, or after a
    capture with the next owner's."""
    _when_gone(owner, _release, memory)


class _Lease:
    pass


class _Block:
    """One mapping, which lasts as long as any tensor that was cut from it."""

    def __init__(self, device: torch.device, size: int) -> None:
        address, lease = _core.alloc_pinned(_devices.pair(device), size), _Lease()
        _when_gone(lease, _core.free_pinned, _devices.pair(device), address, size)
        self._buffer = (ctypes.c_byte * size).from_address(address)
        release_after(self._buffer, lease)
        self.left = size

    def cut(self, like: Tensor) -> Tensor:
        """With a storage of its own, so that saving it saves no more."""
        offset = len(self._buffer) - self.left
        self.left -= padded(like.nbytes)
        flat = torch.frombuffer(self._buffer, dtype=like.dtype, count=like.numel(), offset=offset)
        # A view would keep its base, and so the block, even after its data has been replaced.
        return flat.as_strided(like.shape, like.stride()).detach()


def padded(size: int, tensors: int = 0) -> int:
    """What a tensor takes of a block; or at most that many, of this size together."""
    return -(-size // _ALIGNMENT) * _ALIGNMENT + tensors * _ALIGNMENT


def require(size: int, what: str, *, freed: int = 0) -> None:
    """Linux refuses no allocation, but kills the process later. So the host is asked first."""
    if size > (available := _core.host_bytes_available() + freed):
        raise MemoryError(
            f"offload: needs {size / 1e9:.3g} GB of the host's memory for {what}, but only "
            f'{available / 1e9:.3g} GB are available; moments="int8" needs the least'
        )


class HostMemory:
    """Gives zeros. All that is expected for a device is pinned at once, which is far quicker than
    piece by piece, but only when the first of it is taken."""

    def __init__(self, expected: Counter[torch.device] | None = None) -> None:
        self._expected = expected or Counter()
        self._blocks: dict[tuple[torch.device, bool], _Block] = {}

    def take(self, device: torch.device, models: list[Tensor]) -> list[Tensor]:
        """Tensors like these, which are dense, that the device can reach."""
        return [
            self._block_for(device, like, models).cut(like)
            if like.nbytes and device.type != "cpu"
            else torch.zeros_like(like, device="cpu")
            for like in models
        ]

    def _block_for(self, device: torch.device, like: Tensor, models: list[Tensor]) -> _Block:
        """Counts lie apart. Lightning replaces all else, and they would keep its memory alive."""
        key = (device, like.ndim == 0)
        if key not in self._blocks or self._blocks[key].left < padded(like.nbytes):
            size = _COUNTS_BLOCK
            if like.ndim:
                together = sum(padded(each.nbytes) for each in models if each.ndim)
                size = max(together, self._expected.pop(device, 0))
            self._blocks[key] = _Block(device, size)
        return self._blocks[key]
