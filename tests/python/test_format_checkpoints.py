"""Checkpoints within a storage format, between formats, and to and from torch.optim."""

import copy
import json
import pickle

import pytest
import torch
import torch.distributed.checkpoint as dcp
from decoders import assert_next_step_is_right, converted, decode
from formats import (
    FORMATS,
    SHAPES,
    SMALL,
    Format,
    bf16,
    copied_params,
    every_advised_format,
    every_format,
    every_layout,
    loaded,
    permuted,
    row_major,
    trained_in,
)
from training import (
    SETTINGS,
    assert_follows,
    assert_identical,
    assert_same_training,
    new_params,
    params_of,
    saved,
    snapshot,
    train,
)

from evenstep.torch import SGD, AdamW, Lion, Muon

pytestmark = pytest.mark.filterwarnings("ignore:Optimizer.load_state_dict currently casts")

LATER_STEPS = range(3, 6)
every_place = pytest.mark.parametrize(
    "place", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
)


def assert_converts(source, checkpoint, target, **changes):
    """The state is the nearest that the target holds; the model and the checkpoint stay."""
    params = copied_params(source, dtype=target.dtype, **changes)
    weights, states = copy.deepcopy((params, checkpoint["state"]))
    optimizer = loaded(checkpoint, params, **target.options)
    assert target.options.items() <= optimizer.param_groups[0].items()
    assert_identical(decode(optimizer), converted(decode(source), params, target))
    assert_identical(params, weights)
    train(optimizer, steps=[3])  # would write to any tensor that it shares
    assert_identical(checkpoint["state"], states)


@every_format
@every_place
def test_every_format_loads_into_every_other(device, place, form):
    source = trained_in(form, device, shapes=SHAPES[:3])
    checkpoint = saved(source, place)
    for target in FORMATS:
        if target.dtype == form.dtype:
            assert_converts(source, checkpoint, target)


@every_format
@every_place
def test_a_torch_checkpoint_loads_into_every_format(device, place, form):
    # In f16, torch's own step yields NaN.
    for dtype in {torch.float32, form.dtype} - {torch.float16}:
        source = torch.optim.AdamW(new_params(device, dtype, SHAPES), **SETTINGS)
        train(source)
        for param in params_of(source):  # the model is loaded first, and in the target's type
            param.data.copy_(param.data.to(form.dtype))
        assert_converts(source, saved(source, place), form)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_wider_model_takes_8_bit_moments_without_loss(device, dtype):
    source = trained_in(SMALL, device, permuted)
    assert_converts(source, saved(source), Format(dtype, "nearest", "f32"))


@every_format
def test_a_resume_is_exact_whatever_the_constructors_seed(device, form):
    original = trained_in(form, device, seed=5, amsgrad=True)
    resumed = loaded(saved(original, "cpu"), copied_params(original), seed=6, **form.options)
    assert_same_training(resumed, original)
    train(original, resumed, steps=LATER_STEPS)
    assert_same_training(resumed, original)


def test_the_constructors_seed_stays_if_the_checkpoint_has_none():
    source = torch.optim.AdamW(new_params())
    assert loaded(saved(source), new_params(), seed=6).param_groups[0]["seed"] == 6


def without_strides(checkpoint):
    """As after safetensors and JSON."""
    for state in checkpoint["state"].values():
        for key, value in state.items():
            state[key] = (
                value.contiguous() if torch.is_tensor(value) else json.loads(json.dumps(value))
            )
    return checkpoint


@pytest.mark.parametrize("rule", [AdamW, SGD, Lion, Muon])
@every_advised_format
@pytest.mark.parametrize("through", [dict, without_strides])
def test_a_resume_of_permuted_parameters_is_exact(device, rule, form, through):
    original = trained_in(form, device, permuted, rule)
    checkpoint = through(saved(original, "cpu"))
    resumed = loaded(checkpoint, copied_params(original), rule, **form.options)
    train(original, resumed, steps=LATER_STEPS)
    assert_same_training(resumed, original)


def test_only_permuted_codes_record_their_order():
    orders = [
        [
            state.get("code_order")
            for state in saved(trained_in(SMALL, layout=layout))["state"].values()
        ]
        for layout in (row_major, permuted)
    ]
    assert orders == [[None] * 4, [(1, 0), None, None, (0, 2, 3, 1)]]


@pytest.mark.parametrize(("before", "after"), [(row_major, permuted), (permuted, row_major)])
@pytest.mark.parametrize("through", [dict, without_strides])
@pytest.mark.parametrize("form", [SMALL, bf16("master", "f32")], ids=str)
def test_parameters_of_another_layout_take_the_state(device, form, through, before, after):
    source = trained_in(form, device, before)
    checkpoint = through(saved(source, "cpu"))
    for target in (SMALL, bf16("split16", "f32"), bf16("master", "bf16")):
        assert_converts(source, checkpoint, target, layout=after)


