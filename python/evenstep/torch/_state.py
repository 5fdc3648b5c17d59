"""The state of one parameter: which tensors it has, and how others are brought into that form."""

import numbers

import torch
from torch import Tensor

from evenstep.torch._types import Group, Hyper, State

# In the order of evs_weight_format and evs_moment_format.
WEIGHT_FORMATS = ("auto", "nearest", "master")
MOMENT_FORMATS = ("auto", "f32")

_HALVES = (torch.float16, torch.bfloat16)
_FULL = (torch.float32, torch.float64, torch.complex64, torch.complex128)


def check_formats(group: Group) -> None:
    for key, choices in (("weights", WEIGHT_FORMATS), ("moments", MOMENT_FORMATS)):
        if group[key] not in choices:
            raise ValueError(f"{key}: is {group[key]!r}, but must be one of {choices}")


def check_param(param: Tensor, name: str) -> None:
    if param.dtype not in _HALVES + _FULL:
        raise TypeError(f"{name}: has dtype {param.dtype}, which cannot be optimized")
    if param.device.type not in ("cpu", "cuda"):
        raise ValueError(f"{name}: is on {param.device}, but must be on the CPU or a CUDA device")
    if param.layout != torch.strided or (
        param.grad is not None and param.grad.layout != torch.strided
    ):
        raise ValueError(f"{name}: is sparse or has a sparse gradient, which is not supported")
    if hasattr(param, "device_mesh"):
        raise TypeError(f"{name}: is a DTensor, which is not supported")
    if param.is_conj() or param.is_neg():
        raise ValueError(f"{name}: is a conjugated or negated view, which cannot be written")


def tensor_types(param: Tensor, group: Group, hyper: Hyper) -> dict[str, torch.dtype]:
    """The state that has the parameter's shape."""
    half = param.dtype in _HALVES
    names = ["exp_avg", "exp_avg_sq"]
    if hyper.amsgrad:
        names.append("max_exp_avg_sq")
    if half and group["weights"] != "nearest":
        names.append("master")
    return dict.fromkeys(names, torch.float32 if half else param.dtype)


def _count(value: object, param: Tensor, name: str, copy: bool) -> Tensor:
    if isinstance(value, Tensor) and value.numel() == 1:
        if not copy and value.dtype == torch.int64 and value.device == param.device:
            return value
        value = value.item()
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < 2**63 or value % 1:
        raise ValueError(f"{name}: its step is {value!r}, but must be a whole number, 0 or more")
    return torch.full((), int(value), dtype=torch.int64, device=param.device)  # type: ignore[call-overload]


def _like(value: object, param: Tensor, dtype: torch.dtype, name: str, copy: bool) -> Tensor:
    if not isinstance(value, Tensor) or value.layout != torch.strided:
        raise ValueError(f"{name} must be a dense tensor, not {type(value).__name__}")
    if value.shape != param.shape:
        raise ValueError(f"{name} has shape {list(value.shape)}, not {list(param.shape)}")
    if value.is_complex() != dtype.is_complex or not (
        dtype.is_complex or value.is_floating_point()
    ):
        raise ValueError(f"{name} has dtype {value.dtype}, which cannot stand for {dtype}")
    if not copy and value.dtype == dtype and value.device == param.device:
        return value
    return torch.empty_like(param, dtype=dtype).copy_(value)


@torch.no_grad()
def conform(
    state: State, param: Tensor, types: dict[str, torch.dtype], name: str, *, loading: bool
) -> State:
    """The state as the step needs it, with any keys of the user's. `state` is left as it is.

    What is loaded is copied and must be complete. Live state keeps the tensors that fit.
    """
    begun = loading or "step" in state or "exp_avg" in state
    optional = {"master"} if loading else {"master", "max_exp_avg_sq"}
    missing = [key for key in ("step", *types) if key not in state and key not in optional]
    if begun and missing:
        raise ValueError(f"{name}: its state lacks {missing}; it has {list(state)}")
    result = {key: value for key, value in state.items() if key != "master"}
    result["step"] = _count(state.get("step", 0), param, name, loading)
    for key, dtype in types.items():
        if key in state:
            result[key] = _like(state[key], param, dtype, f"{name}: its {key}", loading)
        elif key == "master":
            result[key] = param.detach().to(dtype)
        else:
            result[key] = torch.zeros_like(param, dtype=dtype)
    return result
