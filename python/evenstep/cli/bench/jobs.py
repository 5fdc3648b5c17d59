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
    # Weights, gradients, two moments for each side, and one temporary of PyTorch's.
    peak_bytes_per_parameter: int = 28


_FUSED = {"fused": True}

JOBS = [
    Job("clip-adamw", "Clip and AdamW", "AdamW", pytorch_options=_FUSED, clip=True),
    Job(
        "scaler-clip-adamw",
        "GradScaler, clip and AdamW",
        "AdamW",
        pytorch_options=_FUSED,
        clip=True,
        loss_scaling=True,
    ),
    Job("adamw", "AdamW alone", "AdamW", pytorch_options=_FUSED),
    # PyTorch has no fused RAdam. The first five steps aren't rectified, and cost it less.
    Job("radam", "RAdam", "RAdam", warm_up_steps=5),
]
