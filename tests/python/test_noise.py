"""Rounding noise depends on what a parameter is given, and not on its place or its optimizer."""

import pytest
import torch
from formats import ADVISED, SMALL, every_advised_format, in_format
from oracles import every_rule
from ranks import on_ranks
from sharding import assert_same_on_all_ranks, loss_of, new_model
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from training import assert_identical, gradient, noise, params_of, settings_for

from evenstep.torch import AdamW


def fine_tuned_loss(dtype, rebuilt_every, steps=1500):
    """A network near its optimum, whose updates are far below a bf16 weight's spacing."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 8))
    inputs = torch.randn(2048, 32)
    with torch.no_grad():
        targets = model(inputs)
        for param in model.parameters():
            param.add_(0.0125 * torch.randn_like(param)).copy_(param.bfloat16())
    model.to(dtype)
    for step in range(steps):
        if step % rebuilt_every == 0:
            optimizer = AdamW(model.parameters(), lr=2e-5, weight_decay=0)
        batch = torch.randint(len(inputs), (64,))
        model.zero_grad()
        (model(inputs[batch].to(dtype)).float() - targets[batch]).square().mean().backward()
        optimizer.step()
    return (model.float()(inputs) - targets).square().mean().item()


@pytest.mark.parametrize("rebuilt_every", [1, 5])
def test_an_optimizer_that_is_rebuilt_all_the_time_trains_as_in_f32(rebuilt_every):
    exact = fine_tuned_loss(torch.float32, rebuilt_every)
    rounded = fine_tuned_loss(torch.bfloat16, rebuilt_every)
    print(f"f32: {exact:.2e}, bf16: {rounded:.2e}")
    assert exact < fine_tuned_loss(torch.float32, 1, steps=0) / 4
    assert rounded < 1.5 * exact


@every_rule
@every_advised_format
def test_neither_the_order_nor_the_company_of_a_parameter_changes_a_bit(device, rule, form):
    def run(arrange):
        params = params_of(in_format(form, device, rule=rule))
        optimizers = [rule(each, **settings_for(rule) | form.options) for each in arrange(params)]
        for step in range(3):
            for index, param in enumerate(params):
                param.grad = gradient(param, index, step)
            for optimizer in optimizers:
                optimizer.step()
        states = {param: state for each in optimizers for param, state in each.state.items()}
        return [{"weight": param, **states[param]} for param in params]

    together = run(lambda params: [params])
    assert_identical(run(lambda params: [params[::-1]]), together)
    assert_identical(run(lambda params: [[param] for param in params]), together)


def rounded_down(device, grad):
    """After a step half-way to the next lower number."""
    param = nn.Parameter(torch.ones(128, 128, dtype=torch.bfloat16, device=device))
    param.grad = grad.to(device, torch.bfloat16).expand_as(param).clone()
    AdamW([param], lr=2**-9, eps=0, weight_decay=0).step()
    assert param.float().unique().tolist() == [1 - 2**-8, 1]
    return (param < 1).flatten().float()


def test_tensors_round_alike_only_if_their_gradients_are_equal(device):
    grads = [*map(torch.tensor, (1.0, 2.0, 1.5)), *(noise((128, 128), i).abs() + 1 for i in (0, 1))]
    patterns = torch.stack([rounded_down(device, grad) for grad in grads]).cpu()
    assert_identical(rounded_down(device, grads[0]), patterns[0])
    assert patterns.mean(1).tolist() == pytest.approx([0.5] * 5, abs=4 * 0.5 / 128)
    assert (patterns.corrcoef() - torch.eye(5)).abs().max() < 4 / 128  # standard deviations


@on_ranks(2)
def test_replicas_may_list_their_parameters_in_any_order(world):
    for form in (*ADVISED, SMALL._replace(moments="bf16")):
        model = DistributedDataParallel(new_model(world, form.dtype))
        params = list(model.parameters())
        optimizer = AdamW(params[:: -1 if world.rank else 1], max_grad_norm=0.1, **form.options)
        for step in range(10):
            optimizer.zero_grad()
            loss_of(world, model, 10 * step + world.rank, form.dtype).backward()
            optimizer.step()
        assert_same_on_all_ranks([optimizer.get_full_weight(param).cpu() for param in params])
