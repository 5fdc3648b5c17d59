"""Between live state and state dicts, which torch.optim can write and read too."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from evenstep.torch import _convert, _formats, _shards, _state
from evenstep.torch._members import named_params
from evenstep.torch._types import WHOLE_OPTIMIZER_OPTIONS, Group, Hyper, State

FORMAT_VERSION = 1

# torch's SGD and Muon would start a missing buffer afresh. On this they fail. It is no
# string, since torch.distributed.checkpoint cannot flatten those.
_NO_BUFFER = {"in 8-bit codes; for torch's optimizers, save state_dict(portable=True)": 0}
# ZeroRedundancyOptimizer copies its arguments into the groups.
_NOT_LOADED = ("evenstep", *WHOLE_OPTIMIZER_OPTIONS)
_SPLITS: dict[object, str] = {torch.int8: "split8", torch.int16: "split16", torch.int32: "split16"}
_BUFFER_KEYS = {"step", "code_order", *(f"momentum_buffer{e}" for e in ("", "_codes", "_scales"))}


def header(skipped_steps: Tensor) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "skipped_steps": int(skipped_steps)}


def read_header(saved: dict[str, Any]) -> int:
    """Checks the version, and returns the skipped steps."""
    version = saved["format_version"]
    if version > FORMAT_VERSION:
        raise ValueError(
            f"state_dict: has format version {version}, but this evenstep reads up to "
            f"{FORMAT_VERSION}; upgrade evenstep"
        )
    _state.check_count(saved["skipped_steps"], "state_dict: its skipped_steps")
    return int(saved["skipped_steps"])


def _float_count(count: float) -> Tensor:
    """torch.optim's foreach path refuses an integer step."""
    return torch.tensor(
        count, dtype=torch.float32 if count <= 2**24 else torch.float64, device="cpu"
    )


def _without_codes(state: State, param: Tensor) -> State:
    coded = [key.removesuffix("_codes") for key in state if str(key).endswith("_codes")]
    dropped = {"code_order", *(key + ending for key in coded for ending in ("_codes", "_scales"))}
    dtype = torch.bfloat16 if param.dtype == torch.bfloat16 else torch.float32
    kept = {key: value for key, value in state.items() if key not in dropped}
    parts = _state.local_state(state, param, dropped)
    return kept | {
        key: _shards.wrap(_convert.decode(parts, key, dtype), param, param.shape) for key in coded
    }


def _split_format(state: State) -> str | None:
    return _SPLITS.get(getattr(state.get("remainder"), "dtype", None))


def _as_stored(group: Group, states: dict[Any, State]) -> Group:
    """A format that was changed since the last step hasn't reached the state yet."""
    splits = (_split_format(states.get(key, {})) for key in group["params"])
    return group | {"weights": next(filter(None, splits), group["weights"])}


def _check_uncast(state: State, saved_weights: object, name: str) -> None:
    """torch.distributed.checkpoint casts what it loads to the type of the tensor that is there."""
    found = _split_format(state)
    if found and saved_weights in _SPLITS.values() and saved_weights != found:
        raise ValueError(
            f"state_dict: {name}: was saved with weights={saved_weights!r}, but its remainder has "
            f"been cast to that of {found!r}; load it in the saved format, and then change that"
        )


def export(
    packed: dict[str, Any], groups: list[Group], skipped_steps: Tensor, portable: bool
) -> dict[str, Any]:
    """From what torch.optim.Optimizer.state_dict packed. Only what changes is copied."""
    states = dict(packed["state"])
    keys = (key for group in packed["param_groups"] for key in group["params"])
    for key, (_, param, _) in zip(keys, named_params(groups), strict=True):
        if "step" in states.get(key, ()):
            state = _without_codes(states[key], param) if portable else states[key]
            state = _state.sendable(state, param)
            states[key] = {**state, "step": _float_count(float(state["step"]))}
            if "momentum_buffer_codes" in state:
                states[key]["momentum_buffer"] = dict(_NO_BUFFER)
            # torch's SGD knows its first step, which is undamped, by the lack of a buffer.
            if "momentum_buffer" in states[key] and states[key]["step"] == 0:
                states[key] = {k: v for k, v in state.items() if k not in _BUFFER_KEYS}
    ours = header(skipped_steps)
    # torch.distributed's wrappers pass on nothing but the state and the groups.
    first, *later = (_as_stored(group, states) for group in packed["param_groups"])
    groups = [first | {"evenstep": dict(ours)}, *later]
    return {**packed, "state": states, "param_groups": groups, "evenstep": ours}


class Loaded(NamedTuple):
    groups: list[Group]
    states: dict[Tensor, tuple[State, _formats.Storage]]  # checked, but not yet converted
    others: dict[Any, Any]  # entries of the state that belong to no parameter
    skipped_steps: int


def _read_skipped_steps(saved: dict[str, Any]) -> int:
    holders = [each for each in (saved, *saved["param_groups"]) if "evenstep" in each]
    counts = [read_header(each["evenstep"]) for each in holders]
    return counts[0] if counts else 0


def _merge_groups(saved: list[Group], current: list[Group], options: list[str]) -> list[Group]:
    """Options that the saver didn't know stay, and so do the formats: the state is converted."""
    saved_sizes = [len(group["params"]) for group in saved]
    sizes = [len(group["params"]) for group in current]
    if saved_sizes != sizes:
        raise ValueError(
            f"state_dict: its parameter groups have the sizes {saved_sizes}, but this "
            f"optimizer's have {sizes}"
        )
    return [
        {key: now[key] for key in options if key in now}
        | {key: value for key, value in then.items() if key not in _NOT_LOADED}
        | {"weights": now["weights"], "moments": now["moments"]}
        for then, now in zip(saved, current, strict=True)
    ]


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
    except (KeyError, TypeError) as error:
        raise ValueError(f"state_dict: is not an optimizer's state dict: {error!r}") from error
    hypers = check_groups(groups)
    keys = (key for group in groups for key in group["params"])
    states = {}
    for key, (index, param, name) in zip(keys, named_params(current), strict=True):
        state = remaining.pop(key, {})
        if not isinstance(state, dict):
            raise ValueError(f"state_dict: {name}: its state is {type(state).__name__}, not a dict")
        if state:
            storage = _formats.choose(param, groups[index], hypers[index], name)
            _state.check(state, param, storage, f"state_dict: {name}", loading=True)
            _check_uncast(state, saved["param_groups"][index].get("weights"), name)
            states[param] = (state, storage)
    if strays := [key for key in remaining if isinstance(key, int)]:
        raise ValueError(f"state_dict: has state for parameters {strays} that no group lists")
    return Loaded(groups, states, remaining, skipped_steps)


def _own_state(saved: State, param: Tensor, storage: _formats.Storage, offload: bool) -> State:
    state = _state.conform(saved, param, storage, copy=True, offload=offload)
    for key, value in state.items():
        passed_through = value is saved.get(key)  # the step has no use for it
        if passed_through and isinstance(value, Tensor):
            state[key] = value.detach().to(param.device, copy=True)
        elif passed_through:
            state[key] = copy.deepcopy(value)
    return state


def install(loaded: Loaded, live: dict[Tensor, State], offload: bool) -> None:
    """The old state is gone by now, so the new one needs no more memory than a step does."""
    try:
        for param, (state, storage) in loaded.states.items():
            live[param] = _own_state(state, param, storage, offload)
    except BaseException:
        live.clear()  # out of memory, say: a part of a checkpoint must not pass for the whole
        raise
