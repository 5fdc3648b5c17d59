"""What the optimizers hand to their steps. The extension reads the tuples by position."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from torch import Tensor

from evenstep import _core

Group = dict[str, Any]
State = dict[str, Any]
Number = float | Tensor
Offload = bool | Literal["all"]

WHOLE_OPTIMIZER_OPTIONS = (
    "max_grad_norm",
    "skip_nonfinite",
    "skip_spikes",
    "offload",
    "step_in_backward",
    "unreplicated",
    "norm_process_group",
    "workspace_limit",
)

# A group has these keys only if they were given, so that older checkpoints and torch's still fit.
OPTIONAL_KEYS = ("ema_decay", "cautious_decay", "normuon_beta2", "split", "stack")

# Rules of one family can go on from each other's state.
FAMILIES = {name: _core.rules[family][0] for name, family, _ in _core.rules}
_MATRIX_RULES = {name for name, _, matrices in _core.rules if matrices}
# The options that decide each rule's state.
STATE_OPTIONS = {
    rule: [name for name, _, _, decides_state in _core.options if decides_state >> number & 1]
    for number, (rule, _, _) in enumerate(_core.rules)
}


def given(**options: Any) -> dict[str, Any]:
    """Of OPTIONAL_KEYS."""
    return {
        key: value for key, value in options.items() if value is not None and value is not False
    }


def shared_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Of a constructor's arguments, those that every class has and hands to `Optimizer`. Each
    spells them out, for editors and for tools that read signatures."""
    keys = (*WHOLE_OPTIMIZER_OPTIONS, "weights", "moments", "seed", "ema_decay")
    return {key: arguments[key] for key in keys if key != "workspace_limit"}


def picked(group: Group, *keys: str, **renamed: str) -> dict[str, Any]:
    """Options by the library's names, from the same keys or from others."""
    return {key: group[key] for key in keys} | {name: group[key] for name, key in renamed.items()}


class Hyper(NamedTuple):
    """evs_group, with the options under the library's names. One left out keeps its default."""

    rule: str
    options: dict[str, Any]

    @staticmethod
    def of(rule: str, group: Group, **options: Any) -> "Hyper":
        options["lr"], options["weight_decay"] = group["lr"], group["weight_decay"]
        options["ema_decay"] = 0.0 if (decay := group.get("ema_decay")) is None else decay
        options["cautious_decay"] = group.get("cautious_decay", False)
        options["seed"], options["maximize"] = int(group["seed"]), group["maximize"]
        return Hyper(rule, options)

    @staticmethod
    def with_betas(rule: str, group: Group, **options: object) -> "Hyper":
        try:
            beta1, beta2 = group["betas"]
        except (TypeError, ValueError) as error:
            raise type(error)(f"betas: must be two numbers, not {group['betas']!r}") from None
        return Hyper.of(rule, group, beta1=beta1, beta2=beta2, **options)

    @property
    def lr(self) -> Number:
        return self.options["lr"]  # type: ignore[no-any-return]

    @property
    def family(self) -> str:
        return FAMILIES[self.rule]

    @property
    def takes_matrices(self) -> bool:
        return self.rule in _MATRIX_RULES

    @property
    def state_key(self) -> tuple[Any, ...]:
        """The rule, those of the options that decide the state which are on, and any split."""
        options = self.options
        return self.rule, *filter(options.get, STATE_OPTIONS[self.rule]), *options.get("split", ())


class ParamDesc(NamedTuple):
    """evs_param."""

    weight: Tensor
    name: str
    group: int
    weights: int
    moments: int
    state: dict[str, Tensor]
    offload: bool
    offset: int
    in_norm: bool
    direction: Tensor | None
    sums: tuple[Tensor | None, ...] = (None, None, None)


class StepOptions(NamedTuple):
    """evs_step_options."""

    max_grad_norm: float | None
    skip_nonfinite: bool
    grad_scale: Tensor | None
    found_inf: Tensor | None
    skips_spikes: bool = False

    @property
    def measures(self) -> bool:
        judges = self.skip_nonfinite or self.skips_spikes
        return judges or self.max_grad_norm is not None or self.grad_scale is not None

    @property
    def may_skip(self) -> bool:
        return self.measures or self.found_inf is not None


@dataclass
class Settings:
    """An object of their own: wrappers such as Lightning's forward reading, but not assignment."""

    offload: Offload = False
    step_in_backward: bool = False
    unreplicated: bool = False
    norm_process_group: Any = None
    workspace_limit: int = 0  # Muon's
    max_grad_norm: float | None = None
    frameworks_limit: float | None = None  # the last that one gave as max_grad_norm
    skip_nonfinite: bool = False
    skip_spikes: float | None = None
    # A wrapper that shares the parameters among ranks: a weak reference to ZeRO, or another's name.
    zero: Any = None
    opaque_wrapper: str | None = None
    # What a checkpoint of ZeRO's is about to write into the groups. It is no edit of the user's.
    loaded_by_zero: Group = field(default_factory=dict)
    warned_of: set[str] = field(default_factory=set)
    averaging: bool = False  # inside Optimizer.averaged_weights
    accumulating: int = 0  # the depth of Optimizer.accumulating
    # A GradScaler's scale and found-inf flag, during its call of step.
    scaling: tuple[Tensor | None, Tensor | None] = (None, None)

    @property
    def backward_mode(self) -> str | None:
        """The option for which gradients are taken during the backward pass, as users write it."""
        if self.step_in_backward:
            return "step_in_backward"
        return 'offload="all"' if self.offload == "all" else None
