"""What the optimizers hand to their plans. The extension reads the tuples by position."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

from torch import Tensor

Group = dict[str, Any]
State = dict[str, Any]
Number = float | Tensor

WHOLE_OPTIMIZER_OPTIONS = (
    "max_grad_norm",
    "skip_nonfinite",
    "offload",
    "norm_process_group",
    "workspace_limit",
)


class Rule(IntEnum):
    """evs_rule."""

    ADAMW = 0
    ADAM = 1
    TRANSFORMERS_ADAMW = 2
    RADAM = 3
    SGD = 4
    LION = 5
    MUON = 6

    @property
    def family(self) -> "Rule":
        """Rules of one family can go on from each other's state."""
        return Rule.ADAM if self <= Rule.RADAM else self


class Hyper(NamedTuple):
    """evs_group. An ellipsis leaves the library's default for the rule."""

    rule: Rule
    lr: Number
    seed: int
    weight_decay: Number
    maximize: bool
    beta1: Any = ...
    beta2: Any = ...
    eps: Any = ...
    amsgrad: Any = False
    correct_bias: Any = ...
    decoupled_weight_decay: Any = ...
    momentum: Any = 0
    dampening: Any = ...
    nesterov: Any = ...
    flatten: Any = False
    lr_adjustment: Any = ...
    ns_steps: Any = ...
    ns_a: Any = ...
    ns_b: Any = ...
    ns_c: Any = ...

    @staticmethod
    def of(rule: Rule, group: Group, *betas: Number, **options: Any) -> "Hyper":
        shared = group["lr"], int(group["seed"]), group["weight_decay"], group["maximize"]
        return Hyper(rule, *shared, *betas, **options)

    @staticmethod
    def with_betas(rule: Rule, group: Group, **options: object) -> "Hyper":
        try:
            beta1, beta2 = group["betas"]
        except (TypeError, ValueError) as error:
            raise type(error)(f"betas: must be two numbers, not {group['betas']!r}") from None
        return Hyper.of(rule, group, beta1, beta2, **options)

    def is_stack(self, param: Tensor) -> bool:
        """Whether Muon takes the parameter for several matrices."""
        return param.ndim == 3 and not self.flatten

    @property
    def moments(self) -> tuple[tuple[str, ...], int]:
        """The names of all moments that the rule can have, and how many of them are in use."""
        if self.rule in (Rule.SGD, Rule.MUON):
            return ("momentum_buffer",), bool(self.momentum)
        if self.rule == Rule.LION:
            return ("exp_avg",), 1
        return ("exp_avg", "exp_avg_sq", "max_exp_avg_sq"), 2 + bool(self.amsgrad)


class Member(NamedTuple):
    """evs_param."""

    weight: Tensor
    name: str
    group: int
    weights: int
    moments: int
    state: dict[str, Tensor]
    offset: int = 0
    in_norm: bool = True
    direction: Tensor | None = None


class StepOptions(NamedTuple):
    """evs_step_options."""

    max_grad_norm: float | None
    skip_nonfinite: bool
    grad_scale: Tensor | None
    found_inf: Tensor | None

    @property
    def measures(self) -> bool:
        return self.skip_nonfinite or self.max_grad_norm is not None or self.grad_scale is not None

    @property
    def may_skip(self) -> bool:
        return self.measures or self.found_inf is not None


@dataclass
class Settings:
    """An object of their own: wrappers such as Lightning's forward reading, but not assignment."""

    offload: bool = False
    norm_process_group: Any = None
    workspace_limit: int = 0  # Muon's
    max_grad_norm: float | None = None
    skip_nonfinite: bool = False
    # A wrapper that shares the parameters among ranks: a weak reference to ZeRO, or another's name.
    zero: Any = None
    opaque_wrapper: str | None = None
    # What a checkpoint of ZeRO's is about to write into the groups. It is no edit of the user's.
    loaded_by_zero: Group = field(default_factory=dict)
    warned_of: set[str] = field(default_factory=set)
    # A GradScaler's scale and found-inf flag, during its call of step.
    scaling: tuple[Tensor | None, Tensor | None] = (None, None)
