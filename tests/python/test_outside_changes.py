"""Whatever is changed between two steps takes effect, though the optimizer keeps addresses."""

import gc
import sys
import weakref

import pytest
import torch
from training import (
    SETTINGS,
    assert_follows,
    assert_identical,
    assert_same_training,
    in_two_groups,
    new_optimizer,
    new_pair,
    new_params,
    params_of,
    set_grads,
    snapshot,
    step_counts,
    train,
)

from evenstep.torch import AdamW

LATER_STEPS = range(3, 6)


def rebind_weight(optimizer, param):
    param.data = param.data * 2


def transpose_weight_in_place(optimizer, param):
    param.data = param.data.t()


def swap_weight(optimizer, param):
    torch.utils.swap_tensors(param, torch.nn.Parameter(param.data * 2))


def reshape_weight_and_restart(optimizer, param):
    param.data = param.data[:2]
    del optimizer.state[param]


def replace_moment(optimizer, param):
    optimizer.state[param]["exp_avg"] = torch.ones_like(param)


def rebind_moment(optimizer, param):
    optimizer.state[param]["exp_avg_sq"].data = torch.ones_like(param)


def overwrite_moment(optimizer, param):
    optimizer.state[param]["exp_avg"].zero_()


def replace_count_with_torchs_form(optimizer, param):
    optimizer.state[param]["step"] = torch.tensor(50.0)


def replace_state_of_one(optimizer, param):
    optimizer.state[param] = {name: 2 * value for name, value in optimizer.state[param].items()}


def clear_state_of_one(optimizer, param):
    optimizer.state[param].clear()


def clear_state(optimizer, param):
    optimizer.state.clear()


def replace_state(optimizer, param):
    optimizer.state = type(optimizer.state)(dict)


def replace_parameter(optimizer, param):
    optimizer.param_groups[0]["params"][0] = torch.nn.Parameter(param.data * 2)


def remove_parameter(optimizer, param):
    del optimizer.param_groups[0]["params"][0]


def reorder_parameters(optimizer, param):
    optimizer.param_groups[0]["params"].reverse()


def move_parameter_to_the_previous_group(optimizer, param):
    first, second = optimizer.param_groups
    first["params"].append(second["params"].pop(0))


def add_group(optimizer, param):
    optimizer.add_param_group({"params": new_params(param.device), "lr": 0.3})


def remove_group(optimizer, param):
    optimizer.param_groups.pop(0)


def replace_groups(optimizer, param):
    optimizer.param_groups = [group | {"lr": 0.3} for group in optimizer.param_groups]


def edit_settings(optimizer, param):
    optimizer.param_groups[1].update(eps=0.1, weight_decay=0.5, maximize=True)


def freeze_parameter(optimizer, param):
    param.requires_grad_(False)


@pytest.mark.parametrize(
    "change",
    [
        rebind_weight,
        transpose_weight_in_place,
        swap_weight,
        reshape_weight_and_restart,
        replace_moment,
        rebind_moment,
        overwrite_moment,
        replace_count_with_torchs_form,
        replace_state_of_one,
        clear_state_of_one,
        clear_state,
        replace_state,
        replace_parameter,
        remove_parameter,
        reorder_parameters,
        move_parameter_to_the_previous_group,
        add_group,
        remove_group,
        replace_groups,
        edit_settings,
        freeze_parameter,
    ],
)
def test_a_change_acts_as_it_does_in_torch(device, change):
    def run(kind):
        # Equal square shapes: only an address or the strides give some of the changes away.
        optimizer = kind(in_two_groups(new_params(device, shapes=[(4, 4)] * 4)), **SETTINGS)
        optimizer.param_groups[1]["lr"] = 0.01
        train(optimizer)
        change(optimizer, params_of(optimizer)[0])
        train(optimizer, steps=LATER_STEPS)
        return optimizer

    assert_follows(run(AdamW), run(torch.optim.AdamW))


def test_memory_that_was_given_up_is_not_written(device):
    optimizer = new_optimizer(AdamW, device)
    train(optimizer)
    param = params_of(optimizer)[0]
    tensors = [param, *optimizer.state[param].values()]
    given_up = [tensor.data for tensor in tensors]
    for tensor in tensors:
        tensor.data = tensor.data.clone()
    before = [tensor.clone() for tensor in given_up]
    train(optimizer)
    assert_identical(given_up, before)


