"""Models under FSDP2 and tensor parallelism, with real forward and backward passes."""

import pytest
import torch
from formats import ADVISED, SMALL
from ranks import on_ranks
from sharding import (
    F32,
    assert_is_part,
    assert_near,
    assert_norm,
    fully_sharded,
    grid,
    line,
    local_snapshot,
    loss_of,
    new_model,
    optimizer_for,
)
from torch.distributed.fsdp import CPUOffloadPolicy
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)
from training import assert_identical, grads_of, params_of

from evenstep.torch import SGD, AdamW, Muon


def tensor_parallel(model, mesh):
    """The norm layer sees a part of the samples, so its gradients are partial sums."""
    plan = {
        "0": ColwiseParallel(),
        "2": RowwiseParallel(output_layouts=Shard(0)),
        "3": SequenceParallel(sequence_dim=0),
        "4": ColwiseParallel(input_layouts=Shard(0), output_layouts=Replicate()),
    }
    return parallelize_module(model, mesh, plan)


def train_beside(world, model, form=F32, rule=AdamW, replica=0, **options):
    """A plain twin gets the gradients that the sharded model found."""
    plain = optimizer_for(new_model(world, form.dtype), form, rule, **options)
    sharded = optimizer_for(model, form, rule, **options)
    for step in range(2):
        sharded.zero_grad()
        loss_of(world, model, 10 * step + replica, form.dtype).backward()
        for part, whole in zip(params_of(sharded), params_of(plain), strict=True):
            whole.grad = part.grad.full_tensor() if isinstance(part, DTensor) else part.grad
        sharded.step()
        plain.step()
    return sharded, plain


@on_ranks(3)
@pytest.mark.parametrize("rule", [AdamW, Muon])
def test_fsdp2_gets_the_unsharded_bits(world, rule):
    for form in ADVISED:
        model = fully_sharded(new_model(world, form.dtype), line(world))
        assert_is_part(*train_beside(world, model, form, rule, world.rank, skip_nonfinite=True))


@on_ranks(2)
def test_fsdp2_trains_as_the_plain_model_does(world):
    models = [fully_sharded(new_model(world), line(world)), new_model(world)]
    optimizers = [optimizer_for(model, rule=SGD, max_grad_norm=0.1) for model in models]
    for model, optimizer in zip(models, optimizers, strict=True):
        for step in range(3):
            optimizer.zero_grad()
            loss_of(world, model, step).backward()
            optimizer.step()
    assert optimizers[0].grad_norm > 0.1
    assert_is_part(*optimizers, assert_near)


@on_ranks(4)
def test_hybrid_sharding(world):
    model = fully_sharded(new_model(world, SMALL.dtype), grid(world))
    sharded, plain = train_beside(world, model, SMALL, replica=world.rank, max_grad_norm=1e9)
    assert_norm(sharded, grads_of(plain))
    assert_is_part(sharded, plain)


@on_ranks(2)
def test_tensor_parallelism_completes_partial_gradients(world):
    model = tensor_parallel(new_model(world), line(world))
    loss_of(world, model, 0).backward()
    assert world.size == 1 or model[3].weight.grad.placements[0].is_partial()
    sharded, plain = train_beside(world, model, max_grad_norm=0.1)
    assert_norm(sharded, grads_of(plain))
    assert_is_part(sharded, plain, assert_near)


@on_ranks(4)
@pytest.mark.parametrize("rule", [AdamW, Muon])
def test_fsdp2_over_tensor_parallelism(world, rule):
    mesh = grid(world)
    model = fully_sharded(tensor_parallel(new_model(world), mesh["x"]), mesh["y"])
    assert world.size == 1 or model[0].weight.placements[0].split_factor == 2
    sharded, plain = train_beside(world, model, F32, rule, world.rank // 2, max_grad_norm=1e9)
    assert_norm(sharded, grads_of(plain))
    assert_is_part(sharded, plain)


@on_ranks(2)
def test_fsdp2_beside_parameters_that_it_ignores(world):
    model = new_model(world)
    fully_sharded(model, line(world), ignored_params=set(model[3].parameters()))
    sharded, plain = train_beside(world, model, max_grad_norm=1e9)
    assert_norm(sharded, grads_of(plain))
    assert_is_part(sharded, plain)


def trained(world, form, rule=AdamW, fsdp_options=None, **options):
    model = fully_sharded(new_model(world, form.dtype), line(world), **fsdp_options or {})
    optimizer = optimizer_for(model, form, rule, max_grad_norm=0.1, **options)
    for step in range(3):
        optimizer.zero_grad()
        loss_of(world, model, step, form.dtype).backward()
        optimizer.step()
    torch.cuda.synchronize()
    return optimizer


@on_ranks()
@pytest.mark.parametrize("rule", [AdamW, Muon])
def test_fsdp2s_cpu_offload_changes_no_bit(world, rule):
    for form in (F32, SMALL):
        offloaded = trained(world, form, rule, {"offload_policy": CPUOffloadPolicy()})
        assert all(state["weight"].is_cpu for state in local_snapshot(offloaded))
        assert_identical(local_snapshot(offloaded), local_snapshot(trained(world, form, rule)))


@on_ranks()
def test_our_offload_changes_no_bit_under_fsdp2(world):
    for form in (F32, *ADVISED):
        offloaded = local_snapshot(trained(world, form, offload=True))
        for state in offloaded:
            assert [key for key, value in state.items() if value.is_cuda] == ["weight"]
        assert_identical(offloaded, local_snapshot(trained(world, form)))
