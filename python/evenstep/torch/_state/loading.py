"""Reads a state dict, ours or torch.optim's. All of it is checked, and nothing is changed."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from evenstep._saved_keys import RECENT_NORMS
from evenstep.torch import _foreign, _schema
from evenstep.torch._groups import named_params
from evenstep.torch._options import Options
from evenstep.torch._plain import plain
from evenstep.torch._state import (
    bitsandbytes,
    header,
    matching,
    migration,
    param_state,
    precision,
    recent_norms,
)
from evenstep.torch._state.precision import split_format
from evenstep.torch._step.totals import Counts
from evenstep.torch._types import OPTIONAL_KEYS, WHOLE_OPTIMIZER_OPTIONS, Group, Hyper, State

# ZeroRedundancyOptimizer copies its arguments into the groups.
_NOT_LOADED = ("params", "evenstep", RECENT_NORMS, *WHOLE_OPTIMIZER_OPTIONS)


class Loaded(NamedTuple):
    groups: list[Group]
    # Checked, but not yet converted. A parameter that can't be judged yet has no storage.
    states: dict[Tensor, tuple[State, _schema.Storage | None]]
    others: dict[Any, Any]  # entries of the state that belong to no parameter
    counts: Counts


def _merge_group(saved: Group, current: Group, options: list[str]) -> Group:
    """Options that the saver didn't know stay, and so do the formats: the state is converted."""
    taken = {key: plain(value) for key, value in saved.items() if key not in _NOT_LOADED}
    return (
        {key: current[key] for key in (*options, "param_names", *OPTIONAL_KEYS) if key in current}
        | copy.deepcopy(taken)
        | {key: current[key] for key in ("weights", "moments", "params")}
    )


def _check_uncast(state: State, saved_weights: object, name: str) -> None:
    """torch.distributed.checkpoint casts what it loads to the type of the tensor that is there."""
    found = split_format(state)
    if found and saved_weights in ("split8", "split16") and saved_weights != found:
        raise ValueError(
            f"state_dict: {name}: was saved with weights={saved_weights!r}, but its remainder has "
            f"been cast to that of {found!r}; load it in the saved format, and then change that"
        )


def _check_contents(state: State, listed: list[str], name: str) -> None:
    lost = [key for key in listed if state.get(key) is None]
    if "remainder" in listed and "remainder" not in lost and not split_format(state):
        lost.append("remainder")
    if lost:
        raise ValueError(
            f"state_dict: {name}: has lost the {lost} that it was saved with; if that is meant, "
            "delete state_dict['evenstep']"
        )


def _moments_in(state: State) -> list[str]:
    return [
        key
        for key in _schema.TELLING_MOMENTS
        if state.get(key) is not None or _schema.stem_in(state, key)
    ]


def _own_values(state: State, name: str) -> State:
    """Copies all but the tensors, and refuses those that couldn't be copied later."""
    owned = {}
    for key, value in state.items():
        if isinstance(value, Tensor) and value.is_meta:
            raise ValueError(f"state_dict: {name}: its {key} is a meta tensor, without data")
        try:
            owned[key] = value if isinstance(value, Tensor) else copy.deepcopy(value)
        except (RuntimeError, TypeError) as error:
            raise ValueError(f"state_dict: {name}: its {key} cannot be copied: {error}") from error
    return owned


def _take_state(remaining: dict[Any, Any], key: object, name: str) -> State:
    state = remaining.pop(key, {})
    if not isinstance(state, dict):
        raise ValueError(f"state_dict: {name}: its state is {type(state).__name__}, not a dict")
    # torch.distributed.checkpoint loads tensors in place, but puts other values under str(key).
    if state and isinstance(remaining.get(str(key)), dict):
        return {**state, **remaining.pop(str(key))}
    return state


def _check_state(
    state: State, param: Tensor, storage: _schema.Storage, name: str, named: bool
) -> None:
    known = [each.name for each in storage.used + storage.idle]
    if not named and (foreign := [key for key in _moments_in(state) if key not in known]):
        raise ValueError(f"state_dict: is of another algorithm: {name} has {foreign}")
    # Momentum was switched on after the last step. The dict names its rule, so the other keys are
    # a wrapper's, not another algorithm's.
    if named and not any(str(key).startswith(_schema.TELLING_MOMENTS) for key in state):
        storage = param_state.at_rest(state, storage)
    param_state.check(state, param, storage, f"state_dict: {name}", loading=True)


