"""Folders of torch.distributed.checkpoint that torch's optimizers, or another format, saved."""

import pytest
import torch
import torch.distributed.checkpoint as dcp
from formats import ADVISED, SMALL, Format, copied_params, in_format, loaded, trained_in
from ranks import on_ranks
from sharding import F32, assert_is_part, train_both
from test_sharded_checkpoints import get, model_of, put, row_twins
from torch.distributed.checkpoint import CheckpointException, DefaultLoadPlanner
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from training import assert_same_training, params_of, saved, settings_for, step_counts, train

from evenstep.torch import SGD, AdamW, Muon

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore:.*loses precision")

INT8 = Format(torch.float32, "auto", "int8")
FORMS = [F32, INT8, *ADVISED]


class Route:
    def __init__(self, name):
        self.plain = name == "state_dict"
        self.options = StateDictOptions(flatten_optimizer_state_dict=name == "flattened")

    def get(self, optimizer):
        if self.plain:
            return optimizer.state_dict()
        return get_optimizer_state_dict(model_of(optimizer), optimizer, options=self.options)

    def save(self, optimizer, folder):
        dcp.save({"optimizer": self.get(optimizer)}, checkpoint_id=folder)

    def load(self, optimizer, folder, partial=False):
        target = self.get(optimizer)
        planner = DefaultLoadPlanner(allow_partial_load=partial)
        dcp.load({"optimizer": target}, checkpoint_id=folder, planner=planner)
        if self.plain:
            optimizer.load_state_dict(target)
        else:
            set_optimizer_state_dict(model_of(optimizer), optimizer, target, options=self.options)


def torchs(rule, form, device="cpu"):
    params = params_of(in_format(form, device, rule=rule))
    if not hasattr(torch.optim, rule.__name__):
        pytest.skip("this PyTorch lacks it")
    params = [param for param in params if param.ndim == 2 or rule is not Muon]
    theirs = getattr(torch.optim, rule.__name__)(params, **settings_for(rule))
    train(theirs)
    return theirs


def stepped_once(rule, source, form):
    """So that there is a state to load into, which the load must replace."""
    ours = rule(copied_params(source), **settings_for(rule) | form.options | {"lr": 0.5})
    train(ours, steps=[7])
    model_of(ours).load_state_dict(model_of(source).state_dict())
    return ours


@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize("route", ["state_dict", "by name"])
@pytest.mark.parametrize("form", FORMS, ids=str)
def test_torchs_adamw_loads_as_its_dict_does(device, form, route, partial, tmp_path):
    theirs = torchs(AdamW, form, device)
    Route(route).save(theirs, tmp_path)
    ours = stepped_once(AdamW, theirs, form)
    Route(route).load(ours, tmp_path, partial)
    twin = loaded(saved(theirs), copied_params(theirs), **form.options)
    assert ours.param_groups[0]["lr"] == theirs.param_groups[0]["lr"]
    train(ours, twin, steps=[3])
    assert step_counts(ours) == 4 * [4]
    assert_same_training(ours, twin)


@pytest.mark.parametrize("rule", [SGD, Muon])
@pytest.mark.parametrize("form", [F32, INT8], ids=str)
def test_torchs_buffers_load_too(rule, form, tmp_path):
    theirs = torchs(rule, form)
    Route("by name").save(theirs, tmp_path)
    ours = stepped_once(rule, theirs, form)
    Route("by name").load(ours, tmp_path)
    twin = loaded(saved(theirs), copied_params(theirs), rule, **form.options)
    train(ours, twin, steps=[3])
    assert_same_training(ours, twin)


def test_a_flattened_folder_of_torchs_loads_into_floats(tmp_path):
    theirs = torchs(AdamW, F32)
    Route("flattened").save(theirs, tmp_path)
    ours = stepped_once(AdamW, theirs, F32)
    Route("flattened").load(ours, tmp_path)
    assert_same_training(ours, loaded(saved(theirs), copied_params(theirs)))


@pytest.mark.parametrize("rule", [AdamW, SGD])
@pytest.mark.parametrize("route", ["state_dict", "by name"])
def test_our_floats_load_into_codes(rule, route, tmp_path):
    floats = trained_in(F32, rule=rule, seed=5)
    Route(route).save(floats, tmp_path)
    ours = stepped_once(rule, floats, INT8)
    Route(route).load(ours, tmp_path)
    assert ours.param_groups[0]["seed"] == 5
    assert_same_training(ours, loaded(saved(floats), copied_params(floats), rule, moments="int8"))


@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize(
    ("route", "then", "now", "cause"),
    [("flattened", F32, INT8, "saved as floats"), ("by name", INT8, F32, "saved with moments=")],
)
def test_what_cannot_be_converted_is_refused_whole(route, then, now, cause, partial, tmp_path):
    Route(route).save(trained_in(then), tmp_path)
    ours, twin = (trained_in(now) for _ in range(2))
    train(ours, twin, steps=[3])
    with pytest.raises(CheckpointException, match=cause):
        Route(route).load(ours, tmp_path, partial)
    assert_same_training(ours, twin)


def test_another_algorithms_folder_is_refused(tmp_path):
    theirs = torchs(AdamW, F32)
    theirs.param_groups[0].update(d_coef=1.0)
    Route("by name").save(theirs, tmp_path)
    with pytest.raises(CheckpointException, match="as Prodigy"):
        Route("by name").load(trained_in(F32), tmp_path, partial=True)


def test_floats_that_were_never_handed_over_stop_the_step(tmp_path):
    Route("by name").save(torchs(AdamW, F32), tmp_path)
    ours = trained_in(INT8)
    dcp.load({"optimizer": Route("by name").get(ours)}, checkpoint_id=tmp_path)
    with pytest.raises(RuntimeError, match="Pass that dict to load_state_dict"):
        ours.step()


def test_other_dicts_stay_strict(tmp_path):
    theirs, ours = torchs(AdamW, F32), trained_in(F32)
    dcp.save({"a": theirs.state_dict(), "b": theirs.state_dict()}, checkpoint_id=tmp_path)
    theirs.param_groups[0]["seed"] = 1
    with pytest.raises(CheckpointException, match=r"Missing key.*b\.param_groups\.0\.seed"):
        dcp.load({"a": ours.state_dict(), "b": theirs.state_dict()}, checkpoint_id=tmp_path)


@on_ranks(2)
def test_torchs_shards_load_into_ours(world, tmp_path):
    for form in (F32, INT8, SMALL):
        sources = [torch.optim.AdamW(params_of(each)) for each in row_twins(world, form, AdamW)]
        train_both(*sources)
        dcp.save(get(sources[0]), checkpoint_id=tmp_path / str(form))
        sharded, _ = row_twins(world, form, AdamW)
        dcp.load(target := get(sharded), checkpoint_id=tmp_path / str(form))
        put(sharded, target)
        plain = loaded(saved(sources[1]), params_of(sources[1]), **form.options)
        train_both(sharded, plain, [2])
        assert_is_part(sharded, plain)
