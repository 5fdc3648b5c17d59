"""Holds every class to the table "What goes with what" of docs/rules.md."""

import contextlib
import copy
import pickle
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from formats import ADVISED, MATRICES, SMALL, bf16, permuted
from modes import ALL, assert_same_runs, fit, new_twins
from oracles import ORACLES
from packages import PACKAGES, descend, every_packaged_rule, least_options, new, ready
from ranks import on_ranks
from sharding import (
    COLUMNS,
    HYBRID,
    ROWS,
    fully_sharded,
    give_grads,
    grid,
    line,
    local_snapshot,
    loss_of,
    new_model,
    spread,
)
from streams import assert_host_never_waits, captured
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.tensor import Shard
from training import (
    assert_identical,
    assert_same_training,
    gradient,
    grads_of,
    move_all_memory,
    new_params,
    params_of,
    saved,
    set_grads,
    spoil_last_grad,
    train,
)

import evenstep.torch
from evenstep.torch import SGD, AdamWScheduleFree, Lamb, Muon, Prodigy, StableAdamW


def read_table():
    manual = (Path(__file__).parents[2] / "docs/rules.md").read_text(encoding="utf-8")
    rows = manual.partition("| Refuses |")[2].partition("\n\n")[0].splitlines()[2:]
    for name, _, refused in (row.replace("`", "").split("|")[1:4] for row in rows):
        yield getattr(evenstep.torch, name.strip()), {each.strip() for each in refused.split(",")}


REFUSED = dict(read_table())
every_class = pytest.mark.parametrize("rule", list(REFUSED))


def as_in_the_table(rule, feature, name):
    is_refused = feature in REFUSED[rule]
    errors = (ValueError, TypeError)
    return pytest.raises(errors, match=name) if is_refused else contextlib.nullcontext()


def options_of(rule):
    return least_options(rule) | {"ema_decay": 0.75} | ({"momentum": 0.9} if rule is SGD else {})


def made(rule, device="cpu", dtype=torch.float32, **options):
    return new(rule, device, dtype, MATRICES, **options_of(rule) | options)


def moves_of(optimizer):
    firsts = new_params("cpu", torch.float32, MATRICES)
    wholes = (optimizer.get_full_weight(param).cpu() for param in params_of(optimizer))
    return torch.cat([(w - first).flatten() for w, first in zip(wholes, firsts, strict=True)])


def assert_moves_alike(optimizer, twin, within):
    assert (moves_of(optimizer) - moves_of(twin)).norm() < within * moves_of(twin).norm()


def test_the_table_has_every_class_and_no_feature_without_a_test():
    assert REFUSED.keys() == ORACLES.keys() | PACKAGES.keys()
    assert set().union(*REFUSED.values()) == {"", "complex", "f16 moments", "step_in_backward"}


@every_class
def test_the_clip(device, rule):
    ours, twin = made(rule, device, max_grad_norm=0.5), made(rule, device)
    train(ours)
    train(twin, clip=0.5)
    assert_moves_alike(ours, twin, 0.01 if rule is Muon else 1e-4)


@every_class
def test_all_memory_may_move_between_steps(device, rule):
    ours, twin = (made(rule, device) for _ in "ab")
    for step in range(3):
        train(ours, twin, steps=[step])
        move_all_memory(ours)
    assert_same_training(ours, twin)


def train_unevenly(optimizer, steps):
    """The first two parameters take turns under a schedule, and the last one joins late."""
    for step in steps:
        set_grads(optimizer, step)
        params = params_of(optimizer)
        for param in [params[step % 2]] + [params[-1]] * (step < 3):
            param.grad = None
        for group in optimizer.param_groups:
            group["lr"] = group["lr"] and 0.01 * (step + 1)
        optimizer.step()


@every_class
def test_parameters_that_were_stepped_unevenly_resume_exactly(rule):
    original = made(rule)
    train_unevenly(original, range(4))
    original.state.pop(params_of(original)[2])  # the furthest, whose count is the group's
    resumed = copy.deepcopy(original)
    resumed.load_state_dict(saved(original))
    for optimizer in (original, resumed):
        train_unevenly(optimizer, range(4, 6))
    assert_same_training(resumed, original)


@pytest.mark.parametrize("rule", [AdamWScheduleFree, Lamb, StableAdamW])
def test_counts_follow_the_names_into_other_groups(rule):
    a, b, c = zip("abc", new_params(shapes=MATRICES[:3]), strict=True)
    original = ready(rule([{"params": [a, b]}, {"params": [c]}], lr=0.01))
    train_unevenly(original, range(5))
    resumed = rule([{"params": [b]}, {"params": [a, c]}], lr=0.01)
    resumed.load_state_dict(saved(original))
    assert [int(resumed.state[param]["step"]) for _, param in (a, b, c)] == [2, 3, 2]


