"""evenstep.Optimizer: any DLPack arrays, beside the classes for torch."""

import gc
import math
import weakref

import numpy as np
import pytest
import torch
from libraries import every_writable_library, f32, to_numpy
from oracles import every_rule
from training import assert_identical, gradient, new_optimizer, params_of, train

import evenstep
from evenstep import Optimizer


def twin_of(optimizer, **options):
    """On copies of the weights, with the options that the class gives the library."""
    rule, own = optimizer._hyper(optimizer.param_groups[0])
    weights = [param.detach().clone() for param in params_of(optimizer)]
    return Optimizer(weights, rule, **own, **options), weights


@every_writable_library
def test_a_clipped_step(array):
    weight = array(f32([1, 1]))
    optimizer = Optimizer([weight], "sgd", lr=1, max_grad_norm=1)
    optimizer.step([array(f32([300, 400]))])
    assert to_numpy(weight) == pytest.approx([0.4, 0.2])
    assert (optimizer.grad_norm, optimizer.skipped_steps, optimizer.loss_scale) == (500, 0, 1)


@every_rule
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_has_the_bits_of_the_class_for_torch(device, rule, dtype):
    options = {"max_grad_norm": 0.5, "moments": "bf16"}
    theirs = new_optimizer(rule, device, dtype, seed=3, **options)
    ours, weights = twin_of(theirs, **options)
    train(theirs)
    for step in range(3):
        ours.step([gradient(weight, index, step) for index, weight in enumerate(weights)])
    assert_identical(weights, [param.detach() for param in params_of(theirs)])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.complex64])
def test_views_of_any_floating_type_are_updated_in_place(dtype):
    whole = np.ones((4, 6), dtype)
    view = whole[::-2, 1:4].T
    Optimizer(view, "sgd", lr=0.5).step(np.ones_like(view))
    assert (view == 0.5).all()
    assert whole.sum() == 24 - 3


def test_groups_names_and_a_schedule():
    a, b, c = (np.zeros(2) for _ in range(3))
    groups = [{"params": {"a": a, "b": b}}, {"params": {"c": c}, "rule": "lion", "betas": (0, 0)}]
    optimizer = Optimizer(groups, "sgd", lr=1)
    optimizer.step({"c": np.full(2, 7.0), "b": None, "a": np.full(2, 2.0)})
    optimizer.param_groups[0]["lr"] = 10
    optimizer.step(grad for grad in (np.ones(2), np.ones(2), None))
    assert (a[0], b[0], c[0]) == (-12, -10, -1)
    assert optimizer.param_groups[1]["beta2"] == optimizer.param_groups[0]["momentum"] == 0


def test_a_negative_learning_rate_warns_once():
    optimizer = Optimizer([np.ones(2)], "sgd")
    optimizer.param_groups[0]["lr"] = -1
    with pytest.warns(UserWarning, match="uphill") as warned:
        for _ in range(2):
            optimizer.step([np.ones(2)])
    assert len(warned) == 1


def test_a_loss_scale_backs_off():
    weight = np.ones(3, np.float16)
    optimizer = Optimizer([weight], "sgd", lr=1, loss_scale=8)
    optimizer.step([np.full(3, math.inf, np.float16)])
    assert (optimizer.loss_scale, optimizer.skipped_steps, weight[0]) == (4, 1, 1)
    optimizer.step([np.full(3, optimizer.loss_scale, np.float16)])
    assert weight[0] == 0


def test_a_tensor_is_followed_when_its_data_moves(device):
    param = torch.nn.Parameter(torch.ones(4, device=device))
    optimizer, old = Optimizer([param], "sgd", lr=1), param.data
    param.data = old.clone()
    loss = param.square().sum()
    optimizer.step([torch.ones_like(old)])
    assert (param.sum(), old.sum()) == (0, 4)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()
    param.data = old.double()
    with pytest.raises(ValueError, match=r"params\[0\]: has changed its type"):
        optimizer.step([torch.ones_like(param)])


def test_it_keeps_the_weights_alive_and_no_gradient():
    weight, grad = np.ones(3), np.ones(3)
    optimizer = Optimizer([weight])
    optimizer.step([grad])
    alive = weakref.ref(weight), weakref.ref(grad)
    del weight, grad
    assert [each() is not None for each in alive] == [True, False]
    del optimizer
    gc.collect()
    assert alive[0]() is None


ONES = np.ones(2)


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        ([], {}, "params: is empty"),
        ([ONES, ONES], {}, "overlaps"),
        ([np.broadcast_to(ONES, (2, 2))], {}, "read-only"),
        ([np.ma.masked_array(ONES, [0, 1])], {}, "masked"),
        ([np.ones(2, int)], {}, "i64"),
        ([[1.0]], {}, "must be an array"),
        ([{"lr": 1}], {}, 'group 0 has no "params"'),
        ([{"params": {"a": ONES}}, {"params": {"a": ONES.copy()}}], {}, "two are named 'a'"),
        ([ONES], {"rule": "adadelta"}, "rule: is 'adadelta'"),
        ([ONES], {"rule": "muon"}, "Muon takes matrices"),
        ([ONES], {"learning_rate": 1}, "'learning_rate' is no rule or option"),
        ([ONES], {"momentum": 0.9}, "momentum: the rule AdamW has no such option"),
        ([ONES], {"lr": -1}, "lr: is -1"),
        ([ONES], {"seed": -1}, "seed: is -1"),
        ([ONES], {"betas": (0.9, 0.9), "beta2": 0.9}, "betas: is given, but so is beta2"),
        ([ONES], {"betas": (0.9,)}, "betas: must be"),
        ([ONES], {"moments": "int4"}, "moments: is 'int4'"),
        ([ONES], {"max_grad_norm": 0}, "max_grad_norm: is 0"),
        ([ONES], {"skip_nonfinite": "False"}, "skip_nonfinite: must be True or False"),
        ([ONES], {"loss_scale": True}, "loss_scale: must be its first value"),
        ([ONES], {"loss_scale": 0}, "loss_scale.initial"),
    ],
)
def test_bad_arguments_are_refused(params, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Optimizer(params, **options)


@pytest.mark.parametrize(
    ("grads", "message"),
    [
        ([ONES], "has 1 entries, but there are 2"),
        ({"a": ONES}, "only one has 'b'"),
        ([ONES, np.ones(3)], r'"b"\).grad: shape'),
        ([ONES, np.ma.masked_array(ONES, [0, 1])], "masked"),
        ([ONES, 1.0], "must be an array"),
    ],
)
def test_a_refused_step_writes_nothing(grads, message):
    weights = {"a": np.zeros(2), "b": np.zeros(2)}
    optimizer = Optimizer(weights)
    with pytest.raises((TypeError, ValueError), match=message):
        optimizer.step(grads)
    optimizer.step([None, None])
    assert evenstep.norm(weights.values()) == 0


def test_late_options_are_obeyed_or_refused():
    optimizer = Optimizer([np.zeros(2)])
    with pytest.raises(AttributeError):
        optimizer.lr = 1
    optimizer.max_grad_norm = 1
    optimizer.step([f32([3, 4])])
    assert optimizer.grad_norm == 5
    for key, value in {"moments": "int8", "amsgrad": True, "rule": "adam"}.items():
        optimizer = Optimizer([np.zeros(2)])
        optimizer.param_groups[0][key] = value
        with pytest.raises(ValueError, match=key):
            optimizer.step([ONES])
