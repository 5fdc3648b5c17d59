"""The norm inside the step: clipping by it, and skipping when it isn't finite."""

import math
import warnings

import pytest
import torch
from oracles import ORACLES, every_rule
from training import (
    assert_follows,
    assert_identical,
    assert_same_training,
    grads_of,
    in_two_groups,
    new_optimizer,
    new_pair,
    new_params,
    params_of,
    set_grads,
    settings_for,
    shapes_for,
    snapshot,
    spoil_last_grad,
    step_counts,
    train,
)

from evenstep.torch import AdamW

LONG_RUN = 100

every_guard = pytest.mark.parametrize(
    "guard", [{"max_grad_norm": 1.0}, {"skip_nonfinite": True}], ids=["clip", "skip_nonfinite"]
)


@every_rule
@pytest.mark.parametrize("limit", [0.5, 1000.0])
def test_one_clip_over_all_groups(device, rule, limit):
    groups = in_two_groups(new_params(device, shapes=shapes_for(rule)))
    ours = rule(groups, **settings_for(rule), max_grad_norm=limit)
    oracle = new_optimizer(ORACLES[rule], device)
    train(ours)
    train(oracle, clip=limit)
    assert_follows(ours, oracle)


@every_guard
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128], ids=str)
def test_each_step_gives_a_norm_that_later_steps_leave_alone(device, guard, dtype):
    optimizer = new_optimizer(AdamW, device, dtype, **guard)
    norms, expected = [], []
    for step in range(3):
        train(optimizer, steps=[step])
        norms.append(optimizer.grad_norm)
        elements = torch.cat([grad.flatten() for grad in grads_of(optimizer)])
        expected.append(torch.linalg.vector_norm(elements.to(torch.complex128)))
    torch.testing.assert_close(norms, expected, rtol=1e-14, atol=0)


def test_the_norm_is_nan_unless_it_was_measured(device):
    optimizer = new_optimizer(AdamW, device)
    assert optimizer.grad_norm.isnan()
    assert optimizer.skipped_steps == 0
    for measure in (False, True, False):
        optimizer.skip_nonfinite = measure
        train(optimizer)
        assert optimizer.grad_norm.isnan().item() is not measure


def test_the_limit_can_change_between_steps(device):
    ours, oracle = new_pair(AdamW, device)
    for limit in (None, 2.0, 0.5, None):
        ours.max_grad_norm = limit
        train(ours)
        train(oracle, clip=limit)
    assert_follows(ours, oracle)


def test_zero_gradients_make_an_ordinary_step(device):
    clipped, plain = new_optimizer(AdamW, device, max_grad_norm=1.0), new_optimizer(AdamW, device)
    for optimizer in (clipped, plain):
        set_grads(optimizer, scale=0)
        optimizer.step()
    assert_same_training(clipped, plain)


@every_rule
@every_guard
@pytest.mark.parametrize("value", [math.inf, math.nan])
def test_one_bad_element_skips_every_group(device, rule, guard, value):
    groups = in_two_groups(new_params(device, torch.bfloat16, shapes_for(rule)))
    optimizer = rule(groups, **settings_for(rule), **guard)
    train(optimizer)
    before = snapshot(optimizer)
    spoil_last_grad(optimizer, value)
    optimizer.step()
    assert_identical(snapshot(optimizer), before)
    assert not optimizer.grad_norm.isfinite()
    train(optimizer)
    assert step_counts(optimizer) == [6] * 4
    torch.testing.assert_close(optimizer.skipped_steps, torch.tensor(1, device=device))


def test_without_a_guard_nan_spreads_as_in_torch(device):
    optimizer = new_optimizer(AdamW, device)
    set_grads(optimizer)
    spoil_last_grad(optimizer, math.nan)
    optimizer.step()
    assert [param.isnan().sum().item() for param in params_of(optimizer)] == [0, 0, 0, 1]
    assert optimizer.skipped_steps == 0


def skip_steps(optimizer, count):
    set_grads(optimizer)
    spoil_last_grad(optimizer)
    for _ in range(count):
        optimizer.step()
        # The step never waits for the GPU, so it can only report what the GPU has finished.
        assert optimizer.skipped_steps > 0


def test_the_count_of_skips_outlives_a_new_plan(device):
    optimizer = new_optimizer(AdamW, device, skip_nonfinite=True)
    skip_steps(optimizer, 2)
    optimizer.add_param_group({"params": new_params(device)})
    skip_steps(optimizer, 1)
    assert optimizer.skipped_steps == 3


def test_a_long_run_of_skips_warns(device):
    optimizer = new_optimizer(AdamW, device, skip_nonfinite=True)
    with pytest.warns(RuntimeWarning, match="skipped") as caught:
        skip_steps(optimizer, LONG_RUN)
    assert len(caught) < 5


def test_scattered_skips_do_not_warn(device):
    optimizer = new_optimizer(AdamW, device, skip_nonfinite=True)
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        for step in range(LONG_RUN // 5):
            skip_steps(optimizer, 10)
            train(optimizer, steps=[step])
    assert optimizer.skipped_steps == 2 * LONG_RUN
