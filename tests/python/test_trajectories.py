"""Our optimizers follow their oracles, whatever the parameters and groups look like."""

import pytest
import torch
from oracles import ORACLES, every_elementwise_rule, every_rule, every_torch_rule
from training import (
    SETTINGS,
    assert_follows,
    assert_identical,
    assert_same_training,
    grads_of,
    new_optimizer,
    new_pair,
    new_params,
    noise,
    params_of,
    set_grads,
    settings_for,
    shapes_for,
    step_counts,
    train,
)

from evenstep.torch import SGD, Adam, AdamW, AdEMAMix, Lion, Muon, RAdam, TransformersAdamW

PAST_RADAMS_SWITCH = range(8)


@every_elementwise_rule
@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float64, torch.complex64, torch.complex128], ids=str
)
def test_every_full_precision_type(device, rule, dtype):
    ours, oracle = new_pair(rule, device, dtype)
    train(ours, oracle, steps=PAST_RADAMS_SWITCH)
    assert_follows(ours, oracle)


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        (AdamW, {"amsgrad": True, "betas": (0.5, 0.5)}),
        (Adam, {"decoupled_weight_decay": True}),
        (RAdam, {"decoupled_weight_decay": True, "maximize": True}),
        (TransformersAdamW, {"correct_bias": False}),
        (TransformersAdamW, {"betas": (0.8, 0.9), "eps": 0.1}),
        (Lion, {"betas": (0.5, 0.8), "maximize": True}),
        (Lion, {"betas": (0.0, 0.0), "weight_decay": 0}),
    ],
)
def test_options_of_one_rule(device, rule, options):
    if rule is Adam and "decoupled_weight_decay" in options and torch.__version__ < "2.7":
        pytest.skip("this PyTorch lacks the option")
    ours, oracle = new_pair(rule, device, **options)
    train(ours, oracle, steps=PAST_RADAMS_SWITCH)
    assert_follows(ours, oracle)


@pytest.mark.parametrize(("rule", "expected"), [(AdamW, 0.85), (TransformersAdamW, 0.855003)])
def test_decay_comes_first_or_last(rule, expected):
    param = torch.ones(1, requires_grad=True)
    param.grad = torch.ones(1)
    rule([param], lr=0.1, weight_decay=0.5).step()
    assert param.item() == pytest.approx(expected, abs=1e-6)


@every_rule
def test_groups_have_their_own_settings(device, rule):
    def build(kind):
        first, second, *rest = new_params(device, shapes=shapes_for(rule))
        betas = (0.5, 0.9, 0.95) if rule is AdEMAMix else (0.5, 0.9)
        averaging = {"momentum": 0.5} if rule in (SGD, Muon) else {"betas": betas}
        groups = [
            {"params": [first], "lr": 0.2, **averaging},
            {"params": []},
            {"params": [second], "weight_decay": 0.0, "eps": 0.1, "label": "the user's own key"},
            {"params": rest},
        ]
        return kind(groups, **settings_for(rule))

    ours, oracle = build(rule), build(ORACLES[rule])
    train(ours, oracle, steps=PAST_RADAMS_SWITCH)
    assert_follows(ours, oracle)


@every_rule
def test_a_parameter_without_a_gradient_sits_the_step_out(device, rule):
    ours, oracle = new_pair(rule, device)
    for optimizer in (ours, oracle):
        for step, absent in enumerate([[0, 3], [1, 3], [0, 1, 2, 3], [3]]):
            set_grads(optimizer, step)
            for index in absent:
                params_of(optimizer)[index].grad = None
            optimizer.step()
    assert step_counts(ours) == [2, 2, 3, 0]
    assert_follows(ours, oracle)


def test_a_frozen_parameter_costs_no_state(device):
    optimizer = new_optimizer(AdamW, device)
    frozen = params_of(optimizer)[1].requires_grad_(False)
    train(optimizer)
    assert frozen not in optimizer.state


def test_a_step_before_any_gradient_changes_nothing(device):
    optimizer = new_optimizer(AdamW, device, max_grad_norm=1.0)
    optimizer.step()
    assert_identical(params_of(optimizer), new_params(device))


def test_empty_parameters_among_many(device):
    shapes = [(0,), (1,), (3, 0), (2,)] * 150
    ours, oracle = (
        kind(new_params(device, shapes=shapes), **SETTINGS) for kind in (AdamW, torch.optim.AdamW)
    )
    train(ours, oracle, steps=range(1))
    assert step_counts(ours) == step_counts(oracle)
    torch.testing.assert_close(
        *(torch.cat([p.flatten() for p in params_of(each)]) for each in (ours, oracle))
    )


def as_channels_last(tensor):
    return tensor.contiguous(memory_format=torch.channels_last)


def with_gaps(tensor):
    return torch.stack([tensor, tensor], dim=-1)[..., 1]


@pytest.mark.parametrize(
    ("weight_layout", "grad_layout"),
    [
        (as_channels_last, torch.clone),
        (as_channels_last, as_channels_last),
        (torch.clone, as_channels_last),
        (with_gaps, torch.clone),
        (torch.clone, with_gaps),
    ],
)
def test_layout_does_not_change_the_bits(device, weight_layout, grad_layout):
    shape = (2, 3, 4, 5)
    plain = AdamW(new_params(device, shapes=[shape]), **SETTINGS)
    param = torch.nn.Parameter(weight_layout(noise(shape, 0, device)))
    strided = AdamW([param], **SETTINGS)
    for step in range(3):
        train(plain, steps=[step])
        param.grad = grad_layout(grads_of(plain)[0])
        strided.step()
    assert_same_training(strided, plain)


@pytest.mark.parametrize(
    ("dtype", "lazy_view"),
    [(torch.complex64, torch.conj), (torch.float32, torch._neg_view)],
    ids=["conjugated", "negated"],
)
def test_a_lazy_gradient_counts_as_its_values(device, dtype, lazy_view):
    ours, oracle = new_pair(AdamW, device, dtype)
    train(ours, oracle)
    for param, twin in zip(params_of(ours), params_of(oracle), strict=True):
        param.grad = lazy_view(param.grad)
        twin.grad = param.grad.resolve_conj().resolve_neg()
    ours.step()
    oracle.step()
    assert_follows(ours, oracle)


@every_torch_rule
def test_a_real_model(device, rule):
    def fit(kind):
        torch.manual_seed(1)
        model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
        model.to(device, torch.float64)
        inputs = noise((16, 4), 0, device, torch.float64)
        optimizer = kind(model.named_parameters(), **settings_for(rule))
        for step in range(10):
            optimizer.zero_grad(set_to_none=step % 3 == 0)
            (model(inputs) - inputs[:, :1]).square().mean().backward()
            optimizer.step()
        return optimizer

    assert_follows(fit(rule), fit(ORACLES[rule]))
