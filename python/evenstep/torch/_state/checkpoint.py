"""From live state to a state dict, which torch.optim can read too."""

import itertools
from typing import Any

import torch
from torch import Tensor

from evenstep._saved_keys import NO_BUFFER
from evenstep.torch import _private
from evenstep.torch._distributed import shards
from evenstep.torch._groups import has_names, named_params
from evenstep.torch._plain import plain
from evenstep.torch._schema import CODE_ENDINGS, MOMENT_ENDINGS, MOMENT_NAMES, stem_in
from evenstep.torch._state import convert, header, param_state, recent_norms
from evenstep.torch._state.copies import Copies
from evenstep.torch._state.precision import split_format
from evenstep.torch._step.totals import Counts
from evenstep.torch._types import Group, Hyper, State

# torch's SGD and Muon would start a missing buffer afresh. On this they fail. It is no
# string, since torch.distributed.checkpoint cannot flatten those.
_NO_BUFFER = {NO_BUFFER: 0}
_BUFFER_KEYS = {"step", "code_order", *(f"momentum_buffer{e}" for e in MOMENT_ENDINGS)}
_MAXIMUM_KEYS = [f"max_exp_avg_sq{ending}" for ending in MOMENT_ENDINGS]


def _without_codes(state: State, param: Tensor, name: str, copies: Copies) -> State:
    coded = [key for key in MOMENT_NAMES if stem_in(state, key)]
    if not coded:
        return state
    dropped = {"code_order", *(key + ending for key in coded for ending in CODE_ENDINGS)}
    is_exact = param.dtype == torch.bfloat16 and stem_in(state, coded[0]) == coded[0]
    dtype = torch.bfloat16 if is_exact else torch.float32
    parts = param_state.local_state(state, param, dropped)
    made = {
        key: shards.wrap(convert.decode(parts, key, dtype), param, param.shape) for key in coded
    }
    made["step"] = state["step"].clone()  # it must stay the count of these moments
    for key, tensor in made.items():
        copies.add(f"{name}: its {key}", tensor)
    return {key: value for key, value in state.items() if key not in dropped} | made


def _complete(live: State, hyper: Hyper, name: str) -> None:
    """Adds what the next step would add after an edit, so that the dict loads, and stays live."""
    if isinstance(live.get("momentum_buffer"), Tensor):
        live.setdefault("step", 1)
    if "step" not in live:
        return
    if not (isinstance(live["step"], Tensor) and live["step"].dtype == torch.float64):
        param_state.check_count(live["step"], f"{name}: its step")
        moments = (live.get(key + ending) for key in MOMENT_NAMES for ending in MOMENT_ENDINGS)
        device = next((each.device for each in moments if isinstance(each, Tensor)), "cpu")
        live["step"] = convert.new_count(live["step"], device)
    state = param_state.without_replaced_codes(live)
    if hyper.options.get("amsgrad") and not any(
        torch.is_tensor(state.get(key)) for key in _MAXIMUM_KEYS
    ):
        for key in _MAXIMUM_KEYS:
            live.pop(key, None)
            if isinstance(squares := state.get(key.removeprefix("max_")), Tensor):
                live[key] = torch.zeros_like(squares)


def _export_state(
    live: State, param: Tensor, hyper: Hyper, name: str, copies: Copies | None
) -> State:
    _complete(live, hyper, name)
    if "step" not in live:
        return dict(live)
    state = param_state.without_replaced_codes(live)
    if copies is not None:
        state = _without_codes(state, param, name, copies)
    if stem_in(state, "momentum_buffer"):
        state["momentum_buffer"] = _private.flattenable(_NO_BUFFER)
    # torch's SGD knows its first step, which is undamped, by the lack of a buffer.
    if hyper.rule == "sgd" and "momentum_buffer" in state and state["step"] == 0:
        return {key: value for key, value in state.items() if key not in _BUFFER_KEYS}
    return state


def _export_group(group: Group, keys: list[int], states: dict[Any, State]) -> Group:
    left_out = ("params",) if has_names(group) else ("params", "param_names")
    packed = {key: plain(value) for key, value in group.items() if key not in left_out}
    # A format that was changed since the last step hasn't reached the state yet.
    splits = (split_format(states.get(key, {})) for key in keys)
    return packed | {"weights": next(filter(None, splits), packed["weights"]), "params": keys}


def _names_in(state: State) -> list[str]:
    return [
        key
        for key, value in state.items()
        if isinstance(key, str) and isinstance(value, Tensor) and not convert.is_spoiled(key, value)
    ]


def export(
    groups: list[Group],
    hypers: list[Hyper],
    live: dict[Any, Any],
    counts: Counts,
    copies: Copies | None,
) -> dict[str, Any]:
    """Its tensors are the optimizer's own. With `copies`, codes are decoded, and noted there."""
    states = {
        key: _export_state(live[param], param, hypers[index], name, copies)
        for key, (index, param, name) in enumerate(named_params(groups))
        if param in live
    }
    keys = itertools.count()
    packed = [_export_group(g, [next(keys) for _ in g["params"]], states) for g in groups]
    recent_norms.write(packed, counts.recent_norms)
    for first in packed[:1]:
        first["evenstep"] = header.of_the_first_group(counts.skipped_steps, hypers)
    # Without this list, a lost master or buffer would look like one that was never there.
    contents = {key: _names_in(state) for key, state in states.items()}
    others = {key: value for key, value in live.items() if not isinstance(key, Tensor)}
    return {
        "state": states | others,
        "param_groups": packed,
        "evenstep": header.of_the_whole(counts.skipped_steps, hypers) | {"contents": contents},
    }
