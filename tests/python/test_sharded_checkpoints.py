"""torch.distributed.checkpoint, from one number of ranks to another."""

import copy
import math

import pytest
import torch
import torch.distributed.checkpoint as dcp
from formats import ADVISED, FORMATS, SMALL
from ranks import GPU, World, on_ranks, run
from sharding import (
    COLUMNS,
    F32,
    ROWS,
    assert_is_part,
    give_grads,
    line,
    local,
    local_snapshot,
    train_both,
    twins,
)
from torch import nn
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    get_state_dict,
    set_model_state_dict,
    set_optimizer_state_dict,
    set_state_dict,
)
from torch.distributed.tensor import DTensor
from training import assert_identical, params_of, saved, settings_for

from evenstep.torch import SGD, AdamW, Muon

RULES = [AdamW, SGD, Muon]
SHAPES = [(5, 32), (2, 3)]  # on 3 ranks: uneven with 8-bit moments, and empty without


def row_twins(world, form, rule, sharded=True, **options):
    return twins(world, [(line(world), ROWS) if sharded else None], form, rule, SHAPES, **options)


def model_of(optimizer):
    return nn.ParameterList(params_of(optimizer))


def get(optimizer, **options):
    both = get_state_dict(model_of(optimizer), optimizer, options=StateDictOptions(**options))
    return dict(zip(("model_state_dict", "optim_state_dict"), both, strict=True))


def put(optimizer, checkpoint, **options):
    options = StateDictOptions(**options)
    set_state_dict(model_of(optimizer), optimizer, **checkpoint, options=options)


def save_every_format(world, rule, folder):
    checkpoints = {}
    for form in FORMATS:
        sharded, plain = row_twins(world, form, rule)
        train_both(sharded, plain)
        checkpoints[str(form)] = get(sharded)
    dcp.save(checkpoints, checkpoint_id=folder)


def resume_every_format(world, rule, folder, sharded):
    pairs = {str(form): row_twins(world, form, rule, sharded) for form in FORMATS}
    checkpoints = {name: get(resumed) for name, (resumed, _) in pairs.items()}
    dcp.load(checkpoints, checkpoint_id=folder)
    for form in FORMATS:
        resumed, plain = pairs[str(form)]
        put(resumed, checkpoints[str(form)])
        train_both(row_twins(world, form, rule, sharded=False)[0], plain)
        assert_is_part(resumed, plain)
        train_both(resumed, plain, [2])
        assert_is_part(resumed, plain)


@pytest.mark.parametrize("rule", RULES)
def test_other_ranks_resume_exactly_in_every_format(device, rule, tmp_path):
    two, three, one = map(World, (2, 3, 1)) if device == "cpu" else 3 * [GPU]
    run(two, save_every_format, rule=rule, folder=tmp_path)
    for world, sharded in dict.fromkeys([(three, True), (one, True), (one, False)]):
        run(world, resume_every_format, rule=rule, folder=tmp_path, sharded=sharded)


@on_ranks(2)
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("option", ["full_state_dict", "flatten_optimizer_state_dict"])
def test_other_forms_of_the_state_dict_resume_exactly(world, rule, option, tmp_path):
    for form in (F32, *ADVISED):
        first, plain = row_twins(world, form, rule)
        second, _ = row_twins(world, form, rule)
        train_both(first, plain)
        checkpoint = get(first, **{option: True})
        if option != "full_state_dict":
            dcp.save(checkpoint, checkpoint_id=tmp_path / str(form))
            checkpoint = get(second, **{option: True})
            dcp.load(checkpoint, checkpoint_id=tmp_path / str(form))
        put(second, checkpoint, **{option: True})
        train_both(second, plain, [2])
        assert_is_part(second, plain)


@on_ranks(3)
@pytest.mark.parametrize("rule", RULES)
def test_rank_0_alone_may_hold_the_checkpoint(world, rule):
    first, plain = row_twins(world, SMALL, rule)
    second, _ = row_twins(world, SMALL, rule)
    train_both(first, plain)
    checkpoint = get(first, full_state_dict=True, cpu_offload=True)
    # set_state_dict would take the others' empty dicts to mean that there is no model to load.
    model = model_of(second)
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    set_model_state_dict(model, checkpoint["model_state_dict"], options=options)
    set_optimizer_state_dict(model, second, checkpoint["optim_state_dict"], options=options)
    train_both(second, plain, [2])
    assert_is_part(second, plain)


@on_ranks(2)
@pytest.mark.parametrize("rule", RULES)
def test_the_first_empty_step_changes_no_weight(world, rule):
    for form in FORMATS:
        optimizer, _ = row_twins(world, form, rule, max_grad_norm=1)
        before = [state["weight"] for state in local_snapshot(optimizer)]
        assert len(get(optimizer)["optim_state_dict"]["state"]) == len(SHAPES)
        assert_identical([state["weight"] for state in local_snapshot(optimizer)], before)
        full = [local(optimizer.get_full_weight(param)) for param in params_of(optimizer)]
        assert_identical(full, [weight.float() for weight in before])


