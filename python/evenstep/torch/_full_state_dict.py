"""A model's state dict, with the bits of its weights that only the optimizer holds."""

from typing import Any

import torch
from torch import Tensor

from evenstep.torch._distributed import shards
from evenstep.torch._groups import all_params
from evenstep.torch._optimizer import Optimizer
from evenstep.torch._state.param_state import is_placeholder
from evenstep.torch._wrappers import unwrapped


def _place_of(tensor: Tensor) -> object:
    """A state dict's hooks may give another object for the same memory. An empty shard has none."""
    part = shards.local(tensor)
    if type(part) not in (Tensor, torch.nn.Parameter) or not part.numel():
        return id(tensor)
    return shards.identity(part)


def full_state_dict(
    model: torch.nn.Module, optimizer: Optimizer, *, device: torch.device | str | None = None
) -> dict[str, Any]:
    """`model.state_dict()`, with each of the optimizer's parameters as `get_full_weight` gives it.

    Tied weights stay one tensor. Buffers and other parameters are the model's own, in their types.
    With `device`, each tensor goes there at once, so that the GPU needn't hold all the copies.
    """
    if not isinstance(ours := unwrapped(optimizer), Optimizer):
        raise TypeError(f"optimizer: must be one of evenstep's, not {type(ours).__name__}")
    entries = model.state_dict(keep_vars=True)
    params = {_place_of(p): p for p in all_params(ours.param_groups) if not is_placeholder(p)}
    made: dict[object, Tensor] = {}
    for key, value in entries.items():
        if not isinstance(value, Tensor) or torch.nn.parameter.is_lazy(value):
            continue
        place = id(value) if is_placeholder(value) else _place_of(value)
        if place not in made:
            full = ours.get_full_weight(params[place]) if place in params else value.detach()
            made[place] = full if device is None else full.to(device)
        entries[key] = made[place]
    return entries
