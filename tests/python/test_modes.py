"""Offloading and stepping in backward change no bit of the training."""

import copy
import pickle

import pytest
import torch
from formats import SMALL, every_format
from modes import (
    ALL,
    TAKING,
    assert_same_runs,
    backward,
    every_mode,
    every_taking_mode,
    fit,
    new_run,
    new_twins,
    no_outside_clip,
    over,
)
from oracles import every_rule
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.checkpoint import checkpoint
from training import assert_identical, grads_of, params_of, saved, snapshot

from evenstep.torch import AdamW, GradScaler, Muon
from evenstep.torch._backward import queue
from evenstep.torch._step.budget import Budget

pytestmark = no_outside_clip
STAGED = (384, 1100)  # each matrix is large enough, and the embedding takes several chunks


@pytest.fixture
def staging(monkeypatch):
    """Even on the CPU, which has no use for it; and buckets of single matrices."""
    monkeypatch.setattr(Budget, "staging_bytes", lambda self, device: 2**21)
    monkeypatch.setattr(queue, "_LEAST_BUCKET", 10**5)


@every_mode
@every_rule
@pytest.mark.parametrize("passes", [1, 3])
def test_every_rule(device, mode, rule, passes):
    alike = {"workspace_limit": 0} if rule is Muon else {}  # a GPU's products depend on the batch
    twins = new_twins(mode, device, rule=rule, **SMALL.options | alike)
    fit(*twins, passes=passes)
    assert_same_runs(*twins)


@every_taking_mode
@every_format
def test_every_format(device, mode, form):
    twins = new_twins(mode, device, form.dtype, **form.options)
    fit(*twins, passes=2)
    assert_same_runs(*twins)


@every_mode
@pytest.mark.parametrize("rule", [AdamW, Muon])
def test_through_the_staging_memory(device, mode, rule, staging):
    alike = {"workspace_limit": 0, "ns_steps": 1} if rule is Muon else {}
    twins = new_twins(mode, device, rule=rule, size=STAGED, **SMALL.options | alike)
    fit(*twins, steps=range(4), passes=2, rare=lambda step, number: (step + number) % 3 == 2)
    assert_same_runs(*twins)


@every_taking_mode
def test_gradients_are_gone_after_backward(device, mode):
    run = new_run(mode, device)
    before = snapshot(run[1])
    backward(run, 0)
    assert grads_of(run[1]) == [None] * len(before)
    moved = [
        not torch.equal(old["weight"], new)
        for old, new in zip(before, params_of(run[1]), strict=True)
    ]
    assert set(moved) == {"step_in_backward" in mode}


@every_taking_mode
@pytest.mark.parametrize("set_to_none", [True, False])
def test_a_parameter_that_is_unused_in_some_steps(device, mode, set_to_none):
    twins = new_twins(mode, device)
    for step, used in enumerate([(), (0,), (), (1,), (0, 1)]):
        for run in twins:
            backward(run, step, 2, lambda _, number, used=used: number in used)
            run[1].step()
            run[1].zero_grad(set_to_none)
        assert_same_runs(*twins)


@every_taking_mode
def test_a_parameter_that_is_thawed_and_one_that_is_frozen(device, mode):
    def new(mode):
        model, _ = new_run({}, device)
        model.layers[1].requires_grad_(False)
        return model, AdamW(model.parameters(), lr=0.01, **mode)

    twins = new(mode), new({})
    assert not twins[0][0].layers[1].weight.requires_grad
    fit(*twins, steps=[0, 1])
    for run in twins:
        run[0].layers[1].requires_grad_()
        run[0].layers[0].requires_grad_(False)
    backward(twins[0], 2)
    assert twins[0][0].layers[1].weight.grad is None
    twins[0][1].step()
    fit(twins[1], steps=[2])
    assert_same_runs(*twins)


@every_taking_mode
def test_a_schedule_from_zero_and_the_models_zero_grad(device, mode):
    twins = new_twins(mode, device)
    for run in twins:
        schedule = LambdaLR(run[1], lambda step: step / 3)
        for step in range(4):
            backward(run, step)
            run[1].step()
            schedule.step()
            run[0].zero_grad()
    assert_same_runs(*twins)


@every_taking_mode
def test_a_closure_and_a_step_after_nothing_but_accumulating(device, mode):
    twins = new_twins(mode, device)
    for run in twins:
        run[1].step(lambda run=run: backward(run, 0))
        run[1].zero_grad()
        with run[1].accumulating():
            backward(run, 1, passes=2)
        run[1].step()
    assert_same_runs(*twins)


@every_taking_mode
def test_gradients_that_are_set_by_hand_are_used(device, mode):
    twins = new_twins(mode, device)
    for model, optimizer in twins:
        backward((model, optimizer), 0, rare=lambda *_: False)
        model.rare.weight.grad = torch.ones_like(model.rare.weight).t()
        optimizer.step()
    assert_same_runs(*twins)


