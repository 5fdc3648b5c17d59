"""Gradient clipping: outside the step, and a framework's that moves into it."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from evenstep import _core
from evenstep._dlpack import is_lazy_zeros, readable
from evenstep._flags import check_flags
from evenstep.torch._backward import hooks
from evenstep.torch._optimizer import Optimizer


def take_over_clip(optimizer: Optimizer, limit: float | None, source: str) -> None:
    """A framework's limit replaces one that a framework gave earlier, but not the user's own."""
    limit = limit if limit is not None and limit > 0 else None
    if optimizer.max_grad_norm in (None, optimizer._settings.frameworks_limit):
        optimizer.max_grad_norm = optimizer._settings.frameworks_limit = limit
    elif limit not in (None, optimizer.max_grad_norm):
        raise ValueError(
            f"max_grad_norm: is {optimizer.max_grad_norm} in the optimizer, but {limit} in "
            f"{source}. Give the optimizer max_grad_norm=None, or make the two equal"
        )


def _is_ordinary(grad: Tensor) -> bool:
    return type(grad) is Tensor and (grad.is_cuda or grad.is_cpu) and grad.layout == torch.strided


def _total_norm(grads: list[Tensor]) -> Tensor:
    by_device: dict[torch.device, list[object]] = {}
    for grad in grads:
        by_device.setdefault(grad.device, []).append(
            readable(grad, "grad") if grad.is_neg() else grad
        )
    norms = [torch.empty((), dtype=torch.float64, device=device) for device in by_device]
    for norm, tensors in zip(norms, by_device.values(), strict=True):
        _core.norm(tuple(tensors), norm, False)
    total = norms[0]
    for norm in norms[1:]:
        total = torch.hypot(total, norm.to(total.device))
    return total


@torch.compiler.disable  # type: ignore[untyped-decorator]
@torch.no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """torch.nn.utils.clip_grad_norm_, with the L2 norm summed in f64 in a fixed order.

    The norm comes back as f32, or f64 if a gradient is. Other norms, and tensors that aren't plain
    dense ones, go to torch. An optimizer's `max_grad_norm` is faster: it rewrites no gradient.
    """
    check_flags(error_if_nonfinite=error_if_nonfinite, foreach=foreach)
    on_gpu = isinstance(max_norm, Tensor) and not max_norm.is_cpu
    if not on_gpu and not float(max_norm) >= 0:
        raise ValueError(f"max_norm: is {max_norm}, but must be 0 or more")
    params = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    if not params and isinstance(parameters, Iterator):
        warnings.warn("`parameters` is an empty generator, so nothing is clipped", stacklevel=2)
    if mode := hooks.taker_of(params):
        raise RuntimeError(
            f"clip_grad_norm_: would see no gradients, since an optimizer with {mode} takes them "
            'during the backward pass. With offload="all", give that optimizer max_grad_norm'
        )
    # Lazy zeros add nothing to the norm, and can't be written.
    params = [p for p in params if (grad := p.grad) is not None and not is_lazy_zeros(grad)]
    grads: list[Any] = [param.grad for param in params]
    if float(norm_type) != 2 or not grads or not all(map(_is_ordinary, grads)):
        return torch.nn.utils.clip_grad_norm_(
            params, max_norm, norm_type, error_if_nonfinite, foreach
        )

    total = _total_norm(grads)
    if not any(grad.dtype in (torch.float64, torch.complex128) for grad in grads):
        total = total.float()
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(
            f"The total norm of order {float(norm_type)} for gradients from `parameters` is "
            "non-finite, so it cannot be clipped"
        )
    torch.nn.utils.clip_grads_with_norm_(params, max_norm, total, foreach)
    return total
