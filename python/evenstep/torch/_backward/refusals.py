"""What can't be obeyed once gradients are taken during the backward pass."""

import weakref
from typing import Any

from torch import Tensor

from evenstep.torch import _private
from evenstep.torch._backward import hooks
from evenstep.torch._types import Hyper, Settings, StepOptions

_NO_LOSS_SCALE = (
    "step_in_backward: takes no loss scale, grad_scale or found_inf, since it updates the first "
    'weights before the last gradient could overflow. Train in bf16, or take offload="all" instead'
)


class _Scaled:
    """Only a backward pass from a scaled loss holds one, so it goes however that pass ends."""

    def __call__(self) -> None:
        pass


_scaled_passes: "weakref.WeakSet[_Scaled]" = weakref.WeakSet()


def check_settings(settings: Settings) -> None:
    if settings.step_in_backward and settings.max_grad_norm is not None:
        raise ValueError(
            "max_grad_norm: a clip needs all gradients, but step_in_backward updates each weight "
            'as its own comes. offload="all" keeps the clip, and frees the gradients too'
        )
    if settings.step_in_backward and settings.skip_spikes is not None:
        raise ValueError(
            "skip_spikes: needs the norm of all gradients, but step_in_backward updates each "
            'weight as its own comes. offload="all" can skip, and frees the gradients too'
        )
    if settings.backward_mode and (settings.zero or settings.opaque_wrapper):
        raise ValueError(
            f"{settings.backward_mode}: takes the gradients before ZeroRedundancyOptimizer's ranks "
            "have averaged them; use FSDP2"
        )


def note_scaled(outputs: Any) -> None:
    """So that a step in backward refuses before its first update."""

    def note(_: Tensor) -> None:
        if _private.backward_id() >= 0:
            _scaled_passes.add(mark := _Scaled())
            _private.at_end_of_backward(mark)

    if isinstance(outputs, list | tuple):
        for each in outputs:
            note_scaled(each)
    elif hooks.are_in_use() and isinstance(outputs, Tensor) and outputs.requires_grad:
        outputs.register_hook(note)  # type: ignore[no-untyped-call]


def check_unscaled(options: StepOptions, in_backward: bool) -> None:
    scaled = in_backward and bool(_scaled_passes)
    if scaled or options.grad_scale is not None or options.found_inf is not None:
        raise ValueError(_NO_LOSS_SCALE)


def outside_scaling(mode: str) -> str:
    if mode == "step_in_backward":
        return (
            "step_in_backward: takes no loss scale and no clip. If a backward pass has run under a "
            "loss scale, it has updated the weights with the scaled gradients: load them again"
        )
    return (
        f"{mode}: leaves .grad None, so this loss scaler or clip would see no gradients; take "
        "evenstep.torch.GradScaler, and the optimizer's max_grad_norm"
    )


Noted = list[dict[str, object]]


def _comparable(value: object) -> object:
    """A tensor on a GPU is not read."""
    if not isinstance(value, Tensor):
        return value
    if value.is_cpu:
        return value.tolist()
    return id(value), value.is_inference() or _private.count_writes(value)


def note_options(hypers: list[Hyper], options: StepOptions) -> Noted:
    groups = [{key: _comparable(value) for key, value in each.options.items()} for each in hypers]
    return [{"skip_nonfinite": options.skip_nonfinite}, *groups]


def check_same_options(then: Noted, now: Noted) -> None:
    for old, new in zip(then, now, strict=False):  # a new group has had no update yet
        for key in (key for key in old if old[key] != new.get(key)):
            raise RuntimeError(
                f"{key}: has changed since the backward pass, in which step_in_backward updated "
                "the weights with the old value. Change options before backward, or after step()"
            )
