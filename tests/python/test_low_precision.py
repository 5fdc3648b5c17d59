"""What rounding does over many steps, on inputs that other libraries got wrong."""

import pytest
import torch
from decoders import decode
from formats import FORMATS, SMALL, bf16, every_advised_format, in_format, trained_in
from training import assert_identical, assert_same_training, params_of, snapshot, train

from evenstep.torch import AdamW

LR = 1e-3
every_small_moment = pytest.mark.parametrize("moments", ["bf16", "int8"])


def filled(value, device, dtype=torch.bfloat16, grad=1.0, shape=(64, 64)):
    param = torch.nn.Parameter(torch.full(shape, value, dtype=dtype, device=device))
    param.grad = torch.full_like(param, grad)
    return param


def repeat(optimizer, count):
    for _ in range(count):
        optimizer.step()


def largest_update(optimizer, count):
    """In units of the learning rate."""
    [param] = params_of(optimizer)
    path = [param.detach().clone()]
    for _ in range(count):
        optimizer.step()
        path.append(param.detach().clone())
    return float(torch.stack(path).diff(dim=0).abs().max()) / LR


def test_small_updates_add_up_in_every_format_but_nearest(device):
    forms = [form for form in FORMATS if form.dtype == torch.bfloat16]
    groups = [{"params": [filled(1.0, device)], **form.options} for form in forms]
    optimizer = AdamW(groups, lr=1e-4, weight_decay=0)
    repeat(optimizer, 1000)
    for form, state in zip(forms, decode(optimizer), strict=True):
        expected = 1 if form.weights == "nearest" else pytest.approx(0.9, abs=0.002)
        assert state["weight"].mean().item() == expected, form


def test_one_huge_gradient_leaves_its_group_bounded(device):
    param = filled(0.0, device, torch.float32, grad=1e-6, shape=(1, 32))
    param.grad[0, :2] = torch.tensor([1e3, 0])
    optimizer = AdamW([param], lr=LR, weight_decay=0, moments="int8")
    assert largest_update(optimizer, 300) < 3
    assert param[0, 0].item() == pytest.approx(-300 * LR, rel=0.2)
    assert param[0, 1] == 0


@every_small_moment
def test_v_follows_gradients_that_fall_100_fold_beside_one_that_stays(device, moments):
    param = filled(0.0, device, torch.float32, shape=(16, 32))
    optimizer = AdamW([param], betas=(0.9, 0.99), moments=moments)
    repeat(optimizer, 200)
    param.grad[:, 1:] = 0.01
    repeat(optimizer, 1200)
    exact = (1 - 0.99**200) * 0.99**1200 + 1e-4 * (1 - 0.99**1200)
    ratios = decode(optimizer)[0]["exp_avg_sq"][:, 1:] / exact
    assert ratios.mean().item() == pytest.approx(1, abs=0.03)
    assert 0.5 < ratios.sqrt().min() <= ratios.sqrt().max() < 2


@every_small_moment
def test_weights_come_to_rest_when_their_gradients_stop(device, moments):
    param = filled(0.0, device, torch.float32, shape=(16, 32))
    optimizer = AdamW([param], lr=LR, weight_decay=0, moments=moments)
    repeat(optimizer, 100)
    param.grad[:, 1:] = 0
    repeat(optimizer, 300)
    resting = param.detach().clone()
    repeat(optimizer, 100)
    assert_identical(param[:, 1:], resting[:, 1:])
    assert (param[:, 0] < resting[:, 0]).all()


@every_small_moment
def test_updates_stay_small_after_a_spike(device, moments):
    param = filled(0.0, device, torch.float32, grad=1e-3, shape=(16, 32))
    optimizer = AdamW([param], lr=LR, weight_decay=0, moments=moments)
    repeat(optimizer, 100)
    param.grad[:, 0] = 1e4
    during = largest_update(optimizer, 1)
    param.grad[:, 0] = 1e-3
    assert max(during, largest_update(optimizer, 300)) < 3


@pytest.mark.parametrize("weights", ["split8", "split16"])
@pytest.mark.parametrize("value", [0.0, -0.0, 5.0, torch.inf])
def test_a_split_weight_written_from_outside_keeps_its_value(device, weights, value):
    optimizer = trained_in(bf16(weights, "f32"), device, shapes=[(32, 64)])
    [(param, state)] = optimizer.state.items()
    assert state["remainder"].min() < 0 < state["remainder"].max()
    param.detach().fill_(value)
    optimizer.param_groups[0]["lr"] = 0.0
    optimizer.step()
    assert param.float().unique().tolist() == [value]


@pytest.mark.parametrize("form", [bf16("stochastic", "bf16"), SMALL], ids=str)
def test_what_bf16_holds_is_not_rounded(device, form):
    most = torch.finfo(torch.bfloat16).max
    values = torch.tensor([0, 1, -1, most, -most, torch.inf, -torch.inf, torch.nan]).repeat(64, 4)
    param = torch.nn.Parameter(values.to(device, torch.bfloat16))
    param.grad = torch.ones_like(param)
    repeat(AdamW([param], lr=0, **form.options), 10)
    torch.testing.assert_close(param.float().cpu(), values, rtol=0, atol=0, equal_nan=True)


def generator_states(device):
    return [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if device == "cuda" else [])]


@every_advised_format
def test_replicas_agree_and_leave_torchs_generator_alone(device, form):
    replicas = []
    for torch_seed in (1, 2):
        torch.manual_seed(torch_seed)
        before = generator_states(device)
        replicas.append(in_format(form, device, shapes=[(4, 32), (5,)]))
        train(replicas[-1], steps=range(100))
        assert_identical(generator_states(device), before)
    assert_same_training(*replicas)


@pytest.mark.parametrize("seed", [1, 2**32, 2**64 - 1])
def test_a_groups_seed_decides_its_rounding(device, seed):
    form = bf16("stochastic", "bf16")
    plain, seeded = trained_in(form, device), trained_in(form, device, seed=seed)
    assert not torch.equal(params_of(plain)[0], params_of(seeded)[0])
    params = params_of(in_format(form, device))
    groups = [{"params": params[:2]}, {"params": params[2:], "seed": seed}]
    mixed = AdamW(groups, lr=0.05, weight_decay=0.1)
    train(mixed)
    assert_identical(snapshot(mixed), snapshot(plain)[:2] + snapshot(seeded)[2:])


def test_a_changed_seed_takes_effect(device):
    changed, twin = (trained_in(SMALL, device) for _ in range(2))
    changed.param_groups[0]["seed"] = 1
    train(changed, twin, steps=[3])
    assert not torch.equal(snapshot(changed)[0]["remainder"], snapshot(twin)[0]["remainder"])
