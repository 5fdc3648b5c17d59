"""Muon's options beyond torch's, against f64, and through checkpoints, offload and sharding."""

import math

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from formats import copied_params, permuted
from ranks import on_ranks
from scripts import muon_accuracy
from sharding import COLUMNS, HYBRID, ROWS, give_grads, grid, line, spread
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.tensor import Shard
from training import (
    assert_identical,
    assert_same_training,
    gradient,
    move_all_memory,
    new_params,
    noise,
    params_of,
    saved,
    snapshot,
    train,
)

import evenstep
from evenstep.torch import SGD, AdamW, Lion, Muon, muon_groups

USUAL = (3.4445, -4.7750, 2.0315)
SCHEDULE = [(4, -6, 2.9), (3.7, -5.5, 2.3), (1.5, -0.5, 0)]
# The paper's, to six digits.
POLAR_EXPRESS = [
    (8.287212, -23.595887, 17.300387),
    (4.107059, -2.947850, 0.544843),
    (3.948691, -2.908902, 0.551819),
    (3.318420, -2.488488, 0.510049),
    (2.300652, -1.668904, 0.418807),
]
RECIPES = {
    "schedule": {"ns_coefficients": SCHEDULE, "ns_steps": 3},
    "polar express": {"ns_coefficients": "polar_express"},
    "split": {"split": [64, 16, 16]},
    "stack": {"stack": True},
    "normuon": {"normuon_beta2": 0.75},
    "cautious": {"cautious_decay": True},
    "linear codes": {"moments": "linear8"},
    "all": {
        "ns_coefficients": "polar_express",
        "split": [32, 64],
        "stack": True,
        "normuon_beta2": 0.9,
        "moments": "linear8",
    },
}
every_recipe = pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)


def shapes_of(recipe):
    return [(96, 64), (2, 96, 32), (2, 3, 96, 32) if recipe.get("stack") else (96, 2, 2, 32)]


def new_muon(recipe, params, **options):
    return Muon([{"params": list(params), **recipe}], lr=0.05, **options)


def orthogonalised(x, recipe):
    x = x / x.norm(dim=(-2, -1), keepdim=True)
    triples = recipe.get("ns_coefficients", [USUAL] * 5)
    safety = 1.01 if triples == "polar_express" else 1
    x = x / safety
    for a, b, c in POLAR_EXPRESS if triples == "polar_express" else triples:
        x = x / safety
        gram = x @ x.mT
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x


def trained_in_f64(param, index, recipe, steps):
    weight, buffer, means = param.detach().double(), 0, {}
    is_stack = param.ndim == 3 or recipe.get("stack")
    for step in range(steps):
        grad = gradient(param, index, step).double()
        buffer = 0.95 * buffer + 0.05 * grad
        whole = 0.95 * buffer + 0.05 * grad
        whole, parts = whole if is_stack else whole.flatten(1), []
        for number, part in enumerate(whole.split(recipe.get("split", whole.shape[-2]), -2)):
            x = orthogonalised(part, recipe)
            if beta := recipe.get("normuon_beta2"):
                squares = x.square().mean(-1, keepdim=True)
                means[number] = beta * means.get(number, 0) + (1 - beta) * squares
                even = x / (means[number].sqrt() + 1e-10)
                x = even * (x.norm(dim=(-2, -1)) / even.norm(dim=(-2, -1)))[..., None, None]
            parts.append(x * math.sqrt(max(1, x.shape[-2] / x.shape[-1])))
        update = torch.cat(parts, -2).reshape(param.shape)
        decays = update * weight >= 0 if recipe.get("cautious_decay") else 1
        weight = weight - 0.05 * (update + 0.1 * decays * weight)
    return weight


@every_recipe
@pytest.mark.parametrize("layout", [torch.clone, permuted])
def test_it_follows_f64(device, recipe, layout):
    firsts = new_params(device, shapes=shapes_of(recipe))
    weights = (layout(p.detach().clone()) if p.ndim != 3 else p.detach().clone() for p in firsts)
    optimizer = new_muon(recipe, map(nn.Parameter, weights))
    train(optimizer, steps=range(4))
    in_f16 = device == "cuda"
    within = 0.02 if "moments" in recipe or in_f16 else 2e-4
    for index, (param, first) in enumerate(zip(params_of(optimizer), firsts, strict=True)):
        expected = trained_in_f64(first, index, recipe, 4)
        assert (param - expected).norm() < within * (expected - first).norm()


@pytest.mark.parametrize("shape", [(136, 520), (520, 136), (264, 264), (3, 1032, 1544), (130, 333)])
@pytest.mark.parametrize("kind", ["normal", "condition 1e6"])
def test_symmetric_products_of_several_tiles(device, shape, kind):
    if device == "cpu" and len(shape) == 3:
        shape = (2, 200, 300)
    matrix = muon_accuracy.KINDS[kind](shape[-2:], device).float()
    signs = noise((*shape[:-1], 1), 0, device).sign()
    param = nn.Parameter(torch.zeros(shape, device=device))
    param.grad = matrix * signs
    Muon([param], lr=1, momentum=0, adjust_lr_fn="match_rms_adamw").step()
    expected = muon_accuracy.orthogonalise_exactly(param.grad) * -0.2 * math.sqrt(max(shape[-2:]))
    within = 2e-4 if device == "cpu" else 0.01 if kind == "normal" else 0.04
    assert (param - expected).norm() < within * expected.norm()


