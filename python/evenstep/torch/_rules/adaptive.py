"""The rules that only divide by a root of the squares so far: RMSprop and Adagrad."""

from typing import Any

from torch.optim.optimizer import ParamsT

from evenstep.torch._optimizer import Optimizer
from evenstep.torch._types import Group, Hyper, Number, Offload, picked, shared_options


class RMSprop(Optimizer):
    """torch.optim.RMSprop. See `Optimizer` for the arguments that torch lacks. With `centered`,
    the moments are f32."""

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        *,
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
            "alpha": alpha,
            "eps": eps,
            "centered": centered,
            "weight_decay": weight_decay,
            "capturable": capturable,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults, **shared_options(locals()))

    def _hyper(self, group: Group) -> Hyper:
        return Hyper.of("rmsprop", group, **picked(group, "alpha", "eps", "momentum", "centered"))


class Adagrad(Optimizer):
    """torch.optim.Adagrad, for dense gradients. See `Optimizer` for the arguments that torch lacks.
    A parameter's state begins with its first gradient."""

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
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
            "lr_decay": lr_decay,
            "eps": eps,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults, **shared_options(locals()))

    def _hyper(self, group: Group) -> Hyper:
        return Hyper.of(
            "adagrad", group, **picked(group, "eps", "lr_decay", "initial_accumulator_value")
        )
