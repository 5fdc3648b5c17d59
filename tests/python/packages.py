"""The classes whose oracle is the real package, with options that reach each branch of theirs."""

import pkgutil

import pytest
import torch
from training import new_params, params_of, set_grads

from evenstep.torch import (
    Adafactor,
    Adagrad,
    AdamWScheduleFree,
    Lamb,
    Prodigy,
    RMSprop,
    StableAdamW,
    TransformersAdafactor,
)

PACKAGES = {
    RMSprop: "torch.optim:RMSprop",
    Adagrad: "torch.optim:Adagrad",
    Adafactor: "torch.optim:Adafactor",
    TransformersAdafactor: "transformers:Adafactor",
    Prodigy: "prodigyopt:Prodigy",
    AdamWScheduleFree: "schedulefree:AdamWScheduleFree",
    StableAdamW: "optimi:StableAdamW",
    Lamb: "timm.optim:Lamb",
}
DECAY = {"weight_decay": 0.1}
VARIANTS = {
    RMSprop: [{}, DECAY | {"momentum": 0.9, "centered": True, "alpha": 0.9, "maximize": True}],
    Adagrad: [{}, DECAY | {"lr_decay": 0.01, "initial_accumulator_value": 0.5, "maximize": True}],
    Adafactor: [{}, DECAY | {"lr": 0.2, "beta2_decay": -0.5, "eps": (0.1, 2.0), "d": 1.5}],
    TransformersAdafactor: [
        {},
        DECAY | {"warmup_init": True, "eps": (0.01, 2.0), "clip_threshold": 0.5},
        DECAY | {"lr": 0.01, "relative_step": False, "scale_parameter": False, "beta1": 0.9},
    ],
    Prodigy: [
        {},
        DECAY | {"use_bias_correction": True, "safeguard_warmup": True, "d0": 1e-4, "beta3": 0.9},
        DECAY | {"decouple": False, "d_coef": 0.5, "growth_rate": 1.1, "lr": 0.5},
    ],
    AdamWScheduleFree: [
        {},
        DECAY | {"lr": 0.02, "warmup_steps": 30, "r": 0.5, "weight_lr_power": 1},
    ],
    StableAdamW: [{"lr": 0.01}, {"lr": 0.01, "decouple_lr": True, "max_lr": 0.1}],
    Lamb: [
        {},
        {"lr": 0.01, "trust_clip": True, "caution": True, "grad_averaging": False},
        {"lr": 0.01, "decoupled_decay": True, "corrected_weight_decay": True},
        {"weight_decay": 0, "always_adapt": True, "bias_correction": False, "max_grad_norm": None},
    ],
}
SHAPES = [(40, 72), (5, 7), (67,), (3, 20, 8)]

every_variant = pytest.mark.parametrize(
    ("rule", "options"),
    [
        pytest.param(rule, options, id=f"{rule.__name__}-{number}")
        for rule, variants in VARIANTS.items()
        for number, options in enumerate(variants)
    ],
)
every_packaged_rule = pytest.mark.parametrize("rule", list(PACKAGES))


def original_of(rule):
    pytest.importorskip(PACKAGES[rule].partition(":")[0])
    return pkgutil.resolve_name(PACKAGES[rule])


def ready(optimizer):
    if hasattr(optimizer, "train"):
        optimizer.train()
    return optimizer


def least_options(rule):
    """Those with which it can be made, and in which bf16 weights move."""
    special = {
        TransformersAdafactor: {},
        Prodigy: {"d0": 0.01},
        Lamb: {"lr": 0.01, "max_grad_norm": None},
    }
    return special.get(rule, {"lr": 0.01})


def new(kind, device="cpu", dtype=torch.float32, shapes=SHAPES, **options):
    return ready(kind(new_params(device, dtype, shapes), **options))


def descend(*optimizers, steps):
    """On a bowl with noise, so that a step size that adapts has something to find."""
    for optimizer in optimizers:
        for step in steps:
            set_grads(optimizer, step, scale=0.5 + 4 * (step % 37 == 36))
            for param in params_of(optimizer):
                param.grad += param.detach()
            optimizer.step()
