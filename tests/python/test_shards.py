"""Steps on DTensors, against steps on the whole tensors."""

import pytest
import torch
from formats import ADVISED, FORMATS, SMALL, bf16, permuted
from oracles import ELEMENTWISE
from ranks import on_ranks
from sharding import (
    COLUMNS,
    F32,
    HYBRID,
    REPLICAS,
    ROWS,
    assert_is_part,
    assert_same_on_all_ranks,
    give_grads,
    grid,
    like,
    line,
    local,
    local_snapshot,
    spread,
    train_both,
    twins,
)
from torch import nn
from torch.distributed.tensor import DTensor, Partial, Shard
from training import assert_identical, noise, params_of

from evenstep.torch import AdamW

EXACT = bf16("split16", "f32")  # has no noise, which differs unless the shards are rows


@on_ranks(3)
@pytest.mark.parametrize("rule", list(ELEMENTWISE))
def test_rows_get_the_unsharded_bits_in_every_format(world, rule):
    for form in FORMATS:
        pair = twins(world, [(line(world), ROWS)], form, rule, [(5, 32), (2, 32, 1, 3), (67,)])
        train_both(*pair)
        assert_is_part(*pair)


@on_ranks(2, 4)
def test_uneven_and_empty_shards_under_an_idle_clip(world):
    for form in ADVISED:
        pair = twins(world, [(line(world), ROWS)], form, amsgrad=True, max_grad_norm=1e9)
        train_both(*pair)
        assert_is_part(*pair)


@on_ranks(4)
def test_rows_on_two_mesh_dimensions(world):
    for placements in (HYBRID, HYBRID[::-1], 2 * ROWS):
        pair = twins(world, [(grid(world), placements)], SMALL)
        train_both(*pair)
        assert_is_part(*pair)


@on_ranks(3)
def test_other_types(world):
    for dtype in (torch.float64, torch.complex64):
        pair = twins(world, [(line(world), ROWS)], F32._replace(dtype=dtype))
        train_both(*pair)
        assert_is_part(*pair)


@on_ranks(3)
def test_columns_replicas_and_plain_tensors(world):
    places = [(line(world), COLUMNS), (line(world), REPLICAS), None]
    for form in (F32, EXACT):
        pair = twins(world, places, form, shapes=[(4, 7), (), (5,), (3, 2, 4), (3, 3)])
        train_both(*pair)
        assert_is_part(*pair)


@on_ranks(2)
def test_state_is_dtensors_like_the_parameter(world):
    places = [(line(world), ROWS), (line(world), COLUMNS), (line(world), COLUMNS)]
    sharded, plain = twins(world, places, SMALL, shapes=[(5, 32), (3, 128), (2, 1, 32)])
    train_both(sharded, plain)
    for part, whole in zip(params_of(sharded), params_of(plain), strict=True):
        assert sharded.state[part].keys() == plain.state[whole].keys()
        assert type(sharded.state[part]["step"]) is torch.Tensor
        for key in plain.state[whole].keys() - {"step"}:
            ours, theirs = sharded.state[part][key], plain.state[whole][key]
            assert (ours.placements, ours.device_mesh) == (part.placements, part.device_mesh)
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            assert local(ours).shape == local(like(part, theirs)).shape


@on_ranks(2)
def test_8_bit_moments_of_columns_follow_the_floats(world):
    pair = twins(world, [(line(world), COLUMNS)], F32._replace(moments="int8"), shapes=[(3, 128)])
    train_both(*pair, steps=[0])
    ours, theirs = (each.state_dict(portable=True)["state"][0] for each in pair)
    for key in ("exp_avg", "exp_avg_sq"):  # at worst, neighbouring levels
        torch.testing.assert_close(ours[key].full_tensor(), theirs[key], rtol=1 / 8, atol=0)


@on_ranks(2, gpu=False)
def test_shards_of_columns_have_noise_of_their_own(world):
    ones = torch.ones(8, 128, dtype=torch.bfloat16)
    param = nn.Parameter(spread(ones, line(world), COLUMNS))
    param.grad = like(param, ones)
    AdamW([param], lr=2**-9, weight_decay=0).step()
    assert not torch.equal(*param.detach().full_tensor().chunk(2, dim=1))


