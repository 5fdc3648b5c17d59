"""An option is obeyed or refused, under any name and wherever it is set."""

import copy
import math

import pytest
import torch
from decoders import decode
from formats import SMALL, Format, trained_in
from oracles import every_rule
from training import (
    MATRICES,
    assert_identical,
    assert_same_training,
    new_optimizer,
    new_params,
    params_of,
    set_grads,
    snapshot,
    spoil_last_grad,
    train,
)

import evenstep
from evenstep.torch import SGD, Adam, AdamW, GradScaler, Lion, Muon, RAdam, clip_grad_norm_


def assert_refused_until_removed(optimizer, holder, key, value):
    before, missing = snapshot(optimizer), key not in holder
    old, holder[key] = holder.get(key), value
    for _ in range(2):
        with pytest.raises((ValueError, TypeError), match=key):
            optimizer.step()
    holder.pop(key) if missing else holder.update({key: old})
    assert_identical(snapshot(optimizer), before)
    optimizer.step()


def trained(rule=AdamW, **options):
    optimizer = new_optimizer(rule, **options)
    train(optimizer)
    return optimizer


@every_rule
@pytest.mark.parametrize("flag", [torch.ones(()), torch.tensor([True]), 1], ids=str)
def test_found_inf_set_by_hand_skips(device, rule, flag):
    optimizer = new_optimizer(rule, device)
    train(optimizer)
    before = snapshot(optimizer)
    spoil_last_grad(optimizer)
    optimizer.found_inf = flag.to(device) if torch.is_tensor(flag) else flag
    optimizer.step()
    assert_identical([snapshot(optimizer), int(optimizer.skipped_steps)], [before, 1])
    del optimizer.found_inf
    train(optimizer)
    assert optimizer.skipped_steps == 1


@every_rule
def test_grad_scale_set_by_hand_divides_also_beside_a_scaler(device, rule):
    ours, twin = (new_optimizer(rule, device) for _ in range(2))
    ours.grad_scale, ours.found_inf = torch.tensor([8.0, 0.0], device=device)
    set_grads(ours, 0, scale=8)
    ours.step()
    scaler = GradScaler(device, init_scale=4)
    set_grads(ours, 1, scale=scaler.scale(torch.tensor(8.0, device=device)))
    scaler.step(ours)
    train(twin, steps=range(2))
    assert_same_training(ours, twin)


IGNORED = [
    (AdamW, "max_grad_norm", 0.1),
    (AdamW, "skip_nonfinite", True),
    (AdamW, "offload", True),
    (AdamW, "differentiable", True),
    (AdamW, "maximize", "False"),
    (Adam, "decoupled_weight_decay", "False"),
    (AdamW, "momentum", 0.9),
    (AdamW, "correct_bias", False),
    (AdamW, "bias_correction", False),
    (AdamW, "beta2", 0.95),
    (AdamW, "use_muon", True),
    (AdamW, "rule", "lion"),
    (AdamW, "grad_clip", 1.0),
    (AdamW, "found_inf", torch.ones(())),
    (AdamW, "optim_bits", 8),
    (AdamW, "kahan_sum", True),
    (Adam, "adam_w_mode", True),
    (RAdam, "amsgrad", True),
    (SGD, "decoupled_weight_decay", True),
    (SGD, "betas", (0.9, 0.99)),
    (Lion, "nesterov", True),
    (Muon, "amsgrad", True),
    (Muon, "algorithm", "adamw"),
    (Muon, "adamw_lr", 0.1),
    (Muon, "use_muon", "False"),
]


@pytest.mark.parametrize(("rule", "key", "value"), IGNORED, ids=str)
def test_a_key_that_would_be_ignored_is_refused_early_and_late(rule, key, value):
    with pytest.raises((ValueError, TypeError), match=key):
        rule([{"params": new_params(shapes=MATRICES), key: value}], weight_decay=0.1)
    optimizer = trained(rule)
    assert_refused_until_removed(optimizer, optimizer.param_groups[0], key, value)


@pytest.mark.filterwarnings("error")
def test_the_users_own_keys_and_those_that_ask_for_nothing_stay():
    keys = {"name": "head", "lr_scale": 0.5, "alpha": 16, "d": 8, "rule": "mine", "use_muon": False}
    keys |= {"momentum": 0, "grad_clip": None, "bias_correction": True, "max_grad_norm": None}
    optimizer, twin = AdamW([{"params": new_params(), **keys}]), AdamW(new_params())
    optimizer.name, optimizer.lr = "first", optimizer.defaults["lr"]
    train(optimizer, twin)
    optimizer.load_state_dict(optimizer.state_dict())
    assert_same_training(optimizer, twin)
    assert optimizer.param_groups[0]["alpha"] == 16


