"""DistributedDataParallel, ZeroRedundancyOptimizer and FullyShardedDataParallel."""

import copy
import math

import pytest
import torch
import torch.distributed as dist
from formats import ADVISED, FORMATS, SMALL
from ranks import on_ranks
from sharding import (
    F32,
    assert_near,
    assert_norm,
    assert_same_on_all_ranks,
    collectives,
    local_snapshot,
    loss_of,
    new_model,
    optimizer_for,
)
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel
from training import (
    MATRICES,
    SHAPES,
    assert_identical,
    grads_of,
    new_params,
    params_of,
    set_grads,
    settings_for,
    train,
)

from evenstep.torch import SGD, AdamW, Lion, Muon, muon_groups


def zero(params, form=F32, rule=AdamW, **options):
    return ZeroRedundancyOptimizer(params, rule, **settings_for(rule) | form.options | options)


def weights_of(optimizer):
    return [param.detach().to("cpu", copy=True) for param in params_of(optimizer)]


@on_ranks(2)
@pytest.mark.parametrize("with_zero", [False, True])
def test_replicas_keep_equal_bits_in_every_format(world, with_zero):
    outcomes = []
    for form in FORMATS:
        model = DistributedDataParallel(new_model(world, form.dtype, seed=world.rank))
        if with_zero:
            optimizer = zero(model.parameters(), form, max_grad_norm=0.1)
        else:
            optimizer = optimizer_for(model, form, max_grad_norm=0.1)
        start, generator = weights_of(optimizer), torch.get_rng_state()
        for step in range(2):
            optimizer.zero_grad()
            loss_of(world, model, 10 * step + world.rank, form.dtype).backward()
            optimizer.step()
        assert not any(map(torch.equal, weights_of(optimizer), start)), form
        assert torch.equal(torch.get_rng_state(), generator)
        outcomes.append(weights_of(optimizer) if with_zero else local_snapshot(optimizer))
    assert_same_on_all_ranks(outcomes)


@on_ranks(2)
def test_replicas_agree_after_100_steps_without_a_word(world):
    torch.manual_seed(world.rank)
    optimizer = AdamW(new_params(world.device, SMALL.dtype, [(3, 32)]), **SMALL.options)
    optimizer.max_grad_norm = 1
    with collectives() as calls:
        train(optimizer, steps=range(100))
    assert not calls
    assert_same_on_all_ranks(local_snapshot(optimizer))


@on_ranks(2, 3)
@pytest.mark.parametrize("shapes", [SHAPES, SHAPES[:1]], ids=["many", "fewer than ranks"])
def test_zero_clips_by_the_norm_of_all_gradients(world, shapes):
    ours = zero(new_params(world.device, shapes=shapes), rule=SGD, max_grad_norm=0.5)
    plain = SGD(new_params(world.device, shapes=shapes), **settings_for(SGD), max_grad_norm=0.5)
    with collectives() as calls:
        train(ours, plain)
    assert calls == 3 * ["all_reduce"]
    assert_norm(ours.optim, grads_of(plain))
    assert_near(weights_of(ours), weights_of(plain))


@on_ranks(3)
def test_zero_skips_everywhere_for_inf_on_one_rank(world):
    optimizer = zero(new_params(world.device), skip_nonfinite=True)
    train(optimizer)
    before = weights_of(optimizer), local_snapshot(optimizer.optim)
    set_grads(optimizer)
    if world.is_last:
        grads_of(optimizer.optim)[0].view(-1)[0] = math.inf
    optimizer.step()
    assert optimizer.optim.skipped_steps == 1
    assert_identical((weights_of(optimizer), local_snapshot(optimizer.optim)), before)