@on_ranks(4, gpu=False)
def test_replicas_of_columns_have_the_same_noise(world):
    sharded, plain = twins(world, [(grid(world), REPLICAS + COLUMNS)], SMALL, shapes=[(3, 64)])
    train_both(sharded, plain)
    assert_same_on_all_ranks(params_of(sharded)[0].detach().full_tensor())


@on_ranks(2, 3, gpu=False)
def test_all_ranks_refuse_shards_that_cut_a_group(world):
    for shape, dim in [((4, 32), 1), ((4, 160), 1), ((4, 32, 3), 1), ((4, 2, 16), 2)]:
        param = nn.Parameter(spread(torch.ones(shape), line(world), [Shard(dim)]))
        with pytest.raises(ValueError, match="whole groups of 32"):
            AdamW([param], moments="int8")
        optimizer = AdamW([param])
        optimizer.param_groups[0]["moments"] = "int8"
        param.grad = torch.ones_like(param)
        with pytest.raises(ValueError, match="whole groups of 32"):
            optimizer.step()


@on_ranks(3)
def test_all_ranks_refuse_8_bit_moments_unless_row_major(world):
    for shape in [(64, 32), (2, 32, 2, 3)]:
        param = nn.Parameter(spread(permuted(noise(shape, 0, world.device)), line(world), ROWS))
        with pytest.raises(ValueError, match="row-major"):
            AdamW([param], moments="int8")


@on_ranks(2, gpu=False)
def test_a_partial_parameter_is_refused(world):
    param = DTensor.from_local(torch.ones(3, device=world.device), line(world), [Partial()])
    with pytest.raises(ValueError, match="must be shards or replicas"):
        AdamW([nn.Parameter(param)])


@on_ranks(2)
def test_a_dtensor_gradient_of_a_plain_parameter_is_refused(world):
    for places in ([None], [None, (line(world), ROWS)]):
        sharded, plain = twins(world, places)
        train_both(sharded, plain)
        before = local_snapshot(sharded)
        params_of(sharded)[0].grad = spread(params_of(plain)[0].grad, line(world), ROWS)
        with pytest.raises((TypeError, ValueError), match="grad"):
            sharded.step()
        assert_identical(local_snapshot(sharded), before)


@on_ranks(2)
def test_local_tensors_may_be_rebound_between_steps(world):
    sharded, plain = twins(world, [(line(world), ROWS)], SMALL)
    train_both(sharded, plain)
    param = params_of(sharded)[0]
    for step, tensor in enumerate([param, sharded.state[param]["remainder"]], 2):
        old = tensor._local_tensor
        tensor._local_tensor, kept = old.detach().clone(), old.detach().clone()
        train_both(sharded, plain, [step])
        assert_is_part(sharded, plain)
        assert torch.equal(old, kept)


@on_ranks(2)
def test_gradients_may_come_and_go(world):
    sharded, plain = twins(world, [(line(world), ROWS)], SMALL, skip_nonfinite=True)
    for step in range(3):
        give_grads(sharded, plain, step)
        for optimizer in (sharded, plain):
            params_of(optimizer)[step].grad = None
            optimizer.step()
    assert_is_part(sharded, plain)


@on_ranks(3)
def test_full_weights_are_read_and_set_by_shard(world):
    for form in [form for form in FORMATS if form.moments == "f32"]:
        sharded, plain = twins(world, [(line(world), ROWS)], form, shapes=[(5, 32), (2, 3)])
        for step, cut in enumerate([like, lambda _, whole: whole]):
            for part, whole in zip(params_of(sharded), params_of(plain), strict=True):
                value = noise(whole.shape, step, world.device) / 3
                sharded.set_full_weight(part, cut(part, value))
                plain.set_full_weight(whole, value)
            train_both(sharded, plain, [step])
            assert_is_part(sharded, plain)
        for part, whole in zip(params_of(sharded), params_of(plain), strict=True):
            full = sharded.get_full_weight(part)
            assert (full.placements, full.shape) == (part.placements, part.shape)
            assert_identical(local(full), local(like(part, plain.get_full_weight(whole))))
