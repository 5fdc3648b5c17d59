"""A state dict is live and plain, and nothing in it is taken for what it isn't."""

import copy
import enum
import fractions
import warnings

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from formats import SMALL, bf16, copied_params, every_advised_format, loaded, trained_in
from oracles import every_rule
from torch import nn
from torch.distributed.checkpoint.state_dict import (
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from training import (
    MATRICES,
    assert_identical,
    assert_same_training,
    new_optimizer,
    new_params,
    params_of,
    saved,
    snapshot,
    step_counts,
    train,
)

from evenstep.torch import SGD, Adam, AdamW, Lion, Muon, RAdam, TransformersAdamW

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def model_of(optimizer):
    return nn.ParameterList(params_of(optimizer))


@every_rule
@every_advised_format
def test_a_load_in_place_needs_no_call_after_it(device, rule, form, tmp_path):
    original, resumed = (trained_in(form, device, rule=rule) for _ in range(2))
    train(original, steps=[3, 4])
    for optimizer, call in ((original, dcp.save), (resumed, dcp.load)):
        model = model_of(optimizer)
        both = {"model": model.state_dict(), "state": get_optimizer_state_dict(model, optimizer)}
        call(both, checkpoint_id=tmp_path)
    train(original, resumed, steps=[5])
    assert_same_training(resumed, original)


@every_advised_format
def test_a_state_dict_follows_the_training(device, form):
    optimizer = trained_in(form, device)
    earlier = optimizer.state_dict()
    train(optimizer)
    assert_identical(earlier["state"], saved(optimizer)["state"])


def test_a_count_goes_on_beyond_f32_here_and_in_torchs_foreach(device):
    ours = new_optimizer(AdamW, device, foreach=True)
    train(ours)
    ours.state_dict()["state"][0]["step"].fill_(2**24)
    train(ours, steps=[3])
    theirs = loaded(saved(ours), copied_params(ours), torch.optim.AdamW)
    train(ours, theirs, steps=[4, 5])
    assert step_counts(ours)[0] == step_counts(theirs)[0] == 2**24 + 3


@pytest.mark.parametrize("key", ["step", "exp_avg"])
def test_a_write_to_a_portable_copy_stops_the_step_until_it_is_loaded(device, key):
    optimizer = trained_in(SMALL, device)
    checkpoint = optimizer.state_dict(portable=True)
    train(optimizer, steps=[3])
    checkpoint["state"][0][key].detach().zero_()
    before = snapshot(optimizer)
    for _ in range(2):
        with pytest.raises(RuntimeError, match=f"{key}: was written in a portable state dict"):
            optimizer.step()
    assert_identical(snapshot(optimizer), before)
    optimizer.load_state_dict(checkpoint)
    optimizer.step()


def test_a_write_to_a_portable_copy_is_noticed_after_it_is_gone():
    optimizer = trained_in(SMALL)
    optimizer.state_dict(portable=True)["state"][0]["exp_avg"].zero_()
    with pytest.raises(RuntimeError, match="portable"):
        optimizer.step()


class Moments(str, enum.Enum):
    BF16 = "bf16"


def test_groups_hold_plain_values():
    omegaconf = pytest.importorskip("omegaconf")
    config = omegaconf.OmegaConf.create({"betas": [0.5, 0.75], "notes": {"tags": ["a"]}})
    groups = [{"params": new_params(), "notes": config.notes, "eps": fractions.Fraction(1, 8)}]
    optimizer = AdamW(
        groups, np.float32(0.5), config.betas, seed=np.uint64(3), moments=Moments.BF16
    )
    assert type(optimizer.param_groups[0]["betas"]) is type(optimizer.defaults["betas"]) is tuple
    optimizer.param_groups[0].update(weight_decay=np.array(0.25), amsgrad=np.True_)
    torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: np.cos(step))
    train(optimizer)
    [group] = saved(optimizer)["param_groups"]
    expected = {"lr": 0.5, "betas": (0.5, 0.75), "eps": 0.125, "weight_decay": 0.25, "seed": 3}
    assert group.items() >= expected.items()
    assert (group["notes"], group["moments"], group["amsgrad"]) == ({"tags": ("a",)}, "bf16", True)


def test_the_rule_is_named_and_travels_through_torch_distributed(tmp_path):
    adamw, lion = new_optimizer(AdamW), new_optimizer(Lion)
    assert list(lion.state_dict()["evenstep"]["rules"]) == ["lion"]
    dcp.save(get_optimizer_state_dict(model_of(adamw), adamw), checkpoint_id=tmp_path)
    target = get_optimizer_state_dict(model_of(lion), lion)  # has no key that AdamW's lacks
    dcp.load(target, checkpoint_id=tmp_path)
    with pytest.raises(ValueError, match=r"saved by \['adamw'\], but this optimizer runs"):
        set_optimizer_state_dict(model_of(lion), lion, target)


def test_another_rules_dict_is_refused_though_it_has_no_state():
    with pytest.raises(ValueError, match="another algorithm"):
        new_optimizer(AdamW).load_state_dict(new_optimizer(Lion).state_dict())


RELATIVES = [AdamW, Adam, RAdam, TransformersAdamW]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("target", RELATIVES)
def test_adams_relatives_take_each_others_state(target):
    options = [{"amsgrad": True}, {}, {"decoupled_weight_decay": True}, {"correct_bias": False}]
    for rule, own in zip(RELATIVES, options, strict=True):
        source = new_optimizer(rule, **own)
        train(source)
        optimizer = loaded(saved(source), copied_params(source), target)
        assert_same_training(optimizer, source)
        train(optimizer)


