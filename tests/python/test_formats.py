"""What each storage format keeps, which parameters take it, and one step in it."""

import pytest
import torch
from decoders import assert_next_step_is_right, decode
from formats import (
    ADVISED,
    FORMATS,
    SMALL,
    WEIGHTS,
    Format,
    bf16,
    every_advised_format,
    every_format,
    every_layout,
    in_format,
    permuted,
    trained_in,
)
from oracles import every_rule
from training import (
    assert_follows,
    assert_identical,
    assert_same_training,
    new_optimizer,
    new_pair,
    new_params,
    params_of,
    saved,
    snapshot,
    spoil_last_grad,
    step_counts,
    train,
)

from evenstep.torch import SGD, AdamW, Lion, Muon

EXTRAS = {
    "master": {"master": torch.float32},
    "split8": {"remainder": torch.int8},
    "split16": {"remainder": torch.int16},
}
MOMENTS = {
    "f32": {"exp_avg": torch.float32, "exp_avg_sq": torch.float32},
    "bf16": {"exp_avg": torch.bfloat16, "exp_avg_sq": torch.bfloat16},
    "int8": {
        "exp_avg_codes": torch.int8,
        "exp_avg_scales": torch.int16,
        "exp_avg_sq_codes": torch.uint8,
        "exp_avg_sq_scales": torch.int16,
    },
}


@every_format
def test_the_keys_types_and_shapes_of_the_state(device, form):
    optimizer = trained_in(form, device, shapes=[(3, 64)])
    [(param, state)] = optimizer.state.items()
    assert {key: (value.dtype, value.shape) for key, value in state.items()} == {
        "step": (torch.float64, ()),
        **{
            key: (dtype, (3, 2) if key.endswith("_scales") else (3, 64))
            for key, dtype in (MOMENTS[form.moments] | EXTRAS.get(form.weights, {})).items()
        },
    }
    assert {value.device for value in state.values()} == {param.device}


@every_advised_format
def test_the_bytes_of_a_parameter(device, form):
    [(param, state)] = trained_in(form, device, shapes=[(32, 64)]).state.items()
    tensors = [param, param.grad, *(value for key, value in state.items() if key != "step")]
    assert sum(t.untyped_storage().nbytes() for t in tensors) / param.numel() == ADVISED[form]


@pytest.mark.parametrize(
    ("weights", "form"),
    [
        ("auto", bf16("stochastic", "bf16")),
        ("auto", Format(torch.float16, "master", "f32")),
        ("auto", Format(torch.float32, "nearest", "f32")),
        ("split8", bf16("split8", "bf16")),
        ("nearest", bf16("nearest", "bf16")),
        ("split16", bf16("split16", "f32")),
        ("master", bf16("master", "f32")),
    ],
    ids=str,
)
def test_what_auto_means(device, weights, form):
    automatic = trained_in(Format(form.dtype, weights, "auto"), device)
    assert_same_training(automatic, trained_in(form, device))


@every_format
@every_layout
def test_a_step_is_the_f32_step_rounded_once(device, form, layout):
    assert_next_step_is_right(trained_in(form, device, layout), form)


@every_rule
@every_advised_format
def test_every_rule_takes_the_formats(device, rule, form):
    optimizer = in_format(form, device, rule=rule)
    train(optimizer, steps=range(6))  # RAdam uses v from here on
    assert_next_step_is_right(optimizer, form)


@pytest.mark.parametrize("rule", [SGD, Lion, Muon])
@every_format
def test_a_rule_with_one_moment_takes_every_format(device, rule, form):
    assert_next_step_is_right(trained_in(form, device, permuted, rule), form)


@every_advised_format
def test_amsgrad(device, form):
    optimizer = trained_in(form, device, amsgrad=True, betas=(0.9, 0.5))
    assert_next_step_is_right(optimizer, form)
    for state in decode(optimizer):
        assert (state["max_exp_avg_sq"] >= state["exp_avg_sq"]).all()
        assert (state["max_exp_avg_sq"] > state["exp_avg_sq"]).any()


@every_rule
def test_split16_is_the_f32_trajectory(device, rule):
    ours, full = (
        in_format(form, device, rule=rule, max_grad_norm=1.0)
        for form in (bf16("split16", "f32"), Format(torch.float32, "nearest", "f32"))
    )
    train(ours, full, steps=range(12))
    assert_identical(decode(ours), decode(full))


@every_rule
@every_advised_format
def test_a_skipped_step_rounds_nothing(device, rule, form):
    optimizer = trained_in(form, device, rule=rule, skip_nonfinite=True)
    before = snapshot(optimizer)
    spoil_last_grad(optimizer)
    optimizer.step()
    assert_identical(snapshot(optimizer), before)