def _check_others(others: dict[Any, Any]) -> None:
    def is_of_a_parameter(key: object, value: object) -> bool:
        return isinstance(key, int) or (
            isinstance(value, dict) and bool("step" in value or _moments_in(value))
        )

    if strays := [key for key, value in others.items() if is_of_a_parameter(key, value)]:
        raise ValueError(f"state_dict: has state for parameters {strays} that no group lists")


def _read_groups(
    saved: list[Group],
    headers: list[header.Header],
    optimizer: Any,
    hyper_of: Callable[[Group], Hyper],
    options: Options,
) -> tuple[list[Group], list[Hyper]]:
    pairs = zip(saved, optimizer.param_groups, strict=True)
    groups = [_merge_group(then, now, list(optimizer.defaults)) for then, now in pairs]
    if headers and headers[-1].version == 1:
        migration.from_version_1(groups)
    try:
        hypers = [hyper_of(group) for group in groups]
    except (TypeError, ValueError):  # another rule's options may make no sense to this one
        for each in headers:
            header.check_rules(each, [hyper_of(group) for group in optimizer.param_groups])
        raise
    for each in headers:
        header.check_rules(each, hypers)
    for group, hyper in zip(groups, hypers, strict=True):
        migration.drop_ignored_keys(group, hyper, options)
        options.check_group(group, hyper, scheduled=True)
        if float(hyper.lr) <= -1:
            raise ValueError(f"state_dict: its lr is {float(hyper.lr):g}, where no schedule ends")
    return groups, hypers


def read(
    saved: dict[str, Any], optimizer: Any, hyper_of: Callable[[Group], Hyper], options: Options
) -> Loaded:
    current = optimizer.param_groups
    try:
        holders = [each for each in (saved, *saved["param_groups"]) if "evenstep" in each]
        headers = [header.read(each["evenstep"]) for each in holders]
        named = bool(headers and headers[-1].rules)
        lined_up = matching.line_up(saved["param_groups"], current)
        remaining = dict(saved["state"])
        contents = dict(saved["evenstep"]["contents"]) if "evenstep" in saved else {}
        saved_groups = {key: group for group in saved["param_groups"] for key in group["params"]}
        if any(map(bitsandbytes.wrote, remaining.values())):
            lined_up = list(map(bitsandbytes.read_group, lined_up, current))
        names = _schema.state_names([hyper_of(group) for group in current])
        _foreign.check_algorithm(lined_up, remaining, current, names)
    except (LookupError, TypeError) as error:
        raise ValueError(f"state_dict: is not an optimizer's state dict: {error!r}") from error
    groups, hypers = _read_groups(lined_up, headers, optimizer, hyper_of, options)
    counts = Counts(headers[0].skipped_steps if headers else 0, recent_norms.read(lined_up))
    keys = [key for group in lined_up for key in group["params"]]
    listed = list(named_params(current))
    taken = [
        dict(_take_state(remaining, key, each[2])) for key, each in zip(keys, listed, strict=True)
    ]
    own = iter(taken)
    for group in groups:
        optimizer._read_saved(group, [next(own) for _ in group["params"]])
    states, weight_losses, moment_losses = {}, {}, {}
    for key, state, (index, param, name) in zip(keys, taken, listed, strict=True):
        if not state:
            continue
        storage = param_state.storage_if_known(param, groups[index], hypers[index], name)
        if bitsandbytes.wrote(state):
            state = bitsandbytes.read_state(state, param, storage, hypers[index].rule, name)
        if storage:
            _check_state(state, param, storage, name, named)
            _check_uncast(state, saved_groups[key].get("weights"), name)
            weight_losses[name] = precision.weight_loss(
                state, param, storage, precision.lost_format(saved_groups[key], groups[index])
            )
            moment_losses[name] = precision.moment_loss(state, param, storage, saved_groups[key])
        _check_contents(state, contents.get(key, []), name)
        begun = storage and param_state.has_begun(state, storage)
        states[param] = (_own_values(state, name), storage if begun else None)
    _check_others(remaining)
    precision.warn(weight_losses)
    precision.warn(moment_losses)
    return Loaded(groups, states, remaining, counts)
