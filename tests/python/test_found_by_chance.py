"""Faults that test_against_torch.py found, each cut down to the actions that show it."""

import copy

import pytest
import torch
import torch.distributed.checkpoint as dcp
from formats import SMALL, bf16, in_format, trained_in
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from training import (
    assert_follows,
    assert_identical,
    assert_same_training,
    new_optimizer,
    new_pair,
    params_of,
    resume,
    saved,
    snapshot,
    step_counts,
    train,
)

from evenstep.torch import SGD, AdamW, Muon


def set_buffers(optimizer):
    for param in params_of(optimizer):
        optimizer.state[param]["momentum_buffer"] = torch.ones_like(param)


@pytest.mark.parametrize("steps", [0, 1])
def test_a_refused_step_neither_makes_nor_converts_state(device, steps):
    optimizer = new_optimizer(AdamW, device)
    train(optimizer, steps=range(steps))
    optimizer.param_groups[0].update(eps=-1.0, moments="bf16")
    before = snapshot(optimizer)
    with pytest.raises(ValueError, match="eps"):
        train(optimizer)
    assert_identical(snapshot(optimizer), before)


@pytest.mark.parametrize("form", [bf16("master", "f32"), SMALL], ids=str)
def test_a_checkpoint_loads_just_after_amsgrad_was_switched_on(device, form):
    original, resumed = (trained_in(form, device) for _ in range(2))
    for optimizer in (original, resumed):
        optimizer.param_groups[0]["amsgrad"] = True
    resumed.load_state_dict(saved(resumed))
    train(original, resumed)
    assert_same_training(resumed, original)


@pytest.mark.parametrize("rule", [SGD, Muon])
def test_a_wrappers_key_loads_just_after_momentum_was_switched_on(device, rule):
    original = new_optimizer(rule, device, momentum=0)
    train(original)
    original.state[params_of(original)[0]]["syncs"] = 3
    original.param_groups[0]["momentum"] = 0.9
    resumed = resume(rule, original, saved(original))
    train(original, resumed)
    assert_same_training(resumed, original)


def step_without_gradients(optimizer):
    optimizer.zero_grad()
    optimizer.step()


def load_itself(optimizer):
    optimizer.load_state_dict(optimizer.state_dict())


@pytest.mark.parametrize("meanwhile", [step_without_gradients, load_itself])
def test_sgd_takes_a_buffer_that_is_set_before_its_first_gradient(device, meanwhile):
    ours, oracle = new_pair(SGD, device, momentum=0)
    for optimizer in (ours, oracle):
        train(optimizer)
        optimizer.param_groups[0]["momentum"] = 0.9
        meanwhile(optimizer)
        set_buffers(optimizer)
        train(optimizer)
    assert_follows(ours, oracle)


def test_sgd_takes_a_buffer_that_is_set_after_the_full_weight(device):
    first, second = (in_format(bf16("master", "f32"), device, rule=SGD) for _ in range(2))
    for param in params_of(first):
        first.set_full_weight(param, param.float())
    for optimizer in (first, second):
        set_buffers(optimizer)
        train(optimizer)
    assert_same_training(first, second)


def test_muons_buffer_is_saved_at_a_count_of_zero(device):
    original = new_optimizer(Muon, device)
    train(original)
    for state in original.state.values():
        state["step"].zero_()
    resumed = resume(Muon, original, saved(original))
    train(original, resumed)
    assert_same_training(resumed, original)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("rule", [SGD, Muon])
def test_a_buffer_that_was_set_by_hand_is_saved_with_a_count(device, rule, tmp_path):
    original, resumed = (new_optimizer(rule, device) for _ in range(2))
    set_buffers(original)
    train(resumed)
    dcp.save({"state": original.state_dict()["state"]}, checkpoint_id=tmp_path)
    dcp.load({"state": resumed.state_dict()["state"]}, checkpoint_id=tmp_path)
    assert_identical(list(resumed.state.values()), list(original.state.values()))


def test_a_count_in_torchs_form_stays_live_in_a_state_dict(device):
    optimizer = new_optimizer(AdamW, device)
    train(optimizer)
    optimizer.state[params_of(optimizer)[0]]["step"] = torch.tensor(50.0)
    count = optimizer.state_dict()["state"][0]["step"]
    train(optimizer)
    count += 100
    assert step_counts(optimizer)[0] == 153


@pytest.mark.filterwarnings("error:.*momentum_buffer")
@pytest.mark.parametrize("rule", [SGD, Muon])
def test_a_flattened_dict_of_another_format_does_not_lose_the_buffer_silently(device, rule):
    def by_name(function, optimizer, *args):
        model = torch.nn.ParameterList(params_of(optimizer))
        options = StateDictOptions(flatten_optimizer_state_dict=True)
        return function(model, optimizer, *args, options=options)

    source, target = (
        trained_in(bf16("stochastic", moments), device, rule=rule) for moments in ("bf16", "int8")
    )
    flat = copy.deepcopy(by_name(get_optimizer_state_dict, source))
    # Some versions of torch leave out a key that the dict lacks, and others fill in an empty dict.
    # The oldest raise.
    with pytest.raises((UserWarning, ValueError, KeyError), match="momentum_buffer"):
        by_name(set_optimizer_state_dict, target, flat)


@pytest.mark.parametrize("rule", [SGD, Muon])
def test_a_buffer_that_is_set_beside_unused_codes_stays(device, rule):
    optimizer = trained_in(bf16("stochastic", "int8"), device, rule=rule)
    param = params_of(optimizer)[0]
    optimizer.param_groups[0] |= {"momentum": 0, "nesterov": False}
    optimizer.state[param]["momentum_buffer"] = torch.ones_like(param)
    optimizer.step()
    assert optimizer.state[param]["momentum_buffer"].eq(1).all()
