"""From an optimizer's groups and state to what the library is told of each parameter."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from evenstep.torch import _formats, _precision, _shards, _state, _whole_matrices
from evenstep.torch._matching import has_names
from evenstep.torch._ranks import Ranks
from evenstep.torch._types import Group, Hyper, Member, Rule, State

_MAX_PARAMS = 2**20  # EVS_MAX_PARAMS


def check_number_of_params(groups: list[Group]) -> None:
    """The library would refuse them too, but only after each has been given its state."""
    if (count := sum(len(group["params"]) for group in groups)) > _MAX_PARAMS:
        raise ValueError(f"params: there are {count}, but the limit is {_MAX_PARAMS}")


def named_params(groups: list[Group], start: int = 0) -> Iterator[tuple[int, Tensor, str]]:
    """Each parameter, with its group's index and a name for messages."""
    for index, group in enumerate(groups[start:], start):
        names = group["param_names"] if has_names(group) else None
        for place, param in enumerate(group["params"]):
            name = names[place] if names else f"parameter {place} of group {index}"
            yield index, param, name


class Enlisted(NamedTuple):
    param: Any
    state: State  # conformed
    member: Member  # the same, as local tensors


def _new_direction(weight: Tensor) -> Tensor:
    order = _formats.memory_order(weight)
    return torch.empty_permuted(weight.shape, order, dtype=torch.float32, device=weight.device)


def _check(param: Tensor, state: State, group: Group, hyper: Hyper, name: str) -> _formats.Storage:
    _state.check_param(param, name)
    weight = _shards.local(param)
    if weight.data_ptr() % weight.element_size():  # mapped from an older safetensors file
        weight.data = weight.data.clone()
    if "use_muon" in state and bool(state["use_muon"]) != (hyper.rule == Rule.MUON):
        raise ValueError(
            f"{name}: the use_muon in its state would be ignored; give it to the parameter's group"
        )
    storage = _formats.choose(param, group, hyper, name)
    _state.check(state, param, storage, name, loading=False)
    return storage


def enlist(
    groups: list[Group],
    hypers: list[Hyper],
    state: dict[Tensor, State],
    ranks: Ranks,
    offload: bool,
) -> tuple[list[Enlisted], list[Tensor]]:
    """The parameters that have a gradient or sound state, and all the others."""
    check_number_of_params(groups)
    enlisted, idle, losses = [], [], {}
    for index, param, name in named_params(groups):
        old = state.get(param, {})
        # The other ranks wait for this one's part of a cut matrix, even without a gradient.
        is_cut = _whole_matrices.is_cut(param, hypers[index])
        is_needed = param.grad is not None or (is_cut and (param.requires_grad or "step" in old))
        storage = None
        try:
            if is_needed or "step" in old:
                storage = _check(param, old, groups[index], hypers[index], name)
        except (TypeError, ValueError):
            if is_needed:  # any other is judged when it has a gradient again
                raise
        if storage is None or (not is_needed and _state.lacks_buffer(old, storage)):
            idle.append(param)
            continue
        losses[name] = _precision.weight_loss(old, param, storage, {})
        new = _state.conform(old, param, storage, offload=offload)
        weight = _shards.local(param)
        member = Member(
            weight,
            name,
            index,
            _formats.WEIGHT_FORMATS.index(storage.weights),
            _formats.MOMENT_FORMATS.index(storage.moments),
            {key: _shards.local(new[key]) for key in storage.keys},
            _shards.offset(param) * (2 if param.is_complex() else 1),
            ranks.counts(param),
            _new_direction(weight) if is_cut else None,
        )
        enlisted.append(Enlisted(param, new, member))
    _precision.warn(losses)
    return enlisted, idle
