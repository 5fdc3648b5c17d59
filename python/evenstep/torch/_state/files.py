"""The checkpoint file that C reads and writes too. The library packs it and checks it; what has
passed is loaded as a state dict."""

import warnings
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from evenstep import _core, _files
from evenstep._files import FilePath
from evenstep.torch import _schema
from evenstep.torch._distributed import shards
from evenstep.torch._groups import has_names, named_params
from evenstep.torch._host import HostMemory
from evenstep.torch._state import convert, header, param_state
from evenstep.torch._types import Group, Hyper, ParamDesc, State

if TYPE_CHECKING:
    from evenstep.torch._optimizer import Optimizer

_SCALER_OPTIONS = ("growth_factor", "backoff_factor", "growth_interval")


def _describe(optimizer: "Optimizer", hypers: list[Hyper], with_state: bool) -> list[ParamDesc]:
    """One that can't be trained stands as an empty matrix."""
    groups, descs = optimizer.param_groups, []
    host = HostMemory() if optimizer.offload else None
    names = (
        name
        for group in groups
        for name in (group["param_names"] if has_names(group) else [""] * len(group["params"]))
    )
    for (index, param, label), name in zip(named_params(groups), names, strict=True):
        if shards.is_sharded(param):
            raise ValueError(
                f"{label}: is a DTensor, and a file holds one process's tensors; use "
                "torch.distributed.checkpoint"
            )
        storage = param_state.storage_if_known(param, groups[index], hypers[index], label)
        weight, formats, lent = (
            torch.empty(0, 0, dtype=torch.float32, device="cpu"),
            ("auto", "auto"),
            {},
        )
        if storage:
            param_state.check_param(param, label)
            weight, formats = param.detach(), (storage.weights, storage.moments)
        state = optimizer.state.get(param, {}) if with_state else {}
        if storage and param_state.has_begun(state, storage):
            param_state.check(state, param, storage, label, loading=False)
            state = param_state.conform(state, param, storage, host=host)
            lent = {key: state[key] for key in storage.keys}
        elif "step" in state:
            raise ValueError(f"{label}: has state, but is no longer a tensor that can be trained")
        numbers = _schema.WEIGHT_FORMATS.index(formats[0]), _schema.MOMENT_FORMATS.index(formats[1])
        descs.append(ParamDesc(weight, name, index, *numbers, lent, False, 0, True, None))
    return descs


def _check_whole(descs: list[ParamDesc], optimizer: "Optimizer") -> None:
    for desc, (_, param, label) in zip(descs, named_params(optimizer.param_groups), strict=True):
        if desc.weight.numel() == 0 and (param_state.is_placeholder(param) or param.numel()):
            raise ValueError(
                f"with_weights: {label} is not a tensor that this optimizer can train; save the "
                "model by itself"
            )


def save(optimizer: "Optimizer", path: FilePath, with_weights: bool, scaler: Any) -> None:
    hypers = [optimizer._hyper(group) for group in optimizer.param_groups]
    for group, hyper in zip(optimizer.param_groups, hypers, strict=True):
        optimizer._options.check_group(group, hyper, scheduled=True)
    descs, totals, scale = _describe(optimizer, hypers, True), dict(optimizer._totals.main), None
    if with_weights:
        _check_whole(descs, optimizer)
    if scaling := scaler and scaler.state_dict():
        scale = (2.0**16, *(scaling[key] for key in _SCALER_OPTIONS))
        totals["loss_scale"] = torch.tensor(scaling["scale"], dtype=torch.float32, device="cpu")
        totals["good_steps"] = torch.tensor(scaling["_growth_tracker"], device="cpu")
    for device in {desc.weight.device for desc in descs if desc.weight.is_cuda}:
        torch.cuda.synchronize(device)
    with _files.saving(path) as lay_out:
        _core.save_lent((hypers, descs, totals, scale), with_weights, lay_out)


def _with_options(optimizer: "Optimizer", group: Group, options: dict[str, Any]) -> Group:
    """The group that asks for these options of the library's. Its other keys stay."""
    before = optimizer._hyper(group).options
    changed = {
        key: value for key, value in options.items() if key in before and before[key] != value
    }
    group = group | optimizer._group_entries(changed, before | changed)
    if isinstance(before["lr"], Tensor) and "lr" in changed:
        group["lr"] = torch.full_like(before["lr"], changed["lr"])
    if options.get("step_size", -1) >= 0:
        raise ValueError("step_size: is set in the file, but only C's groups have that option")
    return group


