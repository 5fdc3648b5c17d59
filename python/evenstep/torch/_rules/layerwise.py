"""Adam's relatives that scale each tensor's step by sums over it: StableAdamW and Lamb."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from evenstep.torch._optimizer import Optimizer
from evenstep.torch._options import refuse_differentiable
from evenstep.torch._rules import counts
from evenstep.torch._types import Group, Hyper, Number, Offload, State, picked, shared_options


def _most_steps(states: dict[Tensor, State]) -> int:
    state = counts.furthest(list(states.values()))
    return int(state["step"]) if state else 0


def _max_lr(group: Group, key: str, is_used: bool) -> Any:
    """The library takes 0 for none."""
    if is_used and not group[key]:
        raise ValueError(f"{key}: is {group[key]!r}, but the weight decay is divided by it")
    return group[key] if is_used else 0.0


class StableAdamW(Optimizer):
    """optimi.StableAdamW: AdamW whose step shrinks for a tensor when its gradient surges. It needs
    no clip, and so suits `step_in_backward`. See `Optimizer` for the arguments that optimi lacks.

    kahan_sum, foreach and triton change nothing: no format of `weights` but "nearest" loses small
    updates.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: Number,
        betas: tuple[Number, Number] = (0.9, 0.99),
        weight_decay: float = 1e-2,
        eps: float = 1e-6,
        decouple_lr: bool = False,
        max_lr: float | None = None,
        kahan_sum: bool | None = None,
        foreach: bool | None = None,
        triton: bool | None = None,
        gradient_release: bool = False,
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
        if len(betas) != 2:
            raise ValueError(f"betas: must be two numbers, not {betas!r}")
        defaults = {
            "lr": lr,
            "beta1": betas[0],
            "beta2": betas[1],
            "eps": eps,
            "weight_decay": weight_decay,
            "decouple_lr": decouple_lr,
            "max_lr": float(lr) if decouple_lr and max_lr is None else max_lr,
            "kahan_sum": kahan_sum,
            "foreach": foreach,
            "triton": triton,
            "gradient_release": gradient_release,
            "maximize": maximize,
        }
        super().__init__(params, defaults, **shared_options(locals()))

    def _check_new_group(self, group: Group) -> None:
        if group["gradient_release"]:
            raise ValueError("gradient_release: is step_in_backward=True here, with no other call")
        if group["kahan_sum"] and group["weights"] == "nearest":
            raise ValueError("kahan_sum: would be ignored with weights='nearest'; take 'split16'")
        super()._check_new_group(group)

    def _hyper(self, group: Group) -> Hyper:
        max_lr = _max_lr(group, "max_lr", group["decouple_lr"])
        return Hyper.of(
            "stable_adamw", group, max_lr=max_lr, **picked(group, "beta1", "beta2", "eps")
        )

    def _group_entries(self, changed: dict[str, Any], options: dict[str, Any]) -> Group:
        return super()._group_entries(changed, options) | {"decouple_lr": options["max_lr"] > 0}

    def _read_saved(self, group: Group, states: list[State]) -> None:
        counts.hand_down(group, "step", states)
        group.pop("setup", None)
        group["gradient_release"] = False
        for param, state in zip(group["params"], states, strict=True):
            is_sum = group["kahan_sum"] and param.dtype in (torch.float16, torch.bfloat16)
            for key in ("eps_sq", "mean_square", "group", *["kahan_comp"] * (not is_sum)):
                state.pop(key, None)
        group["kahan_sum"] = self.defaults["kahan_sum"]  # the saved one only describes that state

    def _write_saved(self, group: Group, states: dict[Tensor, State], portable: bool) -> None:
        """optimi would start afresh without a kahan_comp, even where it uses none."""
        group.update(
            setup=True, step=torch.tensor(_most_steps(states), dtype=torch.int32, device="cpu")
        )
        counts.sign(group, "step")
        states = {param: state for param, state in states.items() if "step" in state}
        halves = [param for param in states if param.dtype in (torch.float16, torch.bfloat16)]
        if states:
            group["kahan_sum"] = bool(halves) and portable and group["kahan_sum"] is not False
        for state in states.values():
            state["eps_sq"] = torch.tensor(
                float(group["eps"]) ** 2, dtype=torch.float64, device="cpu"
            )
            state["kahan_comp"] = torch.zeros((), device="cpu")
        for param in halves if group["kahan_sum"] else ():
            states[param]["kahan_comp"] = torch.zeros_like(param)


class Lamb(Optimizer):
    """timm.optim.Lamb. See `Optimizer` for the arguments from `skip_nonfinite` on.

    Its `max_grad_norm` is the clip of all our classes, and so also skips a step with inf or NaN.
    """

    _RENAMED: ClassVar = {
        "correct_bias": "bias_correction",
        "decoupled_weight_decay": "decoupled_decay",
    }

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        bias_correction: bool = True,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.01,
        grad_averaging: bool = True,
        max_grad_norm: float | None = 1.0,
        trust_clip: bool = False,
        always_adapt: bool = False,
        caution: bool = False,
        decoupled_decay: bool = False,
        corrected_weight_decay: bool = False,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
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
            "bias_correction": bias_correction,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "grad_averaging": grad_averaging,
            "trust_clip": trust_clip,
            "always_adapt": always_adapt,
            "caution": caution,
            "decoupled_decay": decoupled_decay,
            "corrected_weight_decay": corrected_weight_decay,
            "max_lr_snapshot": lr.clone() if isinstance(lr, Tensor) else lr,
            "foreach": foreach,
            "maximize": maximize,
        }
        super().__init__(params, defaults, **shared_options(locals()))

    def _hyper(self, group: Group) -> Hyper:
        is_corrected = group["decoupled_decay"] and group["corrected_weight_decay"]
        return Hyper.with_betas(
            "lamb",
            group,
            max_lr=_max_lr(group, "max_lr_snapshot", is_corrected),
            **picked(
                group,
                "eps",
                "grad_averaging",
                "trust_clip",
                "always_adapt",
                "caution",
                **self._RENAMED,
            ),
        )

    def _group_entries(self, changed: dict[str, Any], options: dict[str, Any]) -> Group:
        entries = super()._group_entries(changed, options)
        if (max_lr := entries.pop("max_lr", None)) is not None:
            entries.update(max_lr_snapshot=max_lr or None, corrected_weight_decay=max_lr > 0)
        return entries

    def _read_saved(self, group: Group, states: list[State]) -> None:
        counts.hand_down(group, "step", states)

    def _write_saved(self, group: Group, states: dict[Tensor, State], portable: bool) -> None:
        group["step"] = torch.tensor(float(_most_steps(states)), dtype=torch.float64, device="cpu")
        counts.sign(group, "step")
