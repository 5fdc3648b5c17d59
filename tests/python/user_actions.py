"""What users do to an optimizer. Each action takes a `Run`, and a `pick` for all of its choices.

A pick from nothing calls the action off, so such a pick comes before the first change.
"""

import copy
import io
import pickle
import tempfile

import torch
import torch.distributed.checkpoint as dcp
from formats import permuted, row_major
from oracles import ORACLES
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from torch.optim import lr_scheduler

from evenstep.torch import SGD, AdEMAMix

SEEDS = range(1000)
FLAGS = [False, True]
OPTIONS = {
    "lr": [0.05, 0.01, 0, -1e-20, -7e-6, torch.tensor(0.03, dtype=torch.float64)],
    "betas": [(0.9, 0.999), (0.5, 0.75), [0.0, 0.9]],
    "eps": [1e-8, 1e-3, 0.1],
    "weight_decay": [0, 0.01, 0.1],
    "momentum": [0, 0.5, 0.9],
    "dampening": [0, 0.25],
    "ns_steps": [1, 5],
    "alpha": [0, 2.0, 8],
    "adjust_lr_fn": [None, "match_rms_adamw"],
    "decoupled_weight_decay": FLAGS,
} | dict.fromkeys(["maximize", "amsgrad", "nesterov", "correct_bias", "flatten"], FLAGS)
NONSENSE = {"betas": (0.9, 1.5), "eps": -1e-9, "weight_decay": -0.5, "momentum": -0.5}
SCHEDULERS = {
    "LinearLR": {"start_factor": 1.0, "end_factor": 0.0, "total_iters": 3},
    "LambdaLR": {"lr_lambda": lambda step: max(1 - step / 3, 0) - 1e-4},
    "CosineAnnealingLR": {"T_max": 3},
    "OneCycleLR": {"max_lr": 0.05, "total_steps": 60, "pct_start": 0.1},
}
MOMENTS = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq", "momentum_buffer", "exp_avg_slow")


def option_for(rule, key, value):
    third_beta = key == "betas" and rule is AdEMAMix
    return type(value)([*value, 0.95]) if third_beta else copy.deepcopy(value)


def _require(pick, condition):
    pick([True] if condition else [])


def step(run, pick):
    run.step(pick(SEEDS), missing=[name for name in run.names if pick([False] * 3 + [True])])


def step_a_shallow_copy(run, pick):
    original, run.optimizer = run.optimizer, copy.copy(run.optimizer)
    step(run, pick)
    run.optimizer = original


def edit_group(run, pick):
    key = pick(run.options)
    value = pick(OPTIONS[key] * 10 + ([NONSENSE[key]] if key in NONSENSE else []))
    run.group(pick(run.names))[key] = option_for(run.rule, key, value)
    if key in NONSENSE and value == NONSENSE[key]:
        run.spoiled.add("beta2" if key == "betas" else key)


def schedule(run, pick):
    name = pick(SCHEDULERS)
    run.scheduler = getattr(lr_scheduler, name)(run.optimizer, **SCHEDULERS[name])


def _pick_entry(run, pick, keys=("step", *MOMENTS)):
    name, key = pick([(name, key) for name in run.names for key in keys if key in run.state(name)])
    if key == "step":  # at 0, our SGD starts its buffer again; torch's has no count
        return name, key, torch.tensor(pick([1.0, 7.0, 5000.0] + [0.0] * (run.rule is not SGD)))
    return name, key, run.noise(name, pick(SEEDS)).abs()


def write_state(run, pick):
    name, key, value = _pick_entry(run, pick)
    run.state(name)[key].copy_(value)


def write_through_a_state_dict(run, pick):
    name, key, value = _pick_entry(run, pick)
    held = run.optimizer.state_dict()["state"][run.names.index(name)][key]
    if pick(FLAGS):
        step(run, pick)
    held.copy_(value)


def replace_state(run, pick):
    name, key, value = _pick_entry(run, pick)
    what = pick(["the tensor", "its data", "the dict"])
    if what == "its data":
        run.state(name)[key].data = value.to(run.state(name)[key])
    elif what == "the tensor":
        run.state(name)[key] = torch.stack([value, value], -1)[..., 1]  # with gaps
    else:
        run.optimizer.state[run.model[name]] = run.state(name) | {key: value}


def set_momentum_buffer(run, pick):
    name = pick([name for name in run.names if "momentum" in run.group(name)])
    run.optimizer.state[run.model[name]]["momentum_buffer"] = run.noise(name, pick(SEEDS))


def delete_state(run, pick):
    name = pick([name for name in run.names if run.state(name)])
    what = pick(["its entry", "its keys", "all entries", "momentum_buffer", "max_exp_avg_sq"])
    if what == "its entry":
        del run.optimizer.state[run.model[name]]
    elif what in ("its keys", "all entries"):
        (run.state(name) if what == "its keys" else run.optimizer.state).clear()
    else:
        for ending in ("", "_codes", "_scales"):
            run.state(name).pop(what + ending, None)


def keep_a_wrappers_keys(run, pick):
    name = pick([name for name in run.names if run.state(name) or "momentum" in run.group(name)])
    run.optimizer.state[run.model[name]].update(slow=run.noise(name, pick(SEEDS)), syncs=3)
    run.group(name)["name"] = "mine"


def add_parameter(run, pick):
    name = pick(sorted(run.model.keys() - run.names))
    if beside := pick([None, *run.names]):
        run.arrange(run.group(beside), [name, *run.names_in(run.group(beside))])
    else:
        run.optimizer.add_param_group({"params": run.listed([name]), "lr": 0.02})
        run.scheduler = None