@on_ranks(2)
@pytest.mark.parametrize("rule", [AdamW, SGD, Muon])
def test_zero_resumes_exactly(world, rule):
    shapes = [(4, 32), *MATRICES, (2, 64)]
    for form in [F32, *ADVISED]:
        first = zero(new_params(world.device, form.dtype, shapes), form, rule, max_grad_norm=1)
        train(first)
        params = [torch.nn.Parameter(param.detach().clone()) for param in params_of(first)]
        second = zero(params, form, rule, max_grad_norm=1)
        second.load_state_dict(consolidated(world, first))
        train(first, second, steps=[3, 4])
        assert_identical(local_snapshot(second.optim), local_snapshot(first.optim))
        assert_identical(weights_of(second), weights_of(first))


@on_ranks(2)
@pytest.mark.parametrize("original", [False, True], ids=["flat", "use_orig_params"])
def test_fsdp1_steps_but_refuses_a_clip_and_muon(world, original):
    plain = new_model(world)
    device = torch.device("cuda", 0) if world.device == "cuda" else torch.device("cpu")
    model = FullyShardedDataParallel(new_model(world), device_id=device, use_orig_params=original)
    for each in (model, plain):
        loss_of(world, each, 0).backward()
    with pytest.raises(ValueError, match="use the model's clip_grad_norm_"):
        optimizer_for(model, max_grad_norm=0.1).step()
    with pytest.raises(ValueError, match="use FSDP2 for Muon"):
        muon_groups(model)
    for each in (model, plain):
        optimizer_for(each, rule=SGD).step()
    with FullyShardedDataParallel.summon_full_params(model):
        assert_near(list(model.parameters()), list(plain.parameters()))


@on_ranks(2)
@pytest.mark.parametrize("options", [{}, {"max_grad_norm": 1}], ids=str)
def test_a_limit_that_zero_would_not_pass_on_is_refused(world, options):
    optimizer = zero(new_params(world.device), **options)
    train(optimizer)
    for holder in (optimizer.param_groups[0], vars(optimizer)):
        holder["max_grad_norm"] = 0.1
        with pytest.raises(ValueError, match=r"max_grad_norm: .*attribute optim"):
            optimizer.step()
        optimizer.optim.max_grad_norm = 0.1
        train(optimizer)
        optimizer.optim.max_grad_norm = 2


def consolidated(world, optimizer):
    optimizer.consolidate_state_dict()
    if world.device == "cuda":  # ZeRO's copies to the host may still be under way
        torch.cuda.synchronize()
    sent = [optimizer.state_dict() if world.rank == 0 else None]
    dist.broadcast_object_list(sent)
    return copy.deepcopy(sent[0])


@on_ranks(2)
def test_zeros_checkpoint_brings_no_limit_and_no_other_rule(world):
    first, second = (zero(new_params(world.device), max_grad_norm=limit) for limit in (1, 2))
    train(first)
    second.load_state_dict(consolidated(world, first))
    train(second)
    assert second.optim.max_grad_norm == second.param_groups[0]["max_grad_norm"] == 2
    with pytest.raises(ValueError, match="another algorithm"):
        zero(new_params(world.device), rule=Lion).load_state_dict(consolidated(world, first))


@on_ranks(2)
def test_where_the_ranks_of_a_wrapper_cannot_be_told_the_clip_is_refused(world):
    class OSS:
        def __init__(self, **options):
            self.optim = AdamW(new_params(world.device), max_grad_norm=1, **options)

    with pytest.raises(ValueError, match=r"OSS doesn't tell.*norm_process_group"):
        train(OSS().optim)
    train(OSS(norm_process_group=dist.group.WORLD).optim)
    a_later_zero = {"__name__": ZeroRedundancyOptimizer.__module__}
    with pytest.raises(ValueError, match=r"ZeroRedundancyOptimizer: .*norm_process_group"):
        eval("lambda make, params: make(params)", a_later_zero)(AdamW, new_params())


@on_ranks(2)
def test_an_optimizer_made_in_zeros_closure_is_not_taken_for_zeros(world):
    made = []
    zero(new_params(world.device)).step(lambda: made.append(AdamW(new_params())))
    assert made[0].norm_process_group is None
