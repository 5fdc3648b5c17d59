"""Muon, with AdamW for the parameters that it doesn't suit."""

from typing import Any

from torch import Tensor
from torch.optim.optimizer import ParamsT

from evenstep._flags import check_flags
from evenstep._recipes import Coefficients, coefficients_of, polynomial_options, split_option
from evenstep.torch._optimizer import Optimizer
from evenstep.torch._options import refuse_differentiable
from evenstep.torch._rules.muon_groups import with_groups_for_adamw
from evenstep.torch._types import Group, Hyper, Number, Offload, given, shared_options

# evs_lr_adjustment
_ADJUSTMENTS = {None: 0, "original": 0, "match_rms_adamw": 1, "spectral_unclamped": 2}
_ADAMW_DEFAULTS = {"betas": (0.9, 0.999), "eps": 1e-8, "amsgrad": False}


def _rule_of(group: Group) -> Any:
    if "use_muon" not in group:
        return group["rule"]
    check_flags(use_muon=group["use_muon"])
    return "adamw" if not group["use_muon"] and group["rule"] == "muon" else group["rule"]


class Muon(Optimizer):
    """torch.optim.Muon. See `Optimizer` for the arguments that torch lacks, and these:

    ns_coefficients: may also be a triple for each of the `ns_steps`, or "polar_express".
    flatten: a parameter of three dimensions is a Conv1d kernel, not a stack of matrices.
    stack: one of more dimensions is a stack too, not a kernel that is flattened to shape[0] rows.
    normuon_beta2: evens out the rows of each update, as NorMuon does with 0.95.
    cautious_decay: decays only those elements that the update also moves toward zero.
    workspace_limit: the bytes that the matrix products may work in, unless one matrix needs more.

    A group's `"split": [rows, ...]` treats each of its fused matrices as separate ones.

    A group with `"rule": "adamw"` is stepped by AdamW, under the same clip and skip. It has AdamW's
    `betas`, `eps` and `amsgrad`, and otherwise this optimizer's defaults. See `muon_groups`.
    `"use_muon": False` means the same, and the argument `rule` is the default of all groups. Given
    vectors in a group that names no rule, the constructor moves them to such a group.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: Coefficients = (3.4445, -4.7750, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        rule: str = "muon",
        flatten: bool = False,
        stack: bool = False,
        normuon_beta2: float | None = None,
        cautious_decay: bool = False,
        workspace_limit: int = 10**9,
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
            "rule": rule,
            "lr": lr,
            "weight_decay": weight_decay,
            "momentum": momentum,
            "nesterov": nesterov,
            "ns_coefficients": ns_coefficients,
            "eps": eps,
            "ns_steps": ns_steps,
            "adjust_lr_fn": adjust_lr_fn,
            "maximize": maximize,
            "flatten": flatten,
            **given(stack=stack, normuon_beta2=normuon_beta2, cautious_decay=cautious_decay),
        }
        super().__init__(
            params,
            defaults,
            **shared_options(locals()),
            workspace_limit=workspace_limit,
        )

    def _arrange(self, params: ParamsT, defaults: Group) -> ParamsT:
        # ZeRO would not know of added groups, and its scheduler would pass them over.
        is_wrapped = self._settings.zero or self._settings.opaque_wrapper
        if isinstance(params, Tensor) or defaults["rule"] != "muon" or is_wrapped:
            return params
        return with_groups_for_adamw(list(params))

    def add_param_group(self, param_group: Group) -> None:
        if isinstance(param_group, dict):
            if param_group.get("flatten") and self.defaults.get("stack"):
                param_group.setdefault("stack", False)
            if "use_muon" in param_group:
                param_group.setdefault("rule", "muon" if param_group["use_muon"] else "adamw")
            if _rule_of(self.defaults | param_group) == "adamw":
                param_group.update(_ADAMW_DEFAULTS | param_group)
        super().add_param_group(param_group)

    def _hyper(self, group: Group) -> Hyper:
        if _rule_of(group) == "adamw":
            if group.get("split"):
                raise ValueError("split: would be ignored, since AdamW steps this group")
            group = _ADAMW_DEFAULTS | group
            return Hyper.with_betas("adamw", group, eps=group["eps"], amsgrad=group["amsgrad"])
        if group["rule"] != "muon":
            raise ValueError(f"rule: is {group['rule']!r}, but must be 'muon' or 'adamw'")
        if "betas" in group:
            raise ValueError("betas: Muon has none; give this group 'rule': 'adamw' for AdamW")
        if group["adjust_lr_fn"] not in list(_ADJUSTMENTS):  # it may be unhashable
            raise ValueError(
                f"adjust_lr_fn: is {group['adjust_lr_fn']!r}, but must be one of {[*_ADJUSTMENTS]}"
            )
        return Hyper.of(
            "muon",
            group,
            eps=group["eps"],
            momentum=group["momentum"],
            nesterov=group["nesterov"],
            flatten=group["flatten"],
            lr_adjustment=_ADJUSTMENTS[group["adjust_lr_fn"]],
            ns_steps=group["ns_steps"],
            stack=group.get("stack", False),
            split=split_option(group.get("split")),
            normuon_beta2=0.0 if (beta2 := group.get("normuon_beta2")) is None else beta2,
            **polynomial_options(group["ns_coefficients"]),
        )

    def _group_entries(self, changed: dict[str, Any], options: dict[str, Any]) -> Group:
        entries = super()._group_entries(changed, options)
        if "lr_adjustment" in entries:
            entries["adjust_lr_fn"] = {n: name for name, n in _ADJUSTMENTS.items()}[
                entries.pop("lr_adjustment")
            ]
        keys = polynomial_options("polar_express").keys()
        if not entries.keys().isdisjoint(keys):
            entries["ns_coefficients"] = coefficients_of(options)
        return {key: value for key, value in entries.items() if key not in keys}
