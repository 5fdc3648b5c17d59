"""The library's optimizer over the parameters of one device."""

import torch
from torch import Tensor

from evenstep import _blas, _core
from evenstep.torch._types import Hyper, Member, Rule, StepOptions

_CPU = (0, 0)


class DevicePlan:
    """`totals` are lent to it; with none, it keeps its own."""

    def __init__(
        self,
        device: torch.device,
        hypers: list[Hyper],
        members: list[Member],
        totals: dict[str, Tensor],
        workspace_limit: int = 0,
    ) -> None:
        self._device = (1, device.index) if device.type == "cuda" else _CPU
        if any(hyper.rule == Rule.MUON for hyper in hypers):
            _blas.preload(self._device != _CPU)
        arguments = (hypers, members, totals, Tensor.is_neg, workspace_limit)
        try:
            self._plan = _core.Plan(self._device, self._stream(), *arguments)
        except MemoryError:
            torch.cuda.empty_cache()  # the library allocates beside torch, whose cache may hold all
            self._plan = _core.Plan(self._device, self._stream(), *arguments)
        self.measure = self._plan.measure
        self.apply = self._plan.apply
        self.finish = self._plan.finish

    def _stream(self) -> int:
        # The public torch.cuda.current_stream builds an object, which takes longer than our launch.
        return torch._C._cuda_getCurrentRawStream(self._device[1]) if self._device[0] else 0

    def bind(
        self,
        hypers: list[Hyper],
        options: StepOptions,
        params: tuple[Tensor, ...],
        grads: list[Tensor | None] | None,
    ) -> list[Tensor]:
        """Returns the parameters that have a gradient. Without `grads`, each has its own."""
        updated: list[Tensor] = []
        self._plan.bind(self._stream(), hypers, options, params, grads, updated)
        return updated
