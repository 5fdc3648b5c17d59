"""Reading and setting a weight in all the precision that its format keeps."""

import pytest
import torch
from decoders import assert_next_step_is_right, bits, decode, decode_weight
from formats import SMALL, bf16, every_layout, every_weight_format, in_format, trained_in
from training import assert_identical, new_optimizer, params_of, snapshot, train

from evenstep.torch import AdamW


def nearest_held(values, form):
    if form.weights == "split8":
        return ((bits(values) + 128) & -256).view(torch.float32)
    return values if form.weights in ("split16", "master") else values.to(form.dtype).float()


def full_weights(optimizer):
    return [optimizer.get_full_weight(param) for param in params_of(optimizer)]


def set_random_weights(optimizer):
    values = [torch.randn(param.shape) for param in params_of(optimizer)]
    for param, value in zip(params_of(optimizer), values, strict=True):
        optimizer.set_full_weight(param, value)
    return values


@every_weight_format
@every_layout
def test_reading_gives_a_copy_of_what_is_stored(device, form, layout):
    optimizer = in_format(form, device, layout)
    for steps in (range(0), range(3)):
        train(optimizer, steps=steps)
        before, weights = snapshot(optimizer), full_weights(optimizer)
        assert_identical(weights, [decode_weight(state) for state in before])
        for weight in weights:
            assert (weight.device.type, weight.requires_grad) == (device, False)
            weight.zero_()
        assert_identical(snapshot(optimizer), before)


@every_weight_format
@every_layout
def test_setting_keeps_the_nearest_and_leaves_the_moments(device, form, layout):
    optimizer = trained_in(form, device, layout)
    before, values = decode(optimizer), set_random_weights(optimizer)
    expected = [
        state | {"weight": nearest_held(value, form)}
        for state, value in zip(before, values, strict=True)
    ]
    assert_identical(decode(optimizer), expected)
    assert_next_step_is_right(optimizer, form)


@every_weight_format
def test_a_weight_set_before_the_first_step_survives_it_and_a_checkpoint(device, form):
    optimizer = in_format(form, device, lr=0)
    expected = [nearest_held(value, form) for value in set_random_weights(optimizer)]
    assert_identical(full_weights(optimizer), expected)
    optimizer.load_state_dict(optimizer.state_dict())
    train(optimizer, steps=[0])
    assert_identical(full_weights(optimizer), expected)
    assert [state["step"] for state in decode(optimizer)] == [1] * 4


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex64], ids=str)
def test_a_wide_weight_is_its_own_full_weight(device, dtype):
    optimizer = new_optimizer(AdamW, device, dtype)
    train(optimizer)
    param = params_of(optimizer)[0]
    value = torch.randn(param.shape, dtype=dtype)
    optimizer.set_full_weight(param, value)
    assert_identical([param, optimizer.get_full_weight(param)], [value, value])


VALUES = {
    "f64": lambda param, _: torch.randn(param.shape, dtype=torch.float64),
    "expanded": lambda param, _: torch.randn((), device=param.device).expand(param.shape),
    "with a gradient": lambda param, _: param.float() / 3,
    "the parameter": lambda param, _: param,
    "the master": lambda _, state: state["master"].div_(3),
    "the master, transposed": lambda _, state: state["master"].t(),
}


@pytest.mark.parametrize("make", VALUES.values(), ids=VALUES)
def test_any_floating_tensor_of_the_shape_will_do(device, make):
    optimizer = trained_in(bf16("master", "f32"), device, shapes=[(32, 32)])
    [(param, state)] = optimizer.state.items()
    value = make(param, state)
    expected = value.detach().float().clone()
    optimizer.set_full_weight(param, value)
    assert_identical([param, optimizer.get_full_weight(param)], [expected.bfloat16(), expected])


@pytest.mark.parametrize("shape", [(), (0, 64)], ids=str)
def test_a_scalar_and_an_empty_weight(device, shape):
    optimizer = in_format(SMALL, device, shapes=[shape])
    [value] = set_random_weights(optimizer)
    assert_identical(full_weights(optimizer), [nearest_held(value, SMALL)])


@pytest.mark.parametrize("weights", ["stochastic", "split16"])
def test_autograd_notices_a_weight_that_was_set(device, weights):
    optimizer = trained_in(bf16(weights, "f32"), device)
    loss = params_of(optimizer)[0].square().sum()
    set_random_weights(optimizer)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


BAD_VALUES = {
    "a number": 1.0,
    "another shape": torch.ones(64, 32),
    "a shape that broadcasts": torch.ones(64),
    "integers": torch.ones(32, 64, dtype=torch.int32),
    "complex": torch.ones(32, 64, dtype=torch.complex64),
    "sparse": torch.ones(32, 64).to_sparse(),
    "no data": torch.ones(32, 64, device="meta"),
}


@pytest.mark.parametrize("value", BAD_VALUES.values(), ids=BAD_VALUES)
def test_a_bad_value_is_refused(device, value):
    for optimizer in (in_format(SMALL, device), trained_in(SMALL, device)):
        before = snapshot(optimizer)
        with pytest.raises(ValueError, match=r"^value:"):
            optimizer.set_full_weight(params_of(optimizer)[0], value)
        assert_identical(snapshot(optimizer), before)


def test_a_foreign_parameter_is_refused():
    optimizer, stranger = trained_in(SMALL), params_of(in_format(SMALL))[0]
    with pytest.raises(ValueError, match="not a parameter of this optimizer"):
        optimizer.get_full_weight(stranger)
    with pytest.raises(ValueError, match="not a parameter of this optimizer"):
        optimizer.set_full_weight(stranger, stranger.float())
    assert stranger not in optimizer.state
