"""Muon on matrices that are cut across ranks."""

import math
from functools import partial
from unittest import mock

import pytest
import torch
from formats import ADVISED, FORMATS, bf16
from ranks import on_ranks
from sharding import (
    COLUMNS,
    F32,
    HYBRID,
    REPLICAS,
    ROWS,
    assert_is_part,
    assert_near,
    collectives,
    give_grads,
    grid,
    line,
    local,
    train_both,
    twins,
)
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Shard
from training import params_of

from evenstep.torch import Muon
from evenstep.torch._distributed import whole_matrices

EXACT = bf16("split16", "f32")


def assert_trains_alike(world, places, form=F32, shapes=None, **options):
    pair = twins(world, places, form, Muon, shapes, **options)
    train_both(*pair)
    assert_is_part(*pair)


@on_ranks(3)
def test_rows_get_the_unsharded_bits_in_every_format(world):
    for form in FORMATS:
        assert_trains_alike(world, [(line(world), ROWS)], form)


@on_ranks(2)
@pytest.mark.parametrize(
    "options",
    [
        {"nesterov": False, "maximize": True},
        {"momentum": 0, "ns_steps": 2},
        {"adjust_lr_fn": "match_rms_adamw", "workspace_limit": 0},
        {"lr": torch.tensor(0.02)},
    ],
    ids=" ".join,
)
def test_options_reach_the_whole_matrix(world, options):
    assert_trains_alike(world, [(line(world), ROWS)], **options)


@on_ranks(3)
def test_columns_replicas_and_plain_matrices(world):
    for form in (F32, EXACT):
        assert_trains_alike(world, [(line(world), COLUMNS), (line(world), REPLICAS), None], form)


@on_ranks(2)
def test_the_update_of_f64_travels_as_f32(world):
    pair = twins(world, [(line(world), ROWS)], F32._replace(dtype=torch.float64), Muon)
    train_both(*pair)
    # Two updates below 0.1, each rounded once more to 24 bits.
    assert_is_part(*pair, partial(torch.testing.assert_close, rtol=0, atol=2 * 0.1 * 2**-23))


@on_ranks(4)
def test_two_mesh_dimensions(world):
    mesh = grid(world)
    for placements in (HYBRID, HYBRID[::-1], ROWS + COLUMNS, 2 * ROWS):
        assert_trains_alike(world, [(mesh, placements)])
    assert_trains_alike(world, [(mesh, HYBRID), (mesh["x"], ROWS), (mesh["y"], COLUMNS)])


@on_ranks(4, gpu=False)
def test_a_mesh_whose_ranks_are_not_in_order(world):
    assert_trains_alike(world, [(DeviceMesh("cpu", [[0, 2], [1, 3]]), ROWS + COLUMNS)])


@on_ranks(3)
def test_a_stack_cut_between_its_matrices_sends_nothing(world):
    with collectives() as calls:
        for form in ADVISED:
            assert_trains_alike(world, [(line(world), ROWS)], form, [(4, 3, 32), (2, 32, 5)])
    assert not calls


@on_ranks(3)
@pytest.mark.parametrize("flatten", [False, True], ids=["stack", "kernel"])
def test_three_dimensions_cut_anywhere(world, flatten):
    for dim in range(3):
        places = [(line(world), [Shard(dim)])]
        assert_trains_alike(world, places, shapes=[(4, 5, 7), (2, 8, 2)], flatten=flatten)


@on_ranks(2)
def test_a_clip_a_skip_and_a_missing_gradient(world):
    sharded, plain = twins(world, [(line(world), ROWS)], rule=Muon, max_grad_norm=1)
    for step in range(4):
        give_grads(sharded, plain, step)
        if step in (0, 2):
            params_of(plain)[0].grad[-1, -1] = math.inf
            if world.is_last:
                local(params_of(sharded)[0].grad)[-1, -1] = math.inf
        else:
            params_of(sharded)[step].grad = params_of(plain)[step].grad = None
        sharded.step()
        plain.step()
        assert_is_part(sharded, plain, assert_near)
    assert sharded.skipped_steps == 2


@on_ranks(3)
def test_three_collectives_a_step_though_one_rank_plans_anew(world):
    sharded, plain = twins(world, [(line(world), ROWS)], rule=Muon, skip_nonfinite=True)
    param = params_of(sharded)[0]
    for step in range(2):
        with collectives() as calls:
            train_both(sharded, plain, [step])
        assert calls == ["all_reduce", "all_to_all_single", "all_to_all_single"]
        if world.is_last:
            param._local_tensor = param._local_tensor.detach().clone()
    assert_is_part(sharded, plain)


@on_ranks(4)
def test_the_ranks_divide_the_matrices(world):
    for place in [(line(world), ROWS), (grid(world), HYBRID)]:
        pair = twins(world, [place], rule=Muon, shapes=8 * [(4, 6)])
        with mock.patch.object(whole_matrices, "_core", wraps=whole_matrices._core) as library:
            train_both(*pair)
        assert library.orthogonalize.call_args.args[0].shape == (8 // world.size, 4, 6)


@on_ranks(3, gpu=False)
@pytest.mark.parametrize("options", [{}, {"max_grad_norm": 1}], ids=str)
def test_a_gradient_that_only_some_ranks_lack_counts_as_zeros_there(world, options):
    sharded, plain = twins(world, [(line(world), ROWS)], rule=Muon, **options)
    for step in range(3):
        give_grads(sharded, plain, step)
        params_of(plain)[0].grad.chunk(world.size)[step].zero_()
        if world.rank == step:
            params_of(sharded)[0].grad = None
        sharded.step()
        plain.step()
        assert_is_part(sharded, plain, assert_near)


@on_ranks(2)
def test_ranks_may_list_named_matrices_in_any_order(world):
    sharded, plain = twins(world, [(line(world), ROWS)], rule=Muon, shapes=3 * [(4, 6)])
    named = list(zip("abc", params_of(sharded), strict=True))
    optimizer = Muon(named[:: -1 if world.rank else 1], **sharded.defaults)
    give_grads(sharded, plain)
    optimizer.step()
    plain.step()
    sharded.state = optimizer.state
    assert_is_part(sharded, plain)
