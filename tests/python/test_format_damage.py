"""Codes, scales and remainders that don't fit are refused, and the optimizer stays as it was."""

import pytest
import torch
from formats import SMALL, bf16, permuted, trained_in
from training import assert_identical, assert_same_training, params_of, saved, snapshot, train


def changed(key, change):
    return key, lambda state: state.update({key: change(state[key])})


def replaced(key, value):
    return changed(key, lambda _: value)


def removed(key, cause=None):
    return cause or key, lambda state: state.pop(key)


# What the message must name, and what is done to the state of a channels_last parameter.
DAMAGE = {
    "no codes": removed("exp_avg_sq_codes", "exp_avg_sq"),
    "no scales": removed("exp_avg_scales"),
    "codes cast to floats": changed("exp_avg_codes", torch.Tensor.bfloat16),
    "codes without their sign": changed("exp_avg_codes", torch.Tensor.byte),
    "codes with a sign": changed("exp_avg_sq_codes", torch.Tensor.char),
    "flat codes": changed("exp_avg_codes", torch.flatten),
    "codes that broadcast": changed("exp_avg_codes", lambda codes: codes[:1]),
    "codes that are no tensor": replaced("exp_avg_codes", None),
    "codes without data": changed("exp_avg_codes", lambda codes: codes.to("meta")),
    "scales cast to floats": changed("exp_avg_sq_scales", torch.Tensor.bfloat16),
    "wide scales": changed("exp_avg_sq_scales", torch.Tensor.long),
    "too few scales": changed("exp_avg_sq_scales", lambda scales: scales[:1]),
    "a wide remainder": changed("remainder", torch.Tensor.long),
    "an unsigned remainder": changed("remainder", torch.Tensor.byte),
    "a short remainder": changed("remainder", lambda remainder: remainder[:1]),
    "a remainder that is no tensor": replaced("remainder", 0),
    "no order": removed("code_order", "scales"),
    "a short order": replaced("code_order", (0, 1)),
    "an order with a repeat": replaced("code_order", (0, 2, 2, 1)),
    "an order from the end": replaced("code_order", (0, 2, -1, 1)),
    "an order that cuts groups": ("groups", lambda state: state.update(code_order=(1, 0, 2, 3))),
    "an order that is no list": replaced("code_order", None),
    "an order of floats": replaced("code_order", (0.0, 2.0, 3.0, 1.0)),
}


@pytest.mark.parametrize(("cause", "damage"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_checkpoint_is_refused_whole(device, cause, damage):
    checkpoint = saved(trained_in(SMALL, device, permuted, lr=0.5, seed=1))
    damage(checkpoint["state"][3])
    for form in (SMALL, bf16("master", "f32")):
        optimizer, twin = (trained_in(form, device) for _ in range(2))
        with pytest.raises(ValueError, match=f"parameter 3 of group 0.*{cause}"):
            optimizer.load_state_dict(checkpoint)
        train(optimizer, twin, steps=[3])
        assert_same_training(optimizer, twin)


@pytest.mark.parametrize("name", ["no scales", "flat codes", "wide scales", "a short remainder"])
def test_damaged_live_state_stops_the_step(device, name):
    optimizer = trained_in(SMALL, device, permuted)
    cause, damage = DAMAGE[name]
    damage(optimizer.state[params_of(optimizer)[3]])
    before = snapshot(optimizer)
    with pytest.raises(ValueError, match=cause):
        optimizer.step()
    assert_identical(snapshot(optimizer), before)


def test_a_newer_version_is_refused_by_name():
    optimizer = trained_in(SMALL)
    checkpoint, before = saved(trained_in(SMALL, lr=0.5)), snapshot(optimizer)
    assert checkpoint["evenstep"]["format_version"] == 2
    checkpoint["evenstep"] = {"format_version": 3}
    with pytest.raises(ValueError, match=r"format version 3.*up to 2"):
        optimizer.load_state_dict(checkpoint)
    assert_identical(snapshot(optimizer), before)


@pytest.mark.parametrize(("written", "cast"), [("split16", torch.int8), ("split8", torch.int16)])
def test_a_remainder_cast_to_the_other_width_is_refused(written, cast):
    optimizer = trained_in(bf16(written, "f32"))
    checkpoint = saved(optimizer)
    checkpoint["state"][0]["remainder"] = checkpoint["state"][0]["remainder"].to(cast)
    with pytest.raises(ValueError, match=f"saved with weights='{written}'"):
        optimizer.load_state_dict(checkpoint)


def test_a_format_changed_just_before_saving_is_no_damage():
    optimizer = trained_in(bf16("split16", "f32"))
    optimizer.param_groups[0]["weights"] = "split8"
    optimizer.load_state_dict(saved(optimizer))
    assert {state["remainder"].dtype for state in optimizer.state.values()} == {torch.int8}
