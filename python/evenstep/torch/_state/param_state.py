"""The state of one parameter: whether it is sound, and how it is brought into the step's form."""

import math
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from evenstep import _core
from evenstep._dlpack import check_memory, is_lazy_zeros
from evenstep.torch import _schema
from evenstep.torch._distributed import shards, zero
from evenstep.torch._groups import named_params
from evenstep.torch._host import HostMemory
from evenstep.torch._schema import (
    AVERAGE,
    CODE_ENDINGS,
    EXTRA_KEYS,
    MOMENT_ENDINGS,
    Moment,
    Storage,
    stem_in,
)
from evenstep.torch._state import convert, offload
from evenstep.torch._state.convert import MayShare
from evenstep.torch._types import Group, Hyper, Settings, State

_HALVES = (torch.float16, torch.bfloat16)
_FULL = (torch.float32, torch.float64, torch.complex64, torch.complex128)


def is_placeholder(param: Tensor) -> bool:
    """Lazy, on the meta device, quantised or the like: it has no numbers that a step could take."""
    if torch.nn.parameter.is_lazy(param) or param.is_meta or param.dtype not in _HALVES + _FULL:
        return True
    return param.layout != torch.strided or param.is_nested or param.ndim > _core.max_dims


def is_trained(param: Tensor) -> bool:
    """Any other may yet change, or never be trained. Its first gradient decides."""
    is_frozen = isinstance(param, torch.nn.Parameter) and not param.requires_grad
    return not is_frozen and not is_placeholder(param)


def storage_if_known(param: Tensor, group: Group, hyper: Hyper, name: str) -> Storage | None:
    """A lazy, quantised or frozen parameter may yet change, and is judged by its first gradient."""
    if is_placeholder(param):
        return None
    try:
        return _schema.choose(param, group, hyper, name)
    except ValueError:
        if param.requires_grad:
            raise
        return None


def check_formats(
    groups: list[Group], settings: Settings, is_judged: Callable[[Tensor], bool]
) -> None:
    """A format applies where the type allows it. One that suits no parameter is a mistake."""
    everywhere = [*groups, *zero.groups_of(settings)]
    for key in ("weights", "moments"):
        for value in {group[key] for group in groups} - {"auto"}:
            asking = (p for g in everywhere if g.get(key) == value for p in g.get("params", ()))
            if any(value in _schema.choices(key, param.dtype) for param in asking):
                continue
            for index, param, name in named_params(groups):
                if groups[index][key] == value and is_judged(param) and not is_placeholder(param):
                    raise ValueError(
                        f"{name}: {key}={value!r} is not for a parameter of {param.dtype}, which "
                        f"takes {', '.join(map(repr, _schema.choices(key, param.dtype)))} or "
                        "'auto', and it suits no other parameter either"
                    )


def check_grad(param: Tensor, name: str) -> None:
    grad = shards.local(param.grad) if shards.is_sharded(param) else param.grad
    if grad is not None and not is_lazy_zeros(grad):
        check_memory(grad, f"{name}: its gradient")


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
    check_memory(shards.local(param), name)
    check_grad(param, name)


def check_count(value: object, name: str) -> None:
    if isinstance(value, Tensor) and value.numel() == 1:
        value = value.item()
    if not isinstance(value, numbers.Real) or value < 0 or not value < 2**63 or value % 1:
        raise ValueError(f"{name} is {value!r}, but must be a whole number, 0 or more")


def check_tensor(value: object, shape: tuple[int, ...], like: torch.dtype, name: str) -> None:
    """A parameter's real types stand for each other, likewise its complex ones, and i32 for i16."""
    if not isinstance(value, Tensor) or value.layout != torch.strided or value.is_meta:
        raise ValueError(f"{name} must be a dense tensor with data, not {type(value).__name__}")
    check_memory(shards.local(value), name.rstrip(":"))
    if value.shape != shape:
        raise ValueError(f"{name} has shape {list(value.shape)}, not {list(shape)}")
    floats = {value.dtype, like} <= {*_HALVES, *_FULL} and value.is_complex() == like.is_complex
    widened = (value.dtype, like) == (torch.int32, torch.int16)
    if not (value.dtype == like or floats or widened):
        raise ValueError(f"{name} has dtype {value.dtype}, which cannot stand for {like}")


