"""The state of one parameter: whether it is sound, and how it is brought into the step's form."""

import numbers
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from evenstep.torch import _convert, _shards
from evenstep.torch._formats import (
    EXTRA_KEYS,
    EXTRAS,
    INT8_GROUP_SIZE,
    MOMENT_ENDINGS,
    Storage,
    code_dtype,
    memory_order,
    row_length,
    scales_shape,
)
from evenstep.torch._types import State

_HALVES = (torch.float16, torch.bfloat16)
_FULL = (torch.float32, torch.float64, torch.complex64, torch.complex128)


def check_param(param: Tensor, name: str) -> None:
    if param.dtype not in _HALVES + _FULL:
        raise TypeError(f"{name}: has dtype {param.dtype}, which cannot be optimized")
    if param.device.type not in ("cpu", "cuda"):
        raise ValueError(f"{name}: is on {param.device}, but must be on the CPU or a CUDA device")
    if param.layout != torch.strided or (
        param.grad is not None and param.grad.layout != torch.strided
    ):
        raise ValueError(f"{name}: is sparse or has a sparse gradient, which is not supported")
    if param.is_conj() or param.is_neg():
        raise ValueError(f"{name}: is a conjugated or negated view, which cannot be written")


def check_count(value: object, name: str) -> None:
    if isinstance(value, Tensor) and value.numel() == 1:
        value = value.item()
    if not isinstance(value, numbers.Real) or value < 0 or not value < 2**63 or value % 1:
        raise ValueError(f"{name} is {value!r}, but must be a whole number, 0 or more")


def check_tensor(value: object, shape: tuple[int, ...], like: torch.dtype, name: str) -> None:
    """A parameter's real types stand for each other, likewise its complex ones, and i32 for i16."""
    if not isinstance(value, Tensor) or value.layout != torch.strided or value.is_meta:
        raise ValueError(f"{name} must be a dense tensor with data, not {type(value).__name__}")
    if value.shape != shape:
        raise ValueError(f"{name} has shape {list(value.shape)}, not {list(shape)}")
    floats = {value.dtype, like} <= {*_HALVES, *_FULL} and value.is_complex() == like.is_complex
    widened = (value.dtype, like) == (torch.int32, torch.int16)
    if not (value.dtype == like or floats or widened):
        raise ValueError(f"{name} has dtype {value.dtype}, which cannot stand for {like}")


def _check_codes(state: State, key: str, moment: int, param: Tensor, name: str) -> None:
    listed = state.get("code_order", list(range(param.ndim)))
    integers = isinstance(listed, list | tuple) and all(type(d) is int for d in listed)
    if not integers or sorted(listed) != list(range(param.ndim)):
        raise ValueError(f"{name}: its code_order {listed!r} doesn't list its dimensions")
    order = _convert.code_order(state, param)
    if param.is_complex() or row_length(param.shape, order) % INT8_GROUP_SIZE:
        raise ValueError(f"{name}: has {key}_codes, but no rows of real numbers in whole groups")
    for ending, shape, dtype in (
        ("_codes", param.shape, code_dtype(moment)),
        ("_scales", scales_shape(param.shape, order), torch.int16),
    ):
        check_tensor(state.get(key + ending), shape, dtype, f"{name}: its {key}{ending}")


def _kept_moments(state: State, storage: Storage) -> tuple[str, ...]:
    """Idle codes share `code_order` with the others, so they follow them into every format."""
    return storage.moment_names + tuple(k for k in storage.idle_names if f"{k}_codes" in state)


def _has(state: State, key: str) -> bool:
    return state.get(key) is not None or f"{key}_codes" in state


def _check_complete(state: State, storage: Storage, name: str, loading: bool) -> None:
    """Only Adam's family must have a count. A moment may be missing if an option has just asked
    for it."""
    needed = ["step"] if "exp_avg_sq" in storage.moment_names else []
    needed += storage.moment_names
    missing = [key for key in needed if not _has(state, key)]
    if not loading:
        begun = "step" in state or len(missing) < len(needed)
        missing = [k for k in missing if begun and k not in ("max_exp_avg_sq", "momentum_buffer")]
    elif set(state) <= {"step", "momentum_buffer", *EXTRA_KEYS}:
        missing = [key for key in missing if key != "momentum_buffer"]
    if missing:
        raise ValueError(f"{name}: its state lacks {missing}; it has {list(state)}")


def _steps_done(state: State, storage: Storage) -> object:
    """torch's SGD and Muon save no count. SGD's first step is the one that makes the buffer."""
    if _has(state, (storage.moment_names + storage.idle_names)[0]):
        return state.get("step", 1)
    return 0 if storage.moment_names else state.get("step", 0)