@every_class
@pytest.mark.parametrize("option", [{"split": [8, 24]}, {"stack": True}], ids=str)
def test_only_muon_takes_its_ways_to_cut_a_matrix(rule, option):
    refusal = pytest.raises(ValueError, match=next(iter(option)))
    with contextlib.nullcontext() if rule is Muon else refusal:
        groups = [{"params": new_params(shapes=MATRICES[:1])} | option]
        train(ready(rule(groups, **least_options(rule))))


@every_class
def test_a_skipped_step_leaves_no_trace(device, rule):
    ours, twin = (made(rule, device, skip_nonfinite=True) for _ in "ab")
    for step in range(3):
        set_grads(ours)
        spoil_last_grad(ours)
        ours.step()
        train(ours, twin, steps=[step])
    assert_same_training(ours, twin)
    assert ours.skipped_steps == 3


@every_class
@pytest.mark.parametrize("form", [*ADVISED, bf16("master", "f16")], ids=str)
def test_the_formats(device, rule, form):
    with as_in_the_table(rule, f"{form.moments} moments", "f16"):
        ours, wide = made(rule, device, form.dtype, **form.options), made(rule, device)
        train(ours, wide, steps=range(10))
        assert_moves_alike(ours, wide, 0.6 if form.weights == "stochastic" else 0.1)


@every_class
def test_complex_parameters_are_pairs_of_reals(rule):
    with as_in_the_table(rule, "complex", "complex"):
        ours = made(rule, dtype=torch.complex64)
        pairs = [nn.Parameter(torch.view_as_real(p.detach()).clone()) for p in params_of(ours)]
        twin = ready(rule(pairs, **options_of(rule)))
        for step in range(3):
            set_grads(ours, step)
            for param, grad in zip(pairs, grads_of(ours), strict=True):
                param.grad = torch.view_as_real(grad)
            ours.step()
            twin.step()
        assert_identical([torch.view_as_real(param) for param in params_of(ours)], pairs)


@every_packaged_rule
def test_the_memory_order_changes_only_the_order_of_sums(device, rule):
    weights = [permuted(param.detach()) for param in new_params(device, shapes=MATRICES)]
    ours, twin = ready(rule(map(nn.Parameter, weights), **options_of(rule))), made(rule, device)
    train(ours, twin)
    assert_moves_alike(ours, twin, 1e-4)


@every_class
@pytest.mark.filterwarnings("ignore:.*leaves .grad None")
@pytest.mark.parametrize(
    "mode",
    [{"offload": True}, ALL, {"step_in_backward": True}, ALL | {"step_in_backward": True}],
    ids=str,
)
def test_the_modes_keep_the_bits(device, rule, mode):
    in_backward = mode.get("step_in_backward", False)
    options = {"lr": None} | options_of(rule) | ({"lr": 1} if rule is Prodigy else {})
    with as_in_the_table(rule, "step_in_backward" if in_backward else "offload", "step_in_back"):
        runs = new_twins(mode, device, rule=rule, **options | SMALL.options)
        for _, optimizer in runs:
            ready(optimizer)
        fit(*runs, steps=range(2), passes=2 if mode.get("offload") == "all" else 1)
        runs[0][1].load_state_dict(saved(runs[0][1]))
        fit(*runs, steps=range(2, 4))
        if rule is Muon and device == "cuda":  # its products are batched otherwise
            for ours, theirs in zip(*(params_of(each) for _, each in runs), strict=True):
                assert (ours - theirs).norm() < 0.02 * theirs.norm()
        else:
            assert_same_runs(*runs)


@every_class
@pytest.mark.parametrize("route", ["state_dict", "file", "pickle", "deepcopy"])
def test_every_checkpoint_resumes_exactly(device, rule, route, tmp_path):
    original, resumed = (made(rule, device, SMALL.dtype, **SMALL.options) for _ in "ab")
    descend(original, steps=range(3))
    if route == "file":
        original.save(tmp_path / "file", with_weights=True)
        resumed.load(tmp_path / "file", with_weights=True)
    elif route == "state_dict":
        for param, weight in zip(params_of(resumed), params_of(original), strict=True):
            param.detach().copy_(weight)
        resumed.load_state_dict(saved(original))
    else:
        resumed = (
            pickle.loads(pickle.dumps(original)) if route == "pickle" else copy.deepcopy(original)
        )
    descend(original, resumed, steps=range(3, 6))
    assert_same_training(resumed, original)


