"""Schedule-Free AdamW, with the arguments and the checkpoints of the package schedulefree."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from evenstep import _core
from evenstep.torch._distributed import shards, zero
from evenstep.torch._interrupts import uninterrupted
from evenstep.torch._optimizer import Optimizer
from evenstep.torch._options import refuse_differentiable
from evenstep.torch._rules import counts
from evenstep.torch._schema import EXTRA_KEYS
from evenstep.torch._state import average, convert, param_state
from evenstep.torch._step.enlisting import Inputs
from evenstep.torch._types import (
    Group,
    Hyper,
    Number,
    Offload,
    State,
    StepOptions,
    picked,
    shared_options,
)

_NUMBERS = {"lr_max": -1.0, "weight_sum": 0.0}  # before the first step


def _move(param: Tensor, state: State, beta1: float, train_mode: bool) -> None:
    weight, parts = shards.local(param), param_state.local_state(state, param, ("z", *EXTRA_KEYS))
    full = convert.read_full_weight(parts, weight)
    _core.move_to_mode(full, parts["z"].to(full), beta1, train_mode)
    convert.write_full_weight(parts, weight, full)


class AdamWScheduleFree(Optimizer):
    """schedulefree.AdamWScheduleFree. See `Optimizer` for the arguments from `max_grad_norm` on.

    It needs no schedule: call `train` before steps, and `eval` before you evaluate or save.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 0.0025,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        warmup_steps: int = 0,
        r: float = 0.0,
        weight_lr_power: float = 2.0,
        foreach: bool | None = True,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        max_grad_norm: float | None = None,
        skip_nonfinite: bool = False,
        skip_spikes: float | None = None,
        weights: str = "auto",
        moments: str = "auto",
        seed: int = 0,
        ema_decay: float | None = None,
        offload: Offload = False,
        step_in_backward: bool = False,
        unreplicated: bool = False,
        norm_process_group: Any = None,
    ) -> None:
        refuse_differentiable(differentiable)
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "r": r,
            "warmup_steps": warmup_steps,
            "train_mode": False,
            "weight_lr_power": weight_lr_power,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "maximize": maximize,
        }
        super().__init__(params, defaults, **shared_options(locals()))

    def train(self) -> None:
        """Moves the weights to where the gradients are taken."""
        self._set_train_mode(True)

    def eval(self) -> None:
        """Moves the weights to their average."""
        self._set_train_mode(False)

    def _set_train_mode(self, train_mode: bool) -> None:
        groups = [group for group in self.param_groups if group["train_mode"] != train_mode]
        if not groups:
            return
        average.refuse_inside(self._settings, "train() or eval()")
        self._between_steps("train() or eval()")
        states = self.state
        self._first_weights.forget()
        if self._stepper:
            self._stepper.forget_grads()  # a report can't replay a step on other weights
        moving = [
            (g, p) for g in groups for p in g["params"] if states.get(p, {}).get("z") is not None
        ]
        for group in groups:
            _core.check_group(self._hyper(group), True)
        for _, param in moving:
            param_state.check_tensor(states[param]["z"], param.shape, param.dtype, "z:")
        with uninterrupted(), torch.no_grad():
            for group, param in moving:
                _move(param, states[param], float(group["betas"][0]), train_mode)
            for group in (*groups, *zero.groups_of(self._settings)):
                group["train_mode"] = train_mode
            average.show_to_model(self._settings)

    def add_param_group(self, param_group: Group) -> None:
        if isinstance(param_group, dict) and self.param_groups:
            param_group.setdefault("train_mode", self.param_groups[0]["train_mode"])
        super().add_param_group(param_group)

    def _hyper(self, group: Group) -> Hyper:
        options = picked(group, "eps", "warmup_steps", "r", "weight_lr_power", "train_mode")
        return Hyper.with_betas("adamw_schedule_free", group, **options)

    def _read_step(self) -> tuple[Inputs, StepOptions]:
        """torch.distributed.checkpoint makes the state with a harmless step of no size."""
        for group in self.param_groups:
            if not group["train_mode"] and (self.state or group["lr"] != 0):
                raise RuntimeError(
                    "step: the optimizer is not in train mode; call its train() first"
                )
        return super()._read_step()

    def _read_saved(self, group: Group, states: list[State]) -> None:
        numbers = {key: group.pop(key) for key in _NUMBERS if key in group}
        counts.hand_down(group, "k", states, **numbers)
        group.pop("scheduled_lr", None)

    def _write_saved(self, group: Group, states: dict[Tensor, State], portable: bool) -> None:
        state = counts.furthest(list(states.values())) or {"step": 0}
        group.update({key: float(state.get(key, first)) for key, first in _NUMBERS.items()})
        group["k"] = int(state["step"])
        counts.sign(group, "k")
        group["scheduled_lr"] = float(group["lr"]) * min(
            group["k"] / (group["warmup_steps"] or 1), 1
        )
