"""Drop-in replacements for torch.optim's optimizers, GradScaler and clip_grad_norm_."""

from evenstep.torch._adam import Adam, AdamW, RAdam, TransformersAdamW
from evenstep.torch._clip import clip_grad_norm_
from evenstep.torch._momentum import SGD, Lion
from evenstep.torch._muon import Muon, muon_groups
from evenstep.torch._optimizer import Optimizer
from evenstep.torch._scaler import GradScaler

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "GradScaler",
    "Lion",
    "Muon",
    "Optimizer",
    "RAdam",
    "TransformersAdamW",
    "clip_grad_norm_",
    "muon_groups",
]