@every_class
def test_a_run_passes_through_the_class_for_arrays(device, rule, tmp_path):
    original, resumed = (made(rule, device) for _ in "ab")
    train(original)
    original.save(tmp_path / "file", with_weights=True)
    weights = [torch.zeros_like(param) for param in params_of(original)]
    hyper = original._hyper(original.param_groups[0])
    between = evenstep.Optimizer(weights, hyper.rule, **hyper.options)
    between.load(tmp_path / "file", with_weights=True)
    between.step([gradient(weight, index, 3) for index, weight in enumerate(weights)])
    between.save(tmp_path / "file", with_weights=True)
    resumed.load(tmp_path / "file", with_weights=True)
    train(original, steps=[3])
    train(original, resumed, steps=[4])
    assert_same_training(resumed, original)


@pytest.mark.cuda
@every_packaged_rule
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_the_gpu_gives_the_cpus_bits(rule, dtype):
    shapes, options = [*MATRICES, (300, 1100), (70_001,)], options_of(rule) | {"max_grad_norm": 9}
    pair = [new(rule, device, dtype, shapes, **options) for device in ("cuda", "cpu")]
    train(*pair, steps=range(5))
    assert_same_training(*pair)


@pytest.mark.cuda
@every_class
def test_a_cuda_graph(rule):
    ours, twin = (made(rule, "cuda", max_grad_norm=1.0) for _ in "ab")
    train(ours, twin, steps=[0])
    graph = captured(ours.step)
    for step in range(1, 6):
        train(twin, steps=[step])
        for grad, value in zip(grads_of(ours), grads_of(twin), strict=True):
            grad.copy_(value)
        graph.replay()
    assert saved(ours)["param_groups"] == saved(twin)["param_groups"]
    train(ours, twin, steps=[6])
    assert_same_training(ours, twin)


@pytest.mark.cuda
@every_packaged_rule
def test_no_step_waits_for_the_gpu(rule):
    optimizer = made(rule, "cuda", max_grad_norm=1.0)
    train(optimizer)
    with assert_host_never_waits():
        optimizer.step()


def sharded_twins(world, rule, mesh, placements):
    wholes = new_params(world.device, shapes=[(40, 72), (5, 32), (1, 96), (4, 20, 3)])
    parts = [nn.Parameter(spread(whole, mesh, placements)) for whole in wholes]
    return [ready(rule(params, **options_of(rule))) for params in (parts, wholes)]


def train_and_compare(sharded, plain, steps):
    for step in steps:
        give_grads(sharded, plain, step)
        sharded.step()
        plain.step()
    wholes = [param.full_tensor() for param in params_of(sharded)]
    torch.testing.assert_close(wholes, params_of(plain), rtol=1e-5, atol=1e-5)


@on_ranks(3)
@every_packaged_rule
def test_shards_take_the_whole_tensors_step(world, rule):
    for placements in (ROWS, COLUMNS):
        train_and_compare(*sharded_twins(world, rule, line(world), placements), range(4))


@on_ranks(4)
@every_packaged_rule
def test_so_they_do_on_a_grid(world, rule):
    for placements in (HYBRID, [Shard(0), Shard(1)]):
        train_and_compare(*sharded_twins(world, rule, grid(world), placements), range(4))


@on_ranks(3)
@every_packaged_rule
def test_a_folder_of_rows_resumes_as_columns(world, rule, tmp_path):
    def state_of(optimizer):
        both = get_state_dict(nn.ParameterList(params_of(optimizer)), optimizer)
        return dict(zip(("model_state_dict", "optim_state_dict"), both, strict=True))

    first, plain = sharded_twins(world, rule, line(world), ROWS)
    second, _ = sharded_twins(world, rule, line(world), COLUMNS)
    if rule is AdamWScheduleFree:
        second.eval()  # as a new one is
    train_and_compare(first, plain, range(3))
    dcp.save(state_of(first), checkpoint_id=tmp_path)
    dcp.load(checkpoint := state_of(second), checkpoint_id=tmp_path)
    set_state_dict(nn.ParameterList(params_of(second)), second, **checkpoint)
    train_and_compare(second, plain, range(3, 6))


@on_ranks(3)
@every_class
def test_fsdp2_keeps_its_bits_in_the_modes(world, rule):
    def trained(mode):
        model = fully_sharded(new_model(world, SMALL.dtype), line(world))
        params = evenstep.torch.muon_groups(model) if rule is Muon else model.parameters()
        optimizer = ready(rule(params, **options_of(rule) | SMALL.options | mode))
        for step in range(3):
            loss_of(world, model, 10 * step + world.rank, SMALL.dtype).backward()
            optimizer.step()
            optimizer.zero_grad()
            if step == 1:
                optimizer.load_state_dict(saved(optimizer))
        return local_snapshot(optimizer)

    expected = trained({})
    assert_identical(trained(ALL), expected)
    with as_in_the_table(rule, "step_in_backward", "step_in_backward"):
        assert_identical(trained({"step_in_backward": True}), expected)
