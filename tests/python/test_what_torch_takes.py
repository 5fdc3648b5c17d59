"""Schedules, parameters and gradients that are odd, but that torch.optim takes."""

import math
import warnings

import pytest
import torch
from formats import SMALL, in_format, trained_in
from oracles import ORACLES, every_rule, every_torch_adam
from torch import nn
from training import (
    MATRICES,
    assert_follows,
    assert_identical,
    assert_same_training,
    new_optimizer,
    new_pair,
    new_params,
    params_of,
    resume,
    saved,
    set_grads,
    snapshot,
    step_counts,
    train,
)

from evenstep.torch import SGD, AdamW, Muon, clip_grad_norm_


@pytest.mark.filterwarnings("error")
@every_rule
def test_a_schedule_that_ends_a_hair_below_zero(device, rule):
    ours, oracle = new_pair(rule, device)
    for optimizer in (ours, oracle):
        train(optimizer)
        optimizer.param_groups[0].update(lr=-1.4e-20, weight_decay=-1e-18)
    ours = resume(rule, ours, saved(ours))
    train(ours, oracle)
    assert_follows(ours, oracle)


@every_rule
@pytest.mark.parametrize("kind", [float, torch.tensor])
def test_a_clearly_negative_lr_is_obeyed_with_one_warning(device, rule, kind):
    ours, oracle = new_pair(rule, device)
    ours.param_groups[0]["lr"], oracle.param_groups[0]["lr"] = kind(-(2**-6)), -(2**-6)
    with pytest.warns(UserWarning, match="negative learning rate") as caught:
        train(ours, oracle)
    assert len(caught) == 1
    assert_follows(ours, oracle)


def test_nesterovs_momentum_may_fall_to_zero():
    ours, oracle = new_pair(SGD, dampening=0, nesterov=True)
    for momentum in (0.9, 0, -1e-17):
        ours.param_groups[0]["momentum"] = oracle.param_groups[0]["momentum"] = momentum
        train(ours, oracle)
    assert_follows(ours, oracle)


@pytest.mark.parametrize("rule", [AdamW, Muon])
def test_frozen_parameters_of_any_kind_are_left_alone(device, rule):
    odd = [
        torch.ones(4, 32, dtype=dtype) for dtype in (torch.uint8, torch.float8_e5m2, torch.float64)
    ]
    odd += [torch.ones(3), torch.ones(2, 2).to_sparse(), torch.ones(2, device="meta")]
    frozen = [nn.Parameter(each, requires_grad=False) for each in odd]
    ours, twin = (in_format(SMALL, device, rule=rule, max_grad_norm=1) for _ in range(2))
    ours.add_param_group({"params": frozen})
    for step in range(2):
        train(twin, steps=[step])
        for param, other in zip(params_of(ours), params_of(twin), strict=False):
            param.grad = other.grad
        ours.step()
        ours.load_state_dict(saved(ours))
    assert_identical(params_of(ours)[:4], params_of(twin))
    frozen[1].grad = torch.ones_like(frozen[1])
    with pytest.raises(TypeError, match="parameter 1 of group 1: has dtype"):
        ours.step()


@pytest.mark.parametrize(
    "put_away",
    [
        lambda param: setattr(param, "data", param.data.to(torch.uint8)),
        lambda param: setattr(param, "data", param.data.new_empty(0)),
        lambda param: param.untyped_storage().resize_(0),
    ],
    ids=["quantised", "emptied", "freed"],
)
def test_a_parameter_that_was_trained_may_be_put_away_for_a_while(device, put_away):
    ours, twin = (trained_in(SMALL, device) for _ in range(2))
    param = params_of(ours)[0]
    value = param.detach().clone()
    for optimizer in (ours, twin):
        params_of(optimizer)[0].requires_grad_(False).grad = None
    put_away(param)
    train(ours, twin)
    param.data = value
    for optimizer in (ours, twin):
        params_of(optimizer)[0].requires_grad_(True)
    train(ours, twin)
    assert_same_training(ours, twin)


@pytest.mark.parametrize("rule", [AdamW, Muon])
def test_lazy_parameters_take_shape_later_also_after_a_load(device, rule):
    def start():
        layer = nn.LazyLinear(4, bias=False, device=device)
        return layer, rule(layer.parameters(), moments="int8")

    layer, optimizer = start()
    optimizer.step()
    layer(torch.ones(1, 32, device=device))
    train(optimizer)
    later, resumed = start()
    resumed.load_state_dict(saved(optimizer))
    later.load_state_dict(layer.state_dict())
    train(optimizer, resumed)
    assert_same_training(resumed, optimizer)


@every_rule
def test_lazy_zeros_are_a_gradient(device, rule):
    ours, twin = (new_optimizer(rule, device, max_grad_norm=1) for _ in range(2))
    for step in range(2):
        set_grads(ours, step)
        set_grads(twin, step)
        params_of(twin)[0].grad.zero_()
        params_of(ours)[0].grad = torch._efficientzerotensor((5, 7), device=device)
        assert_identical(*(clip_grad_norm_(params_of(each), 2) for each in (ours, twin)))
        ours.step()
        twin.step()
    assert_same_training(ours, twin)


def test_the_gradient_of_sgn():
    [param] = new_params(shapes=[(3,)])
    param.sgn().sum().backward()
    expected = param.detach() * 0.75
    AdamW([param], lr=0.5, weight_decay=0.5).step()
    assert_identical(param.detach(), expected)


def test_tied_weights_that_came_apart_are_named_with_the_cure():
    model = nn.ParameterDict(
        dict(zip(("embedding", "head"), new_params(shapes=MATRICES[:1] * 2), strict=True))
    )
    model.load_state_dict(dict.fromkeys(model, torch.ones(MATRICES[0])), assign=True)
    with pytest.raises(ValueError, match=r"head.*embedding.*make them one parameter again"):
        train(AdamW(model.named_parameters()))


@every_torch_adam
@pytest.mark.parametrize(("eps", "grad"), [(1e-20, 1e-18), (0, 1e-16)])
def test_tiny_gradients_and_then_none_beside_a_tinier_eps(device, rule, eps, grad):
    params = [nn.Parameter(torch.zeros(4, device=device)) for _ in range(2)]
    pair = rule(params[:1], eps=eps), ORACLES[rule](params[1:], eps=eps)
    for step in range(600):
        for param, optimizer in zip(params, pair, strict=True):
            param.grad = torch.full_like(param, grad if step < 300 else 0)
            optimizer.step()
    torch.testing.assert_close(params[0], params[1], rtol=1e-4, atol=0)


@pytest.mark.parametrize("offload", [False, True])
def test_a_gradient_whose_square_overflows_is_skipped(device, offload):
    optimizer = trained_in(SMALL, device, skip_nonfinite=True, offload=offload)
    before = snapshot(optimizer)
    params_of(optimizer)[0].grad[0, 0] = 1e21
    optimizer.step()
    assert_identical([snapshot(optimizer), int(optimizer.skipped_steps)], [before, 1])


@pytest.mark.cuda
@pytest.mark.parametrize("offload", [False, True])
def test_an_lr_on_the_gpu_that_is_nan_skips_and_soon_warns(offload):
    lr = torch.tensor(0.1, device="cuda")
    optimizer = new_optimizer(AdamW, "cuda", lr=lr, offload=offload)
    train(optimizer)
    lr.fill_(math.nan)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for skipped in range(1, 81):
            optimizer.step()
            assert optimizer.skipped_steps == skipped
    assert "learning rate" in str(caught[0].message)
    assert step_counts(optimizer) == [3] * 4
