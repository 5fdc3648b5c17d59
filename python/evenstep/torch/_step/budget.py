"""What offloading takes of the host's memory and the GPU's, worked out before any is taken."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from evenstep.torch import _host, _schema
from evenstep.torch._distributed import shards
from evenstep.torch._state import convert, offload, param_state
from evenstep.torch._step.enlisting import Inputs, Listed
from evenstep.torch._types import Settings

_USUAL_STAGING = 2**28
_MOST_STAGING = 1_250_000_000


class _Need(NamedTuple):
    device: torch.device
    state: int  # bytes
    grad: int
    has_state: bool


def _will_have_state(param: Tensor, inputs: Inputs, settings: Settings) -> bool:
    """Gradients that are taken during the backward pass aren't all there when the first comes."""
    expected = param.requires_grad and settings.backward_mode is not None
    return expected or inputs.has_grad(param) or "step" in inputs.state.get(param, {})


def _needs(listed: list[Listed], inputs: Inputs, settings: Settings) -> Iterator[_Need]:
    for index, param, name in listed:
        if param_state.is_placeholder(param) or not _will_have_state(param, inputs, settings):
            continue
        with contextlib.suppress(ValueError):  # it is refused when it has a gradient
            storage = _schema.choose(param, inputs.groups[index], inputs.hypers[index], name)
            yield _Need(
                shards.local(param).device,
                offload.local_bytes(param, storage),
                grad_bytes(param) if settings.offload == "all" else 0,
                offload.is_in_place(inputs.state.get(param, {}), param, storage, convert.always),
            )


def grad_bytes(param: Tensor) -> int:
    dtype = getattr(param, "grad_dtype", None) or param.dtype
    return _host.padded(shards.local(param).numel() * dtype.itemsize) if param.requires_grad else 0


class Budget:
    """`lacking` is the bytes that gradients will need of the host beside the state."""

    def __init__(
        self, listed: list[Listed], inputs: Inputs, settings: Settings, lacking: int
    ) -> None:
        self._in_backward = settings.backward_mode is not None
        self._needs = list(_needs(listed, inputs, settings)) if settings.offload else []
        expected: Counter[torch.device] = Counter()
        for need in self._needs:
            if not need.has_state and (need.device.type != "cpu" or self._in_backward):
                expected[need.device] += need.state
        if total := expected.total() + lacking:
            _host.require(total, "the state and the gradients" if lacking else "the state")
        self.host = _host.HostMemory(expected) if settings.offload else None

    def staging_bytes(self, device: torch.device) -> int:
        """Backward waits for a tensor whose copies didn't fit in there beforehand. The embedding is
        the largest, and comes last."""
        sizes = [need.state + need.grad for need in self._needs if need.device == device]
        if device.type == "cpu" or not sizes:
            return 0
        if not self._in_backward:
            return min(sum(sizes) // 16, _USUAL_STAGING)
        return min(sum(sizes) // 4, max(sizes) + _USUAL_STAGING, _MOST_STAGING)
