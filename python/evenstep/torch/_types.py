"""What the optimizers hand to the extension. It reads the tuples by position."""

from enum import IntEnum
from typing import Any, NamedTuple

from torch import Tensor

Group = dict[str, Any]
State = dict[str, Any]
Number = float | Tensor


class Rule(IntEnum):
    """evs_rule."""

    ADAMW = 0
    ADAM = 1
    TRANSFORMERS_ADAMW = 2
    RADAM = 3


class Hyper(NamedTuple):
    """evs_group."""

    rule: Rule
    lr: Number
    seed: int
    beta1: Number
    beta2: Number
    eps: float
    weight_decay: float
    maximize: bool = False
    amsgrad: bool = False
    correct_bias: bool = True
    decoupled_weight_decay: bool = False

    @property
    def moment_names(self) -> tuple[str, ...]:
        return ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")[: 2 + bool(self.amsgrad)]


class Member(NamedTuple):
    """evs_param."""

    weight: Tensor
    name: str
    id: int
    group: int
    weights: int
    moments: int
    state: dict[str, Tensor]


class StepOptions(NamedTuple):
    """evs_step_options."""

    max_grad_norm: float | None
    skip_nonfinite: bool
    grad_scale: Tensor | None
    found_inf: Tensor | None

    @property
    def measures(self) -> bool:
        return self.skip_nonfinite or self.max_grad_norm is not None or self.grad_scale is not None
