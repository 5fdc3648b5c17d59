"""Eight classes against the packages whose arguments, steps and checkpoints they take."""

import inspect
import pkgutil

import pytest
import torch
from formats import copied_params
from packages import (
    PACKAGES,
    descend,
    every_packaged_rule,
    every_variant,
    least_options,
    new,
    original_of,
    ready,
)
from training import assert_same_training, new_params, params_of, saved, snapshot

from evenstep.torch import (
    AdamW,
    AdamWScheduleFree,
    Lamb,
    Prodigy,
    RMSprop,
    StableAdamW,
    TransformersAdafactor,
)

ADDING_STATE = {"centered", "momentum", "beta1"}


def assert_near(ours, theirs):
    """The weights, and all state of theirs that holds more than one number."""
    for mine, other in zip(snapshot(ours), snapshot(theirs), strict=True):
        for key, value in other.items():
            if torch.is_tensor(value) and value.numel() > 1:
                error = (mine[key].flatten() - value.flatten()).norm() / value.norm()
                assert error < 1e-4, key


def taking_over(kind, source, options):
    """The packages read some options from the constructor's alone."""
    optimizer = kind(copied_params(source), **options)
    optimizer.load_state_dict(saved(source))
    return optimizer


@every_packaged_rule
def test_arguments_and_defaults_are_the_packages(rule):
    ours, theirs = (inspect.signature(kind).parameters for kind in (rule, original_of(rule)))
    by_position = [key for key, each in theirs.items() if each.kind is not each.KEYWORD_ONLY]
    assert list(ours)[: len(by_position)] == by_position
    assert {key: ours[key].default for key in theirs} == {k: p.default for k, p in theirs.items()}


@every_variant
def test_200_steps_follow_the_package(device, rule, options):
    ours, theirs = new(rule, device, **options), new(original_of(rule), device, **options)
    descend(ours, theirs, steps=range(200))
    assert_near(ours, theirs)
    first = params_of(new(rule, device, **options))[0]
    assert (params_of(ours)[0] - first).norm() > 0.005 * first.norm()


@every_variant
@pytest.mark.parametrize("begins_with_ours", [True, False])
def test_a_checkpoint_passes_there_and_back(device, rule, options, begins_with_ours):
    first, second = (rule, original_of(rule))[:: 1 if begins_with_ours else -1]
    passed, unbroken = new(first, device, **options), new(original_of(rule), device, **options)
    descend(passed, steps=range(15))
    passed = taking_over(second, passed, options)
    descend(passed, steps=range(15, 30))
    passed = taking_over(first, passed, options)
    descend(passed, steps=range(30, 45))
    descend(unbroken, steps=range(45))
    assert_near(passed, unbroken)


@every_variant
def test_both_kinds_of_checkpoint_bring_the_options(device, rule, options, tmp_path):
    original = new(rule, device, **options)
    descend(original, steps=range(5))
    original.save(tmp_path / "file")
    clip = {"max_grad_norm": original.max_grad_norm}
    # A file doesn't change which state there is.
    same = {key: True if key == "centered" else 0.5 for key in options.keys() & ADDING_STATE}
    by_dict = rule(copied_params(original), **least_options(rule) | clip)
    by_file = rule(copied_params(original), **least_options(rule) | clip | same)
    by_dict.load_state_dict(saved(original))
    by_file.load(tmp_path / "file")
    descend(original, by_dict, by_file, steps=range(5, 10))
    assert_same_training(by_dict, original)
    assert_same_training(by_file, original)


@every_packaged_rule
def test_a_checkpoint_before_the_first_step_passes_each_way(rule):
    options, original = least_options(rule), original_of(rule)
    unbroken = new(original, **options)
    passed = [
        ready(taking_over(to, new(by, **options), options))
        for by, to in [(rule, original), (original, rule)]
    ]
    descend(unbroken, *passed, steps=range(5))
    for each in passed:
        assert_near(each, unbroken)


@every_packaged_rule
def test_a_schedule_is_followed(rule):
    options = least_options(rule) or {"lr": 0.01, "relative_step": False}
    pair = new(rule, **options), new(original_of(rule), **options)
    for optimizer in pair:
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda t: min(t / 5, 1 - t / 40))
        for step in range(30):
            descend(optimizer, steps=[step])
            schedule.step()
    assert_near(*pair)


@every_packaged_rule
def test_the_state_of_another_algorithm_is_refused(rule):
    for other in [*PACKAGES, AdamW]:
        is_relative = {rule, other} <= {AdamW, StableAdamW}
        if other is not rule and not is_relative:
            source = new(other, **least_options(other))
            descend(source, steps=[0])
            with pytest.raises(ValueError, match="state_dict"):
                new(rule, **least_options(rule)).load_state_dict(saved(source))


def test_prodigy_shows_the_packages_estimates_in_each_group(device):
    pair = [new(kind, device) for kind in (Prodigy, original_of(Prodigy))]
    for optimizer in pair:
        optimizer.add_param_group({"params": copied_params(optimizer)[:1]})
    descend(*pair, steps=range(30))
    for ours, theirs in zip(*(each.param_groups for each in pair), strict=True):
        for key in ("d", "d_max", "d_hat", "d_numerator", "d_denom", "k"):
            assert float(ours[key]) == pytest.approx(float(theirs[key]), rel=1e-3), key
    assert pair[0].param_groups[0]["d"] > 1e-3


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        (Prodigy, {"slice_p": 11}),
        (Prodigy, {"d0": 0}),
        (StableAdamW, {"gradient_release": True, "lr": 0.1}),
        (StableAdamW, {"kahan_sum": True, "weights": "nearest", "lr": 0.1}),
    ],
    ids=str,
)
def test_what_would_be_ignored_is_refused(rule, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        new(rule, **options)


def test_optimi_gets_its_kahan_sums_also_after_a_resume():
    optimizer = new(StableAdamW, dtype=torch.bfloat16, lr=0.01)
    descend(optimizer, steps=[0])
    optimizer.load_state_dict(saved(optimizer))
    assert saved(optimizer, portable=True)["param_groups"][0]["kahan_sum"]


@pytest.mark.parametrize(
    ("rule", "source"),
    [
        (RMSprop, "timm.optim:RMSpropTF"),
        (Lamb, "torch.optim:AdamW"),
        (AdamWScheduleFree, "schedulefree:RAdamScheduleFree"),
    ],
)
def test_a_package_whose_state_looks_alike_is_refused(rule, source):
    other = new(pkgutil.resolve_name(source))
    descend(other, steps=[0])
    with pytest.raises(ValueError, match="another algorithm"):
        new(rule).load_state_dict(saved(other))


def test_a_rate_that_relative_steps_would_ignore_is_refused():
    with pytest.raises(ValueError, match="relative_step"):
        TransformersAdafactor([{"params": new_params(), "lr": 0.1}])
