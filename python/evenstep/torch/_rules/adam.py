"""Adam and its relatives, with the arguments and defaults of those that they replace.

`foreach`, `fused` and `capturable` change nothing here. They stay in the groups, for torch.optim.
"""

from typing import Any

from torch.optim.optimizer import ParamsT

from evenstep._flags import check_flags
from evenstep.torch._optimizer import Optimizer
from evenstep.torch._types import Group, Hyper, Number, Offload, given, shared_options


def _adam_hyper(rule: str, group: Group, **options: bool) -> Hyper:
    return Hyper.with_betas(rule, group, eps=group["eps"], **options)


class Adam(Optimizer):
    """torch.optim.Adam. See `Optimizer` for the arguments that torch lacks."""

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
        cautious_decay: bool = False,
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
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
            **given(cautious_decay=cautious_decay),
        }
        super().__init__(params, defaults, **shared_options(locals()))

    def _hyper(self, group: Group) -> Hyper:
        if type(decoupled := group["decoupled_weight_decay"]) is not bool:
            check_flags(decoupled_weight_decay=decoupled)
        rule = "adamw" if decoupled else "adam"
        return _adam_hyper(rule, group, amsgrad=group["amsgrad"])


class AdamW(Adam):
    """torch.optim.AdamW. See `Optimizer` for the arguments that torch lacks."""

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = True,
        cautious_decay: bool = False,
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
        if decoupled_weight_decay is not True:  # it is taken since `defaults` has it
            raise ValueError("decoupled_weight_decay: AdamW's always is; for the other, take Adam")
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=True,
            cautious_decay=cautious_decay,
            **shared_options(locals()),
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        """As in torch, it stays AdamW when it loads Adam's state."""
        for group in state["param_groups"]:
            group["decoupled_weight_decay"] = True
        super().__setstate__(state)


class RAdam(Optimizer):
    """torch.optim.RAdam. See `Optimizer` for the arguments that torch lacks."""

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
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
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "decoupled_weight_decay": decoupled_weight_decay,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults, **shared_options(locals()))

    def _hyper(self, group: Group) -> Hyper:
        return _adam_hyper("radam", group, decoupled_weight_decay=group["decoupled_weight_decay"])


class TransformersAdamW(Optimizer):
    """The AdamW that transformers had before 4.50, whose checkpoints it loads.

    Its eps is not bias corrected, and its weight decay follows the update. See `Optimizer` for
    the arguments that it lacked.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        correct_bias: bool = True,
        no_deprecation_warning: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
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
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "correct_bias": correct_bias,
            "maximize": maximize,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults, **shared_options(locals()))

    def _hyper(self, group: Group) -> Hyper:
        return _adam_hyper("transformers_adamw", group, correct_bias=group["correct_bias"])
