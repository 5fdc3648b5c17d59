"""What the run is doing under FSDP2, tensor parallelism, ZeRO and DDP."""

import math

import pytest
import torch
import torch.distributed as dist
from ranks import on_ranks
from sharding import (
    COLUMNS,
    HYBRID,
    REPLICAS,
    ROWS,
    fully_sharded,
    give_grads,
    grid,
    line,
    local,
    loss_of,
    new_model,
    train_both,
    twins,
)
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel
from training import new_params, params_of, set_grads, train

from evenstep.torch import Adafactor, AdamW, Muon, Prodigy


def places(world):
    return [(line(world), ROWS), (line(world), REPLICAS), (line(world), COLUMNS), None]


def assert_tells_the_same(ours, plain):
    assert ours.grad_norms() == pytest.approx(plain.grad_norms(), rel=1e-12)
    report, expected = ours.report(), plain.report()
    assert list(report) == list(expected)
    for key, row in expected.items():
        assert report[key] == pytest.approx(row, rel=1e-4), key


@on_ranks(2, 3)
@pytest.mark.parametrize("rule", [AdamW, Adafactor])
@pytest.mark.parametrize("options", [{"max_grad_norm": 1.0}, {}])
def test_shards_tell_of_whole_tensors(world, rule, options):
    sharded, plain = twins(world, places(world), rule=rule, **options)
    train_both(sharded, plain)
    assert_tells_the_same(sharded, plain)
    sharded.check_replicas()


@on_ranks(2, gpu=False)
def test_a_cut_matrix_of_muons_is_exact(world):
    sharded, plain = twins(world, [(line(world), ROWS)], rule=Muon, shapes=[(12, 64)])
    train_both(sharded, plain)
    [whole] = params_of(plain)
    before = whole.detach().clone()
    train_both(sharded, plain, [2])
    row = sharded.report()[0]
    assert not row.estimated
    assert row.update == pytest.approx(float((whole - before).square().mean().sqrt()), rel=0.01)


@on_ranks(3)
def test_all_ranks_name_a_fault_in_one_shard(world):
    sharded, plain = twins(world, places(world), skip_spikes=6)
    train_both(sharded, plain, range(20))
    assert sharded.last_skip() is None
    for step, (value, reason) in enumerate([(1e4, "spike"), (math.nan, "nonfinite")], 21):
        give_grads(sharded, plain)
        if world.is_last:
            local(params_of(sharded)[0].grad)[-1] = value
        sharded.step()
        assert sharded.last_skip()[:3] == (step, reason, [0])


@on_ranks(2)
@pytest.mark.filterwarnings("ignore:.*leaves .grad None")
@pytest.mark.parametrize("offload", [False, "all"])
def test_fsdp2(world, offload):
    models = [fully_sharded(new_model(world), line(world)), new_model(world)]
    ours = AdamW(models[0].named_parameters(), max_grad_norm=1, offload=offload)
    plain = AdamW(models[1].named_parameters(), max_grad_norm=1)
    for model, optimizer in zip(models, (ours, plain), strict=True):
        loss_of(world, model, 0).backward()
        optimizer.step()
        optimizer.zero_grad()
    assert_tells_the_same(ours, plain)


@on_ranks(2, gpu=False)
def test_a_rank_that_cannot_answer_leaves_none_waiting(world):
    sharded, plain = twins(world, places(world))
    train_both(sharded, plain)
    if world.is_last:
        sharded.zero_grad()
    with pytest.raises(RuntimeError, match="measured no gradients"):
        sharded.grad_norms()


