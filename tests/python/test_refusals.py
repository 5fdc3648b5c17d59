"""What the optimizers refuse. A refused step has changed nothing, and training can go on."""

import contextlib
import math

import pytest
import torch
from oracles import every_rule, every_torch_rule
from training import (
    assert_identical,
    in_two_groups,
    new_optimizer,
    new_params,
    params_of,
    set_grads,
    snapshot,
    step_counts,
    train,
)

from evenstep.torch import AdamW

NEGATIVE_RATES = [("lr", -0.1), ("lr", torch.tensor(-0.1))]  # a schedule may get there
BAD_GROUP_SETTINGS = [
    *NEGATIVE_RATES,
    ("lr", math.nan),
    ("lr", math.inf),
    ("lr", "0.1"),
    ("lr", torch.ones(2)),
    ("betas", (1.0, 0.9)),
    ("betas", (0.9, -0.1)),
    ("betas", (0.9,)),
    ("betas", 0.9),
    ("eps", -1e-8),
    ("eps", None),
    ("weight_decay", -0.1),
    ("weights", "exact"),
    ("weights", "split16"),
    ("moments", "f8"),
    ("seed", -1),
    ("seed", 2**64),
    ("seed", 0.5),
]
every_bad_group_setting = pytest.mark.parametrize(("name", "value"), BAD_GROUP_SETTINGS, ids=str)
every_bad_limit = pytest.mark.parametrize("limit", [0.0, -1.0, math.nan, "1"])


def refusal(cause):
    return pytest.raises((ValueError, TypeError), match=cause)


def naming(setting):
    return "beta" if setting == "betas" else setting


def trained(device="cpu"):
    optimizer = AdamW(in_two_groups(new_params(device)))
    train(optimizer)
    return optimizer


def assert_step_is_refused(optimizer, cause):
    before = snapshot(optimizer)
    # Twice, so that the first refusal can't leave tables behind that pass for checked.
    for _ in range(2):
        with refusal(cause):
            optimizer.step()
    assert_identical(snapshot(optimizer), before)


@every_rule
def test_bad_arguments(rule):
    for name, value in BAD_GROUP_SETTINGS:
        if name in new_optimizer(rule).defaults:
            with refusal(naming(name)):
                new_optimizer(rule, **{name: value})


@every_bad_group_setting
def test_a_bad_setting_in_a_new_group(name, value):
    optimizer = trained()
    with refusal(naming(name)):
        optimizer.add_param_group({"params": new_params(), name: value})
    assert len(optimizer.param_groups) == 2


@pytest.mark.parametrize(("name", "value"), BAD_GROUP_SETTINGS[len(NEGATIVE_RATES) :], ids=str)
def test_a_bad_setting_written_into_a_group(device, name, value):
    optimizer = trained(device)
    group = optimizer.param_groups[-1]
    good, group[name] = group[name], value
    assert_step_is_refused(optimizer, naming(name))
    group[name] = good
    optimizer.step()
    assert step_counts(optimizer) == [4] * 4


@every_bad_limit
def test_a_bad_limit_as_an_argument(limit):
    with refusal("max_grad_norm"):
        new_optimizer(AdamW, max_grad_norm=limit)


@every_bad_limit
def test_a_bad_limit_set_later(limit):
    optimizer = trained()
    with refusal("max_grad_norm"):
        optimizer.max_grad_norm = limit
        optimizer.step()
    assert step_counts(optimizer) == [3] * 4


@every_torch_rule
def test_differentiable(rule):
    with pytest.raises(ValueError, match="differentiable"):
        new_optimizer(rule, differentiable=True)


def test_a_sparse_gradient(device):
    optimizer = trained(device)
    param = params_of(optimizer)[-1]
    param.grad = param.grad.to_sparse()
    assert_step_is_refused(optimizer, "sparse")
    train(optimizer)
    assert step_counts(optimizer) == [6] * 4


def test_a_gradient_of_another_shape(device):
    optimizer = trained(device)
    grad = params_of(optimizer)[-1].grad
    grad.data = grad.data[:1]
    assert_step_is_refused(optimizer, "shape")


def test_a_weight_that_outgrew_its_state(device):
    optimizer = trained(device)
    param = params_of(optimizer)[-1]
    param.data = torch.cat([param.data, param.data])
    set_grads(optimizer)
    assert_step_is_refused(optimizer, "shape")


def test_a_weight_whose_storage_was_freed(device):
    optimizer = trained(device)
    params_of(optimizer)[-1].untyped_storage().resize_(0)
    with refusal(None):
        optimizer.step()
    assert step_counts(optimizer) == [3] * 4


def test_one_tensor_as_both_moments(device):
    optimizer = trained(device)
    state = optimizer.state[params_of(optimizer)[-1]]
    state["exp_avg"] = state["exp_avg_sq"]
    assert_step_is_refused(optimizer, "overlap")


@contextlib.contextmanager
def refusal_by_the_first_step(params, cause):
    """Around the constructor and the first step: either may be the one to refuse."""
    for param in params:
        param.grad = torch.ones_like(param)
    before = [param.detach().clone() for param in params]
    with refusal(cause):
        yield
    assert_identical(params, before)


@pytest.mark.filterwarnings("ignore:.*duplicate parameters")
def test_the_same_parameter_twice(device):
    first, second = new_params(device)[:2]
    with refusal_by_the_first_step([first, second], "twice|duplicate|overlap"):
        AdamW([first, second, first]).step()


def test_parameters_that_share_memory_are_named(device):
    memory = torch.ones(10, device=device)
    named = {"encoder": torch.nn.Parameter(memory[:6]), "decoder": torch.nn.Parameter(memory[4:])}
    with refusal_by_the_first_step(list(named.values()), "encoder|decoder"):
        AdamW(named.items()).step()


def test_a_parameter_of_nine_dimensions(device):
    params = new_params(device, shapes=[(3,), (2,) * 9])
    with refusal_by_the_first_step(params, "dim"):
        AdamW(params).step()


@pytest.mark.parametrize("key", ["max_grad_norm", "skip_nonfinite"])
def test_an_option_of_the_whole_optimizer_in_a_group(key):
    with pytest.raises(ValueError, match=f"{key}: holds for all groups"):
        AdamW([{"params": [torch.nn.Parameter(torch.ones(1))], key: 1}])


def test_more_parameters_than_the_limit_are_refused_before_any_gets_state():
    optimizer = AdamW(new_params())
    set_grads(optimizer)
    optimizer.param_groups[0]["params"] += [torch.zeros(1)] * (2**20 - 3)
    with pytest.raises(ValueError, match="there are 1048577, but the limit is 1048576"):
        optimizer.step()
    assert not optimizer.state
    optimizer.param_groups[0]["params"].pop()
    with pytest.raises(ValueError, match="there are 1048577"):
        optimizer.add_param_group({"params": [torch.zeros(1)]})
    assert len(optimizer.param_groups) == 1
