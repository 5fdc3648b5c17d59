"""Loss scaling that costs no pass of its own."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.amp.grad_scaler import OptState

from evenstep.torch import _shards
from evenstep.torch._optimizer import Optimizer

# As in EVS_LOSS_SCALE_INIT. Without a floor, a long run of overflows ends at a scale of 0.
_LEAST_SCALE = 2.0**-14


def _local_holder(param: Any) -> Any:
    if not _shards.is_sharded(param.grad):
        return param
    grad = _shards.local(param.grad)
    holder = grad.detach()
    holder.grad = grad
    return holder


def _with_local_grads(optimizer: Optimizer) -> Any:
    """torch can't unscale DTensors beside plain tensors, and would wait for a rank that has no
    gradients. Our step tells all ranks what one has found."""
    params = [_local_holder(param) for group in optimizer.param_groups for param in group["params"]]
    return SimpleNamespace(param_groups=[{"params": params}])


class GradScaler(torch.amp.GradScaler):
    """torch.amp.GradScaler, with the unscaling and the check for inf inside evenstep's step.

    `step` doesn't wait for the GPU, takes f16 gradients, and leaves `.grad` scaled unless
    `unscale_` was called. Other optimizers are treated as torch treats them.
    """

    def _unscale_grads_(
        self,
        optimizer: torch.optim.Optimizer,
        inv_scale: Tensor,
        found_inf: Tensor,
        allow_fp16: bool,
    ) -> dict[torch.device, Tensor]:
        if isinstance(optimizer, Optimizer):
            optimizer, allow_fp16 = _with_local_grads(optimizer), True
        return super()._unscale_grads_(optimizer, inv_scale, found_inf, allow_fp16)

    def step(self, optimizer: torch.optim.Optimizer, *args: Any, **kwargs: Any) -> float | None:
        if not self._enabled or not isinstance(optimizer, Optimizer):
            return super().step(optimizer, *args, **kwargs)
        if any(closure is not None for closure in (*args, kwargs.get("closure"))):
            raise RuntimeError("Closure use is not currently supported if GradScaler is enabled.")
        scale, _ = self._check_scale_growth_tracker("step")
        record = self._per_optimizer_states[id(optimizer)]
        if record["stage"] is OptState.STEPPED:
            raise RuntimeError("step() has already been called since the last update().")
        if record["stage"] is OptState.READY:
            optimizer._settings.scaling = (scale, None)
        else:
            flags = [flag.to(scale.device) for flag in record["found_inf_per_device"].values()]
            flags = flags or [torch.zeros_like(scale)]  # other ranks may have gradients
            optimizer._settings.scaling = (None, sum(flags[1:], flags[0]))
        try:
            result: float | None = optimizer.step(**kwargs)
        finally:
            optimizer._settings.scaling = (None, None)
        streak = optimizer._totals.main["skip_streak"]
        record["found_inf_per_device"] = {scale.device: streak.to(scale.device, torch.float32)}
        record["stage"] = OptState.STEPPED
        return result

    def update(self, new_scale: float | Tensor | None = None) -> None:
        super().update(new_scale)
        if self._enabled and new_scale is None and self._scale is not None:
            self._scale.clamp_(min=_LEAST_SCALE)
