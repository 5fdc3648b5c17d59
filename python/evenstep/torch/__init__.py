"""Drop-in replacements for torch.optim's optimizers, GradScaler and clip_grad_norm_."""

from evenstep.torch._clip import clip_grad_norm_
from evenstep.torch._full_state_dict import full_state_dict
from evenstep.torch._optimizer import Optimizer
from evenstep.torch._rules.adafactor import Adafactor, TransformersAdafactor
from evenstep.torch._rules.adam import Adam, AdamW, RAdam, TransformersAdamW
from evenstep.torch._rules.adaptive import Adagrad, RMSprop
from evenstep.torch._rules.ademamix import AdEMAMix
from evenstep.torch._rules.layerwise import Lamb, StableAdamW
from evenstep.torch._rules.momentum import SGD, Lion
from evenstep.torch._rules.muon import Muon
from evenstep.torch._rules.muon_groups import muon_groups
from evenstep.torch._rules.prodigy import Prodigy
from evenstep.torch._rules.schedule_free import AdamWScheduleFree
from evenstep.torch._scaler import GradScaler

__all__ = [
    "SGD",
    "AdEMAMix",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "AdamWScheduleFree",
    "GradScaler",
    "Lamb",
    "Lion",
    "Muon",
    "Optimizer",
    "Prodigy",
    "RAdam",
    "RMSprop",
    "StableAdamW",
    "TransformersAdafactor",
    "TransformersAdamW",
    "clip_grad_norm_",
    "full_state_dict",
    "muon_groups",
]

# A pickle names a class by its module, and the private ones may move.
for _name in __all__:
    globals()[_name].__module__ = __name__
