"""AdEMAMix against bitsandbytes', whose arguments and schedules it takes."""

import pytest
import torch
from training import (
    assert_same_training,
    new_params,
    params_of,
    resume,
    saved,
    snapshot,
    train,
)

from evenstep.torch import AdamW, AdEMAMix

SHAPES = [(8, 32), (67,)]
BRISK = {"lr": 0.01, "betas": (0.8, 0.95, 0.99), "alpha": 3.0, "eps": 1e-3, "weight_decay": 0.1}
WARM_UPS = [{}, {"t_alpha": 30}, {"t_beta3": 200}, {"t_alpha": 500, "t_beta3": 200}]


@pytest.fixture
def original():
    return pytest.importorskip("bitsandbytes").optim.AdEMAMix


def new(kind=AdEMAMix, device="cpu", **options):
    return kind(new_params(device, shapes=SHAPES), **options)


@pytest.mark.parametrize("options", [{}] + [BRISK | each for each in WARM_UPS], ids=str)
def test_200_steps_follow_bitsandbytes(device, original, options):
    ours, theirs = new(device=device, **options), new(original, device, **options)
    train(ours, theirs, steps=range(200))
    for mine, other in zip(snapshot(ours), snapshot(theirs), strict=True):
        found = [mine[key] for key in ("weight", "exp_avg", "exp_avg_slow", "exp_avg_sq")]
        expected = [other["weight"], *other["state1"], other["state2"]]
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


def test_the_third_beta_stays_after_its_warm_up():
    """Past t_beta3, bitsandbytes' formula soon meets a pole."""
    warming = new(**BRISK, t_beta3=3)
    train(warming)
    constant = resume(AdEMAMix, warming, saved(warming))
    constant.param_groups[0]["t_beta3"] = None
    train(warming, constant, steps=range(3, 20))
    assert_same_training(warming, constant)


def test_a_resume_goes_on_with_the_warm_ups():
    first = new(**BRISK, t_alpha=10, t_beta3=10)
    train(first)
    second = resume(AdEMAMix, first, saved(first))
    train(first, second, steps=range(3, 12))
    assert_same_training(first, second)


def test_without_alpha_it_is_adamw():
    ours, adamw = new(alpha=0), new(AdamW)
    train(ours, adamw, steps=range(20))
    torch.testing.assert_close(params_of(ours), params_of(adamw), rtol=0, atol=1e-6)


def test_8_bits_mean_int8_but_for_the_slow_mean():
    by_bits, by_name = new(optim_bits=8), new(moments="int8")
    train(by_bits, by_name)
    assert_same_training(by_bits, by_name)
    state = snapshot(by_bits)[0]
    assert state["exp_avg_codes"].dtype == torch.int8
    assert state["exp_avg_slow"].dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"optim_bits": 16}, "optim_bits"),
        ({"optim_bits": 8, "moments": "f32"}, "optim_bits"),
        ({"optim_bits": 8, "min_8bit_size": 0}, "min_8bit_size"),
        ({"is_paged": True}, "is_paged"),
        ({"betas": (0.9, 0.999)}, "betas"),
        ({"betas": (0.9, 0.999, 1)}, "beta3"),
        ({"alpha": -1}, "alpha"),
        ({"t_alpha": -1}, "t_alpha"),
    ],
    ids=str,
)
def test_what_would_be_ignored_is_refused(options, name):
    with pytest.raises(ValueError, match=name):
        new(**options)


def test_the_state_of_others_is_refused(original):
    for kind in (AdamW, original):
        other = new(kind)
        train(other)
        with pytest.raises(ValueError, match="state_dict"):
            new().load_state_dict(other.state_dict())
