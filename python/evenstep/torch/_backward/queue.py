"""Gradients that have left `.grad`, and wait until they are enough for a launch."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from evenstep.torch import _private

# The elements of a bucket. Each costs a GPU some 10 us, and the host more.
_LEAST_BUCKET, _LARGEST_BUCKET = 2**22, 2**26
_BUCKETS_IN_A_MODEL = 64

Handler = Callable[[dict[Tensor, Tensor], bool], None]


@dataclass
class _Waiting:
    steps: bool  # else they are to be collected
    stream: Any  # on which they were made, and will be freed
    grads: dict[Tensor, Tensor] = field(default_factory=dict)
    elements: int = 0


class Queue:
    """One bucket for each device. A handler gets a full one, and whether it is to be stepped."""

    def __init__(self) -> None:
        self._waiting: dict[torch.device, _Waiting] = {}
        self._full = _LEAST_BUCKET

    def size_for(self, elements: int) -> None:
        self._full = min(max(elements // _BUCKETS_IN_A_MODEL, _LEAST_BUCKET), _LARGEST_BUCKET)

    def add(self, param: Tensor, grad: Tensor, steps: bool, handle: Handler) -> None:
        device = grad.device
        if waiting := self._waiting.get(device):
            same_stream = not grad.is_cuda or waiting.stream.cuda_stream == _private.current_stream(
                device.index
            )
            if param in waiting.grads or waiting.steps != steps or not same_stream:
                self._flush(device, handle)
        if device not in self._waiting:
            stream = torch.cuda.current_stream(device) if grad.is_cuda else None
            self._waiting[device] = _Waiting(steps, stream)
        waiting = self._waiting[device]
        waiting.grads[param] = grad
        waiting.elements += grad.numel()
        if waiting.elements >= (self._full if steps else _LEAST_BUCKET):
            self._flush(device, handle)

    def flush(self, handle: Handler) -> None:
        for device in list(self._waiting):
            self._flush(device, handle)

    def clear(self) -> None:
        self._waiting.clear()

    def _flush(self, device: torch.device, handle: Handler) -> None:
        waiting = self._waiting.pop(device)
        stream = waiting.stream
        elsewhere = stream is not None and stream.cuda_stream != _private.current_stream(
            device.index
        )
        with torch.cuda.stream(stream) if elsewhere else contextlib.nullcontext():
            handle(waiting.grads, waiting.steps)
