"""Loss scaling, with torch's GradScaler and with ours."""

import copy
import inspect
import math
import pickle

import pytest
import torch
from oracles import ORACLES, every_rule
from training import (
    assert_follows,
    assert_identical,
    assert_same_training,
    gradient,
    grads_of,
    new_optimizer,
    new_pair,
    params_of,
    spoil_last_grad,
    step_counts,
    train,
)

from evenstep.torch import AdamW, GradScaler, clip_grad_norm_

SCHEDULE = {"init_scale": 1024.0, "growth_interval": 2}

both_scalers = pytest.mark.parametrize(
    "scaler_kind", [GradScaler, torch.amp.GradScaler], ids=["ours", "torch"]
)


def backward(scaler, optimizer, step=0, overflow=False):
    """Leaves the gradients that `train` uses, times the scale."""
    optimizer.zero_grad()
    loss = sum(
        (param * gradient(param, index, step)).float().sum()
        for index, param in enumerate(params_of(optimizer))
    )
    scaler.scale(loss).backward()
    if overflow:
        spoil_last_grad(optimizer)


def train_scaled(scaler, *optimizers, steps=range(3), overflows=(), clip=None):
    """Returns the scale after each step. Only the last optimizer's gradients overflow."""
    scales = []
    for step in steps:
        for optimizer in optimizers:
            backward(scaler, optimizer, step, step in overflows and optimizer is optimizers[-1])
            if clip is not None:
                scaler.unscale_(optimizer)
                clip(params_of(optimizer), 1.0)
            scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
    return scales


def test_interface_is_torchs():
    for name, method in inspect.getmembers(torch.amp.GradScaler, inspect.isfunction):
        if not name.startswith("_") or name == "__init__":
            expected = list(inspect.signature(method).parameters)
            assert list(inspect.signature(getattr(GradScaler, name)).parameters) == expected
    assert GradScaler("cpu").state_dict() == torch.amp.GradScaler("cpu").state_dict()


@every_rule
@both_scalers
def test_scales_and_weights_follow_torch(device, rule, scaler_kind):
    ours, oracle = new_pair(rule, device)
    run = {"steps": range(10), "overflows": {0, 3, 4}}
    scales = train_scaled(scaler_kind(device, **SCHEDULE), ours, **run)
    assert scales == train_scaled(torch.amp.GradScaler(device, **SCHEDULE), oracle, **run)
    assert step_counts(ours) == [7] * 4
    assert_follows(ours, oracle)


@both_scalers
def test_the_clip_in_the_step_sees_unscaled_gradients(device, scaler_kind):
    scaled, plain = (new_optimizer(AdamW, device, max_grad_norm=1.0) for _ in range(2))
    train_scaled(scaler_kind(device), scaled)
    train(plain)
    assert_follows(scaled, plain)
    torch.testing.assert_close(scaled.grad_norm, plain.grad_norm)


@both_scalers
@pytest.mark.parametrize(
    "clip", [clip_grad_norm_, torch.nn.utils.clip_grad_norm_], ids=["ours", "torch"]
)
def test_unscale_then_clip_unscales_once(device, scaler_kind, clip):
    ours, oracle = new_pair(AdamW, device)
    scales = train_scaled(scaler_kind(device, **SCHEDULE), ours, overflows={1}, clip=clip)
    train(oracle, steps=[0, 2], clip=1.0)
    assert scales == [1024, 512, 512]
    assert_follows(ours, oracle)


@both_scalers
def test_an_overflow_hidden_after_unscale_still_skips(device, scaler_kind):
    optimizer, scaler = new_optimizer(AdamW, device), scaler_kind(device, **SCHEDULE)
    clamp = torch.nn.utils.clip_grad_value_
    assert train_scaled(scaler, optimizer, overflows={1}, clip=clamp) == [1024, 512, 512]
    assert step_counts(optimizer) == [2] * 4


@both_scalers
@pytest.mark.parametrize(
    "kinds",
    [(AdamW, AdamW), (AdamW, torch.optim.SGD), (torch.optim.SGD, AdamW)],
    ids=["both ours", "foreign overflows", "ours overflows"],
)
def test_several_optimizers_skip_apart_and_share_the_scale(device, scaler_kind, kinds):
    optimizers = [new_optimizer(kind, device) for kind in kinds]
    oracles = [new_optimizer(ORACLES.get(kind, kind), device) for kind in kinds]
    scales = train_scaled(scaler_kind(device, **SCHEDULE), *optimizers, overflows={1})
    train(oracles[0])
    train(oracles[1], steps=[0, 2])
    assert scales == [1024, 512, 512]
    for optimizer, oracle in zip(optimizers, oracles, strict=True):
        assert_follows(optimizer, oracle)


def test_ours_serves_torchs_fused_optimizer(device):
    fused, oracle = (new_optimizer(torch.optim.AdamW, device, fused=True) for _ in range(2))
    train_scaled(GradScaler(device), fused, overflows={1})
    train(oracle, steps=[0, 2])
    assert_follows(fused, oracle)


