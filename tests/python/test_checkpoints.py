"""state_dict and load_state_dict, among our optimizers and with their originals."""

import copy
import functools
import itertools
import math

import pytest
import torch
from oracles import ORACLES, PlainTransformersAdamW, every_torch_adam, every_torch_rule
from training import (
    MATRICES,
    SETTINGS,
    assert_follows,
    assert_identical,
    assert_same_training,
    in_two_groups,
    new_optimizer,
    new_params,
    params_of,
    resume,
    saved,
    settings_for,
    snapshot,
    spoil_last_grad,
    step_counts,
    train,
)

from evenstep.torch import SGD, Adam, AdamW, Lion, Muon, TransformersAdamW

LATER_STEPS = range(3, 8)


@pytest.mark.parametrize(
    ("rule", "dtype"),
    [
        (rule, dtype)
        for rule in ORACLES
        for dtype in (torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.complex64)
        if not (rule is Muon and dtype.is_complex)
    ],
)
def test_a_resume_is_exact(device, rule, dtype):
    original = new_optimizer(rule, device, dtype)
    train(original)
    resumed = resume(rule, original, saved(original, "cpu"))
    assert_same_training(resumed, original)
    train(original, resumed, steps=LATER_STEPS)
    assert_same_training(resumed, original)


@pytest.mark.parametrize("options", [{"amsgrad": True}, {"lr": torch.tensor(0.1)}], ids=str)
def test_settings_come_from_the_checkpoint(device, options):
    original = new_optimizer(AdamW, device, torch.bfloat16, **options)
    train(original)
    resumed = resume(AdamW, original, saved(original))
    train(original, resumed, steps=LATER_STEPS)
    assert_same_training(resumed, original)


def test_a_running_optimizer_can_be_rewound(device):
    optimizer = new_optimizer(AdamW, device, torch.bfloat16)
    model = torch.nn.ParameterList(params_of(optimizer))
    train(optimizer)
    weights, checkpoint = copy.deepcopy(model.state_dict()), saved(optimizer)
    train(optimizer, steps=LATER_STEPS)
    expected = snapshot(optimizer)
    # Twice, since training on the checkpoint's own tensors would spoil it.
    for _ in range(2):
        optimizer.load_state_dict(checkpoint)
        model.load_state_dict(weights)
        train(optimizer, steps=LATER_STEPS)
        assert_identical(snapshot(optimizer), expected)


def test_parameters_that_never_stepped_resume_too(device):
    original = new_optimizer(AdamW, device)
    assert saved(original)["state"] == {}
    late = params_of(original)[1].requires_grad_(False)
    train(original)
    resumed = resume(AdamW, original, saved(original))
    late.requires_grad_(True)
    train(original, resumed, steps=LATER_STEPS)
    assert_same_training(resumed, original)


def test_saving_gives_float_counts_and_changes_nothing(device):
    optimizer = new_optimizer(AdamW, device)
    train(optimizer)
    before = snapshot(optimizer)
    counts = [state["step"] for state in optimizer.state_dict()["state"].values()]
    assert [(count.is_floating_point(), count.item()) for count in counts] == [(True, 3)] * 4
    assert_identical(snapshot(optimizer), before)


def test_a_count_beyond_f32_survives():
    original = new_optimizer(AdamW)
    train(original)
    original.state[params_of(original)[0]]["step"].fill_(2**24 + 1)
    assert step_counts(resume(AdamW, original, saved(original)))[0] == 2**24 + 1


def test_the_count_of_skips_survives(device):
    original = new_optimizer(AdamW, device, skip_nonfinite=True)
    train(original)
    spoil_last_grad(original)
    original.step()
    resumed = resume(AdamW, original, saved(original, "cpu"))
    assert resumed.skipped_steps == 1
    train(resumed)
    assert resumed.skipped_steps == 1


