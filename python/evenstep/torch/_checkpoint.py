"""From live state to a state dict, which torch.optim can read too."""

from typing import Any

import torch
from torch import Tensor

from evenstep.torch import _convert, _shards, _state
from evenstep.torch._formats import MOMENT_ENDINGS
from evenstep.torch._members import named_params
from evenstep.torch._types import Group, State

FORMAT_VERSION = 1

# torch's SGD and Muon would start a missing buffer afresh. On this they fail. It is no
# string, since torch.distributed.checkpoint cannot flatten those.
_NO_BUFFER = {"in 8-bit codes; for torch's optimizers, save state_dict(portable=True)": 0}
SPLITS: dict[object, str] = {torch.int8: "split8", torch.int16: "split16", torch.int32: "split16"}
_BUFFER_KEYS = {"step", "code_order", *(f"momentum_buffer{e}" for e in MOMENT_ENDINGS)}


def header(skipped_steps: Tensor) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "skipped_steps": int(skipped_steps)}


def read_header(saved: dict[str, Any]) -> int:
    """Checks the version, and returns the skipped steps."""
    version = saved["format_version"]
    if type(version) is not int or version < 1:
        raise ValueError(f"state_dict: its format version is {version!r}, which no evenstep wrote")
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


def split_format(state: State) -> str | None:
    return SPLITS.get(getattr(state.get("remainder"), "dtype", None))


def _as_stored(group: Group, states: dict[Any, State]) -> Group:
    """A format that was changed since the last step hasn't reached the state yet."""
    splits = (split_format(states.get(key, {})) for key in group["params"])
    return group | {"weights": next(filter(None, splits), group["weights"])}


def _names_in(state: State) -> list[str]:
    return [
        key
        for key, value in state.items()
        if isinstance(key, str)
        and isinstance(value, Tensor)
        and not _convert.is_spoiled(key, value)
    ]


def export(
    packed: dict[str, Any], groups: list[Group], skipped_steps: Tensor, portable: bool
) -> dict[str, Any]:
    """From what torch.optim.Optimizer.state_dict packed. Only what changes is copied."""
    states = dict(packed["state"])
    keys = [key for group in packed["param_groups"] for key in group["params"]]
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
    # torch.distributed's wrappers pass on nothing but the state and the groups.
    first, *later = (_as_stored(group, states) for group in packed["param_groups"])
    groups = [first | {"evenstep": header(skipped_steps)}, *later]
    # Without this list, a lost master or buffer would look like one that was never there.
    contents = {key: _names_in(states[key]) for key in keys if key in states}
    ours = header(skipped_steps) | {"contents": contents}
    return {**packed, "state": states, "param_groups": groups, "evenstep": ours}