@on_ranks(2)
def test_gathered_state_loads_into_a_plain_optimizer(world):
    for form in ADVISED:
        sharded, plain = row_twins(world, form, AdamW)
        second, _ = row_twins(world, form, AdamW, sharded=False)
        train_both(sharded, plain)
        put(second, get(sharded, full_state_dict=True))
        assert_is_part(second, plain)


@on_ranks(2)
def test_the_count_of_skipped_steps_survives(world):
    first, plain = row_twins(world, F32, AdamW, skip_nonfinite=True)
    second, _ = row_twins(world, F32, AdamW)
    give_grads(first, plain)
    local(params_of(first)[0].grad).fill_(math.inf)
    first.step()
    checkpoint = get_optimizer_state_dict(model_of(first), first)
    set_optimizer_state_dict(model_of(second), second, checkpoint)
    assert second.skipped_steps == 1
    assert "evenstep" not in second.param_groups[0]


@on_ranks(3)
def test_a_portable_state_dict_has_the_unsharded_floats(world):
    sharded, plain = row_twins(world, SMALL._replace(dtype=torch.float32, weights="auto"), AdamW)
    train_both(sharded, plain)
    checkpoint = sharded.state_dict(portable=True)
    wholes = {
        index: {k: v.full_tensor() if isinstance(v, DTensor) else v for k, v in state.items()}
        for index, state in checkpoint["state"].items()
    }
    assert_identical(wholes, plain.state_dict(portable=True)["state"])
    theirs = torch.optim.AdamW(params_of(sharded))
    theirs.load_state_dict(checkpoint)
    theirs.step()
    assert theirs.state[params_of(sharded)[0]]["step"] == 3


@on_ranks(3)
def test_a_plain_checkpoint_is_cut_and_converted_on_loading(world):
    for form in ADVISED:
        sharded, plain = row_twins(world, form, AdamW)
        source = row_twins(world, SMALL, AdamW)
        train_both(*source)
        for optimizer in (sharded, plain):
            optimizer.load_state_dict(saved(source[1]))
        assert_is_part(sharded, plain)


@on_ranks(2)
def test_state_that_is_cut_otherwise_is_cut_anew(world):
    rows, source = twins(world, [(line(world), ROWS)], SMALL, shapes=[(3, 64)])
    columns, plain = twins(world, [(line(world), COLUMNS)], SMALL, shapes=[(3, 64)])
    train_both(rows, source)
    columns.load_state_dict(rows.state_dict())
    plain.load_state_dict(source.state_dict())
    assert_is_part(columns, plain)
    with pytest.raises(ValueError, match="its state has DTensors"):
        AdamW(params_of(plain), **settings_for(AdamW)).load_state_dict(rows.state_dict())


def addresses(optimizer):
    return [local(each).data_ptr() for state in optimizer.state.values() for each in state.values()]


@on_ranks(2)
def test_every_shard_is_live_and_none_is_copied(world, tmp_path):
    for form in ADVISED:
        first, plain = row_twins(world, form, AdamW)
        second, _ = row_twins(world, form, AdamW)
        train_both(first, plain)
        if world.device == "cpu":  # it needs a backend for the CPU
            dcp.async_save(get(first), checkpoint_id=tmp_path / str(form)).result()
        else:
            dcp.save(get(first), checkpoint_id=tmp_path / str(form))
        target = get(second)
        before = addresses(second)
        dcp.load(target, checkpoint_id=tmp_path / str(form))
        train_both(second, plain, [2])
        assert_is_part(second, plain)
        put(second, target)
        assert addresses(second) == before
        assert_is_part(second, plain)


@on_ranks(2)
def test_i16_shards_pass_through_files_and_copies_and_can_still_be_gathered(world):
    sharded, plain = row_twins(world, SMALL._replace(weights="split16"), AdamW)
    train_both(sharded, plain)
    for checkpoint in (saved(sharded), copy.deepcopy(sharded.state_dict())):
        for key in ("remainder", "exp_avg_scales"):
            whole = checkpoint["state"][0][key].full_tensor()
            assert_identical(whole, saved(plain)["state"][0][key].int())
        sharded.load_state_dict(checkpoint)
        assert_is_part(sharded, plain)


@on_ranks(2)
def test_a_write_to_a_portable_shard_stops_the_step(world):
    sharded, plain = row_twins(world, SMALL, AdamW)
    train_both(sharded, plain)
    for write in (torch.Tensor.zero_, lambda moment: moment.to_local().zero_()):
        checkpoint = sharded.state_dict(portable=True)
        write(checkpoint["state"][0]["exp_avg"])
        with pytest.raises(RuntimeError, match="portable"):
            sharded.step()
        sharded.load_state_dict(checkpoint)