def _in_own_order(tensor: Tensor, order: list[int], param: Tensor) -> Tensor:
    tensor = tensor.permute([order.index(d) for d in range(len(order))])
    return torch.view_as_complex(tensor.contiguous()) if param.is_complex() else tensor


def _read_state(
    opened: Any, metadata: dict[str, str], prefix: str, keys: list[str], param: Tensor
) -> State:
    order = [int(d) for d in metadata[f"{prefix}order"].strip("[]").split(",") if d]
    state: State = {key: opened.get_tensor(prefix + key) for key in keys}
    for key in keys:
        if key.endswith("_scales"):
            state["code_order"] = tuple(order)
        elif key != "step":
            state[key] = _in_own_order(state[key], order, param)
    return state


def _as_state_dict(
    optimizer: "Optimizer", groups: list[Group], states: list[State], skipped: Tensor
) -> dict[str, Any]:
    places = iter(range(len(states)))
    hypers = [optimizer._hyper(group) for group in groups]
    return {
        "state": {place: state for place, state in enumerate(states) if state},
        # Without formats, the tensors alone tell whether precision is lost.
        "param_groups": [
            g
            | {"params": [next(places) for _ in g["params"]], "weights": "auto", "moments": "auto"}
            for g in groups
        ],
        "evenstep": header.of_the_whole(skipped, hypers) | {"contents": {}},
    }


def _load_scaler(scaler: Any, opened: Any, metadata: dict[str, str]) -> None:
    if "loss_scale.initial" not in metadata:
        return
    if scaler is None or not scaler.is_enabled():
        warnings.warn(
            "the file's loss scale is left out; to take it, give load a scaler", stacklevel=4
        )
        return
    growth, backoff, interval = (metadata[f"loss_scale.{key}"] for key in _SCALER_OPTIONS)
    scaler.load_state_dict(
        dict(zip(_SCALER_OPTIONS, (float(growth), float(backoff), int(interval)), strict=True))
        | {
            "scale": opened.get_tensor("loss_scale").item(),
            "_growth_tracker": opened.get_tensor("good_steps").item(),
        }
    )


@torch.no_grad()
def load(optimizer: "Optimizer", path: FilePath, with_weights: bool, scaler: Any) -> None:
    hypers = [optimizer._hyper(group) for group in optimizer.param_groups]
    descs = _describe(optimizer, hypers, False)
    params = [param for _, param, _ in named_params(optimizer.param_groups)]
    if with_weights:
        _check_whole(descs, optimizer)
    with _files.loading(path) as (file, contents), _files.open_again(file, "pt") as opened:
        sources, options = _core.check_for_lent(
            (hypers, descs, {}, None), with_weights, file, contents
        )
        groups = [
            _with_options(optimizer, group, dict(own))
            for group, own in zip(optimizer.param_groups, options, strict=True)
        ]
        metadata, keys = dict(contents.metadata), defaultdict(list)
        for key, *_ in contents.tensors:
            prefix, dot, name = key.rpartition(".")
            keys[prefix + dot].append(name)
        prefixes = [f"params.{source}." for source in sources]
        states = [
            _read_state(opened, metadata, p, keys[p], param)
            for p, param in zip(prefixes, params, strict=True)
        ]
        recast = {}
        for param, state in zip(params, states, strict=True):
            weight = state.pop("weight", None)
            if with_weights and weight.dtype != param.dtype:
                recast[param] = (
                    weight,
                    {key: state.pop(key) for key in _schema.EXTRA_KEYS if key in state},
                )
            elif with_weights:
                param.copy_(weight)
        optimizer.load_state_dict(
            _as_state_dict(optimizer, groups, states, opened.get_tensor("skipped_steps"))
        )
        for param, (weight, extra) in recast.items():
            optimizer.set_full_weight(param, convert.read_full_weight(extra, weight))
        for name, total in optimizer._totals.main.items():
            total.copy_(opened.get_tensor(name))
        _load_scaler(scaler, opened, metadata)
    if any(metadata[f"{prefix}id"] != "0" for prefix in prefixes):
        warnings.warn(
            "the file's parameters have ids, which torch's lack, so stochastic rounding goes "
            "on with other noise",
            stacklevel=3,
        )
