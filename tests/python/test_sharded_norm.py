"""One norm, one skip and one loss scale for all ranks."""

import math

import pytest
import torch
import torch.distributed as dist
from ranks import on_ranks
from sharding import (
    COLUMNS,
    HYBRID,
    MATRICES,
    REPLICAS,
    ROWS,
    assert_is_part,
    assert_near,
    assert_norm,
    assert_same_on_all_ranks,
    collectives,
    give_grads,
    grid,
    line,
    local,
    local_snapshot,
    norm_of,
    train_both,
    twins,
)
from torch.distributed.device_mesh import init_device_mesh
from training import assert_identical, grads_of, new_params, params_of

from evenstep.torch import SGD, AdamW, GradScaler, clip_grad_norm_
from evenstep.torch._distributed import ranks


def mixture(world):
    mesh = grid(world)
    on_grid = [(mesh, each) for each in (HYBRID, ROWS + COLUMNS, 2 * REPLICAS)]
    return [*on_grid, (mesh["x"], ROWS), (mesh["y"], COLUMNS), (mesh["x"], REPLICAS), None]


@on_ranks(4)
def test_the_norm_counts_each_element_once(world):
    sharded, plain = twins(world, mixture(world), rule=SGD, shapes=2 * MATRICES, max_grad_norm=1)
    train_both(sharded, plain)
    assert_norm(sharded, grads_of(plain))
    assert_same_on_all_ranks(sharded.grad_norm)
    assert_is_part(sharded, plain, assert_near)


@on_ranks(4)
@pytest.mark.parametrize("value", [math.inf, math.nan])
def test_one_ranks_bad_number_skips_all_even_in_a_replica(world, value):
    places = mixture(world)
    sharded, plain = twins(world, places, shapes=len(places) * [(4, 4)], skip_nonfinite=True)
    train_both(sharded, plain)
    before = local_snapshot(sharded)
    for count, param in enumerate(params_of(sharded), 1):
        give_grads(sharded, plain)
        if world.is_last:
            local(param.grad)[0, 0] = value
        sharded.step()
        assert sharded.skipped_steps == count
    assert_identical(local_snapshot(sharded), before)


@on_ranks(4)
def test_one_all_reduce_a_step_though_one_rank_plans_anew(world):
    sharded, plain = twins(world, [(grid(world), HYBRID), None], max_grad_norm=1e9)
    param = params_of(sharded)[0]
    for step in range(3):
        if world.is_last and step == 2:
            param._local_tensor = param._local_tensor.detach().clone()
        with collectives() as calls:
            train_both(sharded, plain, [step])
        assert calls == ["all_reduce"]
    assert_is_part(sharded, plain)
    sharded.max_grad_norm = None
    with collectives() as calls:
        sharded.step()
    assert not calls


@on_ranks(3)
def test_a_rank_without_gradients_takes_part(world):
    sharded, plain = twins(world, [(line(world), ROWS)], shapes=[(6, 4)], max_grad_norm=1)
    for idle in (True, False, True):
        give_grads(sharded, plain)
        if idle and world.is_last:
            sharded.zero_grad()
        sharded.step()
        rows = 6 - idle * 6 // world.size
        assert_norm(sharded, [grads_of(plain)[0][:rows]])


def stage_twins(world, place, stage, **options):
    """Each stage has parameters of its own."""
    return twins(world, [place, None], shapes=[(4 + stage, 3), (5,)], max_grad_norm=1, **options)


