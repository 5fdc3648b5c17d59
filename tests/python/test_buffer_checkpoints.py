"""The momentum buffer of SGD and Muon, which torch.optim would silently restart if it were gone."""

import pytest
import torch
from decoders import decode
from formats import Format, copied_params, every_layout, loaded, row_major, trained_in
from training import (
    assert_identical,
    assert_same_training,
    new_optimizer,
    params_of,
    resume,
    saved,
    snapshot,
    step_counts,
    train,
)

from evenstep.torch import SGD, AdamW, Lion, Muon

pytestmark = pytest.mark.filterwarnings("ignore:Optimizer.load_state_dict currently casts")

CODED = Format(torch.float32, "nearest", "int8")
TORCH = {SGD: torch.optim.SGD, Muon: torch.optim.Muon}

both_rules = pytest.mark.parametrize("rule", list(TORCH))


def with_codes(rule, device, layout=row_major, **options):
    return trained_in(CODED, device, layout, rule, shapes=[(32, 64), (64, 32)], **options)


def buffers(optimizer):
    return [state["momentum_buffer"] for state in decode(optimizer)]


@both_rules
def test_a_buffer_without_a_count_means_one_step(device, rule):
    theirs = new_optimizer(TORCH[rule], device)
    train(theirs)
    ours = resume(rule, theirs, saved(theirs, "cpu"))
    assert step_counts(ours) == [1] * 4
    assert_identical(buffers(ours), [theirs.state[p]["momentum_buffer"] for p in params_of(theirs)])


@pytest.mark.parametrize(
    ("rule", "options"),
    [(SGD, {"foreach": False}), (SGD, {"foreach": True}), (SGD, {"fused": True}), (Muon, {})],
)
def test_torch_fails_on_8_bit_state(device, rule, options):
    ours = with_codes(rule, device, **options)
    theirs = loaded(saved(ours), copied_params(ours), TORCH[rule])
    with pytest.raises((AttributeError, TypeError)):
        train(theirs)
    assert_identical(params_of(theirs), params_of(ours))


@both_rules
@every_layout
def test_torch_goes_on_from_a_portable_checkpoint(device, rule, layout):
    source = with_codes(rule, device, layout, weight_decay=0)
    theirs = loaded(saved(source, portable=True), copied_params(source), TORCH[rule])
    assert_identical(decode(theirs), decode(source))
    ours = loaded(saved(source), copied_params(source), rule, moments="f32")
    train(ours, theirs, steps=range(3, 6))
    torch.testing.assert_close(buffers(ours), buffers(theirs))


@both_rules
@pytest.mark.parametrize("portable", [False, True])
def test_a_resume_in_8_bits_is_exact(device, rule, portable):
    original = with_codes(rule, device)
    checkpoint = saved(original, portable=portable)
    resumed = loaded(checkpoint, copied_params(original), rule, **CODED.options)
    train(original, resumed, steps=range(3, 6))
    assert_same_training(resumed, original)


@both_rules
@pytest.mark.parametrize("lost", [["_codes"], ["_scales"], ["_codes", "_scales"]], ids=str)
def test_lost_codes_are_refused(rule, lost):
    optimizer = with_codes(rule, "cpu")
    before, checkpoint = snapshot(optimizer), saved(optimizer)
    for ending in lost:
        del checkpoint["state"][1][f"momentum_buffer{ending}"]
    with pytest.raises(ValueError, match="momentum_buffer"):
        optimizer.load_state_dict(checkpoint)
    assert_identical(snapshot(optimizer), before)


@pytest.mark.parametrize(("source", "target"), [(AdamW, SGD), (AdamW, Muon), (Muon, Lion)])
def test_a_checkpoint_with_other_moments_is_refused(source, target):
    with pytest.raises(ValueError):
        with_codes(target, "cpu").load_state_dict(saved(with_codes(source, "cpu")))
