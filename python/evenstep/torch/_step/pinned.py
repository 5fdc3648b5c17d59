"""Pinned memory, which torch can't free during a graph capture without spoiling its allocator."""

import weakref

import torch

_waiting: list[object] = []


def _release(memory: object) -> None:
    if torch.cuda.is_current_stream_capturing():
        _waiting.append(memory)
    else:
        _waiting.clear()


def release_after(owner: object, memory: object) -> None:
    """It goes with its owner, or after a capture with the next owner's."""
    weakref.finalize(owner, _release, memory).atexit = False
