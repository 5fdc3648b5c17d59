"""Reads the state of bitsandbytes' Adam and AdamW, in 8 or 32 bits.

Its moments are state1 and state2. In 8 bits, an element is qmap[code] times the absmax of its block
of neighbours, or in old releases times the max of the tensor.
"""

from typing import Any

import torch
from torch import Tensor

from evenstep.torch._schema import Storage
from evenstep.torch._state import convert
from evenstep.torch._types import FAMILIES, Group, State

_NESTED = "__bnb_optimizer_quant_state__"
_MOMENTS = {"exp_avg": "1", "exp_avg_sq": "2"}
_KEYS = {kind + end for kind in ("state", "qmap", "absmax", "max", "new_max") for end in "12"}
_BLOCK_SIZES = (256, 2048)  # since 0.44, and before
_ADEMAMIX_OPTIONS = ("alpha", "t_alpha", "t_beta3")  # all of its optimizers save them


def wrote(state: object) -> bool:
    return isinstance(state, dict) and ("state1" in state or _NESTED in state)


def read_group(saved: Group, current: Group) -> Group:
    """Even its Adam decays the weights as AdamW does."""
    if len(saved.get("betas", ())) != 2:
        raise ValueError("state_dict: is of another algorithm: of bitsandbytes', but not its Adam")
    decoupled = {key: True for key in ("decoupled_weight_decay",) if key in current}
    return {key: value for key, value in saved.items() if key not in _ADEMAMIX_OPTIONS} | decoupled


def _tensor(state: State, key: str, name: str) -> Tensor:
    if not isinstance(value := state.get(key), Tensor):
        raise ValueError(f"state_dict: {name}: its state from bitsandbytes lacks {key}")
    return value


def _decode(state: State, end: str, name: str) -> Tensor:
    codes, table = state[f"state{end}"], _tensor(state, f"qmap{end}", name)
    scale_key, count = f"max{end}" if f"max{end}" in state else f"absmax{end}", codes.numel()
    scales = _tensor(state, scale_key, name).float().flatten()
    sizes = [count] if scale_key.startswith("max") else _BLOCK_SIZES
    size = next((each for each in sizes if -(-count // each) == len(scales)), None)
    if size is None or table.shape != (256,):
        raise ValueError(f"state_dict: {name}: its {scale_key} or qmap{end} doesn't fit its codes")
    values = table.to(codes.device, torch.float32).index_select(0, codes.flatten().int())
    whole = count // size
    values[: whole * size].view(whole, size).mul_(scales[:whole, None])
    values[whole * size :].mul_(scales[-1])
    return values.view(codes.shape)


def _narrowed(values: Tensor, key: str, storage: Storage | None) -> State:
    """At once, since a large model's state in f32 would fill the host."""
    moment = next((each for each in storage.used if each.name == key), None) if storage else None
    if storage is None or moment is None:
        return {key: values}
    if moment.scales_shape is None:
        return {key: values.to(moment.dtype)}
    codes, scales = convert.to_codes({key: values}, moment, storage.order, values, convert.always)
    return {f"{key}_codes": codes, f"{key}_scales": scales, "code_order": storage.order}


def read_state(saved: State, param: Tensor, storage: Storage | None, rule: str, name: str) -> State:
    state: dict[str, Any] = {**saved, **saved.get(_NESTED, {})}
    if FAMILIES[rule] != "adam" or "state2" not in state or "unorm_vec" in state:
        raise ValueError(
            f"state_dict: is of another algorithm: {name} has bitsandbytes' state, of which only "
            "that of Adam and AdamW can be loaded, and only by their relatives"
        )
    result = {key: value for key, value in state.items() if key not in (*_KEYS, _NESTED)}
    for key, end in _MOMENTS.items():
        moment = _tensor(state, f"state{end}", name)
        if moment.shape != param.shape:
            raise ValueError(
                f"state_dict: {name}: its state{end} has shape {list(moment.shape)}, not "
                f"{list(param.shape)}"
            )
        if not moment.is_contiguous():
            raise ValueError(
                f"state_dict: {name}: its state{end} isn't contiguous, and the order of its "
                "elements then depends on bitsandbytes' release and device. Delete that "
                "parameter's entry, to start its moments afresh"
            )
        if moment.dtype == torch.uint8:
            result |= _narrowed(_decode(state, end, name), key, storage)
        else:
            result[key] = moment
    return result
