"""A job's step, as a training loop would write it with evenstep and with PyTorch."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim.swa_utils import get_ema_multi_avg_fn

import evenstep
import evenstep.torch
from evenstep.cli.bench.jobs import Job
from evenstep.cli.bench.workloads import Workload
from evenstep.torch._private import copy_all

# PyTorch clips and unscales in place, and nothing can restore the gradients between steps that run
# back to back. So both leave them almost as they are: the norm starts just above the clip's, and
# the scale is just above 1. The usual 65536 would turn them subnormal and then zero in ten steps.
MAX_GRAD_NORM = 1.0
INITIAL_GRAD_NORM = 2.0
LOSS_SCALE = 1.01
WEIGHT_STD = 0.02


@dataclass(frozen=True)
class Step:
    run: Callable[[], object]
    was_ever_skipped: Callable[[], bool]


def make_parameters(workload: Workload, job: Job, device: str) -> list[torch.Tensor]:
    grad_std = INITIAL_GRAD_NORM / workload.parameters**0.5
    parameters = []
    for index, shape in enumerate(workload.shapes):
        weight = torch.empty(shape, dtype=getattr(torch, job.dtype), device=device)
        grad = torch.empty_like(weight)
        # On a CPU, PyTorch's generator would take longer than the timing.
        evenstep.normal(weight, std=WEIGHT_STD, seed=2 * index)
        evenstep.normal(grad, std=grad_std, seed=2 * index + 1)
        weight.requires_grad_().grad = grad
        parameters.append(weight)
    return parameters


def _start_scaler(scaler_class: Callable[..., Any], device: torch.device) -> Any:
    scaler = scaler_class(device.type, init_scale=LOSS_SCALE)
    scaler.scale(torch.ones((), device=device))  # the first loss creates the scale
    return scaler


def in_train_mode(optimizer: Any) -> Any:
    if hasattr(optimizer, "train"):
        optimizer.train()
    return optimizer


def _reference_of(job: Job) -> Any:
    return pkgutil.resolve_name(f"{job.reference}:{job.reference_class or job.optimizer}")


def why_no_reference(job: Job, device: str) -> str | None:
    """It may be missing, or not run on this device."""
    try:
        pytorch_step(job, make_parameters(Workload("trial", [(2, 2)]), job, device)).run()
    except AttributeError:
        return f"{job.reference} has no {job.reference_class or job.optimizer}"
    except (ImportError, RuntimeError) as error:
        return f"{job.reference} fails: {str(error).splitlines()[0]}"
    return None


def evenstep_step(job: Job, parameters: list[torch.Tensor]) -> Step:
    options = {"max_grad_norm": MAX_GRAD_NORM if job.clip else None, **job.evenstep_options}
    optimizer = in_train_mode(getattr(evenstep.torch, job.optimizer)(parameters, **options))

    def was_ever_skipped() -> bool:
        return bool(optimizer.skipped_steps)

    if not job.loss_scaling:
        return Step(optimizer.step, was_ever_skipped)
    scaler = _start_scaler(evenstep.torch.GradScaler, parameters[0].device)

    def scaled_step() -> None:
        scaler.step(optimizer)
        scaler.update()

    return Step(scaled_step, was_ever_skipped)


def _through_masters(job: Job, parameters: list[torch.Tensor]) -> Step:
    masters = [parameter.detach().float() for parameter in parameters]
    grads = [parameter.grad for parameter in parameters if parameter.grad is not None]
    master_grads = [grad.float() for grad in grads]
    for master, grad in zip(masters, master_grads, strict=True):
        master.grad = grad
    inner = _plain_pytorch_step(job, masters)

    def step() -> None:
        with torch.no_grad():
            copy_all(master_grads, grads)
            inner.run()
            copy_all(parameters, masters)

    return Step(step, inner.was_ever_skipped)


def _plain_pytorch_step(job: Job, parameters: list[torch.Tensor]) -> Step:
    optimizer = in_train_mode(_reference_of(job)(parameters, **job.pytorch_options))
    decay: Any = job.evenstep_options.get("ema_decay")
    averages = [parameter.detach().clone() for parameter in parameters if decay]

    def step() -> None:
        if job.clip:
            torch.nn.utils.clip_grad_norm_(parameters, MAX_GRAD_NORM)
        optimizer.step()
        if averages:
            get_ema_multi_avg_fn(decay)(averages, parameters, None)  # type: ignore[no-untyped-call]

    if not job.loss_scaling:
        return Step(step, lambda: False)
    scaler = _start_scaler(torch.amp.GradScaler, parameters[0].device)
    initial_scale = scaler.get_scale()

    def scaled_step() -> None:
        if job.clip:
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(parameters, MAX_GRAD_NORM)
        scaler.step(optimizer)
        scaler.update()

    return Step(scaled_step, lambda: bool(scaler.get_scale() < initial_scale))


def pytorch_step(job: Job, parameters: list[torch.Tensor]) -> Step:
    return (_through_masters if job.pytorch_masters else _plain_pytorch_step)(job, parameters)
