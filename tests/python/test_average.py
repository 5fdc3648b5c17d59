"""`ema_decay`, and the two averages that a model can be given: ours and Schedule-Free's."""

import copy

import numpy as np
import pytest
import torch
from formats import SMALL, every_weight_format, in_format
from modes import every_mode, fit, new_run
from packages import descend, least_options, new, original_of, ready
from ranks import on_ranks
from sharding import fully_sharded, line, loss_of, new_model
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.optim import ZeroRedundancyOptimizer
from training import (
    assert_identical,
    assert_same_training,
    in_two_groups,
    new_optimizer,
    new_params,
    params_of,
    resume,
    saved,
    snapshot,
    train,
)

import evenstep
from evenstep.torch import AdamW, AdamWScheduleFree, Lamb, Prodigy


def averages_of(optimizer):
    return [optimizer.state[param]["weight_ema"] for param in params_of(optimizer)]


def full_weights(optimizer):
    return [optimizer.get_full_weight(param).double() for param in params_of(optimizer)]


@every_weight_format
def test_it_averages_the_full_weights_and_changes_nothing_else(device, form):
    ours, without = in_format(form, device, ema_decay=0.8), in_format(form, device)
    expected = full_weights(ours)
    for step in range(10):
        train(ours, without, steps=[step])
        expected = [0.8 * a + 0.2 * w for a, w in zip(expected, full_weights(ours), strict=True)]
    torch.testing.assert_close(averages_of(ours), expected, rtol=1e-6, atol=1e-6, check_dtype=False)
    assert_identical(full_weights(ours), full_weights(without))


@every_weight_format
def test_the_model_has_the_averages_inside_and_every_bit_back_afterwards(device, form):
    ours, twin = (in_format(form, device, ema_decay=0.8) for _ in "ab")
    train(ours, twin)
    with pytest.raises(KeyError), ours.averaged_weights():
        inside = [param.detach().clone() for param in params_of(ours)]
        raise KeyError
    assert_identical(inside, [average.to(form.dtype) for average in averages_of(twin)])
    train(ours, twin, steps=[3])
    assert_same_training(ours, twin)


@every_mode
@pytest.mark.filterwarnings("ignore:.*leaves .grad None")
def test_so_it_is_in_every_mode(device, mode):
    runs = [new_run(each, device, ema_decay=0.5, **SMALL.options) for each in (mode, {})]
    losses = []
    for model, optimizer in runs:
        fit((model, optimizer))
        with optimizer.averaged_weights(), torch.no_grad():
            losses.append(model(0))
        assert model(0) != losses[-1]
        fit((model, optimizer), steps=[3])
    assert_identical(*losses)
    assert_same_training(runs[0][1], runs[1][1])


def test_what_would_use_the_averages_for_weights_is_refused(tmp_path):
    optimizer = new_optimizer(AdamW, ema_decay=0.5)
    train(optimizer)
    before, checkpoint = snapshot(optimizer), saved(optimizer)
    for action in (
        optimizer.step,
        lambda: optimizer.load_state_dict(checkpoint),
        lambda: optimizer.save(tmp_path / "file", with_weights=True),
        lambda: optimizer.averaged_weights().__enter__(),
    ):
        with optimizer.averaged_weights(), pytest.raises(RuntimeError, match="averaged_weights"):
            action()
    assert_identical(snapshot(optimizer), before)


def test_without_a_decay_there_is_none():
    with pytest.raises(ValueError, match="ema_decay"), new_optimizer(AdamW).averaged_weights():
        pass
    with pytest.raises(ValueError, match="ema_decay"):
        new_optimizer(AdamW, ema_decay=1.5)


def test_each_group_has_its_own_decay_and_may_begin_late():
    optimizer = AdamW(in_two_groups(new_params()), lr=0.1)
    train(optimizer)
    begin = full_weights(optimizer)
    optimizer.param_groups[1]["ema_decay"] = 0.25
    train(optimizer, steps=[3])
    now = full_weights(optimizer)
    with optimizer.averaged_weights():
        expected = [
            *now[:2],
            *(0.25 * a + 0.75 * b for a, b in zip(begin[2:], now[2:], strict=True)),
        ]
        torch.testing.assert_close(params_of(optimizer), [each.float() for each in expected])


def test_it_begins_at_a_checkpoint_that_has_none():
    theirs = new_optimizer(torch.optim.AdamW)
    train(theirs)
    ours = resume(lambda params: AdamW(params, ema_decay=0.25), theirs, saved(theirs))
    begin = full_weights(ours)
    train(ours, steps=[3])
    expected = [0.25 * a + 0.75 * b for a, b in zip(begin, full_weights(ours), strict=True)]
    torch.testing.assert_close(averages_of(ours), [each.float() for each in expected])