@on_ranks(4)
def test_the_norm_spans_a_sub_mesh_or_else_the_norm_group(world):
    side = math.isqrt(world.size)
    cube = init_device_mesh(world.device, (side, 1, side), mesh_dim_names=("z", "y", "x"))
    for place in [(cube["x"], ROWS), (cube["y", "x"], HYBRID)]:
        sharded, plain = stage_twins(world, place, world.rank // side)
        train_both(sharded, plain)
        assert_norm(sharded, grads_of(plain))
        stages = [
            stage_twins(world, place, s, norm_process_group=dist.group.WORLD) for s in range(side)
        ]
        for pair in stages:
            give_grads(*pair)
        sharded = stages[world.rank // side][0]
        sharded.step()
        assert_norm(sharded, [grad for _, plain in stages for grad in grads_of(plain)])


@on_ranks(3)
def test_a_norm_group_joins_stages_of_plain_tensors(world):
    stages = [
        stage_twins(world, None, s, norm_process_group=dist.group.WORLD) for s in range(world.size)
    ]
    for pair in stages:
        give_grads(*pair)
    stages[world.rank][0].step()
    assert_norm(stages[world.rank][0], [grad for _, plain in stages for grad in grads_of(plain)])


@on_ranks(4, gpu=False)
def test_meshes_and_groups_that_leave_the_norm_unclear_are_refused(world):
    mesh = grid(world)
    for places, group, message in [
        ([(mesh["x"], ROWS), (mesh["y"], ROWS)], None, "within one of them"),
        ([(mesh, HYBRID)], mesh.get_group("x"), "lacks some ranks"),
    ]:
        with pytest.raises(ValueError, match=message):
            train_both(*twins(world, places, norm_process_group=group))
    with pytest.raises(TypeError, match="norm_process_group"):
        AdamW(new_params(), norm_process_group=mesh)


@pytest.mark.parametrize(
    ("backends", "uses_gpu", "expected"),
    [
        ("cpu:gloo,cuda:gloo", True, "cpu"),
        ("cuda:nccl", False, "cuda:1"),
        ("cpu:gloo,cuda:nccl", True, "cuda:1"),
        ("cpu:gloo,cuda:nccl", False, "cpu"),
    ],
)
def test_a_sum_on_the_host_takes_the_other_ranks_backend(monkeypatch, backends, uses_gpu, expected):
    monkeypatch.setattr(dist, "get_backend_config", lambda group: backends)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: uses_gpu)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    assert ranks.transport(None, torch.device("cpu")) == torch.device(expected)


def scaled_step(scaler, optimizer, unscale):
    if unscale:
        scaler.unscale_(optimizer)
    scaler.step(optimizer)
    scaler.update()


def new_scaler(world):
    scaler = GradScaler(world.device, init_scale=4.0)
    scaler.scale(torch.ones((), device=world.device))
    return scaler


@on_ranks(2)
@pytest.mark.parametrize("unscale", [False, True])
def test_the_scaler_backs_off_on_all_ranks(world, unscale):
    sharded, plain = twins(world, [(line(world), ROWS), None], rule=SGD)
    scaler = new_scaler(world)
    give_grads(sharded, plain)
    if world.is_last:
        local(grads_of(sharded)[0])[0, 0] = math.inf
    scaled_step(scaler, sharded, unscale)
    assert (scaler.get_scale(), sharded.skipped_steps) == (2, 1)
    give_grads(sharded, plain)
    for grad in grads_of(sharded):
        local(grad).mul_(2)
    scaled_step(scaler, sharded, unscale)
    plain.step()
    assert_is_part(sharded, plain)


@on_ranks(2, gpu=False)
@pytest.mark.parametrize("unscale", [False, True])
def test_the_scaler_backs_off_on_a_rank_without_gradients(world, unscale):
    for place, group in [((line(world), ROWS), None), (None, dist.group.WORLD)]:
        sharded, plain = twins(world, [place], norm_process_group=group)
        scaler = new_scaler(world)
        if world.rank == 0:
            give_grads(sharded, plain)
            local(grads_of(sharded)[0])[0, 0] = math.inf
        scaled_step(scaler, sharded, unscale)
        assert (scaler.get_scale(), sharded.skipped_steps) == (2, 1)


@on_ranks(2)
def test_clip_grad_norm_takes_dtensors(world):
    sharded, plain = twins(world, [(line(world), ROWS)], rule=SGD, shapes=[(5, 3), (7,)])
    give_grads(sharded, plain)
    expected = norm_of(grads_of(plain))
    norm = clip_grad_norm_(params_of(sharded), 0.5)
    assert math.isclose(norm.full_tensor(), expected, rel_tol=1e-6)
    clip_grad_norm_(params_of(plain), 0.5)
    sharded.step()
    plain.step()
    assert_is_part(sharded, plain, assert_near)