def _check_codes(state: State, key: str, param: Tensor, storage: Storage, name: str) -> None:
    listed = state.get("code_order", list(range(param.ndim)))
    integers = isinstance(listed, list | tuple) and all(type(d) is int for d in listed)
    if not integers or sorted(listed) != list(range(param.ndim)):
        raise ValueError(f"{name}: its code_order {listed!r} doesn't list its dimensions")
    coded = _schema.as_codes(storage, param.shape, convert.code_order(state, param)).get(key)
    stem = stem_in(state, key) or key
    is_linear, key = stem != key, stem
    if param.is_complex() or coded is None:
        raise ValueError(f"{name}: has {key}_codes, but no rows of real numbers in whole groups")
    check_tensor(state.get(f"{key}_codes"), param.shape, coded.dtype, f"{name}: its {key}_codes")
    scales, shape = state.get(f"{key}_scales"), coded.scales_shape or ()
    if isinstance(scales, Tensor) and scales.ndim == 1 and not shards.is_sharded(param):
        shape = (math.prod(shape),)  # as C keeps them
    dtype = torch.bfloat16 if is_linear else torch.int16
    check_tensor(scales, shape, dtype, f"{name}: its {key}_scales")
    if is_linear and state[f"{key}_scales"].dtype != dtype:
        raise ValueError(f"{name}: its {key}_scales have been cast from {dtype}")


def _kept_moments(state: State, storage: Storage) -> tuple[Moment, ...]:
    """Idle codes share `code_order` with the others, so they follow them into every format."""
    return storage.used + tuple(each for each in storage.idle if stem_in(state, each.name))


def _has(state: State, key: str) -> bool:
    return state.get(key) is not None or bool(stem_in(state, key))


def has_begun(state: State, storage: Storage) -> bool:
    """Before the first step, it may hold a wrapper's keys alone."""
    moments = (each.name for each in storage.used + storage.idle)
    return any(_has(state, key) for key in ("step", *EXTRA_KEYS, *moments))


def lacks_buffer(state: State, storage: Storage) -> bool:
    return storage.buffer is not None and not _has(state, storage.buffer.name)


def at_rest(state: State, storage: Storage) -> Storage:
    """What only a step may begin is idle until a gradient comes. A buffer that was made earlier
    would bring a count of 0, at which SGD discards one that the user has set meanwhile. And the
    weight may still be loaded."""
    waiting = tuple(
        each
        for each in storage.used
        if (each is storage.buffer or each.starts_as_weight) and not _has(state, each.name)
    )
    used = tuple(each for each in storage.used if each not in waiting)
    return storage._replace(used=used, idle=waiting + storage.idle)


def used_keys(state: State, storage: Storage) -> set[str]:
    """Of a conformed state."""
    moments = _kept_moments(state, storage)
    return {"step", *EXTRA_KEYS, *(each.name + end for each in moments for end in MOMENT_ENDINGS)}


def without_replaced_codes(state: State) -> State:
    """A moment that is set beside its codes is the newer one. None resets it."""
    replaced = [k for k in state if stem_in(state, str(k)) and isinstance(state[k], Tensor | None)]
    stale = {key + ending for key in replaced for ending in CODE_ENDINGS}
    return {key: value for key, value in state.items() if key not in stale}


