"""AdEMAMix, with the arguments of bitsandbytes' class."""

from typing import Any

from torch.optim.optimizer import ParamsT

from evenstep.torch._optimizer import Optimizer
from evenstep.torch._options import refuse_differentiable
from evenstep.torch._types import Group, Hyper, Number, Offload

_MIN_8BIT_SIZE = 4096


def _moments_for(optim_bits: int, min_8bit_size: int, moments: str) -> str:
    if optim_bits not in (8, 32) or (optim_bits == 8 and moments not in ("auto", "int8")):
        raise ValueError(f"optim_bits: is {optim_bits!r}, but must be 32, or 8 for moments='int8'")
    if min_8bit_size != _MIN_8BIT_SIZE and (optim_bits == 8 or moments == "int8"):
        raise ValueError(
            "min_8bit_size: would be ignored; give small parameters a group with moments='f32'"
        )
    return "int8" if optim_bits == 8 else moments


class AdEMAMix(Optimizer):
    """AdEMAMix (Pagliardini et al., 2024): AdamW, plus `alpha` times a slow mean of the gradient,
    whose decay is the third of `betas`. See `Optimizer` for the arguments from `max_grad_norm` on.

    t_alpha: the steps over which alpha grows from 0.
    t_beta3: the steps over which the third beta grows from the first.
    optim_bits: 8 means moments="int8", in which the slow mean stays bf16. 32 changes nothing.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        betas: tuple[Number, Number, Number] = (0.9, 0.999, 0.9999),
        alpha: float = 5.0,
        t_alpha: int | None = None,
        t_beta3: int | None = None,
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        optim_bits: int = 32,
        min_8bit_size: int = _MIN_8BIT_SIZE,
        is_paged: bool = False,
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
        if is_paged:
            raise ValueError(
                "is_paged: nothing is paged here; offload=True keeps the state on the host"
            )
        defaults = {
            "lr": lr,
            "betas": betas,
            "alpha": alpha,
            "t_alpha": t_alpha,
            "t_beta3": t_beta3,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
        }
        super().__init__(
            params,
            defaults,
            max_grad_norm=max_grad_norm,
            skip_nonfinite=skip_nonfinite,
            skip_spikes=skip_spikes,
            weights=weights,
            moments=_moments_for(optim_bits, min_8bit_size, moments),
            seed=seed,
            ema_decay=ema_decay,
            offload=offload,
            step_in_backward=step_in_backward,
            unreplicated=unreplicated,
            norm_process_group=norm_process_group,
        )

    def _hyper(self, group: Group) -> Hyper:
        try:
            beta1, beta2, beta3 = group["betas"]
        except (TypeError, ValueError) as error:
            raise type(error)(f"betas: must be three numbers, not {group['betas']!r}") from None
        return Hyper.of(
            "ademamix",
            group,
            beta1=beta1,
            beta2=beta2,
            beta3=beta3,
            alpha=group["alpha"],
            t_alpha=group["t_alpha"] or 0,
            t_beta3=group["t_beta3"] or 0,
            eps=group["eps"],
        )
