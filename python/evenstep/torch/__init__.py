"""Drop-in replacements for torch.optim's optimizers, GradScaler and clip_grad_norm_."""

from evenstep.torch._clip import clip_grad_norm_
from evenstep.torch._optimizer import Optimizer
from evenstep.torch._rules import Adam, AdamW, RAdam, TransformersAdamW
from evenstep.torch._scaler import GradScaler

__all__ = [
    "Adam",
    "AdamW",
    "GradScaler",
    "Optimizer",
    "RAdam",
    "TransformersAdamW",
    "clip_grad_norm_",
]
