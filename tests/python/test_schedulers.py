"""Hyperparameters that change between steps."""

import pytest
import torch
from oracles import every_rule
from torch.optim import lr_scheduler
from training import assert_follows, assert_same_training, new_optimizer, new_pair, train

from evenstep.torch import AdamW, Muon

STEPS = 8


def two_phases(optimizer):
    return [lr_scheduler.LinearLR(optimizer, 0.1), lr_scheduler.ExponentialLR(optimizer, 0.8)]


SCHEDULERS = {
    "ChainedScheduler": lambda opt: lr_scheduler.ChainedScheduler(two_phases(opt)),
    "ConstantLR": lambda opt: lr_scheduler.ConstantLR(opt, total_iters=3),
    "CosineAnnealingLR": lambda opt: lr_scheduler.CosineAnnealingLR(opt, STEPS),
    "CosineAnnealingWarmRestarts": lambda opt: lr_scheduler.CosineAnnealingWarmRestarts(opt, 3),
    "CyclicLR": lambda opt: lr_scheduler.CyclicLR(opt, 0.01, 0.1, step_size_up=2),
    "ExponentialLR": lambda opt: lr_scheduler.ExponentialLR(opt, 0.8),
    "LambdaLR": lambda opt: lr_scheduler.LambdaLR(opt, lambda step: step / 4),
    "LinearLR": lambda opt: lr_scheduler.LinearLR(opt),
    "MultiStepLR": lambda opt: lr_scheduler.MultiStepLR(opt, [2, 5]),
    "MultiplicativeLR": lambda opt: lr_scheduler.MultiplicativeLR(opt, lambda step: 0.8),
    "OneCycleLR": lambda opt: lr_scheduler.OneCycleLR(opt, 0.1, total_steps=STEPS + 1),
    "PolynomialLR": lambda opt: lr_scheduler.PolynomialLR(opt, power=2),
    "ReduceLROnPlateau": lambda opt: lr_scheduler.ReduceLROnPlateau(opt, patience=2),
    "SequentialLR": lambda opt: lr_scheduler.SequentialLR(opt, two_phases(opt), [3]),
    "StepLR": lambda opt: lr_scheduler.StepLR(opt, 3),
}


def train_on_schedule(optimizer, name):
    scheduler = SCHEDULERS[name](optimizer)
    metrics = [1.0] if name == "ReduceLROnPlateau" else []
    for step in range(STEPS):
        train(optimizer, steps=[step])
        scheduler.step(*metrics)


# A scheduler warns when it believes that the optimizer hasn't stepped.
@pytest.mark.filterwarnings("error:.*optimizer.step")
@pytest.mark.parametrize("rule", [AdamW, Muon])
@pytest.mark.parametrize("name", SCHEDULERS)
def test_every_scheduler(rule, name):
    ours, oracle = new_pair(rule)
    train_on_schedule(ours, name)
    train_on_schedule(oracle, name)
    assert_follows(ours, oracle)


@every_rule
def test_one_cycle_rewrites_lr_and_momentum_of_every_rule(device, rule):
    ours, oracle = new_pair(rule, device)
    train_on_schedule(ours, "OneCycleLR")
    train_on_schedule(oracle, "OneCycleLR")
    assert_follows(ours, oracle)


@every_rule
def test_a_scheduler_drives_a_tensor_lr(device, rule):
    ours, oracle = new_pair(rule, device)
    ours.param_groups[0]["lr"] = torch.tensor(ours.defaults["lr"], device=device)
    train_on_schedule(ours, "StepLR")
    train_on_schedule(oracle, "StepLR")
    assert_follows(ours, oracle)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("on_host", [False, True])
def test_a_tensor_lr_is_read_at_every_step(device, dtype, on_host):
    lr = torch.tensor([0.5], dtype=dtype, device="cpu" if on_host else device)
    with_tensor, with_number = new_optimizer(AdamW, device, lr=lr), new_optimizer(AdamW, device)
    for step in range(3):
        with_number.param_groups[0]["lr"] = lr.mul_(0.5).item()
        train(with_tensor, with_number, steps=[step])
    assert_same_training(with_tensor, with_number)


def test_tensor_betas_are_read_at_every_step(device):
    betas = (torch.tensor(0.75), torch.tensor(0.875))
    with_tensors, with_numbers = (
        new_optimizer(AdamW, device, betas=betas),
        new_optimizer(AdamW, device),
    )
    for step in range(3):
        with_numbers.param_groups[0]["betas"] = tuple(beta.mul_(0.5).item() for beta in betas)
        train(with_tensors, with_numbers, steps=[step])
    assert_same_training(with_tensors, with_numbers)


def test_a_list_of_betas_may_be_edited_in_place():
    ours, oracle = (new_optimizer(kind) for kind in (AdamW, torch.optim.AdamW))
    for optimizer in (ours, oracle):
        betas = optimizer.param_groups[0]["betas"] = [0.9, 0.99]
        train(optimizer)
        betas[0] = 0.5
        train(optimizer)
    assert_follows(ours, oracle)
