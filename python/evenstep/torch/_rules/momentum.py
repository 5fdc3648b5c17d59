"""The optimizers with at most one moment and no bias correction: SGD and Lion."""

from typing import Any

from torch.optim.optimizer import ParamsT

from evenstep.torch._optimizer import Optimizer
from evenstep.torch._options import refuse_differentiable
from evenstep.torch._types import Group, Hyper, Number, Offload, given, shared_options


class SGD(Optimizer):
    """torch.optim.SGD. See `Optimizer` for the arguments that torch lacks."""

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: Number = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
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
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults, **shared_options(locals()))

    def _hyper(self, group: Group) -> Hyper:
        return Hyper.of(
            "sgd",
            group,
            momentum=group["momentum"],
            dampening=group["dampening"],
            nesterov=group["nesterov"],
        )


class Lion(Optimizer):
    """Lion (Chen et al., 2023), with decoupled weight decay. It moves each weight by exactly lr, so
    it wants a smaller one than AdamW. See `Optimizer` for the arguments from `max_grad_norm` on."""

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-4,
        betas: tuple[Number, Number] = (0.9, 0.99),
        weight_decay: float = 0,
        *,
        cautious_decay: bool = False,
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
        super().__init__(
            params,
            {"lr": lr, "betas": betas, "weight_decay": weight_decay, "maximize": maximize}
            | given(cautious_decay=cautious_decay),
            **shared_options(locals()),
        )

    def _hyper(self, group: Group) -> Hyper:
        return Hyper.with_betas("lion", group)