@on_ranks(2)
def test_zero(world):
    def new_zero():
        return ZeroRedundancyOptimizer(new_params(world.device), AdamW, skip_spikes=6)

    zero, plain = new_zero(), AdamW(new_params(world.device), skip_spikes=6)
    train(zero, plain, steps=range(20))
    assert_tells_the_same(zero.optim, plain)
    zero.optim.check_replicas()
    zero.consolidate_state_dict()
    checkpoint = [zero.state_dict() if world.rank == 0 else None]
    dist.broadcast_object_list(checkpoint)
    resumed = new_zero()
    resumed.load_state_dict(checkpoint[0])
    for each in (zero, resumed):
        set_grads(each)
        params_of(each)[3].grad.mul_(100)
        each.step()
        assert each.optim.last_skip()[:3] == (21, "spike", [3])
    zero.load_state_dict(checkpoint[0])
    assert zero.optim.last_skip() is None


@on_ranks(2, gpu=False)
def test_a_stage_of_a_pipeline_names_only_its_own_causes(world):
    optimizer = AdamW(new_params(), skip_spikes=6, norm_process_group=dist.group.WORLD)
    train(optimizer, steps=range(20))
    set_grads(optimizer, 20)
    params_of(optimizer)[1].grad.mul_(100 if world.is_last else 1)
    optimizer.step()
    assert optimizer.last_skip()[:3] == (21, "spike", [1] * world.is_last)


@on_ranks(2, gpu=False)
@pytest.mark.parametrize("broadcast", [False, True])
def test_a_whole_state_dict_brings_the_norms_to_all_ranks(world, broadcast):
    how = StateDictOptions(full_state_dict=True, broadcast_from_rank0=broadcast)
    source, target = (twins(world, [(line(world), ROWS)], skip_spikes=6) for _ in range(2))
    train_both(*source, range(20))
    models = [torch.nn.ParameterList(params_of(pair[0])) for pair in (source, target)]
    whole = get_optimizer_state_dict(models[0], source[0], options=how)
    given = {} if broadcast and world.rank else whole
    set_optimizer_state_dict(models[1], target[0], given, options=how)
    give_grads(*target)
    params_of(target[0])[0].grad.mul_(100)
    target[0].step()
    assert int(target[0].skipped_steps) == 1
    target[0].check_replicas()


@on_ranks(2, gpu=False)
def test_replicas_must_agree_in_prodigys_estimate(world):
    optimizer = Prodigy(new_params())
    train(optimizer)
    optimizer.check_replicas()
    optimizer.param_groups[0]["d"] *= 1 + world.rank
    with pytest.raises(RuntimeError, match="the optimizer: its d differs"):
        optimizer.check_replicas()


@on_ranks(3, gpu=False)
def test_the_first_tensor_that_differs_among_replicas_is_named(world):
    model = new_model(world)
    wrapped = DistributedDataParallel(model)
    named = list(model.named_parameters())
    optimizer = AdamW(named[::-1] if world.rank == 1 else named)
    loss_of(world, wrapped, world.rank).backward()
    optimizer.step()
    optimizer.check_replicas()
    if world.is_last:
        optimizer.state[model[2].bias]["exp_avg"][3] *= 1.0000001
    with pytest.raises(
        RuntimeError, match=r"2\.bias: its exp_avg differs between rank 0 and rank 2"
    ):
        optimizer.check_replicas()
    if world.rank == 1:
        model[0].weight.data[0, 0] += 1
    with pytest.raises(RuntimeError, match=r"0\.weight: its weight differs .* rank 1"):
        optimizer.check_replicas()
    alone = [dist.new_group([rank]) for rank in range(world.size)]
    optimizer.check_replicas(alone[world.rank])


@on_ranks(4, gpu=False)
def test_only_ranks_with_the_same_shard_are_compared(world):
    sharded, plain = twins(world, [(grid(world), HYBRID)])
    train_both(sharded, plain)
    assert_tells_the_same(sharded, plain)
    sharded.check_replicas()
    if world.is_last:
        local(params_of(sharded)[1])[0, 0] += 1
    with pytest.raises(RuntimeError, match=r"parameter 1: its weight .* rank 1 and rank 3"):
        sharded.check_replicas()
