"""Puts a checked state dict in the live state's place, so that one of the two is left whole."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from evenstep import _core
from evenstep.torch import _host
from evenstep.torch._distributed import shards
from evenstep.torch._interrupts import uninterrupted
from evenstep.torch._state import offload, param_state
from evenstep.torch._state.loading import Loaded
from evenstep.torch._types import State


def _tensors_in(states: Iterable[Any]) -> Iterator[Tensor]:
    values = (value for state in states if isinstance(state, dict) for value in state.values())
    parts = (shards.local(value) for value in values if isinstance(value, Tensor))
    return (part for part in parts if type(part) is Tensor and part.layout == torch.strided)


def _is_out_of_memory(error: BaseException) -> bool:
    worded = re.search("can't allocate memory|out of memory", str(error))  # the CPU's has no type
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(worded)


def _to_be_pinned(loaded: Loaded, own: set[object]) -> Counter[torch.device]:
    def is_own(part: Tensor) -> bool:
        return type(part) is Tensor and shards.identity(part) in own

    sizes: Counter[torch.device] = Counter()
    for param, (saved, storage) in loaded.states.items():
        weight = shards.local(param)
        if storage and weight.is_cuda and not offload.is_in_place(saved, param, storage, is_own):
            sizes[weight.device] += offload.local_bytes(param, storage)
    return sizes


def _build(loaded: Loaded, own: set[object], offloads: bool) -> dict[Any, Any]:
    unclaimed = set(own)
    host = _host.HostMemory(_to_be_pinned(loaded, own)) if offloads else None

    def claim(tensor: Tensor) -> bool:
        """The optimizer's own tensors are kept, each in one place. All others are copied."""
        if type(tensor) is not Tensor or tensor.layout != torch.strided:
            return False
        is_free = shards.identity(tensor) in unclaimed
        unclaimed.discard(shards.identity(tensor))
        return is_free

    built: dict[Any, State] = defaultdict(dict)
    for param, (saved, storage) in loaded.states.items():
        state = dict(saved)
        if storage:
            state = param_state.conform_at_rest(saved, param, storage, may_share=claim, host=host)
        for key in state.keys() - (param_state.used_keys(state, storage) if storage else ()):
            if isinstance(value := state[key], Tensor) and not claim(shards.local(value)):
                device = value.device if param.is_meta or offloads else param.device
                state[key] = value.detach().to(device, copy=True)
        built[param] = state
    built.update(loaded.others)
    return built


@torch.inference_mode(False)  # the state must outlive one around the load
def replace_state(
    live: dict[Any, Any],
    loaded: Loaded,
    offloads: bool,
    install: Callable[[dict[Any, Any]], None],
) -> None:
    """No old tensor is written. `install` takes the new state in one assignment."""
    own = {shards.identity(tensor) for tensor in _tensors_in(live.values())}
    kept = set(map(shards.identity, _tensors_in(state for state, _ in loaded.states.values())))
    sizes = [
        (tensor.is_cpu, tensor.nbytes)
        for tensor in _tensors_in(live.values())
        if shards.identity(tensor) not in kept
    ]
    built = None
    on_host = sum(size for is_cpu, size in sizes if is_cpu)
    if offloads:
        _host.require(_to_be_pinned(loaded, own).total(), "the loaded state", freed=on_host)
    if on_host < max(_core.host_bytes_available(), 1):  # else Linux would kill the process
        try:
            built = _build(loaded, own, offloads)
        except (MemoryError, RuntimeError) as error:
            if not sizes or not _is_out_of_memory(error):
                raise
    with uninterrupted():
        install(_build_in_place_of(live, loaded, own, offloads) if built is None else built)


def _build_in_place_of(
    live: dict[Any, Any], loaded: Loaded, own: set[object], offloads: bool
) -> dict[Any, Any]:
    live.clear()
    try:
        return _build(loaded, own, offloads)
    except Exception as error:
        kind = type(error) if _is_out_of_memory(error) else RuntimeError
        raise kind(
            "load_state_dict: there was no memory for the new state beside the old, so the old was "
            "dropped, and building the new one has failed too. The optimizer now has no state: "
            f"free some memory and load again. The cause: {error}"
        ) from error