def _check_unambiguous(state: State, storage: Storage, name: str) -> None:
    """Of two forms that are both there, the one that the step didn't write is the newer."""
    floats = (each.name for each in storage.used if each.scales_shape is None)
    pairs = [(key, f"{stem_in(state, key)}_codes") for key in floats]
    for own, other in pairs + [("master", "remainder")] * (storage.weights == "master"):
        if isinstance(state.get(own), Tensor) and other in state:
            raise ValueError(f"{name}: its state has both {own} and {other}; delete the older one")


def _check_complete(state: State, storage: Storage, name: str, loading: bool) -> None:
    """A rule with more than a plain mean must have a count. A moment may be missing if an option
    has just asked for it, and what starts as the weight if no step has been taken."""
    names = [each.name for each in storage.used if each.name != AVERAGE]
    needed = ["step"] * bool({*names} - {"momentum_buffer", "exp_avg"}) + names
    missing = [key for key in needed if not _has(state, key)]
    if missing and "step" in state and not (loading and float(shards.local(state["step"]))):
        fresh = [each.name for each in storage.used if each.starts_as_weight]
        missing = [key for key in missing if key not in fresh]
    if not loading or not has_begun(state, storage):
        begun = "step" in state or len(missing) < len(needed)
        added = [each.name for each in storage.used if each.option]
        missing = [key for key in missing if begun and key not in added]
    elif storage.buffer and set(state) <= {"step", storage.buffer.name, AVERAGE, *EXTRA_KEYS}:
        missing = []
    if missing and missing != [_schema.ROW_MEANS]:  # NorMuon goes on from a run of Muon
        raise ValueError(f"{name}: its state lacks {missing}; it has {list(state)}")


def _steps_done(state: State, storage: Storage) -> object:
    """torch's SGD and Muon save no count. SGD's first step is the one that makes the buffer."""
    if lacks_buffer(state, storage):
        return 0
    moments = (each.name for each in storage.used + storage.idle if each.name != AVERAGE)
    return state.get("step", int(any(_has(state, key) for key in moments)))


def _check_moment(value: object, moment: Moment, param: Tensor, name: str) -> None:
    if moment.per != "tensor":
        check_tensor(value, moment.shape, param.dtype, name)
    elif not (value.numel() == 1 if isinstance(value, Tensor) else isinstance(value, numbers.Real)):
        raise ValueError(f"{name} is {value!r}, but must be one number")


def check(state: State, param: Tensor, storage: Storage, name: str, *, loading: bool) -> None:
    """Refuses all that `conform` couldn't take. What is loaded must be complete."""
    shards.check(param, storage, name)
    if not loading:
        _check_unambiguous(state, storage, name)
    state = without_replaced_codes(state)
    if not shards.is_sharded(param) and any(map(shards.is_sharded, state.values())):
        raise ValueError(f"{name}: is a plain tensor, but its state has DTensors")
    step = state.get("step", 0)
    check_memory(shards.local(step), f"{name}: its step")
    if loading or not convert.is_live_count(step, param):  # reading it would wait for the GPU
        check_count(step, f"{name}: its step")
    _check_complete(state, storage, name, loading)
    for moment in _kept_moments(state, storage):
        if stem_in(state, moment.name):
            _check_codes(state, moment.name, param, storage, name)
        elif _has(state, moment.name):
            _check_moment(state[moment.name], moment, param, f"{name}: its {moment.name}")
    for key, *_ in storage.idle if loading else ():  # an option may yet ask for them
        if isinstance(state.get(key), Tensor):
            check_tensor(state[key], param.shape, param.dtype, f"{name}: its {key}")
    if storage.extra and (extra := convert.extra_key(state, param)):
        narrow = getattr(state[extra], "dtype", None) == torch.int8
        like = torch.float32 if extra == "master" else torch.int8 if narrow else torch.int16
        check_tensor(state[extra], param.shape, like, f"{name}: its {extra}")


