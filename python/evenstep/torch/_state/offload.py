"""The state of a GPU's parameter, in pinned host memory."""

from collections.abc import Callable

import torch
from torch import Tensor

from evenstep.torch._distributed import shards
from evenstep.torch._host import HostMemory, padded
from evenstep.torch._schema import Storage
from evenstep.torch._state import convert
from evenstep.torch._types import State


def local_bytes(param: Tensor, storage: Storage) -> int:
    own = storage.nbytes * shards.local(param).numel() // max(param.numel(), 1)
    return padded(own, len(storage.keys))


def is_in_place(state: State, param: Tensor, storage: Storage, keep: convert.MayShare) -> bool:
    """Whether it needs no more of the host's memory, as far as its keys tell."""
    parts = [shards.local(state.get(key)) for key in storage.keys]
    on_gpu = shards.local(param).is_cuda
    return all(
        isinstance(part, Tensor) and (not on_gpu or _is_pinned(part)) and keep(part)
        for part in parts
    )


def _is_pinned(tensor: Tensor) -> bool:
    return tensor.is_cpu and (tensor.is_pinned() or not tensor.numel())


def _twin(weight: Tensor, state: State, storage: Storage) -> Tensor:
    """Only what is new or converted and comes from the weight needs its values, and a download."""
    if any(each.starts_as_weight and state.get(each.name) is None for each in storage.used):
        return weight.cpu()
    if storage.extra:
        key = convert.extra_key(state, weight)
        if key is None or state[key].dtype != storage.extra[1]:
            return weight.cpu()
    return torch.empty_like(weight, device="cpu")


def conform(
    state: State | None,
    weight: Tensor,
    storage: Storage,
    conform_to: Callable[[Tensor], State],
    may_share: convert.MayShare,
    host: HostMemory,
) -> State:
    """`conform_to` gives the state for a twin of the weight. Where none has begun, only its shapes
    are worked out: new pinned memory is zeros already."""
    meta = torch.empty_like(weight, device="meta")
    from_weight = {"master", *(each.name for each in storage.used if each.starts_as_weight)}
    is_plain = state is None and all(
        each.name in from_weight for each in storage.used if each.first
    )
    result = conform_to(meta if is_plain else _twin(weight, state or {}, storage))
    flat = {"step", *(each.name for each in storage.used if each.per != "element")}
    counts = {"step", *(each.name for each in storage.used if each.per == "tensor")}
    tensors = {key: value for key, value in result.items() if isinstance(value, Tensor)}
    kept = {key for key, value in tensors.items() if _is_pinned(value) and may_share(value)}
    # One that stayed would keep the others' old memory alive.
    together = not kept >= tensors.keys() - counts
    moving = {
        key: value
        for key, value in tensors.items()
        if key not in kept or (together and key not in counts)
    }
    models = [
        value
        if key in flat or key.endswith(("_codes", "_scales"))
        else torch.empty_like(meta, dtype=value.dtype)
        for key, value in moving.items()
    ]
    for (key, value), pinned in zip(moving.items(), host.take(weight.device, models), strict=True):
        if not value.is_meta or key in from_weight:
            pinned.copy_(weight.cpu() if value.is_meta else value)
        if key in kept:
            value.data = pinned  # a state dict may hold it
        else:
            result[key] = pinned
    return result
