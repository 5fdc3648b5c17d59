"""From a state dict, ours or torch.optim's, to live state: all is checked before any is taken."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from evenstep.torch import _formats, _state
from evenstep.torch._checkpoint import SPLITS, read_header, split_format
from evenstep.torch._members import named_params
from evenstep.torch._types import WHOLE_OPTIMIZER_OPTIONS, Group, Hyper, State

# ZeroRedundancyOptimizer copies its arguments into the groups.
_NOT_LOADED = ("evenstep", *WHOLE_OPTIMIZER_OPTIONS)
# A state dict doesn't name its algorithm, but these tell them apart.
_TELLING_OPTIONS = ("betas", "eps", "dampening", "ns_steps")
_MOMENTS = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq", "momentum_buffer")


class Loaded(NamedTuple):
    groups: list[Group]
    states: dict[Tensor, tuple[State, _formats.Storage]]  # checked, but not yet converted
    others: dict[Any, Any]  # entries of the state that belong to no parameter
    skipped_steps: int


def _read_skipped_steps(saved: dict[str, Any]) -> int:
    holders = [each for each in (saved, *saved["param_groups"]) if "evenstep" in each]
    counts = [read_header(each["evenstep"]) for each in holders]
    return counts[0] if counts else 0


def _check_group(saved: Group, current: Group, index: int) -> None:
    known = {*current, "betas"} if "rule" in saved and "rule" in current else current  # Muon's
    if foreign := [key for key in _TELLING_OPTIONS if key in saved and key not in known]:
        raise ValueError(f"state_dict: is of another algorithm: group {index} has {foreign}")
    names = saved.get("param_names", [""] * len(saved["params"]))
    strings = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    if not strings or len(names) != len(saved["params"]):
        raise ValueError(f"state_dict: the param_names of group {index} don't name its parameters")


def _merge_groups(saved: list[Group], current: list[Group], options: list[str]) -> list[Group]:
    """Options that the saver didn't know stay, and so do the formats: the state is converted."""
    saved_sizes = [len(group["params"]) for group in saved]
    sizes = [len(group["params"]) for group in current]
    if saved_sizes != sizes:
        raise ValueError(
            f"state_dict: its parameter groups have the sizes {saved_sizes}, but this "
            f"optimizer's have {sizes}"
        )
    for index, (then, now) in enumerate(zip(saved, current, strict=True)):
        _check_group(then, now, index)
    return [
        {key: now[key] for key in options if key in now}
        | {key: value for key, value in then.items() if key not in _NOT_LOADED}
        | {"weights": now["weights"], "moments": now["moments"]}
        for then, now in zip(saved, current, strict=True)
    ]


def _check_uncast(state: State, saved_weights: object, name: str) -> None:
    """torch.distributed.checkpoint casts what it loads to the type of the tensor that is there."""
    found = split_format(state)
    if found and saved_weights in SPLITS.values() and saved_weights != found:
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
    return [key for key in _MOMENTS if state.get(key) is not None or f"{key}_codes" in state]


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


def _read_state(state: State, param: Tensor, storage: _formats.Storage, name: str) -> State:
    known = storage.moment_names + storage.idle_names
    if foreign := [key for key in _moments_in(state) if key not in known]:
        raise ValueError(f"state_dict: is of another algorithm: {name} has {foreign}")
    _state.check(state, param, storage, f"state_dict: {name}", loading=True)
    return _own_values(state, name)


def _check_others(others: dict[Any, Any]) -> None:
    def is_of_a_parameter(key: object, value: object) -> bool:
        return isinstance(key, int) or (
            isinstance(value, dict) and bool("step" in value or _moments_in(value))
        )

    if strays := [key for key, value in others.items() if is_of_a_parameter(key, value)]:
        raise ValueError(f"state_dict: has state for parameters {strays} that no group lists")


def read(
    saved: dict[str, Any],
    current: list[Group],
    options: list[str],
    check_groups: Callable[[list[Group]], list[Hyper]],
) -> Loaded:
    """Checks all of a state dict, and changes nothing."""
    try:
        skipped_steps = _read_skipped_steps(saved)
        groups = _merge_groups(saved["param_groups"], current, options)
        remaining = dict(saved["state"])
        contents = dict(saved["evenstep"]["contents"]) if "evenstep" in saved else {}
    except (LookupError, TypeError) as error:
        raise ValueError(f"state_dict: is not an optimizer's state dict: {error!r}") from error
    hypers = check_groups(groups)
    keys = (key for group in groups for key in group["params"])
    states = {}
    for key, (index, param, name) in zip(keys, named_params(current), strict=True):
        if state := _take_state(remaining, key, name):
            storage = _formats.choose(param, groups[index], hypers[index], name)
            states[param] = (_read_state(state, param, storage, name), storage)
            _check_uncast(state, saved["param_groups"][index].get("weights"), name)
            _check_contents(state, contents.get(key, []), name)
    _check_others(remaining)
    return Loaded(groups, states, remaining, skipped_steps)


def _own_state(saved: State, param: Tensor, storage: _formats.Storage, offload: bool) -> State:
    state = _state.conform(saved, param, storage, copy=True, offload=offload)
    for key, value in state.items():
        if value is saved.get(key) and isinstance(value, Tensor):  # the step has no use for it
            state[key] = value.detach().to(param.device, copy=True)
    return state


def install(loaded: Loaded, live: dict[Tensor, State], offload: bool) -> None:
    """The old state is gone by now, so the new one needs no more memory than a step does."""
    try:
        for param, (state, storage) in loaded.states.items():
            live[param] = _own_state(state, param, storage, offload)
    except BaseException:
        live.clear()  # out of memory, say: a part of a checkpoint must not pass for the whole
        raise