def test_arrays_have_both_averages():
    weight, average = np.zeros(3, np.float32), np.empty(3, np.float32)
    optimizer = evenstep.Optimizer([weight], "sgd", lr=1, ema_decay=0.75)
    optimizer.step([np.float32([4, 8, 0])])
    optimizer.copy_averages([average])
    assert average.tolist() == [-1, -2, 0]
    ours, twin = np.zeros(3, np.float32), torch.zeros(3, requires_grad=True)
    pair = evenstep.Optimizer([ours], "adamw_schedule_free"), AdamWScheduleFree([twin])
    twin.grad = torch.tensor([1.0, -2, 3])
    for optimizer, arguments in zip(pair, ([[twin.grad.numpy()]], []), strict=True):
        optimizer.train()
        for _ in range(3):
            optimizer.step(*arguments)
        optimizer.eval()
    assert ours.tolist() == twin.tolist() != [0, 0, 0]


def test_schedule_frees_modes_follow_the_package(device):
    pair = [
        new(kind, device, lr=0.05) for kind in (AdamWScheduleFree, original_of(AdamWScheduleFree))
    ]
    for begin in (0, 10):
        descend(*pair, steps=range(begin, begin + 10))
        for mode in ("eval", "eval", "train"):
            for optimizer in pair:
                getattr(optimizer, mode)()
            torch.testing.assert_close(*map(params_of, pair))


def test_schedule_free_steps_only_in_train_mode_which_checkpoints_hold():
    optimizer = AdamWScheduleFree(new_params())
    with pytest.raises(RuntimeError, match="train"):
        train(optimizer)
    optimizer.train()
    train(optimizer)
    optimizer.eval()
    resumed = resume(AdamWScheduleFree, optimizer, saved(optimizer))
    with pytest.raises(RuntimeError, match="train"):
        train(resumed)
    for each in (optimizer, resumed):
        each.train()
        train(each, steps=[3])
    assert_same_training(resumed, optimizer)


@on_ranks(2)
@pytest.mark.parametrize("reshards", [True, False])
def test_fsdp2_computes_with_each_average(world, reshards):
    def losses_of(model):
        optimizer = AdamWScheduleFree(model.parameters(), lr=0.01, ema_decay=0.5)
        optimizer.train()
        for step in range(4):
            loss_of(world, model, step).backward()
            optimizer.step()
            optimizer.zero_grad()
        with torch.no_grad():
            losses = [loss_of(world, model, 9)]
            with optimizer.averaged_weights():
                losses.append(loss_of(world, model, 9))
            losses.append(loss_of(world, model, 9))
            optimizer.eval()
            return [*losses, loss_of(world, model, 9)]

    model = fully_sharded(new_model(world), line(world), reshard_after_forward=reshards)
    found = losses_of(model)
    torch.testing.assert_close(found, losses_of(new_model(world)), rtol=1e-3, atol=0)
    assert found[0] == found[2]
    assert len({float(loss) for loss in found}) == 3


def test_it_starts_again_after_steps_without_a_decay():
    optimizer = new_optimizer(AdamW, ema_decay=0.999)
    for decay in (0.999, 0.0, 0.999):
        optimizer.param_groups[0]["ema_decay"] = decay
        begin = [param.detach().clone() for param in params_of(optimizer)]
        train(optimizer, steps=[0])
    torch.testing.assert_close(averages_of(optimizer), begin, rtol=0, atol=1e-4)


@pytest.mark.parametrize("rule", [AdamW, AdamWScheduleFree, Prodigy])
def test_weights_may_be_loaded_after_the_step_that_only_makes_the_state(rule):
    ours = rule([torch.nn.Parameter(param + 5) for param in new_params()], ema_decay=0.9)
    get_state_dict(torch.nn.ParameterList(params_of(ours)), ours)
    for param, loaded in zip(params_of(ours), new_params(), strict=True):
        param.detach().copy_(loaded)
    train(ready(ours))
    for state, loaded in zip(snapshot(ours), new_params(), strict=True):
        for key in state.keys() & {"weight_ema", "z", "p0"}:
            torch.testing.assert_close(state[key], loaded, rtol=0, atol=0.05)


@on_ranks(2)
@pytest.mark.parametrize("rule", [AdamWScheduleFree, Prodigy, Lamb])
def test_under_zero_every_rank_has_all_averages_and_resumes(world, rule):
    def new_zero():
        zero = ZeroRedundancyOptimizer(new_params(world.device), rule, **options)
        ready(zero.optim)
        return zero

    options = least_options(rule) | {"ema_decay": 0.5}
    first, second, plain = new_zero(), new_zero(), ready(rule(new_params(world.device), **options))
    train(first, plain)
    for rank in range(world.size):
        first.consolidate_state_dict(rank)
        if world.device != "cpu":
            torch.cuda.synchronize()  # ZeRO doesn't wait for its copies to the host
        if rank == world.rank:
            checkpoint = copy.deepcopy(first.state_dict())
    for param, weight in zip(params_of(second), params_of(first), strict=True):
        param.detach().copy_(weight)
    second.load_state_dict(checkpoint)
    train(second, plain, steps=[3])
    with second.optim.averaged_weights(), plain.averaged_weights():
        torch.testing.assert_close(params_of(second), params_of(plain))
    if rule is AdamWScheduleFree:
        second.optim.eval()
        plain.eval()
    torch.testing.assert_close(params_of(second), params_of(plain))
