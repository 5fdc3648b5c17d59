"""What is timed. A new row of the benchmark is one more entry in JOBS."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Job:
    name: str
    title: str
    optimizer: str  # a class of evenstep.torch, and of the reference's module
    moved_bytes: float | None  # that a step must read and write for each parameter
    evenstep_options: Mapping[str, object] = field(default_factory=dict)
    pytorch_options: Mapping[str, object] = field(default_factory=dict)
    reference: str = "torch.optim"
    reference_class: str | None = None  # if its name differs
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


def _format_job(
    weights: str, moments: str, moved_bytes: float, default_on: tuple[str, ...] = ()
) -> Job:
    """Only split16 loses nothing, so only it is set against f32 master weights."""
    masters = weights == "split16"
    return Job(
        f"{weights}-{moments}",
        f"Clip and AdamW, {weights} + {moments}, against {'masters' if masters else 'all bf16'}",
        "AdamW",
        moved_bytes,
        evenstep_options={"weights": weights, "moments": moments},
        pytorch_options=_FUSED,
        clip=True,
        dtype="bfloat16",
        pytorch_masters=masters,
        default_on=default_on,
        peak_bytes_per_parameter=32 if masters else 14,
    )


def _rule_job(
    name: str, optimizer: str, moved_bytes: float, reference: str = "torch.optim", **options: object
) -> Job:
    """Both sides get the same options."""
    return Job(
        name,
        f"{optimizer}, against {reference}",
        optimizer,
        moved_bytes,
        evenstep_options=options,
        pytorch_options=options,
        reference=reference,
        default_on=(),
        peak_bytes_per_parameter=48,
    )


JOBS = [
    Job("clip-adamw", "Clip and AdamW", "AdamW", 32, pytorch_options=_FUSED, clip=True),
    Job(
        "scaler-clip-adamw",
        "GradScaler, clip and AdamW",
        "AdamW",
        32,
        pytorch_options=_FUSED,
        clip=True,
        loss_scaling=True,
        default_on=("cuda",),
    ),
    Job("adamw", "AdamW alone", "AdamW", 28, pytorch_options=_FUSED),
    # PyTorch has no fused RAdam. The first five steps aren't rectified, and cost it less.
    Job("radam", "RAdam", "RAdam", 28, warm_up_steps=5),
    _format_job("split16", "f32", 28),
    _format_job("stochastic", "bf16", 16, default_on=("cpu", "cuda")),
    _format_job("split8", "int8", 14.25, default_on=("cpu", "cuda")),
    _format_job("stochastic", "int8", 12.25),
    Job(
        "sgd",
        "SGD with momentum",
        "SGD",
        20,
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
        None,
        matrices_only=True,
        default_on=("cuda",),
        peak_bytes_per_parameter=20,
    ),
    Job(
        "adamw-ema",
        "AdamW and an average of the weights",
        "AdamW",
        36,
        evenstep_options={"ema_decay": 0.999},
        pytorch_options=_FUSED,
        default_on=(),
        peak_bytes_per_parameter=36,
    ),
    _rule_job("rmsprop", "RMSprop", 20),
    _rule_job("adagrad", "Adagrad", 20),
    _rule_job("adagrad-fused", "Adagrad", 20, fused=True),
    _rule_job("adafactor", "Adafactor", 24),
    replace(
        _rule_job("transformers-adafactor", "TransformersAdafactor", 24, "transformers"),
        reference_class="Adafactor",
    ),
    # Under a gradient that never changes, d would grow without end.
    _rule_job("prodigy", "Prodigy", 52, "prodigyopt", growth_rate=1.0),
    _rule_job("schedule-free", "AdamWScheduleFree", 28, "schedulefree"),
    _rule_job("stable-adamw", "StableAdamW", 36, "optimi", lr=1e-3),
    _rule_job("lamb", "Lamb", 48, "timm.optim", max_grad_norm=1.0),
]