@every_torch_adam
@pytest.mark.parametrize("form", ["int", "cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_torch_checkpoint_with_any_form_of_count(device, rule, form):
    oracle = new_optimizer(ORACLES[rule], device)
    train(oracle)
    checkpoint = saved(oracle)
    for state in checkpoint["state"].values():
        state["step"] = int(state["step"]) if form == "int" else state["step"].to(form)
    ours = resume(rule, oracle, checkpoint)
    train(ours, oracle, steps=LATER_STEPS)
    assert_follows(ours, oracle)


def test_a_torch_checkpoint_with_bf16_moments(device):
    oracle = new_optimizer(torch.optim.AdamW, device, torch.bfloat16)
    train(oracle)
    ours = resume(functools.partial(AdamW, weights="master"), oracle, saved(oracle))
    torch.nn.ParameterList(params_of(oracle)).float()
    for state in oracle.state.values():
        state.update({name: tensor.float() for name, tensor in state.items()})
    train(ours, oracle, steps=LATER_STEPS)
    masters = [ours.state[param]["master"] for param in params_of(ours)]
    torch.testing.assert_close(masters, params_of(oracle))


@pytest.mark.parametrize(("source", "target"), [(Adam, AdamW), (AdamW, Adam)])
def test_adam_and_adamw_read_each_other_as_in_torch(source, target):
    original = new_optimizer(ORACLES[source])
    train(original)
    ours, oracle = (resume(kind, original, saved(original)) for kind in (target, ORACLES[target]))
    train(ours, oracle, steps=LATER_STEPS)
    assert_follows(ours, oracle)


def test_an_early_torch_checkpoint_lacks_later_keys():
    oracle = new_optimizer(torch.optim.AdamW)
    train(oracle)
    checkpoint = saved(oracle)
    [group] = checkpoint["param_groups"]
    early_keys = ["params", "lr", "betas", "eps", "weight_decay", "amsgrad"]
    checkpoint["param_groups"] = [{key: group[key] for key in early_keys}]
    ours = resume(AdamW, oracle, checkpoint)
    train(ours, oracle, steps=LATER_STEPS)
    assert_follows(ours, oracle)


@pytest.mark.parametrize("correct_bias", [False, True])
def test_a_checkpoint_of_the_removed_transformers_adamw(device, correct_bias):
    oracle = new_optimizer(PlainTransformersAdamW, device, correct_bias=correct_bias)
    train(oracle)
    ours = resume(TransformersAdamW, oracle, saved(oracle))
    train(ours, oracle, steps=LATER_STEPS)
    assert_follows(ours, oracle)


@every_torch_rule
@pytest.mark.parametrize("foreach", [None, False, True])
def test_torch_goes_on_from_our_checkpoint(device, rule, foreach):
    ours = new_optimizer(rule, device, foreach=foreach)
    train(ours)
    oracle = resume(ORACLES[rule], ours, saved(ours))
    train(ours, oracle, steps=LATER_STEPS)
    assert_follows(ours, oracle)


def test_torchs_fused_step_goes_on_from_our_checkpoint(device):
    ours = new_optimizer(AdamW, device, fused=True)
    train(ours)
    oracle = resume(torch.optim.AdamW, ours, saved(ours))
    train(ours, oracle, steps=LATER_STEPS)
    torch.testing.assert_close(params_of(ours), params_of(oracle))


@pytest.mark.cuda
@pytest.mark.parametrize(("source", "target"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_resume_on_another_device_is_exact(source, target):
    original = new_optimizer(AdamW, source, torch.bfloat16)
    train(original)
    resumed = resume(AdamW, original, saved(original), target)
    train(original, resumed, steps=LATER_STEPS)
    assert_same_training(resumed, original)


def in_last_state(**entries):
    return lambda checkpoint: checkpoint["state"][3].update(entries)


def in_last_group(**entries):
    return lambda checkpoint: checkpoint["param_groups"][-1].update(entries)


DAMAGE = {
    "a group is missing": lambda checkpoint: checkpoint["param_groups"].pop(),
    "a group is short": in_last_group(params=[2]),
    "negative lr": in_last_group(lr=-1.0),
    "beta of one": in_last_group(betas=(0.9, 1.0)),
    "a later format": lambda checkpoint: checkpoint["evenstep"].update(format_version=1000),
    "a later format in a group": lambda checkpoint: checkpoint["param_groups"][0].update(
        evenstep={"format_version": 1000, "skipped_steps": 0}
    ),
    "negative skips": lambda checkpoint: checkpoint["evenstep"].update(skipped_steps=-1),
    "no groups": lambda checkpoint: checkpoint.pop("param_groups"),
    "state of no parameter": lambda checkpoint: checkpoint["state"].update({9: {"step": 1}}),
    "a moment is missing": lambda checkpoint: checkpoint["state"][3].pop("exp_avg_sq"),
    "the count is missing": lambda checkpoint: checkpoint["state"][3].pop("step"),
    "a moment of another shape": in_last_state(exp_avg=torch.zeros(4, 3, 2)),
    "a moment that broadcasts": in_last_state(exp_avg=torch.zeros(4)),
    "a moment of integers": in_last_state(exp_avg=torch.zeros(2, 3, 4, dtype=torch.uint8)),
    "a moment that is no tensor": in_last_state(exp_avg=None),
    "a negative count": in_last_state(step=-1),
    "a fractional count": in_last_state(step=torch.tensor(2.5)),
    "a count of nan": in_last_state(step=torch.tensor(math.nan)),
    "two counts": in_last_state(step=torch.ones(2)),
    "a vast count": in_last_state(step=10**400),
    "a format of nan": lambda checkpoint: checkpoint["evenstep"].update(format_version=math.nan),
    "a header that is no dict": lambda checkpoint: checkpoint.update(evenstep=[1]),
    "state under other keys": lambda checkpoint: checkpoint.update(
        state={str(key): state for key, state in checkpoint["state"].items()}
    ),
    "a moment of 8-bit floats": in_last_state(exp_avg=torch.zeros(2, 3, 4).to(torch.float8_e5m2)),
    "an idle moment of another shape": in_last_state(max_exp_avg_sq=torch.zeros(4)),
    "a user's tensor without data": in_last_state(mine=torch.zeros(4, device="meta")),
    "a user's value that can't be copied": in_last_state(
        mine=[torch.ones(1, requires_grad=True) * 2]
    ),
    "names that are no list": in_last_group(param_names=None),
    "too few names": in_last_group(param_names=["one"]),
    "a flag in words": in_last_group(maximize="False"),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_checkpoint_is_refused_whole(damage):
    optimizer, twin = (AdamW(in_two_groups(new_params()), **SETTINGS) for _ in range(2))
    source = AdamW(in_two_groups(new_params()), lr=0.5)
    train(optimizer, twin)
    train(source, steps=LATER_STEPS)
    checkpoint = saved(source)
    damage(checkpoint)
    with pytest.raises((ValueError, TypeError)):
        optimizer.load_state_dict(checkpoint)
    train(optimizer, twin)
    assert_same_training(optimizer, twin)


@pytest.mark.parametrize(
    ("saver", "loader"), list(itertools.permutations([AdamW, SGD, Lion, Muon], 2))
)
def test_a_checkpoint_of_another_algorithm_is_refused(saver, loader):
    source, optimizer = (
        rule(new_params(shapes=MATRICES), **settings_for(rule)) for rule in (saver, loader)
    )
    train(source, optimizer)
    before = snapshot(optimizer)
    with pytest.raises(ValueError, match=r"another algorithm|lacks"):
        optimizer.load_state_dict(saved(source))
    assert_identical(snapshot(optimizer), before)


@pytest.mark.parametrize(
    ("weights", "key", "value"),
    [
        ("master", "master", None),
        ("master", "momentum_buffer", None),
        ("split16", "remainder", None),
        ("split16", "remainder", torch.ones(2, 3, 4)),
    ],
)
def test_a_lost_part_is_refused_unless_it_is_meant(weights, key, value):
    optimizer = new_optimizer(SGD, dtype=torch.bfloat16, weights=weights)
    train(optimizer)
    checkpoint, before = saved(optimizer), snapshot(optimizer)
    del checkpoint["state"][3][key]
    checkpoint["state"][3].update({} if value is None else {key: value})
    with pytest.raises(ValueError, match=f"parameter 3 of group 0: has lost the .'{key}'"):
        optimizer.load_state_dict(checkpoint)
    assert_identical(snapshot(optimizer), before)
    del checkpoint["evenstep"]
    optimizer.load_state_dict(checkpoint)
    assert_identical(snapshot(optimizer)[:3], before[:3])


def test_save_hooks_run_once_and_may_replace_the_result():
    optimizer = new_optimizer(AdamW)
    train(optimizer)
    calls = []
    optimizer.register_state_dict_pre_hook(calls.append)
    optimizer.register_state_dict_post_hook(lambda _, checkpoint: {"wrapped": checkpoint})
    assert optimizer.state_dict()["wrapped"]["state"][0]["step"].is_floating_point()
    assert calls == [optimizer]


def test_load_hooks_may_supply_the_checkpoint_and_see_the_final_state():
    original, resumed = (new_optimizer(AdamW, dtype=torch.bfloat16) for _ in range(2))
    train(original)
    torch.nn.utils.vector_to_parameters(
        torch.nn.utils.parameters_to_vector(params_of(original)), params_of(resumed)
    )
    seen = []
    resumed.register_load_state_dict_pre_hook(lambda _, checkpoint: checkpoint["wrapped"])
    resumed.register_load_state_dict_post_hook(lambda optimizer: seen.append(snapshot(optimizer)))
    resumed.load_state_dict({"wrapped": saved(original)})
    assert_identical(seen, [snapshot(original)])
