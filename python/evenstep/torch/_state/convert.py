"""Single tensors of a checked state, from any format and device to those that a parameter needs.

A conversion runs where its source lies, so the parameter's device holds only the result. A
source that already fits is the result itself, if `may_share` says so of it.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from evenstep import _core
from evenstep.torch._schema import Moment, Order, stem_in
from evenstep.torch._types import State

_CONVERTIBLE = (torch.float16, torch.bfloat16, torch.float32)

MayShare = Callable[[Tensor], bool]


def always(_: Tensor) -> bool:
    return True


def is_live_count(value: object, param: Tensor) -> bool:
    return type(value) is Tensor and (value.numel(), value.dtype, value.device) == (
        1,
        torch.float64,
        param.device,
    )


def new_count(value: Any, device: torch.device | str) -> Tensor:
    """torch's optimizers need a float, and f32 stops counting at 2**24."""
    return torch.full((), int(value), dtype=torch.float64, device=device)


def count(value: Any, param: Tensor, may_share: MayShare) -> Tensor:
    if is_live_count(value, param) and may_share(value):
        return value  # type: ignore[no-any-return]
    return new_count(value, param.device)


def code_order(state: State, param: Tensor) -> Order:
    return tuple(state.get("code_order", range(param.ndim)))


def is_spoiled(key: str, value: object) -> bool:
    """torch.optim turns a remainder into floats, and then trains on without it."""
    return key == "remainder" and isinstance(value, Tensor) and value.is_floating_point()


def extra_key(state: State, param: Tensor) -> str | None:
    """What the state adds to the half weight."""
    if "master" in state:
        return "master" if param.dtype in (torch.float16, torch.bfloat16) else None
    spoiled = is_spoiled("remainder", state.get("remainder"))
    usable = "remainder" in state and param.dtype == torch.bfloat16 and not spoiled
    return "remainder" if usable else None


def _like(value: Tensor, param: Tensor, dtype: torch.dtype, may_share: MayShare) -> Tensor:
    if value.dtype == dtype and value.device == param.device and may_share(value):
        return value
    return torch.empty_like(param, dtype=dtype).copy_(value)


def _laid_out(value: Tensor, order: Order, device: torch.device, may_share: MayShare) -> Tensor:
    if value.device == device and value.permute(order).is_contiguous() and may_share(value):
        return value
    return torch.empty_permuted(value.shape, order, dtype=value.dtype, device=device).copy_(value)


def _codes(
    state: State, key: str, device: torch.device | None, may_share: MayShare
) -> tuple[Tensor, Tensor]:
    stem = stem_in(state, key)
    codes, scales = state[f"{stem}_codes"], state[f"{stem}_scales"]
    device = device or codes.device
    return (
        _laid_out(codes, code_order(state, codes), device, may_share),
        _laid_out(scales, tuple(range(scales.ndim)), device, may_share),
    )


def _readable(value: Tensor) -> Tensor:
    return (value if value.dtype in _CONVERTIBLE else value.float()).detach().resolve_neg()


def decode(state: State, key: str, dtype: torch.dtype) -> Tensor:
    """f32 holds what codes stand for exactly, and so does bf16 unless they are linear."""
    codes, scales = _codes(state, key, None, always)
    values = torch.empty_like(codes, dtype=dtype)
    _core.convert((values, None), (codes, scales))
    return values


def _first_values(state: State, moment: Moment, param: Tensor, dtype: torch.dtype) -> Tensor:
    if moment.starts_as_weight:
        return read_full_weight(state, param).to(dtype)
    first = float(moment.first)
    return torch.full_like(param, complex(first, first) if dtype.is_complex else first, dtype=dtype)


def to_flat(state: State, moment: Moment, param: Tensor, may_share: MayShare) -> Tensor:
    """Of one that doesn't have the weight's shape."""
    shape, value = moment.shape_for(param), state.get(moment.name)
    if not isinstance(value, Tensor):
        return torch.full(shape, value or 0, dtype=moment.dtype, device=param.device)
    fits = (value.shape, value.dtype, value.device) == (shape, moment.dtype, param.device)
    if fits and value.is_contiguous() and may_share(value):
        return value
    return torch.empty(shape, dtype=moment.dtype, device=param.device).copy_(value.reshape(shape))