def test_a_parameter_unfrozen_late_starts_at_step_one(device):
    ours, oracle = new_pair(AdamW, device)
    for optimizer in (ours, oracle):
        late = params_of(optimizer)[1].requires_grad_(False)
        train(optimizer)
        late.requires_grad_(True)
        train(optimizer, steps=LATER_STEPS)
    assert step_counts(ours) == [6, 3, 6, 6]
    assert_follows(ours, oracle)


def test_amsgrad_switched_on_and_off(device):
    ours, oracle = new_pair(AdamW, device, betas=(0.9, 0.5))
    train(ours, oracle)
    for state in oracle.state.values():  # torch fails without it
        state["max_exp_avg_sq"] = torch.zeros_like(state["exp_avg"])
    for amsgrad in (True, False):
        ours.param_groups[0]["amsgrad"] = oracle.param_groups[0]["amsgrad"] = amsgrad
        train(ours, oracle, steps=LATER_STEPS)
        torch.testing.assert_close(params_of(ours), params_of(oracle))


def test_a_master_switched_on(device):
    optimizer = new_optimizer(AdamW, device, torch.bfloat16, weights="nearest")
    train(optimizer)
    optimizer.param_groups[0]["weights"] = "master"
    train(optimizer)
    masters = [state["master"].bfloat16() for state in snapshot(optimizer)]
    assert_identical(masters, params_of(optimizer))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (torch.float32, torch.float64),
        (torch.float64, torch.float32),
        (torch.float32, torch.float16),
        (torch.float16, torch.float32),
    ],
    ids=str,
)
def test_a_model_converted_to_another_type(device, before, after):
    ours, oracle = new_optimizer(AdamW, device, before), new_optimizer(torch.optim.AdamW, device)
    train(ours, oracle)
    torch.nn.ParameterList(params_of(ours)).to(after)
    for param, twin in zip(params_of(ours), params_of(oracle), strict=True):
        twin.data.copy_(param.data)
    train(ours, oracle, steps=LATER_STEPS)
    for state, twin in zip(snapshot(ours), params_of(oracle), strict=True):
        precise = state["master" if after == torch.float16 else "weight"]
        assert_identical(state["weight"], precise.to(after))
        torch.testing.assert_close(precise.float(), twin)


@pytest.mark.cuda
def test_a_model_moved_to_another_device():
    moved, staying = (new_optimizer(AdamW, max_grad_norm=1.0) for _ in range(2))
    for device in ("cpu", "cuda", "cpu"):
        torch.nn.ParameterList(params_of(moved)).to(device)
        train(moved, staying)
    assert_same_training(moved, staying)


@pytest.mark.parametrize("order", [1, -1])
def test_a_subclass_may_keep_its_gradient_elsewhere(device, order):
    class Redirected(torch.nn.Parameter):
        grad = property(lambda self: self.main_grad)

    plain = torch.nn.Parameter(torch.ones(3, device=device))
    redirected = Redirected(torch.ones(3, device=device))
    plain.grad = redirected.main_grad = torch.ones(3, device=device)
    AdamW([plain, redirected][::order]).step()
    assert plain.tolist() == redirected.tolist() != [1, 1, 1]


def test_dropped_state_is_freed_at_once(device):
    param = torch.nn.Parameter(torch.ones(3, device=device))
    param.grad = torch.ones_like(param)
    optimizer = AdamW([param])
    optimizer.step()
    state = optimizer.state[param]
    old = weakref.ref(state["exp_avg"])
    state["exp_avg"] = state["exp_avg"].clone()
    assert old() is None
    optimizer.step()
    assert state["exp_avg"].tolist() == pytest.approx([0.19] * 3)


def test_steps_and_new_plans_leak_no_objects():
    optimizer = AdamW(new_params(), max_grad_norm=1.0)
    set_grads(optimizer)
    first = params_of(optimizer)[0]

    def blocks_after_many_steps():
        for step in range(5000):
            if step % 10 == 0:
                first.data = first.data.clone()
            optimizer.step()
        gc.collect()
        return sys.getallocatedblocks()

    warm = blocks_after_many_steps()
    assert blocks_after_many_steps() - warm < 100
