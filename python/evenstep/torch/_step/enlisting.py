"""From a parameter and its state to what the library is told of them."""

from collections.abc import Container
from typing import Any, NamedTuple

import torch
from torch import Tensor

from evenstep.torch import _schema
from evenstep.torch._distributed import shards, sums, whole_matrices
from evenstep.torch._distributed.ranks import Ranks
from evenstep.torch._host import HostMemory
from evenstep.torch._state import param_state, precision
from evenstep.torch._types import Group, Hyper, ParamDesc, State


class Listed(NamedTuple):
    """A parameter, as the groups list it."""

    group: int
    param: Any
    name: str


class Enlisted(NamedTuple):
    state: State  # conformed
    desc: ParamDesc  # the same, as local tensors
    loss: str | None  # of precision, in conforming it


class Inputs(NamedTuple):
    """What the optimizer has in one step."""

    groups: list[Group]
    hypers: list[Hyper]
    state: dict[Tensor, State]
    taken: Container[Tensor] = frozenset()  # the parameters whose gradients have left `.grad`

    def has_grad(self, param: Tensor) -> bool:
        return param.grad is not None or param in self.taken


def _check(param: Tensor, state: State, group: Group, hyper: Hyper, name: str) -> _schema.Storage:
    param_state.check_param(param, name)
    weight = shards.local(param)
    if weight.data_ptr() % weight.element_size():  # mapped from an older safetensors file
        weight.data = weight.data.clone()
    if "use_muon" in state and bool(state["use_muon"]) != hyper.takes_matrices:
        raise ValueError(
            f"{name}: the use_muon in its state would be ignored; give it to the parameter's group"
        )
    storage = _schema.choose(param, group, hyper, name)
    param_state.check(state, param, storage, name, loading=False)
    return storage


def enlist(
    listed: Listed, inputs: Inputs, ranks: Ranks, host: HostMemory | None
) -> Enlisted | None:
    """None unless the parameter has a gradient or sound state. Nothing is changed."""
    index, param, name = listed
    old, hyper = inputs.state.get(param, {}), inputs.hypers[index]
    is_awaited = sums.needs_all_ranks(param, hyper) and (param.requires_grad or "step" in old)
    is_needed = inputs.has_grad(param) or is_awaited
    if not is_needed and "step" not in old:
        return None
    try:
        storage = _check(param, old, inputs.groups[index], hyper, name)
    except (TypeError, ValueError):
        if is_needed:
            raise
        return None  # it is judged when it has a gradient again
    if not is_needed and param_state.lacks_buffer(old, storage):
        return None
    new = param_state.conform(old, param, storage, host=host)
    weight, is_cut = shards.local(param), whole_matrices.is_cut(param, hyper)
    desc = ParamDesc(
        weight,
        name,
        index,
        _schema.WEIGHT_FORMATS.index(storage.weights),
        _schema.MOMENT_FORMATS.index(storage.moments),
        {key: shards.local(new[key]) for key in storage.keys},
        host is not None,
        shards.offset(param) * (2 if param.is_complex() else 1),
        ranks.counts(param),
        torch.empty_like(weight, dtype=torch.float32) if is_cut else None,
        sums.new_sums(param, hyper),
    )
    return Enlisted(new, desc, precision.weight_loss(old, param, storage, None))
