"""Adafactor, as torch has it and as transformers has it."""

import math
from typing import Any, ClassVar

from torch import Tensor
from torch.optim.optimizer import ParamsT

from evenstep.torch._optimizer import Optimizer
from evenstep.torch._options import refuse_differentiable
from evenstep.torch._types import Group, Hyper, Number, Offload, State, picked, shared_options


class _Factored(Optimizer):
    """Their groups hold the library's eps1 and eps2 as a pair."""

    def _options_of(self, group: Group) -> dict[str, Any]:
        try:
            eps1, eps2 = group["eps"]
        except (TypeError, ValueError) as error:
            raise type(error)(f"eps: must be two numbers, not {group['eps']!r}") from None
        if isinstance(eps1, int | float) and eps1 < 0:
            raise ValueError(f"eps: is {group['eps']!r}, but neither may be negative")
        return picked(group, **self._RENAMED) | {
            "eps1": -1.0 if eps1 is None else eps1,
            "eps2": eps2,
        }

    def _group_entries(self, changed: dict[str, Any], options: dict[str, Any]) -> Group:
        entries = super()._group_entries(changed, options)
        others = {key: value for key, value in entries.items() if key not in ("eps1", "eps2")}
        return others | {
            "eps": (options["eps1"] if options["eps1"] >= 0 else None, options["eps2"])
        }


class Adafactor(_Factored):
    """torch.optim.Adafactor. See `Optimizer` for the arguments that torch lacks.

    As there, the first of `eps` defaults to the spacing of the parameter's type, which for bf16 is
    0.008. The step is computed in f32, so 1e-7 does just as well.
    """

    _RENAMED: ClassVar = {"clip_threshold": "d"}

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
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
            "beta2_decay": beta2_decay,
            "eps": eps,
            "d": d,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "maximize": maximize,
        }
        super().__init__(params, defaults, **shared_options(locals()))

    def _hyper(self, group: Group) -> Hyper:
        return Hyper.of(
            "adafactor", group, beta2_decay=group["beta2_decay"], **self._options_of(group)
        )


class TransformersAdafactor(_Factored):
    """transformers.Adafactor. See `Optimizer` for the arguments from `max_grad_norm` on."""

    _RENAMED: ClassVar = {"beta2_decay": "decay_rate"}

    def __init__(
        self,
        params: ParamsT,
        lr: Number | None = None,
        eps: tuple[float, float] = (1e-30, 1e-3),
        clip_threshold: float = 1.0,
        decay_rate: float = -0.8,
        beta1: float | None = None,
        weight_decay: float = 0.0,
        scale_parameter: bool = True,
        relative_step: bool = True,
        warmup_init: bool = False,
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
            "eps": eps,
            "clip_threshold": clip_threshold,
            "decay_rate": decay_rate,
            "beta1": beta1,
            "weight_decay": weight_decay,
            "scale_parameter": scale_parameter,
            "relative_step": relative_step,
            "warmup_init": warmup_init,
            "maximize": maximize,
        }
        super().__init__(params, defaults, **shared_options(locals()))

    def _check_new_group(self, group: Group) -> None:
        if group["lr"] is not None and group["relative_step"]:
            raise ValueError("lr: would be ignored; set relative_step=False, or give no lr")
        super()._check_new_group(group)

    def _write_saved(self, group: Group, states: dict[Tensor, State], portable: bool) -> None:
        group["beta1"] = group["beta1"] or None  # at 0, transformers would look for a momentum

    def _hyper(self, group: Group) -> Hyper:
        return Hyper.of(
            "transformers_adafactor",
            group | {"lr": 0.0} if group["lr"] is None and group["relative_step"] else group,
            beta1=0.0 if group["beta1"] is None else group["beta1"],
            **picked(group, "clip_threshold", "scale_parameter", "relative_step", "warmup_init"),
            **self._options_of(group),
        )

    def _group_entries(self, changed: dict[str, Any], options: dict[str, Any]) -> Group:
        needs_lr = {} if options["relative_step"] else {"lr": options["lr"]}
        return super()._group_entries(changed, options) | needs_lr

    @staticmethod
    def _get_lr(group: Group, state: State) -> float:
        """The last step's, which transformers' AdafactorSchedule asks for. It waits for the GPU."""
        size, steps = group["lr"], max(float(state["step"]), 1)
        if group["relative_step"]:
            size = min(1e-6 * steps if group["warmup_init"] else 1e-2, 1 / math.sqrt(steps))
        scale = max(group["eps"][1], float(state["RMS"])) if group["scale_parameter"] else 1
        return float(scale * size)
