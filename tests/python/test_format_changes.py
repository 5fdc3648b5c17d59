"""The formats, or the model's type or layout, change in mid-training, and the state follows."""

import itertools

import pytest
import torch
from decoders import assert_next_step_is_right, converted, decode
from formats import ADVISED, SMALL, Format, bf16, permuted, row_major, trained_in
from training import assert_identical, assert_same_training, params_of, snapshot, train

STOCHASTIC = bf16("stochastic", "bf16")
F32 = Format(torch.float32, "nearest", "f32")
both_ways = pytest.mark.parametrize(("old", "new"), [(row_major, permuted), (permuted, row_major)])


def described(optimizer):
    return [
        {key: getattr(value, "dtype", value) for key, value in state.items()}
        for state in snapshot(optimizer)
    ]


def change_layout(optimizer, layout):
    for param in params_of(optimizer):
        param.data = layout(param.data)


@pytest.mark.parametrize(
    ("old", "new"), list(itertools.permutations([*ADVISED, bf16("master", "int8")], 2)), ids=str
)
def test_other_formats_written_into_a_group(device, old, new):
    optimizer = trained_in(old, device, permuted)
    before = decode(optimizer)
    optimizer.param_groups[0].update(new.options)
    assert_next_step_is_right(optimizer, new, before)
    assert described(optimizer) == described(trained_in(new, device, permuted))


@pytest.mark.parametrize(
    ("old", "new", "options"),
    [
        (F32, STOCHASTIC, {"weights": "auto", "moments": "auto"}),
        (STOCHASTIC, F32, {"weights": "auto", "moments": "auto"}),
        (F32, SMALL, SMALL.options),
        (SMALL, F32._replace(moments="int8"), {"weights": "auto"}),
        (SMALL, Format(torch.float16, "master", "int8"), {"weights": "auto"}),
    ],
    ids=str,
)
def test_a_model_converted_to_another_type(device, old, new, options):
    optimizer = trained_in(old, device)
    before = decode(optimizer)
    torch.nn.ParameterList(params_of(optimizer)).to(new.dtype)
    for state, param in zip(before, params_of(optimizer), strict=True):
        state["weight"] = param.detach().float().cpu().clone()
    optimizer.param_groups[0].update(options)
    assert_next_step_is_right(optimizer, new, before)
    assert described(optimizer) == described(trained_in(new, device))


def test_a_type_that_the_format_does_not_suit_stops_the_step(device):
    optimizer, twin = (trained_in(SMALL, device) for _ in range(2))
    model = torch.nn.ParameterList(params_of(optimizer)).float()
    with pytest.raises(ValueError, match=r"weights='split8'.*takes 'nearest' or 'auto'"):
        optimizer.step()
    model.bfloat16()
    train(optimizer, twin)
    assert_same_training(optimizer, twin)


@both_ways
@pytest.mark.parametrize("form", ADVISED, ids=str)
def test_a_model_converted_to_another_layout(device, form, old, new):
    optimizer = trained_in(form, device, old)
    before = decode(optimizer)
    change_layout(optimizer, new)
    assert_next_step_is_right(optimizer, form, before)
    assert described(optimizer) == described(trained_in(form, device, new))


def test_amsgrad_switched_on(device):
    optimizer = trained_in(SMALL, device, permuted)
    before = [
        state | {"max_exp_avg_sq": torch.zeros_like(state["weight"])} for state in decode(optimizer)
    ]
    optimizer.param_groups[0]["amsgrad"] = True
    assert_next_step_is_right(optimizer, SMALL, before)


@pytest.mark.parametrize(("moments", "layout"), [("f32", permuted), ("int8", row_major)])
def test_amsgrads_codes_keep_their_meaning_while_it_is_off(device, moments, layout):
    optimizer = trained_in(SMALL, device, permuted, shapes=[(32, 32)], amsgrad=True)
    before, form = decode(optimizer), SMALL._replace(moments=moments)
    optimizer.param_groups[0].update(amsgrad=False, moments=moments)
    change_layout(optimizer, layout)
    train(optimizer, steps=[3])
    [expected] = converted(before, params_of(optimizer), form)
    assert_identical(decode(optimizer)[0]["max_exp_avg_sq"], expected["max_exp_avg_sq"])
