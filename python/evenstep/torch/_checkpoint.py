"""Between live state and state dicts, which torch.optim can write and read too."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from evenstep.torch import _state
from evenstep.torch._plans import named_params
from evenstep.torch._types import Group, Hyper, State

FORMAT_VERSION = 1


def _float_count(count: float) -> Tensor:
    """torch.optim's foreach path refuses an integer step."""
    return torch.tensor(
        count, dtype=torch.float32 if count <= 2**24 else torch.float64, device="cpu"
    )


def export(packed: dict[str, Any], skipped_steps: Tensor) -> dict[str, Any]:
    """From what torch.optim.Optimizer.state_dict packed. Only the counts are copied."""
    states = {
        key: {**state, "step": _float_count(float(state["step"]))}
        if isinstance(state, dict) and "step" in state
        else state
        for key, state in packed["state"].items()
    }
    ours = {"format": FORMAT_VERSION, "skipped_steps": int(skipped_steps)}
    return {**packed, "state": states, "evenstep": ours}


class Loaded(NamedTuple):
    groups: list[Group]
    states: dict[Tensor, State]
    others: dict[Any, Any]  # entries of the state that belong to no parameter
    skipped_steps: int


def _read_skipped_steps(saved: dict[str, Any]) -> int:
    ours = saved.get("evenstep", {"format": FORMAT_VERSION, "skipped_steps": 0})
    if ours["format"] > FORMAT_VERSION:
        raise ValueError(
            f"state_dict: has format version {ours['format']}, but this evenstep reads up to "
            f"{FORMAT_VERSION}; upgrade evenstep"
        )
    return int(ours["skipped_steps"])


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
        | then
        | {"weights": now["weights"], "moments": now["moments"]}
        for then, now in zip(saved, current, strict=True)
    ]


def read(
    saved: dict[str, Any],
    current: list[Group],
    options: list[str],
    check_groups: Callable[[list[Group]], list[Hyper]],
) -> Loaded:
    """Checks and converts all of a state dict, and changes nothing."""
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
            types = _state.tensor_types(param, groups[index], hypers[index])
            states[param] = _state.conform(state, param, types, f"state_dict: {name}", loading=True)
    if strays := [key for key in remaining if isinstance(key, int)]:
        raise ValueError(f"state_dict: has state for parameters {strays} that no group lists")
    return Loaded(groups, states, remaining, skipped_steps)
