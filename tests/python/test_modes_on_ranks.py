"""The modes that take gradients during the backward pass, under FSDP2, DDP and ZeRO."""

import contextlib

import pytest
import torch
import torch.distributed as dist
from formats import SMALL
from modes import ALL, TAKING, every_taking_mode
from ranks import on_ranks
from sharding import fully_sharded, grid, line, local_snapshot, loss_of, new_model, optimizer_for
from torch.distributed.fsdp import CPUOffloadPolicy
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel
from training import assert_identical, grads_of, saved

from evenstep.torch import SGD, AdamW, Muon


def trained(world, mode, rule=AdamW, mesh=line, fsdp_options=None, **options):
    model = fully_sharded(new_model(world, SMALL.dtype), mesh(world), **fsdp_options or {})
    optimizer = optimizer_for(model, SMALL, rule, **mode, **options)
    for step in range(3):
        for number in range(2):
            with contextlib.nullcontext() if number else optimizer.accumulating():
                loss_of(world, model, 10 * step + 5 * number + world.rank, SMALL.dtype).backward()
        if mode and rule is AdamW:
            assert all(grad is None for grad in grads_of(optimizer))
        optimizer.step()
        optimizer.zero_grad()
        if step == 1:
            optimizer.load_state_dict(saved(optimizer))
    return [*local_snapshot(optimizer), {"norm": optimizer.grad_norm.nan_to_num()}]


def assert_same_bits_in(mode, world, **options):
    options |= {"max_grad_norm": 0.1} if mode == ALL else {}
    assert_identical(trained(world, mode, **options), trained(world, {}, **options))


@on_ranks(3)
@every_taking_mode
@pytest.mark.parametrize("rule", [AdamW, Muon])
def test_fsdp2_keeps_its_bits(world, mode, rule):
    assert_same_bits_in(mode, world, rule=rule)


@on_ranks(4)
def test_hybrid_sharding_keeps_its_bits(world):
    for mode in TAKING[:2]:
        assert_same_bits_in(mode, world, mesh=grid)


@on_ranks()
def test_fsdp2s_own_offload_keeps_its_bits(world):
    for mode in TAKING[:2]:
        assert_same_bits_in(mode, world, fsdp_options={"offload_policy": CPUOffloadPolicy()})


@on_ranks(2)
def test_ranks_cannot_skip_single_tensors(world):
    model = fully_sharded(new_model(world), line(world))
    optimizer = optimizer_for(model, step_in_backward=True, skip_nonfinite=True)
    for param in model.parameters():
        param.grad = torch.ones_like(param)
    with pytest.raises(ValueError, match=r"skip_nonfinite: with step_in_backward"):
        optimizer.step()


def one_weight(world):
    layer = torch.nn.Linear(1, 1, bias=False, device=world.device)
    torch.nn.init.zeros_(layer.weight)
    return layer, torch.full((1,), 1.0 + 2 * world.rank, device=world.device)


@on_ranks(2, gpu=False)
@every_taking_mode
def test_ddp_is_refused_before_any_update(world, mode):
    layer, sample = one_weight(world)
    optimizer = SGD(layer.named_parameters(), lr=1, **mode)
    with pytest.raises(ValueError, match=r"weight: .*DDP.*unreplicated=True"):
        DistributedDataParallel(layer)(sample).backward()
    with pytest.raises(ValueError, match="DDP"):
        optimizer.step()
    assert layer.weight == 0


@on_ranks(1)
@every_taking_mode
def test_ddp_on_one_rank_is_right_or_an_error(world, mode):
    layer, sample = one_weight(world)
    model, optimizer = DistributedDataParallel(layer), SGD(layer.parameters(), lr=1, **mode)
    with pytest.raises(RuntimeError, match="DDP"):
        model(sample).backward(), optimizer.step()


@on_ranks(2)
@every_taking_mode
def test_parameters_that_are_declared_unreplicated_train_by_themselves(world, mode):
    layer, sample = one_weight(world)
    optimizer = SGD(layer.parameters(), lr=1, unreplicated=True, **mode)
    layer(sample).backward()
    optimizer.step()
    assert layer.weight == -sample


@on_ranks(2, gpu=False)
def test_stages_of_a_pipeline_share_their_clip(world):
    layer, _ = one_weight(world)
    options = {"unreplicated": True, "max_grad_norm": 1, "norm_process_group": dist.group.WORLD}
    optimizer = SGD(layer.parameters(), lr=1, **ALL, **options)
    layer(torch.tensor([3.0 + world.rank])).backward()
    optimizer.step()
    assert layer.weight.item() == pytest.approx([-0.6, -0.8][world.rank])


@on_ranks(2)
@every_taking_mode
def test_zero_is_refused(world, mode):
    with pytest.raises(ValueError, match="ZeroRedundancyOptimizer"):
        ZeroRedundancyOptimizer(new_model(world).parameters(), AdamW, unreplicated=True, **mode)
