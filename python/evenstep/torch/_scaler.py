"""Loss scaling that costs no pass of its own."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from evenstep.torch._backward import refusals
from evenstep.torch._distributed import shards
from evenstep.torch._optimizer import Optimizer
from evenstep.torch._private import OpenScaler

# As in EVS_LOSS_SCALE_INIT. Without a floor, a long run of overflows ends at a scale of 0.
_LEAST_SCALE = 2.0**-14


def _local_holder(param: Any) -> Any:
    if not shards.is_sharded(param.grad):
        return param
    grad = shards.local(param.grad)
    holder = grad.detach()
    holder.grad = grad
    return holder


def _with_local_grads(optimizer: Optimizer) -> Any:
    """torch can't unscale DTensors beside plain tensors, and would wait for a rank that has no
    gradients. Our step tells all ranks what one has found."""
    params = [_local_holder(param) for group in optimizer.param_groups for param in group["params"]]
    return SimpleNamespace(param_groups=[{"params": params}])


class GradScaler(OpenScaler):
    """torch.amp.GradScaler, with the unscaling and the check for inf inside evenstep's step.

    `step` doesn't wait for the GPU, takes f16 gradients, and leaves `.grad` scaled unless
    `unscale_` was called. Other optimizers are treated as torch treats them.
    """

    def _unscaling_view(self, optimizer: torch.optim.Optimizer) -> Any:
        if not isinstance(optimizer, Optimizer):
            return None
        if mode := optimizer._settings.backward_mode:
            raise RuntimeError(
                f"unscale_: would see no gradients, since {mode} takes them during the backward "
                "pass. The step unscales by itself"
            )
        return _with_local_grads(optimizer)

    def scale(self, outputs: Any) -> Any:
        scaled = super().scale(outputs)
        if self.is_enabled():
            refusals.note_scaled(scaled)
        return scaled

    def step(self, optimizer: torch.optim.Optimizer, *args: Any, **kwargs: Any) -> float | None:
        if not self.is_enabled() or not isinstance(optimizer, Optimizer):
            return super().step(optimizer, *args, **kwargs)
        if any(closure is not None for closure in (*args, kwargs.get("closure"))):
            raise RuntimeError("Closure use is not currently supported if GradScaler is enabled.")
        scale, flags = self._begin_step(optimizer)
        if flags is None:
            optimizer._settings.scaling = (scale, None)
        else:
            flags = [flag.to(scale.device) for flag in flags]
            flags = flags or [torch.zeros_like(scale)]  # other ranks may have gradients
            optimizer._settings.scaling = (None, sum(flags[1:], flags[0]))
        try:
            result: float | None = optimizer.step(**kwargs)
        finally:
            optimizer._settings.scaling = (None, None)
        totals = optimizer._totals.main
        streak = totals["skip_streak"]
        if optimizer.skip_spikes is not None:  # a spike is no fault of the scale's
            streak = streak * (1 - totals["spiked"])
        self._end_step(optimizer, streak.to(scale.device, torch.float32))
        return result

    def update(self, new_scale: float | Tensor | None = None) -> None:
        super().update(new_scale)
        if self.is_enabled() and new_scale is None and (scale := self._live_scale()) is not None:
            scale.clamp_(min=_LEAST_SCALE)
