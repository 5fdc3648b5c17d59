"""Each of our optimizers, with an independent one that it has to follow."""

import math

import pytest
import torch

from evenstep.torch import Adam, AdamW, RAdam, TransformersAdamW


class PlainTransformersAdamW(torch.optim.Optimizer):
    """The formula as it stands, with the checkpoint layout of the removed transformers.AdamW."""

    def __init__(
        self,
        params,
        lr=1e-3,
        betas=(0.9, 0.999),
        eps=1e-6,
        weight_decay=0.0,
        correct_bias=True,
        no_deprecation_warning=False,
    ):
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, defaults | {"correct_bias": correct_bias})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for param in group["params"]:
                if param.grad is not None:
                    self._update(param, group)

    def _update(self, param, group):
        state = self.state[param]
        if not state:
            state.update(
                step=0, exp_avg=torch.zeros_like(param), exp_avg_sq=torch.zeros_like(param)
            )
        state["step"] += 1
        t, lr, (b1, b2) = int(state["step"]), float(group["lr"]), group["betas"]
        p, g, m, v = (
            torch.view_as_real(tensor) if tensor.is_complex() else tensor
            for tensor in (param, param.grad, state["exp_avg"], state["exp_avg_sq"])
        )
        m[...] = b1 * m + (1 - b1) * g
        v[...] = b2 * v + (1 - b2) * g * g
        step_size = lr * math.sqrt(1 - b2**t) / (1 - b1**t) if group["correct_bias"] else lr
        p -= step_size * m / (v.sqrt() + group["eps"])
        p -= p * lr * group["weight_decay"]


TORCH_ORACLES = {AdamW: torch.optim.AdamW, Adam: torch.optim.Adam, RAdam: torch.optim.RAdam}
ORACLES = TORCH_ORACLES | {TransformersAdamW: PlainTransformersAdamW}

every_rule = pytest.mark.parametrize("rule", list(ORACLES))
every_torch_rule = pytest.mark.parametrize("rule", list(TORCH_ORACLES))
