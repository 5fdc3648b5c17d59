"""Puts the averages of the weights into the model for a while."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor

from evenstep.torch import _private
from evenstep.torch._distributed import shards, zero
from evenstep.torch._groups import named_params
from evenstep.torch._interrupts import uninterrupted
from evenstep.torch._schema import AVERAGE
from evenstep.torch._state import param_state
from evenstep.torch._types import Group, Settings, State


def refuse_inside(settings: Settings, what: str) -> None:
    if settings.averaging:
        raise RuntimeError(f"{what}: is not possible inside averaged_weights()")


def show_to_model(settings: Settings) -> None:
    """Weights that were written outside a step, to those who keep copies: FSDP2 and ZeRO."""
    _private.reshard_all()
    zero.share_weights(settings)


def find(group: Group, state: State, param: Tensor, name: str) -> Tensor | None:
    """This rank's part. A parameter that hasn't been stepped has none, and is its own average."""
    if not group.get("ema_decay") or (average := state.get(AVERAGE)) is None:
        return None
    param_state.check_tensor(average, param.shape, param.dtype, f"{name}: its {AVERAGE}")
    return shards.part_of(average, param)


@contextlib.contextmanager
def in_model(
    groups: list[Group], states: dict[Tensor, State], settings: Settings
) -> Iterator[None]:
    """Only the parameters themselves are written, so a master or a remainder stays valid."""
    if not any(group.get("ema_decay") for group in groups):
        raise ValueError("ema_decay: is not set, so the optimizer keeps no average")
    refuse_inside(settings, "averaged_weights")
    kept: list[tuple[Tensor, Tensor]] = []
    try:
        with uninterrupted(), torch.no_grad():
            settings.averaging = True
            for index, param, name in named_params(groups):
                if (average := find(groups[index], states.get(param, {}), param, name)) is not None:
                    weight = shards.local(param)
                    device = "cpu" if settings.offload else weight.device
                    kept.append((param, weight.detach().to(device, copy=True)))
                    weight.copy_(average)
            show_to_model(settings)
        yield
    finally:
        with uninterrupted(), torch.no_grad():
            while kept:
                param, weight = kept.pop()
                shards.local(param).copy_(weight)
            settings.averaging = False
            show_to_model(settings)