def remove_parameter(run, pick):
    name = pick([name for name in run.names if len(run.group(name)["params"]) > 1])
    group, to = run.group(name), pick([None, *(other for other in run.names if other != name)])
    run.arrange(group, [other for other in run.names_in(group) if other != name])
    if to:
        run.arrange(run.group(to), [*run.names_in(run.group(to)), name])
    else:
        run.optimizer.state.pop(run.model[name], None)


def remove_group(run, pick):
    groups = run.optimizer.param_groups
    for param in groups.pop(pick(range(len(groups) if groups[1:] else 0)))["params"]:
        run.optimizer.state.pop(param, None)
    run.scheduler = None


def reorder(run, pick):
    if name := pick([None, *run.names]):
        run.arrange(run.group(name), run.names_in(run.group(name))[::-1])
    else:
        run.optimizer.param_groups.reverse()


def freeze_or_thaw(run, pick):
    run.model[pick(run.names)].requires_grad_(pick([False, True, True])).grad = None


def rebind(run, pick):
    param = run.model[pick(run.names)]
    param.data = param.data * 0.5


def set_weight(run, pick):
    name = pick(run.names)
    setter = getattr(run.optimizer, "set_full_weight", lambda param, value: param.data.copy_(value))
    setter(run.model[name], run.noise(name, pick(SEEDS)))


def change_layout(run, pick):
    param = run.model[pick([name for name in run.names if run.model[name].ndim in (2, 4)])]
    param.data = (permuted if pick(FLAGS) else row_major)(param.data)


def _through_a_file(state_dict):
    file = io.BytesIO()
    torch.save(state_dict, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def save_and_load(run, pick):
    carrier = pick(["live", "deepcopy", "file"])
    saved = run.state_dict(portable=pick(FLAGS))
    saved = {"live": dict, "deepcopy": copy.deepcopy, "file": _through_a_file}[carrier](saved)
    if pick(["into itself", "into a new one"]) == "into a new one":
        run.rebuild()
    elif carrier != "live":
        run.stray()
    run.load(saved)


def pass_through_torch(run, pick):
    _require(pick, run.survives_torch)
    other = ORACLES[run.rule]([{"params": g["params"]} for g in run.optimizer.param_groups])
    other.load_state_dict(_through_a_file(run.state_dict(portable=True)))
    run.rebuild()
    run.load(other.state_dict())


def load_in_another_order(run, pick):
    """torch goes by position, so there the order stays."""
    _require(pick, run.named)
    saved, before = _through_a_file(run.state_dict()), run.layout
    run.rebuild([names[::-1] for names in before[::-1]] if run.is_ours else before)
    run.load(saved)
    run.optimizer.param_groups = [run.group(names[0]) for names in before]
    for group, names in zip(run.optimizer.param_groups, before, strict=True):
        run.arrange(group, names)


def _by_name(run, pick):
    """torch drops the state of what is frozen, and can't flatten the tuple `code_order`."""
    _require(pick, run.has_final_keys() and all(run.model[n].requires_grad for n in run.names))
    flat = pick([False] if any("code_order" in run.state(name) for name in run.names) else FLAGS)
    options = StateDictOptions(flatten_optimizer_state_dict=flat)

    def put(saved):
        run.mark()
        set_optimizer_state_dict(run.model, run.optimizer, saved, options=options)

    return lambda: get_optimizer_state_dict(run.model, run.optimizer, options=options), put


def get_and_set_by_name(run, pick):
    get, put = _by_name(run, pick)
    saved = get()
    if pick(["its own tensors", "copies"]) == "copies":
        saved = copy.deepcopy(saved)
        run.stray()
    put(saved)


def load_a_folder_in_place(run, pick):
    _require(pick, run.has_final_keys())
    get, put = run.state_dict, run.load
    if pick(["by name", "by position"]) == "by name":
        get, put = _by_name(run, pick)
    with tempfile.TemporaryDirectory() as folder:
        dcp.save({"optimizer": get()}, checkpoint_id=folder)
        old, keys = run.optimizer, [set(run.state(name)) for name in run.names]
        if pick(["into itself", "into a new one"]) == "into a new one":
            run.rebuild()
            for group, options in zip(run.optimizer.param_groups, old.param_groups, strict=True):
                group.update(options)
        run.stray()
        if keys != [set(run.state(name)) for name in run.names]:  # a wrapper's, or idle ones
            run.optimizer = old
        target = {"optimizer": get()}
        dcp.load(target, checkpoint_id=folder)
    if pick(["and set it", "and no more"]) == "and set it":
        put(target["optimizer"])


def copy_whole(run, pick):
    way = pick(["copy", "deepcopy", "pickle"])
    if way == "copy":
        run.optimizer = copy.copy(run.optimizer)
    else:
        both = run.model, run.optimizer
        both = copy.deepcopy(both) if way == "deepcopy" else pickle.loads(pickle.dumps(both))
        run.stray()  # which must not reach the copy
        run.model, run.optimizer = both


EDITS = [edit_group] * 4 + [schedule, set_momentum_buffer, delete_state, keep_a_wrappers_keys]
EDITS += [write_state, write_through_a_state_dict, replace_state, freeze_or_thaw, rebind]
EDITS += [add_parameter, remove_parameter, remove_group, reorder, change_layout, set_weight]
EDITS += [step_a_shallow_copy]
ROUTES = [save_and_load] * 2 + [pass_through_torch, load_in_another_order, get_and_set_by_name]
ROUTES += [load_a_folder_in_place, copy_whole]