@pytest.mark.parametrize(
    ("shape", "scales", "permuted_scales"),
    [
        ((), None, None),
        ((64,), None, None),
        ((1, 64), (1, 2), (1, 2)),
        ((64, 1), None, None),
        ((32, 48), None, (48, 1)),
        ((3, 96), (3, 3), None),
        ((4, 3, 3, 3), None, None),
        ((4, 32, 1, 1), (4, 1), (4, 1)),
        ((4, 8, 2, 2), (4, 1), (4, 1)),
        ((4, 32, 3, 3), (4, 9), (4, 3, 3, 1)),
    ],
    ids=str,
)
def test_only_rows_of_whole_groups_get_codes(device, shape, scales, permuted_scales):
    for layout, expected in ((torch.clone, scales), (permuted, permuted_scales)):
        optimizer = trained_in(SMALL, device, layout, shapes=[shape])
        [state] = optimizer.state.values()
        if expected is None:
            assert state["exp_avg"].dtype == state["exp_avg_sq"].dtype == torch.bfloat16
        else:
            assert state["exp_avg_scales"].shape == state["exp_avg_sq_scales"].shape == expected
        assert_next_step_is_right(optimizer, SMALL._replace(moments="int8" if expected else "bf16"))


@every_advised_format
def test_empty_parameters_step_and_resume(device, form):
    shapes = [(2, 32), (0,), (0, 64), (64, 0), (2, 0, 32)]
    optimizer = trained_in(form, device, shapes=shapes)
    for portable in (False, True):
        optimizer.load_state_dict(optimizer.state_dict(portable=portable))
    alone = trained_in(form, device, shapes=shapes[:1])
    train(optimizer, alone)
    assert step_counts(optimizer) == [6] * 5
    assert_identical(snapshot(optimizer)[:1], snapshot(alone))


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex64, torch.complex128], ids=str)
def test_f32_moments_of_a_wide_weight_have_its_type(device, dtype):
    _, oracle = new_pair(AdamW, device, dtype)
    ours = new_optimizer(AdamW, device, dtype, weights="nearest", moments="f32")
    train(ours, oracle)
    assert_follows(ours, oracle)


def test_each_group_has_formats_of_its_own(device):
    groups = [
        {"params": [params_of(in_format(form, device))[place]], **form.options}
        for place, form in enumerate(ADVISED)
    ]
    mixed = AdamW(groups, lr=0.05, weight_decay=0.1)
    train(mixed)
    uniform = [snapshot(trained_in(form, device))[place] for place, form in enumerate(ADVISED)]
    assert_identical(snapshot(mixed), uniform)


def senseless_options():
    for dtype in (*WEIGHTS, torch.float64, torch.complex64):
        for key, only in (("weights", "nearest"), ("moments", "f32")):
            fitting = {form.options[key] for form in FORMATS if form.dtype == dtype} or {only}
            others = {form.options[key] for form in FORMATS} - fitting
            if others:
                yield pytest.param(dtype, key, fitting, others, id=f"{dtype}-{key}")


@pytest.mark.parametrize(("dtype", "key", "fitting", "others"), list(senseless_options()))
def test_a_senseless_pair_is_refused_with_the_choices_that_work(dtype, key, fitting, others):
    for value in others:
        named = [("head.weight", new_params(dtype=dtype)[0])]
        with pytest.raises(ValueError, match=rf"head\.weight: {key}='{value}'.*{dtype}") as refusal:
            AdamW(named, **{key: value})
        offered = {choice for choice in fitting | others if repr(choice) in str(refusal.value)}
        assert offered == fitting | {value}


def test_a_refused_group_is_not_added(device):
    optimizer, twin = (trained_in(SMALL, device) for _ in range(2))
    with pytest.raises(ValueError, match="parameter 0 of group 1: weights='split16'"):
        optimizer.add_param_group({"params": new_params(device), "weights": "split16"})
    train(optimizer, twin)
    assert_same_training(optimizer, twin)


@pytest.mark.parametrize("other", [torch.float32, torch.float16, torch.float64, torch.complex64])
@pytest.mark.parametrize("in_one_group", [False, True])
@pytest.mark.filterwarnings("error:.*loses precision")
def test_a_format_applies_where_the_type_allows_it(device, other, in_one_group):
    def groups():
        return [{"params": new_params(device, t, [(3, 32)])} for t in (other, torch.bfloat16)]

    given = [p for group in groups() for p in group["params"]] if in_one_group else groups()
    mixed = AdamW(given, **SMALL.options)
    first, second = groups()
    moments = "int8" if other.itemsize <= 4 else "auto"
    twin = AdamW([first | {"moments": moments}, second | SMALL.options])
    train(mixed, twin)
    mixed.load_state_dict(saved(mixed))
    assert_same_training(mixed, twin)