def check(state: State, param: Tensor, storage: Storage, name: str, *, loading: bool) -> None:
    """Refuses all that `conform` couldn't take. What is loaded must be complete."""
    _shards.check(param, storage, name)
    _check_complete(state, storage, name, loading)
    if not _shards.is_sharded(param) and any(map(_shards.is_sharded, state.values())):
        raise ValueError(f"{name}: is a plain tensor, but its state has DTensors")
    step = state.get("step", 0)
    if loading or not _convert.is_live_count(step, param):  # reading it would wait for the GPU
        check_count(step, f"{name}: its step")
    for moment, key in enumerate(_kept_moments(state, storage)):
        if f"{key}_codes" in state:
            _check_codes(state, key, moment, param, name)
        elif _has(state, key):
            check_tensor(state[key], param.shape, param.dtype, f"{name}: its {key}")
    for key in storage.idle_names if loading else ():  # an option may yet ask for them
        if isinstance(state.get(key), Tensor):
            check_tensor(state[key], param.shape, param.dtype, f"{name}: its {key}")
    if storage.weights in EXTRAS and (extra := _convert.extra_key(state, param)):
        narrow = getattr(state[extra], "dtype", None) == torch.int8
        like = torch.float32 if extra == "master" else torch.int8 if narrow else torch.int16
        check_tensor(state[extra], param.shape, like, f"{name}: its {extra}")


def _conform_local(state: State, param: Tensor, storage: Storage, copy: bool) -> State:
    names = _kept_moments(state, storage)
    result: State = {}
    result["step"] = _convert.count(_steps_done(state, storage), param, copy)
    for moment, key in enumerate(names):
        if storage.moments == "int8":
            codes = _convert.to_codes(state, key, code_dtype(moment), param, copy)
            result[f"{key}_codes"], result[f"{key}_scales"] = codes
        else:
            result[key] = _convert.to_floats(state, key, storage.moments, param, copy)
    # Some file formats don't keep strides, which would otherwise tell the groups.
    if storage.moments == "int8" and memory_order(param) != tuple(range(param.ndim)):
        result["code_order"] = memory_order(param)
    if storage.weights in EXTRAS:
        key, dtype = EXTRAS[storage.weights]
        result[key] = _convert.to_extra(state, dtype, param, copy)
    return result


def _host_twin(weight: Tensor, state: State, storage: Storage) -> Tensor:
    """Only a new or converted master or remainder needs its values, and so a download."""
    if storage.weights in EXTRAS:
        key = _convert.extra_key(state, weight)
        if key is None or state[key].dtype != EXTRAS[storage.weights][1]:
            return weight.cpu()
    return torch.empty_like(weight, device="cpu")


def _pinned(value: Any) -> Any:
    return value.pin_memory() if isinstance(value, Tensor) else value


def _as_part_of(param: Tensor, key: str, part: Any, before: Any) -> Any:
    """A DTensor like the parameter; the one that was there, if it holds the same."""
    if key in ("step", "code_order") or not _shards.is_sharded(param):
        return part
    if _shards.is_sharded(before) and _shards.local(before) is part:
        return before
    scales = key.endswith("_scales")
    return _shards.wrap(
        part, param, scales_shape(param.shape, memory_order(param)) if scales else param.shape
    )


def sendable(state: State, param: Tensor) -> State:
    """Neither NCCL nor gloo can gather i16, so those shards go into a checkpoint as i32."""
    return state | {
        key: _shards.wrap(_shards.local(value).int(), param, value.shape)
        for key, value in state.items()
        if _shards.is_sharded(value) and value.dtype == torch.int16 and _may_be_i16(key)
    }


def _may_be_i16(key: object) -> bool:
    return key == "remainder" or str(key).endswith("_scales")


def _local_part(key: str, value: Tensor, param: Tensor) -> Tensor:
    part = _shards.part_of(value, param)
    return part.short() if part.dtype == torch.int32 and _may_be_i16(key) else part


def local_state(state: State, param: Tensor, keys: Iterable[str]) -> State:
    """With this rank's part of each of these tensors."""
    return state | {
        key: _local_part(key, state[key], param)
        for key in keys
        if isinstance(state.get(key), Tensor)
    }


@torch.no_grad()
def conform(state: State, param: Tensor, storage: Storage, *, copy: bool, offload: bool) -> State:
    """A checked state as the step needs it, with any keys of the user's. `state` is left as it is.

    Without `copy`, it shares the tensors that fit.
    """
    moments = _kept_moments(state, storage)
    ours = [*EXTRA_KEYS, *(name + end for name in moments for end in MOMENT_ENDINGS)]
    weight = _shards.local(param)
    to_host = offload and weight.is_cuda
    parts = local_state(state, param, ours)
    if to_host:
        weight = _host_twin(weight, parts, storage)
    result = _conform_local(parts, weight, storage, copy)
    others = {key: value for key, value in state.items() if key not in (*ours, "code_order")}
    return others | {
        key: _as_part_of(param, key, _pinned(part) if to_host else part, state.get(key))
        for key, part in result.items()
    }