@every_recipe
@pytest.mark.parametrize("route", ["state_dict", "portable", "file"])
def test_a_checkpoint_brings_the_recipe(device, recipe, route, tmp_path):
    original = new_muon(recipe, new_params(device, shapes=shapes_of(recipe)))
    train(original)
    fixed = ("moments", "split", "stack", "normuon_beta2") if route == "file" else ("moments",)
    resumed = new_muon({k: recipe[k] for k in fixed if k in recipe}, copied_params(original))
    if route == "file":
        original.save(tmp_path / "file")
        resumed.load(tmp_path / "file")
    else:
        resumed.load_state_dict(saved(original, portable=route == "portable"))
    train(original, resumed, steps=range(3, 5))
    if route == "portable" and "moments" in recipe:  # linear codes are rounded anew
        for found, expected in zip(params_of(resumed), params_of(original), strict=True):
            assert (found - expected).norm() < 1e-3 * expected.norm()
    else:
        assert_same_training(resumed, original)


@every_recipe
@pytest.mark.parametrize("offload", [True, "all"])
@pytest.mark.filterwarnings("ignore:.*leaves .grad None")
def test_offload_keeps_the_bits(device, recipe, offload):
    ours, twin = (
        new_muon(recipe, new_params(device, shapes=shapes_of(recipe)), offload=each)
        for each in (offload, False)
    )
    for optimizer in (ours, twin):
        for step in range(3):
            params = enumerate(params_of(optimizer))
            sum((param * gradient(param, i, step)).sum() for i, param in params).backward()
            optimizer.step()
            optimizer.zero_grad()
    assert_same_training(ours, twin)


def sharded_twins(world, recipe, mesh, placements):
    wholes = new_params(world.device, shapes=shapes_of(recipe))
    parts = [nn.Parameter(spread(whole, mesh, placements)) for whole in wholes]
    return new_muon(recipe, parts), new_muon(recipe, wholes)


def train_and_compare(sharded, plain, steps):
    for step in steps:
        give_grads(sharded, plain, step)
        if step == 1:  # on no rank
            params_of(sharded)[0].grad = params_of(plain)[0].grad = None
        sharded.step()
        plain.step()
    wholes = [param.full_tensor() for param in params_of(sharded)]
    within = 2e-3 if plain.param_groups[0]["moments"] == "linear8" else 2e-5
    torch.testing.assert_close(wholes, params_of(plain), rtol=0, atol=within)


@on_ranks(4)
@every_recipe
def test_shards_take_the_whole_matrixs_step(world, recipe):
    places = [(line(world), ROWS), (grid(world), HYBRID)]
    if "moments" not in recipe:  # these would cut its groups
        places += [(line(world), COLUMNS), (grid(world), [Shard(0), Shard(1)])]
    for mesh, placements in places:
        train_and_compare(*sharded_twins(world, recipe, mesh, placements), range(3))


@on_ranks(2)
@every_recipe
def test_a_folder_resumes(world, recipe, tmp_path):
    def state_of(optimizer):
        both = get_state_dict(nn.ParameterList(params_of(optimizer)), optimizer)
        return dict(zip(("model_state_dict", "optim_state_dict"), both, strict=True))

    (first, plain), (second, _) = (sharded_twins(world, recipe, line(world), ROWS) for _ in "ab")
    train_and_compare(first, plain, range(3))
    dcp.save(state_of(first), checkpoint_id=tmp_path)
    dcp.load(checkpoint := state_of(second), checkpoint_id=tmp_path)
    set_state_dict(nn.ParameterList(params_of(second)), second, **checkpoint)
    train_and_compare(second, plain, range(3, 5))


@pytest.mark.filterwarnings("ignore:.*loses precision")
@pytest.mark.parametrize("other", ["f32", "bf16", "int8"])
@pytest.mark.parametrize("by_file", [False, True])
def test_linear_codes_convert_both_ways(device, other, by_file, tmp_path):
    def buffers(optimizer):
        return [
            each["momentum_buffer"] for each in saved(optimizer, portable=True)["state"].values()
        ]

    for first, second in [("linear8", other), (other, "linear8")]:
        source = new_muon({"moments": first}, new_params(device, shapes=shapes_of({})))
        target = new_muon({"moments": second}, copied_params(source))
        train(source)
        source.save(tmp_path / "file")
        target.load(tmp_path / "file") if by_file else target.load_state_dict(saved(source))
        assert ("momentum_buffer_linear_codes" in snapshot(target)[0]) == (second == "linear8")
        for found, expected in zip(buffers(target), buffers(source), strict=True):
            assert (found - expected).norm() < 0.03 * expected.float().norm()


