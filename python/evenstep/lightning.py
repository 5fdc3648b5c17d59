"""Lightning's gradient clipping, inside evenstep's step."""

from typing import Any

from evenstep.torch import Optimizer
from evenstep.torch._clip import take_over_clip

__all__ = ["configure_gradient_clipping"]


def configure_gradient_clipping(
    module: Any,
    optimizer: Any,
    gradient_clip_val: float | None = None,
    gradient_clip_algorithm: str | None = None,
) -> None:
    """Make it the method of that name in your LightningModule. `gradient_clip_val` then becomes
    the optimizer's `max_grad_norm`. Other optimizers, and a clip by value, stay Lightning's."""
    if isinstance(optimizer, Optimizer) and gradient_clip_algorithm in (None, "norm"):
        take_over_clip(optimizer, gradient_clip_val, "Lightning's gradient_clip_val")
    else:
        module.clip_gradients(optimizer, gradient_clip_val, gradient_clip_algorithm)