@every_taking_mode
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(device, mode, reentrant):
    twins = new_twins(mode, device)
    for model, _ in twins:
        for layer in model.layers:
            layer.forward = lambda x, f=layer.forward: checkpoint(f, x, use_reentrant=reentrant)
    fit(*twins, passes=2)
    assert_same_runs(*twins)


def rebind(model, optimizer):
    model.layers[0].weight.data = model.layers[0].weight.data.t().contiguous().t()


def add_group(model, optimizer):
    optimizer.add_param_group(
        {"params": [("new", torch.nn.Parameter(model.rare.bias.detach() * 2))]}
    )


def reload(model, optimizer):
    optimizer.load_state_dict(saved(optimizer))


def change_format(model, optimizer):
    optimizer.param_groups[0]["moments"] = "f32"


def reset_state(model, optimizer):
    del optimizer.state[model.rare.weight]


@over([ALL, TAKING[1], TAKING[3]])
@pytest.mark.parametrize("change", [rebind, add_group, reload, change_format, reset_state])
def test_a_change_between_two_backward_passes(device, mode, change, staging):
    twins = new_twins(mode, device, size=STAGED)
    fit(*twins, steps=[0])
    for run in twins:
        with run[1].accumulating():
            backward(run, 1)
        change(*run)
    fit(*twins, steps=[2, 3])
    assert_same_runs(*twins)


@pytest.mark.parametrize("change", [rebind, add_group, reload, change_format, reset_state])
def test_a_change_between_backward_and_step(device, change, staging):
    twins = new_twins(ALL, device, size=STAGED)
    fit(*twins, steps=[0])
    for run in twins:
        backward(run, 1)
        change(*run)
        run[1].step()
    assert_same_runs(*twins)


@every_taking_mode
def test_a_gradient_may_lie_where_a_later_buckets_weight_was(device, mode, staging):
    def new(mode):
        memory = torch.zeros(2, 10**5, device=device)
        params = [torch.nn.Parameter(row) for row in memory]
        return memory, params, AdamW(params, **mode)

    found = []
    for memory, params, optimizer in (new(mode), new({})):
        sum(params).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        params[1].data = params[1].data.clone()
        params[0].register_hook(lambda grad, old=memory: old[1].copy_(grad))
        params[0].sum().backward()
        optimizer.step()
        found.append(snapshot(optimizer))
    assert_identical(*found)


def test_zero_grad_clears_the_hosts_gradients(device):
    twins = new_twins(ALL, device)
    for run in twins:
        backward(run, 9)
        run[1].zero_grad()
    fit(*twins)
    assert_same_runs(*twins)


def test_a_loss_scale_and_its_overflow(device):
    twins = new_twins(ALL, device, torch.float16)
    for model, optimizer in twins:
        scaler = GradScaler(device, init_scale=2.0**17)
        for step in range(8):
            scaler.scale(model(step)).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        assert 0 < optimizer.skipped_steps < 8
    assert_same_runs(*twins)


@every_taking_mode
def test_gradients_of_a_wider_type_and_complex_ones(device, mode):
    runs = []
    for each in (mode, {}):
        half = torch.nn.Parameter(torch.ones(8, 32, dtype=torch.bfloat16, device=device))
        half.grad_dtype = torch.float32
        pairs = torch.nn.Parameter(torch.full((3, 5), 1 + 2j, device=device))
        optimizer = AdamW([half, pairs], lr=0.01, **each)
        for step in range(4):
            with optimizer.accumulating():
                (half.float() / 3 ** (2 * step)).sum().backward()
                (pairs.conj() * (step + 1j)).real.sum().backward()
            if step % 2:
                optimizer.step()
                optimizer.zero_grad()
        runs.append(snapshot(optimizer))
    assert_identical(*runs)


@every_mode
@pytest.mark.parametrize("other", [{}, ALL, TAKING[2]], ids=str)
def test_checkpoints_go_from_one_mode_to_another(device, mode, other):
    first, second, plain = (new_run(each, device, **SMALL.options) for each in (mode, other, {}))
    fit(first, plain)
    second[0].load_state_dict(first[0].state_dict())
    second[1].load_state_dict(saved(first[1]))
    fit(second, plain, steps=[3, 4])
    assert_same_runs(second, plain)


@every_taking_mode
@pytest.mark.parametrize("way", [copy.deepcopy, lambda run: pickle.loads(pickle.dumps(run))])
def test_a_copy_has_the_mode_and_hooks_of_its_own(device, mode, way):
    run, plain = new_twins(mode, device)
    fit(run, plain)
    copied = way(run)
    backward(copied, 3)
    assert not any(grad is not None for grad in grads_of(copied[1]))
    copied[1].step()
    fit(run, plain, steps=[3])
    assert_same_runs(copied, plain)
    assert_same_runs(run, plain)


def test_the_mode_can_change_between_steps(device):
    run, plain = new_run({}, device), new_run({}, device)
    for step, mode in enumerate([*TAKING, {"offload": False}, ALL]):
        run[1].step_in_backward = mode.get("step_in_backward", False)
        run[1].offload = mode["offload"]
        fit(run, plain, steps=[step], passes=2)
    assert_same_runs(run, plain)