def test_gradients_stay_scaled_unless_unscale_is_called(device):
    optimizer, scaler = new_optimizer(AdamW, device), GradScaler(device, **SCHEDULE)
    unscaled = gradient(params_of(optimizer)[0], 0, 0)
    train_scaled(scaler, optimizer, steps=[0])
    assert_identical(grads_of(optimizer)[0], 1024 * unscaled)
    scaler.unscale_(optimizer)
    assert_identical(grads_of(optimizer)[0], unscaled)


def test_f16_gradients(device):
    scaled, plain = (new_optimizer(AdamW, device, torch.float16) for _ in range(2))
    train_scaled(GradScaler(device, **SCHEDULE), scaled, overflows={1})
    train(plain, steps=[0, 2])
    assert_same_training(scaled, plain)
    assert scaled.skipped_steps == 1


def test_the_scale_does_not_linger_in_the_optimizer(device):
    ours, oracle = new_pair(AdamW, device)
    train_scaled(GradScaler(device), ours, overflows={2})
    train(oracle, steps=[0, 1])
    train(ours, oracle)
    assert_follows(ours, oracle)


@pytest.mark.filterwarnings("ignore:.*skipped:RuntimeWarning")
def test_training_recovers_from_200_overflows(device):
    optimizer, scaler = new_optimizer(AdamW, device), GradScaler(device)
    backward(scaler, optimizer, overflow=True)
    for _ in range(200):
        scaler.step(optimizer)
        scaler.update()
    assert 0 < scaler.get_scale() < math.inf
    assert optimizer.skipped_steps == 200
    oracle = new_optimizer(torch.optim.AdamW, device)
    train_scaled(scaler, optimizer)
    train(oracle)
    assert_follows(optimizer, oracle)


def test_the_largest_scale_does_not_grow(device):
    optimizer = new_optimizer(AdamW, device)
    scaler = GradScaler(device, init_scale=2.0**127, growth_interval=1)
    scaler.scale(0 * params_of(optimizer)[0].sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    assert optimizer.skipped_steps == 0
    assert scaler.get_scale() == 2.0**127


def test_setters_and_a_new_scale_take_effect(device):
    optimizer, scaler = new_optimizer(AdamW, device), GradScaler(device)
    train_scaled(scaler, optimizer, steps=[0])
    scaler.update(new_scale=8.0)
    scaler.set_growth_factor(3.0)
    scaler.set_backoff_factor(0.25)
    scaler.set_growth_interval(1)
    assert train_scaled(scaler, optimizer, overflows={0}) == [2, 6, 18]


@pytest.mark.parametrize(
    ("source_kind", "target_kind"),
    [
        (GradScaler, GradScaler),
        (GradScaler, torch.amp.GradScaler),
        (torch.amp.GradScaler, GradScaler),
    ],
    ids=["ours to ours", "ours to torch", "torch to ours"],
)
def test_state_dict_keeps_the_progress_towards_growth(device, source_kind, target_kind):
    optimizer = new_optimizer(AdamW, device)
    source, target = source_kind(device, **SCHEDULE), target_kind(device)
    assert train_scaled(source, optimizer) == [1024, 2048, 2048]
    target.load_state_dict(source.state_dict())
    assert train_scaled(target, optimizer) == [4096, 4096, 8192]


def test_a_copy_goes_its_own_way(device):
    optimizer, scaler = new_optimizer(AdamW, device), GradScaler(device, **SCHEDULE)
    train_scaled(scaler, optimizer, steps=[0])
    for twin in (copy.deepcopy(scaler), pickle.loads(pickle.dumps(scaler))):
        assert train_scaled(twin, optimizer) == [2048, 2048, 4096]
    assert scaler.get_scale() == 1024


def test_a_disabled_scaler_only_steps(device):
    ours, oracle = new_pair(AdamW, device)
    assert train_scaled(GradScaler(device, enabled=False), ours) == [1, 1, 1]
    train(oracle)
    assert_follows(ours, oracle)


@pytest.mark.filterwarnings("error:.*optimizer.step")
def test_hooks_and_schedulers_see_a_scaled_step():
    optimizer, calls = new_optimizer(AdamW), []
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    optimizer.register_step_post_hook(lambda *_: calls.append(step_counts(optimizer)[0]))
    train_scaled(GradScaler("cpu"), optimizer)
    scheduler.step()
    assert calls == [1, 2, 3]


@pytest.mark.parametrize("first", ["unscale_", "step"])
def test_unscale_comes_once_and_before_the_step(first):
    optimizer, scaler = new_optimizer(AdamW), GradScaler("cpu")
    backward(scaler, optimizer)
    getattr(scaler, first)(optimizer)
    with pytest.raises(RuntimeError, match="unscale_"):
        scaler.unscale_(optimizer)


def test_a_closure_and_a_second_step_are_refused():
    optimizer, scaler = new_optimizer(AdamW), GradScaler("cpu")
    backward(scaler, optimizer)
    with pytest.raises(RuntimeError, match=r"(?i)closure"):
        scaler.step(optimizer, closure=lambda: None)
    scaler.step(optimizer)
    with pytest.raises(RuntimeError, match="already"):
        scaler.step(optimizer)
    assert step_counts(optimizer) == [1] * 4
