"""Each of our optimizers, with an independent one that it has to follow."""

import math

import pytest
import torch
from scripts import muon_accuracy

from evenstep.torch import SGD, Adam, AdamW, AdEMAMix, Lion, Muon, RAdam, TransformersAdamW


class Plain(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for param in group["params"]:
                if param.grad is not None:
                    self.state[param]["step"] = self.state[param].get("step", 0) + 1
                    self._update(param, group)

    def _moment(self, param, key):
        return self.state[param].setdefault(key, torch.zeros_like(param))


def as_reals(*tensors):
    return [torch.view_as_real(tensor) if tensor.is_complex() else tensor for tensor in tensors]


class PlainTransformersAdamW(Plain):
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

    def _update(self, param, group):
        t, lr, (b1, b2) = int(self.state[param]["step"]), float(group["lr"]), group["betas"]
        moments = (self._moment(param, key) for key in ("exp_avg", "exp_avg_sq"))
        p, g, m, v = as_reals(param, param.grad, *moments)
        m[...] = b1 * m + (1 - b1) * g
        v[...] = b2 * v + (1 - b2) * g * g
        step_size = lr * math.sqrt(1 - b2**t) / (1 - b1**t) if group["correct_bias"] else lr
        p -= step_size * m / (v.sqrt() + group["eps"])
        p -= p * lr * group["weight_decay"]


class PlainLion(Plain):
    """Each step is worked out in f64."""

    def __init__(self, params, lr=1e-4, betas=(0.9, 0.99), weight_decay=0, *, maximize=False):
        defaults = {"lr": lr, "betas": betas, "weight_decay": weight_decay, "maximize": maximize}
        super().__init__(params, defaults)

    def _update(self, param, group):
        lr, (b1, b2) = float(group["lr"]), group["betas"]
        p, g, m = as_reals(param, param.grad, self._moment(param, "exp_avg"))
        g = -g.double() if group["maximize"] else g.double()
        direction = (b1 * m.double() + (1 - b1) * g).sign()
        p[...] = p.double() * (1 - lr * group["weight_decay"]) - lr * direction
        m[...] = b2 * m.double() + (1 - b2) * g


class PlainAdEMAMix(Plain):
    """Without the warm-ups, which test_ademamix.py takes from bitsandbytes."""

    def __init__(self, params, **options):
        defaults = {"lr": 1e-3, "betas": (0.9, 0.999, 0.9999), "alpha": 5.0, "eps": 1e-8}
        super().__init__(params, defaults | {"weight_decay": 1e-2, "maximize": False} | options)

    def _update(self, param, group):
        t, lr, (b1, b2, b3) = int(self.state[param]["step"]), float(group["lr"]), group["betas"]
        moments = (self._moment(param, key) for key in ("exp_avg", "exp_avg_sq", "exp_avg_slow"))
        p, g, m, v, slow = as_reals(
            param, -param.grad if group["maximize"] else param.grad, *moments
        )
        m[...] = b1 * m + (1 - b1) * g
        v[...] = b2 * v + (1 - b2) * g * g
        slow[...] = b3 * slow + (1 - b3) * g
        mix = m / (1 - b1**t) + group["alpha"] * slow
        p -= lr * (mix / ((v / (1 - b2**t)).sqrt() + group["eps"]) + group["weight_decay"] * p)


class PlainMuon(Plain):
    """Each step is worked out in f64, where torch's iterates in bf16."""

    def __init__(self, params, **options):
        defaults = {"lr": 1e-3, "weight_decay": 0.1, "momentum": 0.95, "nesterov": True}
        defaults |= {"ns_coefficients": (3.4445, -4.775, 2.0315), "eps": 1e-7, "ns_steps": 5}
        defaults |= {"adjust_lr_fn": None}
        super().__init__(params, defaults | {"maximize": False, "flatten": False} | options)

    def _update(self, param, group):
        lr, momentum = float(group["lr"]), group["momentum"]
        g = -param.grad.double() if group["maximize"] else param.grad.double()
        if momentum:
            buffer = self._moment(param, "momentum_buffer")
            average = momentum * buffer.double() + (1 - momentum) * g
            buffer[...] = average
            g = momentum * average + (1 - momentum) * g if group["nesterov"] else average
        matrices = g if g.ndim == 3 and not group["flatten"] else g.flatten(1)
        rows, columns = matrices.shape[-2:]
        factor = {
            "original": math.sqrt(max(1, rows / columns)),
            "match_rms_adamw": 0.2 * math.sqrt(max(rows, columns)),
            "spectral_unclamped": math.sqrt(rows / columns),
        }[group["adjust_lr_fn"] or "original"]
        direction = muon_accuracy.orthogonalise_exactly(
            matrices, group["ns_coefficients"], group["ns_steps"], group["eps"]
        ).reshape(param.shape)
        param[...] = param.double() * (1 - lr * group["weight_decay"]) - lr * factor * direction


TORCH_ADAMS = {AdamW: torch.optim.AdamW, Adam: torch.optim.Adam, RAdam: torch.optim.RAdam}
TORCH_ORACLES = TORCH_ADAMS | {SGD: torch.optim.SGD}
ELEMENTWISE = TORCH_ORACLES | {
    TransformersAdamW: PlainTransformersAdamW,
    Lion: PlainLion,
    AdEMAMix: PlainAdEMAMix,
}
ORACLES = ELEMENTWISE | {Muon: PlainMuon}

every_torch_adam = pytest.mark.parametrize("rule", list(TORCH_ADAMS))
every_torch_rule = pytest.mark.parametrize("rule", list(TORCH_ORACLES))
every_elementwise_rule = pytest.mark.parametrize("rule", list(ELEMENTWISE))
every_rule = pytest.mark.parametrize("rule", list(ORACLES))
