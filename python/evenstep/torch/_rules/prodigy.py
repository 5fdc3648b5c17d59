"""Prodigy, with the arguments and the checkpoints of the package prodigyopt."""

import math
from typing import Any, ClassVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.optim.optimizer import ParamsT

from evenstep.torch import _private
from evenstep.torch._distributed import shards
from evenstep.torch._optimizer import Optimizer
from evenstep.torch._options import refuse_differentiable
from evenstep.torch._state.param_state import check_count
from evenstep.torch._types import Group, Hyper, Number, Offload, State, picked, shared_options

# The state of the whole, which every group shows, with the count k.
_ESTIMATES = ("d", "d_max", "d_hat", "d_numerator", "d_denom")
_SHOWN = (*_ESTIMATES, "k")
_FLAT = ("s", "p0")  # in prodigyopt


def _marks(group: Group) -> list[object]:
    """They differ once a value was replaced, or written in place."""
    values = [group[key] for key in _SHOWN]
    return [(id(x), _private.count_writes(x)) if isinstance(x, Tensor) else x for x in values]


class Prodigy(Optimizer):
    """prodigyopt.Prodigy: Adam that finds its own step size d, so `lr` stays near 1. See
    `Optimizer` for the arguments from `max_grad_norm` on.

    Each group shows "d" and "k". On a GPU they are tensors, so that no step waits. A group with an
    lr of 0 is left as it is. DTensors need no `fsdp_in_use`.
    """

    _RENAMED: ClassVar = {
        "correct_bias": "use_bias_correction",
        "decoupled_weight_decay": "decouple",
    }

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1.0,
        betas: tuple[float, float] = (0.9, 0.999),
        beta3: float | None = None,
        eps: float = 1e-8,
        weight_decay: float = 0,
        decouple: bool = True,
        use_bias_correction: bool = False,
        safeguard_warmup: bool = False,
        d0: float = 1e-6,
        d_coef: float = 1.0,
        growth_rate: float = math.inf,
        fsdp_in_use: bool = False,
        slice_p: int = 1,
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
        if fsdp_in_use and norm_process_group is None and dist.is_initialized():
            norm_process_group = dist.group.WORLD
        defaults = {
            "lr": lr,
            "betas": betas,
            "beta3": beta3,
            "eps": eps,
            "weight_decay": weight_decay,
            "d0": d0,
            "d": d0,
            "d_max": d0,
            "d_hat": d0,
            "d_numerator": 0.0,
            "d_denom": 0.0,
            "k": 0,
            "d_coef": d_coef,
            "growth_rate": growth_rate,
            "use_bias_correction": use_bias_correction,
            "decouple": decouple,
            "safeguard_warmup": safeguard_warmup,
            "fsdp_in_use": fsdp_in_use,
            "slice_p": slice_p,
            "maximize": maximize,
        }
        super().__init__(params, defaults, **shared_options(locals()))

    def _set_mode(self, key: str, value: Any) -> None:
        if key == "step_in_backward" and value:
            raise ValueError(
                "step_in_backward: Prodigy needs all gradients before its first update. "
                'offload="all" frees the gradients too'
            )
        super()._set_mode(key, value)

    def _hyper(self, group: Group) -> Hyper:
        if group["slice_p"] != 1:
            raise ValueError(
                f"slice_p: is {group['slice_p']!r}, but every element counts here. To save "
                "memory, take moments='int8' or offload=True"
            )
        options = picked(
            group, "eps", "d0", "d_coef", "growth_rate", "safeguard_warmup", **self._RENAMED
        )
        hyper = Hyper.with_betas("prodigy", group, beta3=group["beta3"], **options)
        if group["beta3"] is None:  # the library refuses a negative beta2
            hyper.options["beta3"] = math.sqrt(max(hyper.options["beta2"], 0))
        return hyper

    def _group_entries(self, changed: dict[str, Any], options: dict[str, Any]) -> Group:
        is_usual = options["beta3"] == math.sqrt(options["beta2"])
        return super()._group_entries(changed, options) | {
            "beta3": None if is_usual else options["beta3"]
        }

    def _take_totals(self) -> None:
        """As in prodigyopt, the first group's values count."""
        first, totals = self.param_groups[0], self._totals
        if totals.shown and totals.shown[1] == _marks(first):
            return
        with torch.inference_mode(False):
            for key in _ESTIMATES:
                totals.put(key, first[key], torch.float64)
            totals.put("k", first["k"], torch.int64)
            totals.put("d_progress", 0, torch.float64)

    def _show_totals(self) -> None:
        """Copies, so that a list of them is a history."""
        main = self._totals.main
        with torch.inference_mode(False):
            estimates, k = torch.stack([main[key] for key in _ESTIMATES]), main["k"].clone()
            values = [*estimates.tolist(), int(k)] if k.is_cpu else [*estimates.unbind(), k]
        for group in self.param_groups:
            group.update(zip(_SHOWN, values, strict=True))
        self._totals.shown = values, _marks(self.param_groups[0])

    def _read_saved(self, group: Group, states: list[State]) -> None:
        check_count(group["k"], "state_dict: its k")
        for key in ("d", "d_max"):
            if not 0 < float(group[key]) < math.inf:
                raise ValueError(f"state_dict: its {key} is {group[key]!r}, but must be positive")
        for param, state in zip(group["params"], states, strict=True):
            for key in _FLAT:
                if type(flat := state.get(key)) is Tensor and flat.shape == (param.numel(),):
                    state[key] = flat.view(param.shape)
                elif key == "p0" and type(flat) is Tensor and flat.ndim == 0:  # it began as zeros
                    state[key] = flat.expand(param.shape)

    def _write_saved(self, group: Group, states: dict[Tensor, State], portable: bool) -> None:
        first = self.param_groups[0]
        group.update({key: float(first[key]) for key in _ESTIMATES}, k=int(first["k"]))
        for param, state in states.items():
            if not shards.is_sharded(param):
                state.update({key: state[key].reshape(-1) for key in _FLAT if key in state})
