"""What is timed. A new row of the benchmark is one more entry in JOBS."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Job:
    name: str
    title: str
    optimizer: str  # a class of both evenstep.torch and torch.optim
    evenstep_options: Mapping[str, object] = field(default_factory=dict)
    pytorch_options: Mapping[str, object] = field(default_factory=dict)
    clip: bool = False
    loss_scaling: bool = False
    warm_up_steps: int = 2  # the first allocates the state and loads the kernels
    dtype: str = "float32"  # of weights and gradients
    pytorch_masters: bool = False  # PyTorch steps f32 copies of the weights and gradients
    matrices_only: bool = False
    default_on: tuple[str, ...] = ("cpu", "cuda")
    # Weights, gradients, each side's state, and one temporary of PyTorch's.
    peak_bytes_per_parameter: int = 28


_FUSED = {"fused": True}
_MOMENTUM = {"momentum": 0.9}


def _format_job(weights: str, moments: str, default_on: tuple[str, ...] = ()) -> Job:
    """Only split16 loses nothing, so only it is set against f32 master weights."""
    masters = weights == "split16"
    return Job(
        f"{weights}-{moments}",
        f"Clip and AdamW, {weights} + {moments}, against {'masters' if masters else 'all bf16'}",
        "AdamW",
        evenstep_options={"weights": weights, "moments": moments},
        pytorch_options=_FUSED,
        clip=True,
        dtype="bfloat16",
        pytorch_masters=masters,
        default_on=default_on,
        peak_bytes_per_parameter=32 if masters else 14,
    )


JOBS = [
    Job("clip-adamw", "Clip and AdamW", "AdamW", pytorch_options=_FUSED, clip=True),
    Job(
        "scaler-clip-adamw",
        "GradScaler, clip and AdamW",
        "AdamW",
        pytorch_options=_FUSED,
        clip=True,
        loss_scaling=True,
        default_on=("cuda",),
    ),
    Job("adamw", "AdamW alone", "AdamW", pytorch_options=_FUSED),
    # PyTorch has no fused RAdam. The first five steps aren't rectified, and cost it less.
    Job("radam", "RAdam", "RAdam", warm_up_steps=5),
    _format_job("split16", "f32"),
    _format_job("stochastic", "bf16", default_on=("cpu", "cuda")),
    _format_job("split8", "int8", default_on=("cpu", "cuda")),
    _format_job("stochastic", "int8"),
    Job(
        "sgd",
        "SGD with momentum",
        "SGD",
        evenstep_options=_MOMENTUM,
        pytorch_options={**_MOMENTUM, **_FUSED},
        default_on=(),
        peak_bytes_per_parameter=20,
    ),
    # On a CPU without bf16 instructions, PyTorch's products are very slow.
    Job(
        "muon",
        "Muon on the layers' matrices",
        "Muon",
        matrices_only=True,
        default_on=("cuda",),
        peak_bytes_per_parameter=20,
    ),
]