def _conform_local(state: State, param: Tensor, storage: Storage, may_share: MayShare) -> State:
    result: State = {"step": convert.count(_steps_done(state, storage), param, may_share)}
    for moment in _kept_moments(state, storage):
        if moment.per != "element":
            result[moment.name] = convert.to_flat(state, moment, param, may_share)
        elif moment.scales_shape is None:
            result[moment.name] = convert.to_floats(state, moment, param, may_share)
        else:
            codes = convert.to_codes(state, moment, storage.order, param, may_share)
            result[f"{moment.stem}_codes"], result[f"{moment.stem}_scales"] = codes
    # Some file formats don't keep strides, which would otherwise tell the groups.
    if storage.moments in _schema.CODED_FORMATS and storage.order != tuple(range(param.ndim)):
        result["code_order"] = storage.order
    if storage.extra:
        key, dtype = storage.extra
        result[key] = convert.to_extra(state, dtype, param, may_share)
    return result


def _models(param: Tensor, storage: Storage) -> dict[str, Tensor | None]:
    """For what isn't cut like the parameter, a tensor that it is cut like; None if it is whole."""
    models: dict[str, Tensor | None] = dict.fromkeys(("step", "code_order"))
    for each in storage.used:
        if each.per in ("row", "column") and shards.is_sharded(param):
            models[each.name] = shards.means_of(param, each.mean_over(param), each.shape)
        elif each.per != "element":
            models[each.name] = None
    return models


def _as_part_of(model: Tensor | None, key: str, part: Any, before: Any, storage: Storage) -> Any:
    """A DTensor like the model; the one that was there, if it holds the same."""
    if model is None or not shards.is_sharded(model):
        return part
    if shards.is_sharded(before) and shards.local(before) is part:
        return before
    scales = {f"{each.stem}_scales": each.scales_shape for each in storage.used + storage.idle}
    return shards.wrap(part, model, scales.get(key) or model.shape)


def _may_be_i16(key: object) -> bool:
    return key == "remainder" or str(key).endswith("_scales")


def _local_part(key: str, value: Tensor, param: Tensor) -> Tensor:
    part = shards.part_of(value, param)
    return part.short() if part.dtype == torch.int32 and _may_be_i16(key) else part


def local_state(state: State, param: Tensor, keys: Iterable[str]) -> State:
    """With this rank's part of each of these tensors."""
    return state | {
        key: _local_part(key, state[key], param)
        for key in keys
        if isinstance(state.get(key), Tensor)
    }


@torch.no_grad()
def conform(
    state: State,
    param: Tensor,
    storage: Storage,
    *,
    may_share: MayShare = convert.always,
    host: HostMemory | None,
) -> State:
    """A checked state as the step needs it, and the user's own keys. `state` stays as it is.
    With `host`, that of a GPU's parameter lies there."""
    state = without_replaced_codes(state)
    ours = used_keys(state, storage) - {"step"}
    weight = shards.local(param)
    models = _models(param, storage)
    parts = local_state(state, param, ours - models.keys())
    for key, model in models.items():
        parts = parts if model is None else local_state(parts, model, [key])
    if host and weight.is_cuda:
        result = offload.conform(
            parts if has_begun(parts, storage) else None,
            weight,
            storage,
            lambda twin: _conform_local(parts, twin, storage, convert.always),
            may_share,
            host,
        )
    else:
        result = _conform_local(parts, weight, storage, may_share)
    # An average that steps go past would be stale when ema_decay comes back.
    dropped = (*ours, "code_order", AVERAGE)
    others = {key: value for key, value in state.items() if key not in dropped}
    return others | {
        key: _as_part_of(models.get(key, param), key, part, state.get(key), storage)
        for key, part in result.items()
    }


def conform_at_rest(state: State, param: Tensor, storage: Storage, **options: Any) -> State:
    """For a load or an edit, which must not begin what only a first step can."""
    result = conform(state, param, at_rest(state, storage), **options)
    if lacks_buffer(state, storage) and "step" not in state:
        del result["step"]
    return result