@pytest.mark.parametrize(
    ("in_group", "in_state"),
    [
        ({"lr": 1.0, "d": 1e-6}, ["s", "p0"]),
        ({"lr": 1.0, "d0": 1e-6, "d_coef": 1.0}, []),
        ({"alpha": 5.0}, ["exp_avg_slow"]),
        ({"trust_clip": False}, []),
    ],
    ids=str,
)
def test_a_dict_with_another_algorithms_keys_is_refused(in_group, in_state):
    source, optimizer = new_optimizer(torch.optim.AdamW), new_optimizer(AdamW)
    train(source)
    checkpoint = saved(source)
    checkpoint["param_groups"][0].update(in_group)
    for state in checkpoint["state"].values():
        state.update(dict.fromkeys(in_state, state["exp_avg"]))
    with pytest.raises(ValueError, match="another algorithm"):
        optimizer.load_state_dict(checkpoint)


@every_rule
@pytest.mark.parametrize(
    "name", ["Adadelta", "Adafactor", "Adagrad", "Adamax", "ASGD", "RMSprop", "Rprop"]
)
def test_torchs_other_optimizers_are_refused(rule, name):
    source = getattr(torch.optim, name)(new_params(shapes=MATRICES))
    for steps in (range(name == "Adamax"), range(1)):  # without state, Adamax's dict is Adam's
        train(source, steps=steps)
        with pytest.raises(ValueError, match="another algorithm"):
            rule(new_params(shapes=MATRICES)).load_state_dict(source.state_dict())


def named(order, rule=AdamW, prefix="", by_group=False):
    params = dict(zip("kv", new_params(shapes=[(4, 4)] * 2), strict=True))
    pairs = [(prefix + name, params[name]) for name in order]
    optimizer = rule([{"params": [pair]} for pair in pairs] if by_group else pairs)
    return optimizer, nn.ParameterDict(params)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("saver", [AdamW, torch.optim.AdamW])
@pytest.mark.parametrize("by_group", [False, True])
def test_equal_names_are_matched_in_any_order(saver, by_group):
    (source, before), (optimizer, after) = (
        named(order, rule, by_group=by_group) for order, rule in (("kv", saver), ("vk", AdamW))
    )
    source.param_groups[0]["lr"] = 0.5
    train(source)
    optimizer.load_state_dict(saved(source))
    for name in "kv":
        moment = source.state[before[name]]["exp_avg"]
        assert_identical(optimizer.state[after[name]]["exp_avg"], moment)
    assert [name for group in optimizer.param_groups for name in group["param_names"]] == ["v", "k"]
    assert optimizer.param_groups[-1]["lr"] == 0.5


def test_names_that_torch_distributed_has_matched_are_not_matched_again():
    (source, before), (optimizer, after) = named("kv"), named("vk")
    train(source)
    set_optimizer_state_dict(after, optimizer, get_optimizer_state_dict(before, source))
    assert_identical(optimizer.state[after["k"]], source.state[before["k"]])
    assert optimizer.param_groups[0]["param_names"] == ["v", "k"]


@pytest.mark.parametrize(("order", "warns"), [("kv", 0), ("vk", 1)])
def test_names_with_a_prefix_load_by_position(order, warns):
    (source, _), (optimizer, _) = named("kv"), named(order, prefix="module.")
    train(source)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        optimizer.load_state_dict(saved(source))
    assert ["matched by position" in str(each.message) for each in caught] == warns * [True]
    assert_identical(saved(optimizer)["state"], saved(source)["state"])


@pytest.mark.parametrize("weights", ["master", "split16", "split8"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_dropped_bits_of_a_weight_warn_and_say_how_to_keep_them(device, weights, dtype):
    source = trained_in(bf16(weights, "bf16"), device)
    with pytest.warns(UserWarning, match=f"and 3 more.*weights='{weights}'.*get_full_weight"):
        loaded(saved(source), copied_params(source, dtype=dtype))


def test_bits_that_a_converted_model_drops_warn():
    optimizer = trained_in(bf16("master", "f32"))
    model_of(optimizer).float()
    optimizer.param_groups[0]["weights"] = "auto"
    with pytest.warns(UserWarning, match="get_full_weight"):
        train(optimizer)


@pytest.mark.parametrize(("before", "after"), [("f32", "bf16"), ("f32", "int8"), ("bf16", "int8")])
def test_rounded_moments_warn(before, after):
    source = trained_in(bf16("stochastic", before))
    with pytest.warns(UserWarning, match=f"moments are rounded to moments='{after}'"):
        loaded(saved(source), copied_params(source), moments=after)


@pytest.mark.filterwarnings("error")
@every_advised_format
@pytest.mark.parametrize("portable", [False, True])
def test_a_load_that_loses_nothing_says_nothing(form, portable):
    source = trained_in(form)
    for options in (form.options, {"weights": "master"}):
        train(loaded(saved(source, portable=portable), copied_params(source), **options))


@pytest.mark.parametrize("rule", [AdamW, SGD, Lion, Muon])
def test_a_wrappers_own_keys_come_back_whether_or_not_a_parameter_has_stepped(device, rule):
    optimizer = new_optimizer(rule, device)
    params_of(optimizer)[0].requires_grad_(False)
    train(optimizer)
    for param in params_of(optimizer):
        optimizer.state[param].update(slow=param.detach().clone(), visits=2)
    resumed = loaded(copy.deepcopy(optimizer.state_dict()), copied_params(optimizer), rule)
    assert_same_training(resumed, optimizer)
    params_of(optimizer)[0].requires_grad_(True)
    train(optimizer, resumed)
    assert_same_training(resumed, optimizer)
