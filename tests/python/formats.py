"""Every storage format, and optimizers whose parameters exercise them."""

from typing import NamedTuple

import pytest
import torch
from training import new_params, params_of, settings_for, train

from evenstep.torch import AdamW, Muon


class Format(NamedTuple):
    dtype: torch.dtype
    weights: str
    moments: str

    def __str__(self):
        return f"{str(self.dtype).removeprefix('torch.')}-{self.weights}-{self.moments}"

    @property
    def options(self):
        return {"weights": self.weights, "moments": self.moments}


def bf16(weights, moments):
    return Format(torch.bfloat16, weights, moments)


WEIGHTS = {
    torch.bfloat16: ("stochastic", "split8", "split16", "master", "nearest"),
    torch.float16: ("master", "nearest"),
    torch.float32: ("nearest",),
}
FORMATS = [
    Format(dtype, weights, moments)
    for dtype, choices in WEIGHTS.items()
    for weights in choices
    for moments in ("f32", "bf16", "int8")
]
# The table of docs/formats.md, with the bytes of a parameter, its gradient and its state.
ADVISED = {
    bf16("split16", "f32"): 14,
    bf16("stochastic", "bf16"): 8,
    bf16("split8", "int8"): 7.125,
    bf16("stochastic", "int8"): 6.125,
}
SMALL = bf16("split8", "int8")  # has every kind of integer state

every_format = pytest.mark.parametrize("form", FORMATS, ids=str)
every_advised_format = pytest.mark.parametrize("form", ADVISED, ids=str)
every_weight_format = pytest.mark.parametrize(
    "form", [form for form in FORMATS if form.moments == "f32"], ids=str
)

# Rows are whole groups in both layouts; only when row-major; never; and in both again.
SHAPES = [(32, 64), (3, 32), (67,), (2, 32, 2, 3)]
MATRICES = [(32, 64), (3, 32), (67, 5), (2, 32, 2, 3)]


def permuted(tensor):
    """The same values, with the second dimension innermost for 4 dimensions and outermost for 2."""
    if tensor.ndim == 4:
        return tensor.contiguous(memory_format=torch.channels_last)
    return tensor.t().contiguous().t()


def row_major(tensor):
    return tensor.contiguous()


every_layout = pytest.mark.parametrize("layout", [row_major, permuted])


def in_format(form, device="cpu", layout=row_major, rule=AdamW, shapes=None, **options):
    shapes = shapes or (MATRICES if rule is Muon else SHAPES)
    weights = [layout(param.detach()) for param in new_params(device, form.dtype, shapes)]
    return rule(map(torch.nn.Parameter, weights), **settings_for(rule) | form.options | options)


def trained_in(*args, **kwargs):
    optimizer = in_format(*args, **kwargs)
    train(optimizer)
    return optimizer


def copied_params(optimizer, device=None, dtype=None, layout=lambda weight: weight):
    weights = (param.detach().to(device, dtype, copy=True) for param in params_of(optimizer))
    return [torch.nn.Parameter(layout(weight)) for weight in weights]


def loaded(checkpoint, params, rule=AdamW, **options):
    optimizer = rule(params, **options)
    optimizer.load_state_dict(checkpoint)
    return optimizer