def test_a_subclass_with_its_own_step_may_use_any_name():
    class Clipped(AdamW):
        def step(self):
            clip_grad_norm_(params_of(self), self.param_groups[0]["grad_clip"])
            super().step()

    optimizer, twin = Clipped([{"params": new_params(), "grad_clip": 0.1}]), AdamW(new_params())
    train(optimizer)
    train(twin, clip=0.1)
    torch.testing.assert_close(snapshot(optimizer), snapshot(twin))


@pytest.mark.parametrize(
    ("key", "value"), [("moments", "int8"), ("seed", 1), ("max_norm", 1), ("inv_scale", 0.5)]
)
def test_an_attribute_that_would_be_ignored_is_refused(key, value):
    optimizer = trained()
    assert_refused_until_removed(optimizer, vars(optimizer), key, value)


def test_an_attribute_that_torch_ignores_too_warns_once():
    optimizer = trained()
    optimizer.lr = 0.5
    with pytest.warns(UserWarning, match=r"lr: .*param_groups") as caught:
        train(optimizer)
    assert len(caught) == 1


def test_offload_can_be_switched(device):
    optimizer, twin = (trained_in(SMALL, device) for _ in range(2))
    for optimizer.offload in (True, False):
        train(optimizer, twin)
        assert_same_training(optimizer, twin)
        places = {state["step"].device.type for state in optimizer.state.values()}
        assert places == {"cpu" if optimizer.offload else device}


@pytest.mark.parametrize("late", [False, True])
def test_use_muon_false_means_adamw(device, late):
    group = {"params": new_params(device, shapes=MATRICES), "eps": 1e-8}
    ours = Muon([group | ({} if late else {"use_muon": False})], weight_decay=0.01)
    ours.param_groups[0]["use_muon"] = False
    twin = AdamW(new_params(device, shapes=MATRICES))
    train(ours, twin)
    ours.load_state_dict(copy.deepcopy(ours.state_dict()))
    train(ours, twin)
    assert_same_training(ours, twin)


def test_use_muon_that_says_otherwise_than_the_rule_is_refused():
    with pytest.raises(ValueError, match="use_muon"):
        Muon([{"params": new_params(), "use_muon": True, "rule": "adamw"}])
    optimizer = trained(Muon)
    state = optimizer.state[params_of(optimizer)[0]]
    assert_refused_until_removed(optimizer, state, "use_muon", False)


def test_a_flag_in_words_is_refused_everywhere():
    ones, optimizer = torch.ones(2, 2), trained()
    calls = {
        "offload": lambda **flag: new_optimizer(AdamW, **flag),
        "skip_nonfinite": lambda **flag: setattr(optimizer, *flag.popitem()),
        "portable": optimizer.state_dict,
        "error_if_nonfinite": lambda **flag: clip_grad_norm_(params_of(optimizer), 1, **flag),
        "per_tensor": lambda **flag: evenstep.norm(ones, **flag),
        "trans_a": lambda **flag: evenstep.matmul(ones, ones, ones.clone(), **flag),
        "equal_nan": lambda **flag: evenstep.compare(ones, ones, **flag),
    }
    for name, call in calls.items():
        with pytest.raises(TypeError, match=f"{name}: must be True or False"):
            call(**{name: "False"})


@pytest.mark.parametrize("limit", [-1, math.nan, torch.tensor(-1.0)], ids=str)
@pytest.mark.parametrize("norm_type", [2, 1])
def test_a_clip_below_zero_is_refused(limit, norm_type):
    with pytest.raises(ValueError, match="max_norm"):
        clip_grad_norm_(params_of(trained()), limit, norm_type)


@pytest.mark.parametrize(("rule", "key"), [(AdamW, "exp_avg_sq"), (SGD, "momentum_buffer")])
@pytest.mark.parametrize("route", ["step", "load", "portable"])
def test_a_moment_set_beside_its_codes_is_taken(device, rule, key, route):
    optimizer = trained_in(Format(torch.float32, "nearest", "int8"), device, rule=rule)
    param = params_of(optimizer)[0]
    optimizer.state[param][key] = torch.full_like(param, 0.5)
    if route == "step":
        optimizer.zero_grad()
        optimizer.step()
    else:
        optimizer.load_state_dict(optimizer.state_dict(portable=route == "portable"))
    assert key not in optimizer.state[param]
    assert decode(optimizer)[0][key].unique().tolist() == [0.5]


def test_none_resets_a_buffer_in_codes():
    optimizer = trained_in(Format(torch.float32, "nearest", "int8"), rule=SGD, weight_decay=0)
    param = params_of(optimizer)[0]
    optimizer.state[param]["momentum_buffer"] = None
    param.grad.fill_(2)
    optimizer.step()
    assert decode(optimizer)[0]["momentum_buffer"].unique().tolist() == [2]


@every_rule
def test_a_class_takes_its_own_defaults_also_after_a_copy(rule):
    for other in (new_optimizer(rule), copy.deepcopy(new_optimizer(rule))):
        twin = rule(params_of(new_optimizer(rule)), **other.defaults)
        train(twin, other)
        assert_same_training(twin, other)