@every_recipe
@pytest.mark.parametrize("ema_decay", [None, 0.5])
def test_all_memory_may_move_between_steps(device, recipe, ema_decay):
    ours, twin = (
        new_muon(recipe, new_params(device, shapes=shapes_of(recipe)), ema_decay=ema_decay)
        for _ in "ab"
    )
    for step in range(3):
        for optimizer in (ours, twin):  # a warm-up from 0, after which the average is made anew
            optimizer.param_groups[0]["lr"] = 0.05 * step
        train(ours, twin, steps=[step])
        move_all_memory(ours)
    assert_same_training(ours, twin)


def test_normuon_goes_on_from_a_run_of_muon():
    source = Muon(new_params(shapes=[(8, 32)]), moments="int8")
    train(source)
    target = Muon(copied_params(source), moments="int8", normuon_beta2=0.95)
    target.load_state_dict(saved(source))
    train(target, steps=[3])
    assert snapshot(target)[0]["second_momentum_buffer"].all()


def test_arrays_take_the_recipes():
    recipe = RECIPES["all"] | {"ns_coefficients": SCHEDULE, "ns_steps": 3}
    twin = new_muon(recipe, new_params(shapes=[(96, 32)]))
    weight = params_of(twin)[0].detach().numpy().copy()
    train(twin, steps=[0])
    evenstep.Optimizer([weight], "muon", lr=0.05, **recipe).step([params_of(twin)[0].grad.numpy()])
    assert np.array_equal(weight, params_of(twin)[0].detach())


@pytest.mark.parametrize("rule", [AdamW, Lion])
def test_cautious_decay_is_added_where_the_update_shrinks_the_weight(device, rule):
    ours = rule(new_params(device), lr=0.05, weight_decay=0.5, cautious_decay=True)
    undecayed = rule(new_params(device, torch.float64), lr=0.05, weight_decay=0)
    for step in range(5):
        before = [param.detach().clone() for param in params_of(undecayed)]
        train(ours, undecayed, steps=[step])
        for param, old in zip(params_of(undecayed), before, strict=True):
            param.detach().sub_(0.025 * old * ((old - param.detach()) * old >= 0))
    torch.testing.assert_close(params_of(ours), params_of(undecayed), check_dtype=False)
    assert_identical(saved(ours)["param_groups"][0]["cautious_decay"], True)


@pytest.mark.parametrize(
    ("rule", "options", "name"),
    [
        (Muon, {"ns_coefficients": SCHEDULE}, "ns_steps"),
        (Muon, {"ns_coefficients": [USUAL] * 17, "ns_steps": 17}, "up to 48"),
        (Muon, {"ns_coefficients": [USUAL, (1, 2)], "ns_steps": 2}, "ns_coefficients"),
        (Muon, {"ns_coefficients": [(100, 0, 0)], "ns_steps": 1}, "between -64 and 64"),
        (Muon, {"ns_coefficients": "polar"}, "polar_express"),
        (Muon, {"split": [4, 3]}, "adds up to 7"),
        (Muon, {"split": [8, 0]}, "split"),
        (Muon, {"split": 2}, "split"),
        (Muon, {"split": iter([4, 4])}, "split"),
        (Muon, {"split": {3, 5}}, "split"),
        (Muon, {"split": [4, 4], "rule": "adamw"}, "split"),
        (Muon, {"stack": True, "flatten": True}, "stack"),
        (Muon, {"normuon_beta2": True}, "normuon_beta2"),
        (AdamW, {"normuon_beta2": 0.95}, "normuon_beta2"),
        (SGD, {"cautious_decay": True}, "cautious_decay"),
    ],
)
def test_what_would_be_ignored_is_refused(rule, options, name):
    with pytest.raises((ValueError, TypeError), match=name):
        rule([{"params": new_params(shapes=[(8, 32)]), **options}])


@every_recipe
def test_a_first_gradient_may_come_late(device, recipe):
    ours, twin = (new_muon(recipe, new_params(device, shapes=shapes_of(recipe))) for _ in "ab")
    ours.step()
    for indices in ([2], [0, 1]):
        for index in indices:
            params_of(ours)[index].grad = gradient(params_of(ours)[index], index, 0)
        ours.step()
        ours.zero_grad()
    train(twin, steps=[0])
    torch.testing.assert_close(params_of(ours), params_of(twin), rtol=0, atol=1e-4)


@pytest.mark.filterwarnings("ignore:Muon. vectors")
def test_groups_that_are_made_for_the_user_drop_what_doesnt_suit_them():
    layer = nn.Linear(64, 96)
    train(Muon([{"params": layer.parameters(), "split": [32, 64], "normuon_beta2": 0.9}]))
    optimizer = Muon(muon_groups(nn.Conv1d(4, 8, 3), output_layers=[]), stack=True)
    assert [group["stack"] for group in optimizer.param_groups if group["flatten"]] == [False]


def test_a_recipe_as_an_attribute_is_not_passed_over():
    optimizer = Muon(new_params(shapes=[(8, 32)]))
    optimizer.cautious_decay = True
    with pytest.warns(UserWarning, match="cautious_decay"):
        train(optimizer)
    optimizer.normuon_beta2 = 0.9
    with pytest.raises(ValueError, match="normuon_beta2"):
        train(optimizer)
