"""SGD's own options, and its buffer, which exists only once there is momentum."""

import pytest
import torch
from formats import Format, in_format, permuted
from training import (
    assert_follows,
    assert_same_training,
    new_optimizer,
    new_pair,
    params_of,
    resume,
    saved,
    set_grads,
    spoil_last_grad,
    train,
)

from evenstep.torch import SGD

LATER_STEPS = range(3, 6)


def set_momentum(momentum, *optimizers):
    for optimizer in optimizers:
        optimizer.param_groups[0]["momentum"] = momentum


@pytest.mark.parametrize(
    "options",
    [
        {"momentum": 0},
        {"dampening": 0},
        {"dampening": 1},
        {"dampening": 0, "nesterov": True},
        {"momentum": 1},
    ],
    ids=str,
)
@pytest.mark.parametrize("maximize", [False, True])
@pytest.mark.parametrize("weight_decay", [0, 0.1])
def test_options(device, options, maximize, weight_decay):
    ours, oracle = new_pair(SGD, device, maximize=maximize, weight_decay=weight_decay, **options)
    train(ours, oracle, steps=range(5))
    assert_follows(ours, oracle)


def test_without_momentum_there_is_only_a_count(device):
    optimizer = new_optimizer(SGD, device, momentum=0)
    train(optimizer)
    assert [list(state) for state in optimizer.state.values()] == [["step"]] * 4


@pytest.mark.parametrize("momenta", [(0, 0.9, 0, 0.5), (0.9, 0, 0.5)], ids=str)
def test_momentum_is_switched_on_and_off(device, momenta):
    ours, oracle = new_pair(SGD, device)
    for phase, momentum in enumerate(momenta):
        set_momentum(momentum, ours, oracle)
        train(ours, oracle, steps=[2 * phase, 2 * phase + 1])
        assert_follows(ours, oracle)


def test_a_parameter_that_misses_the_switch_starts_its_buffer_later(device):
    ours, oracle = new_pair(SGD, device, momentum=0)
    for optimizer in (ours, oracle):
        train(optimizer)
        set_momentum(0.9, optimizer)
        set_grads(optimizer)
        params_of(optimizer)[0].grad = None
        optimizer.step()
        train(optimizer, steps=LATER_STEPS)
    assert_follows(ours, oracle)


def test_idle_codes_survive_a_checkpoint(device):
    form = Format(torch.float32, "nearest", "int8")
    original, resumed = (in_format(form, device, permuted, SGD) for _ in range(2))
    for momentum in (0.9, 0):
        set_momentum(momentum, original, resumed)
        train(original, resumed)
    resumed.load_state_dict(saved(resumed))
    set_momentum(0.9, original, resumed)
    train(original, resumed, steps=LATER_STEPS)
    assert_same_training(resumed, original)


@pytest.mark.parametrize("source", [SGD, torch.optim.SGD], ids=["to torch", "from torch"])
@pytest.mark.parametrize("momenta", [(0,), (0.9,), (0.9, 0)], ids=str)
def test_momentum_goes_on_from_a_checkpoint(device, source, momenta):
    original = new_optimizer(source, device)
    for momentum in momenta:
        set_momentum(momentum, original)
        train(original)
    resumed = resume(torch.optim.SGD if source is SGD else SGD, original, saved(original))
    set_momentum(0.5, original, resumed)
    train(original, resumed, steps=LATER_STEPS)
    assert_follows(*((original, resumed) if source is SGD else (resumed, original)))


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_an_early_torch_checkpoint_has_none_for_a_buffer(device, momentum):
    oracle = new_optimizer(torch.optim.SGD, device, momentum=0)
    train(oracle)
    set_momentum(momentum, oracle)
    checkpoint = saved(oracle)
    checkpoint["state"] = {index: {"momentum_buffer": None} for index in range(4)}
    for key in ("maximize", "foreach", "differentiable", "fused"):
        del checkpoint["param_groups"][0][key]
    ours = resume(SGD, oracle, checkpoint)
    for later in (momentum, 0.5):
        set_momentum(later, ours, oracle)
        train(ours, oracle, steps=LATER_STEPS)
        assert_follows(ours, oracle)


@pytest.mark.parametrize("kind", [SGD, torch.optim.SGD], ids=["ours", "torch"])
def test_a_checkpoint_after_only_skipped_steps_starts_undamped(device, kind):
    skipped = new_optimizer(SGD, device, skip_nonfinite=True)
    set_grads(skipped)
    spoil_last_grad(skipped)
    skipped.step()
    resumed, oracle = resume(kind, skipped, saved(skipped)), new_optimizer(torch.optim.SGD, device)
    train(resumed, oracle)
    assert_follows(resumed, oracle)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"momentum": -0.1}, "momentum"),
        ({"momentum": None}, "momentum"),
        ({"dampening": 1.5}, "dampening"),
        ({"nesterov": True}, "nesterov"),
        ({"nesterov": True, "dampening": 0, "momentum": 0}, "nesterov"),
    ],
    ids=str,
)
def test_bad_arguments(options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        new_optimizer(SGD, **options)