@every_advised_format
def test_a_live_state_dict_is_not_shared_with_its_loader(device, form):
    source = trained_in(form, device)
    before = snapshot(source)
    train(loaded(source.state_dict(), copied_params(source), **form.options))
    assert_identical(snapshot(source), before)


def test_state_that_the_step_does_not_use_is_copied_too(device):
    source = trained_in(SMALL, device, amsgrad=True)
    source.param_groups[0]["amsgrad"] = False
    source.state[params_of(source)[0]]["average"] = torch.ones(3, device=device)
    checkpoint = saved(source, "cpu")
    states = copy.deepcopy(checkpoint["state"])
    optimizer = loaded(checkpoint, copied_params(source), **SMALL.options)
    average = optimizer.state[params_of(optimizer)[0]]["average"]
    assert average.device.type == device
    average.zero_()
    optimizer.param_groups[0]["amsgrad"] = True
    train(optimizer, steps=LATER_STEPS)
    assert_identical(checkpoint["state"], states)


def test_torch_fails_on_8_bit_state(device):
    ours = trained_in(Format(torch.float32, "nearest", "int8"), device)
    theirs = loaded(saved(ours), copied_params(ours), torch.optim.AdamW)
    with pytest.raises(KeyError, match="exp_avg"):
        train(theirs)
    assert_identical(params_of(theirs), params_of(ours))


@every_layout
def test_torch_goes_on_from_a_portable_checkpoint(device, layout):
    source = trained_in(Format(torch.float32, "nearest", "int8"), device, layout, amsgrad=True)
    theirs = loaded(saved(source, portable=True), copied_params(source), torch.optim.AdamW)
    assert_identical(decode(theirs), decode(source))
    ours = loaded(saved(source), copied_params(source), moments="f32")
    train(ours, theirs, steps=LATER_STEPS)
    assert_follows(ours, theirs)


@every_layout
@pytest.mark.parametrize("form", [form for form in FORMATS if form.moments == "int8"], ids=str)
def test_a_portable_checkpoint_loses_nothing(device, form, layout):
    original = trained_in(form, device, layout)
    checkpoint = saved(original, portable=True)
    keys = {key for state in checkpoint["state"].values() for key in state}
    assert keys - {"master", "remainder"} == {"step", "exp_avg", "exp_avg_sq"}
    resumed = loaded(checkpoint, copied_params(original), **form.options)
    train(original, resumed, steps=LATER_STEPS)
    assert_same_training(resumed, original)


@pytest.mark.parametrize("form", [SMALL, bf16("split16", "f32"), bf16("master", "int8")], ids=str)
def test_a_round_trip_through_torch_leaves_no_stale_remainder_or_master(device, form):
    source = trained_in(form, device)
    theirs = loaded(saved(source, portable=True), copied_params(source), torch.optim.AdamW)
    train(theirs, steps=LATER_STEPS)
    ours = loaded(saved(theirs), copied_params(theirs), **form.options)
    for state in theirs.state.values():
        state.pop("remainder", None)
        state.pop("master", None)
    assert_identical(decode(ours), converted(decode(theirs), params_of(ours), form))
    assert_next_step_is_right(ours, form)


def pickled(optimizer):
    return pickle.loads(pickle.dumps(optimizer))


@every_advised_format
@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
def test_a_copy_trains_alike_on_its_own_tensors(device, form, duplicate):
    original = trained_in(form, device, permuted, seed=5)
    before, twin = snapshot(original), duplicate(original)
    train(twin, steps=LATER_STEPS)
    assert_identical(snapshot(original), before)
    train(original, steps=LATER_STEPS)
    assert_same_training(twin, original)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("rule", [AdamW, SGD])
def test_a_plain_state_dict_passes_through_torch_distributed_checkpoint(rule, tmp_path):
    original = trained_in(SMALL, layout=permuted, rule=rule)
    resumed = trained_in(SMALL, layout=permuted, rule=rule)
    train(original, steps=[3])
    for folder in (tmp_path / "first", tmp_path / "second"):
        dcp.save({"o": original.state_dict(), "w": params_of(original)}, checkpoint_id=folder)
        target = {"o": resumed.state_dict(), "w": [p.detach() for p in params_of(resumed)]}
        dcp.load(target, checkpoint_id=folder)
        resumed.load_state_dict(target["o"])
        assert len(resumed.state) == 4
        train(original, resumed, steps=[4])
        assert_same_training(resumed, original)