def to_floats(state: State, moment: Moment, param: Tensor, may_share: MayShare) -> Tensor:
    key, dtype = moment.name, moment.dtype
    if stem_in(state, key):
        values = decode(state, key, dtype if dtype in _CONVERTIBLE else torch.float32)
        return _like(values, param, dtype, lambda each: each.stride() == param.stride())
    if state.get(key) is not None:
        return _like(state[key], param, dtype, may_share)
    return _first_values(state, moment, param, dtype)


def _scales_shape(moment: Moment, part: Tensor, order: Order) -> tuple[int, ...]:
    """A shard's scales have the dimensions of the whole's, of which only the last is divided."""
    outer = [part.shape[d] for d in order[: len(moment.scales_shape or ()) - 1]]
    row = math.prod(part.shape[d] for d in order[len(outer) :])
    return *outer, row // _core.int8_group_size


def to_codes(
    state: State, moment: Moment, order: Order, param: Tensor, may_share: MayShare
) -> tuple[Tensor, Tensor]:
    key, dtype = moment.name, moment.dtype
    stem = stem_in(state, key)
    if stem == moment.stem and code_order(state, param) == order:
        codes, scales = _codes(state, key, param.device, may_share)
        shape = _scales_shape(moment, param, order)
        return codes, scales if scales.shape == shape else scales.view(shape)
    exact = torch.bfloat16 if stem == key else torch.float32
    source = decode(state, key, exact) if stem else state.get(key)
    if source is None and moment.first:
        source = _first_values(state, moment, param, torch.float32)
    device = param.device if source is None else source.device
    codes = torch.empty_permuted(param.shape, order, dtype=dtype, device=device)
    of_scales = torch.bfloat16 if moment.is_linear else torch.int16
    scales = torch.zeros(_scales_shape(moment, param, order), dtype=of_scales, device=device)
    if source is None:
        return codes.zero_(), scales
    _core.convert((codes, scales), (_readable(source), None))
    return codes.to(param.device), scales.to(param.device)


def _extra_of(state: State, key: str) -> Tensor:
    return _readable(state[key].float()) if key == "master" else state[key]


def to_extra(state: State, dtype: torch.dtype, param: Tensor, may_share: MayShare) -> Tensor:
    """A master or a remainder. The parameter stays as it is."""
    key = extra_key(state, param)
    if key is None:
        master = dtype == torch.float32
        return param.detach().float() if master else torch.zeros_like(param, dtype=dtype)
    if state[key].dtype == dtype or (key == "master" and dtype == torch.float32):
        return _like(state[key], param, dtype, may_share)
    weight = param.detach().to(state[key].device)
    extra = torch.empty_like(weight, dtype=dtype)
    _core.convert((weight, extra), (weight, _extra_of(state, key)))
    return extra.to(param.device)


def read_full_weight(state: State, param: Tensor) -> Tensor:
    key = extra_key(state, param)
    if key is None:
        return param.detach().to(torch.promote_types(param.dtype, torch.float32), copy=True)
    full = torch.empty_like(param, dtype=torch.float32)
    _core.convert((full, None), (param.detach(), _extra_of(state, key).to(param.device)))
    return full


@torch.no_grad()
def write_full_weight(state: State, param: Tensor, value: Tensor) -> None:
    """The state is conformed."""
    key = extra_key(state, param)
    if key is None:
        param.copy_(value)
        return
    extra = state[key]
    full = value.detach().to(extra.device, torch.float32).resolve_neg()
    if full.untyped_storage().data_ptr() == extra.untyped_storage().data_ptr():
        full = full.clone()  # the master itself, or a view of it
    weight = torch.empty_like(param, device=extra.device)
    _core.convert((weight, extra), (full, None))
    param.copy_(weight)
