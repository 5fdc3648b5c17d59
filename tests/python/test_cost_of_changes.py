"""A change between two steps touches only what it changed, and ends as a new build would."""

import copy

import pytest
from formats import SMALL, in_format, permuted
from oracles import every_rule
from training import assert_same_training, noise, params_of, set_grads, train

from evenstep.torch._step import stepper


@pytest.fixture
def enlisted(monkeypatch):
    """The names of the parameters that the library is told of anew."""
    names = []

    def spy(listed, *args, enlist=stepper.enlist):
        names.append(listed.name)
        return enlist(listed, *args)

    monkeypatch.setattr(stepper, "enlist", spy)
    return names


def rebind(optimizer, param):
    param.data = param.data * 0.5


def change_layout(optimizer, param):
    param.data = permuted(param.data)


def replace_state(optimizer, param):
    optimizer.state[param] = copy.deepcopy(optimizer.state[param])


def reset_state(optimizer, param):
    del optimizer.state[param]


def set_full_weight(optimizer, param):
    optimizer.set_full_weight(param, noise(param.shape, 9, param.device))


@every_rule
@pytest.mark.parametrize(
    "change", [rebind, change_layout, replace_state, reset_state, set_full_weight]
)
def test_one_parameter_is_told_anew(device, rule, change, enlisted):
    optimizer = in_format(SMALL, device, rule=rule, max_grad_norm=1.0)
    train(optimizer)
    change(optimizer, params_of(optimizer)[1])
    rebuilt = copy.deepcopy(optimizer)
    enlisted.clear()
    train(optimizer, steps=[3, 4])
    assert enlisted == ["parameter 1 of group 0"]
    train(rebuilt, steps=[3, 4])
    assert_same_training(optimizer, rebuilt)


def test_a_gradient_may_take_the_place_of_a_rebound_weight(device, enlisted):
    optimizer = in_format(SMALL, device, max_grad_norm=1.0)
    train(optimizer)
    param = params_of(optimizer)[1]
    old = param.data
    rebind(optimizer, param)
    rebuilt = copy.deepcopy(optimizer)
    for each in (optimizer, rebuilt):
        set_grads(each, 3)
    param.grad = old.copy_(param.grad)
    enlisted.clear()
    optimizer.step()
    assert enlisted == ["parameter 1 of group 0"]
    rebuilt.step()
    assert_same_training(optimizer, rebuilt)


@every_rule
def test_an_expert_joins_at_its_first_gradient(device, rule, enlisted):
    def step(optimizer, number, experts):
        set_grads(optimizer, number)
        for index, param in enumerate(params_of(optimizer)):
            param.grad = param.grad if index in experts else None
        optimizer.step()

    optimizer = in_format(SMALL, device, rule=rule, shapes=[(4, 32)] * 6, max_grad_norm=1.0)
    step(optimizer, 0, {2})
    for number, (experts, new) in enumerate([({2, 5}, [5]), ({0, 3}, [0, 3]), ({0, 5}, [])], 1):
        rebuilt = copy.deepcopy(optimizer)
        enlisted.clear()
        step(optimizer, number, experts)
        assert enlisted == [f"parameter {index} of group 0" for index in new]
        step(rebuilt, number, experts)
        assert_same_training(optimizer, rebuilt)
    assert len(optimizer.state) == 4
