"""What each arm does after the backward pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

import evenstep.torch
from training.model import GPT
from training.plan import BASELINE, F32_ARMS, Setting

MAX_GRAD_NORM = 1.0
WEIGHT_DECAY = 0.1
# Scaled like AdamW's update, so that one learning rate serves both.
MUON_OPTIONS: dict[str, Any] = {"weight_decay": WEIGHT_DECAY, "adjust_lr_fn": "match_rms_adamw"}
RECIPE_OPTIONS: dict[str, dict[str, Any]] = {
    "polar-express": {"ns_coefficients": "polar_express"},
    "normuon": {"normuon_beta2": 0.95},
    "cautious": {"cautious_decay": True},
}

Group = dict[str, Any]


@dataclass(frozen=True)
class Update:
    capturable: Callable[[], object]  # reads the learning rate from its tensor
    eager: Callable[[float], object] = lambda lr: None  # follows it, outside a CUDA graph


def _groups(model: GPT, setting: Setting) -> list[Group]:
    """AdamW's groups. The first holds the layers' matrices, which Muon may take over."""
    matrices = [p for p in model.blocks.parameters() if p.ndim == 2]
    tables = [model.tokens, model.positions, model.head]
    gains = [p for p in model.parameters() if p.ndim == 1]
    return [
        {"params": params, "weight_decay": decay, "betas": (0.9, setting.beta2), "eps": 1e-8}
        for params, decay in ((matrices, WEIGHT_DECAY), (tables, WEIGHT_DECAY), (gains, 0.0))
    ]


def _torch_update(model: GPT, setting: Setting, lr: torch.Tensor) -> Update:
    groups = _groups(model, setting)
    adamw_groups = groups[1:] if setting.muon else groups
    adamw = torch.optim.AdamW(adamw_groups, lr, fused=True, capturable=lr.is_cuda)

    def clip_and_step() -> None:
        torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_GRAD_NORM)
        adamw.step()

    if not setting.muon:
        return Update(clip_and_step)
    muon = torch.optim.Muon(groups[0]["params"], **MUON_OPTIONS)

    # It reads a tensor's learning rate on the host, which a graph cannot capture.
    def step_muon(rate: float) -> None:
        muon.param_groups[0]["lr"] = rate
        muon.step()  # type: ignore[no-untyped-call]

    return Update(clip_and_step, step_muon)


def _muon_groups(matrices: list[torch.Tensor], splits: bool) -> list[Group]:
    fused = [p for p in matrices if splits and p.shape[0] == 3 * p.shape[1]]
    whole = {"params": [p for p in matrices if not any(p is each for each in fused)]}
    return [whole, {"params": fused, "split": [fused[0].shape[1]] * 3}] if fused else [whole]


def make_update(model: GPT, setting: Setting, arm: str, lr: torch.Tensor, seed: int) -> Update:
    if arm == BASELINE:
        return _torch_update(model, setting, lr)
    options: dict[str, Any] = {"lr": lr, "max_grad_norm": MAX_GRAD_NORM, "seed": seed}
    options |= RECIPE_OPTIONS.get(arm, {})
    if arm not in F32_ARMS:
        options["weights"], options["moments"] = arm.split("-")
    groups = _groups(model, setting)
    if setting.muon:
        rest = [{**group, "rule": "adamw", "lr": lr} for group in groups[1:]]
        groups = [*_muon_groups(groups[0]["params"], arm == "split"), *rest]
        options |= MUON_OPTIONS
    optimizer = getattr(evenstep.torch, "Muon" if setting.muon else "AdamW")(groups, **options)
    return Update(optimizer.step)
