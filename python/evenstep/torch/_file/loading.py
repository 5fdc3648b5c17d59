"""From a file that has passed the library's checks to a state dict, which is then loaded."""

import json
import warnings
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from evenstep import _core, _files
from evenstep.torch import _schema
from evenstep.torch._file.outline import SCALER_OPTIONS, Outlined, group_prefix, outline
from evenstep.torch._interrupts import uninterrupted
from evenstep.torch._state import convert, header, loading
from evenstep.torch._types import Group, State

if TYPE_CHECKING:
    from evenstep.torch._optimizer import Optimizer


class _File:
    def __init__(self, opened: Any, contents: _files.Header) -> None:
        self.tensor = opened.get_tensor
        self.metadata = dict(contents.metadata)
        self._names = defaultdict(list)
        for key, *_ in contents.tensors:
            owner, _, name = key.rpartition(".")
            self._names[owner].append(name)

    def has(self, total: str) -> bool:
        return total in self._names[""]

    def numbers_of(self, index: int) -> Group:
        prefix = group_prefix(index)
        own = (key for key in self.metadata if key.startswith(prefix))
        return {key.removeprefix(prefix): json.loads(self.metadata[key]) for key in own}

    def state_of(self, source: int, each: Outlined) -> State:
        """With the weight, if that is there."""
        owner = f"params.{source}"
        order = json.loads(self.metadata[f"{owner}.order"])
        state: State = {name: self.tensor(f"{owner}.{name}") for name in self._names[owner]}
        used = each.storage.used if each.storage else ()
        flat = {moment.name: moment.shape for moment in used if moment.per != "element"}
        for name in self._names[owner]:
            if name in flat:
                state[name] = state[name].reshape(flat[name])
            elif name.endswith("_scales"):
                state["code_order"] = tuple(order)
            elif name != "step":
                tensor = state[name].permute([order.index(d) for d in range(len(order))])
                state[name] = _as_complex(tensor, each) if each.param.is_complex() else tensor
        return state


def _as_complex(pairs: Tensor, each: Outlined) -> Tensor:
    if pairs.dtype not in (torch.float32, torch.float64):
        raise ValueError(f"{each.label}: is complex, but the file has {pairs.dtype} for it")
    return torch.view_as_complex(pairs.contiguous())


def _check_target(each: Outlined, with_weights: bool) -> None:
    param = each.param
    if torch.nn.parameter.is_lazy(param):
        raise ValueError(f"{each.label}: is lazy; run a forward pass, or load the model, first")
    if with_weights and any(
        size > 1 and not step for size, step in zip(param.shape, param.stride(), strict=True)
    ):
        raise ValueError(f"with_weights: {each.label} is expanded, and so can't be written")


def _saved_group(optimizer: "Optimizer", group: Group, options: Group, numbers: Group) -> Group:
    """The group that asks for these options of the library's. Its other keys stay."""
    if options.get("step_size", -1) >= 0:
        raise ValueError("step_size: is set in the file, but only C's groups have that option")
    before = optimizer._hyper(group).options
    changed = {
        key: options[key] for key in before if key in options and before[key] != options[key]
    }
    entries = numbers | optimizer._group_entries(changed, before | changed)
    tensors = {
        key: torch.full_like(group[key], value)
        for key, value in entries.items()
        if isinstance(group.get(key), Tensor)
    }
    # Without formats, the tensors alone tell whether precision is lost.
    return group | entries | tensors | {"weights": "auto", "moments": "auto"}


def _take_weight(state: State, each: Outlined) -> tuple[Tensor, State | None]:
    """The weight and, if it has to be converted, its master or remainder."""
    weight, wanted = state.pop("weight"), each.storage and each.storage.extra
    fits = not wanted or getattr(state.get(wanted[0]), "dtype", None) == wanted[1]
    if weight.dtype == each.param.dtype and (fits or not state):
        return weight, None
    return weight, {key: state.pop(key) for key in _schema.EXTRA_KEYS if key in state}


def _as_state_dict(
    optimizer: "Optimizer", groups: list[Group], states: list[State], file: _File
) -> dict[str, Any]:
    places = iter(range(len(states)))
    hypers = [optimizer._hyper(group) for group in groups]
    skipped_steps = int(file.tensor("skipped_steps"))
    return {
        "state": {place: state for place, state in enumerate(states) if state},
        "param_groups": [g | {"params": [next(places) for _ in g["params"]]} for g in groups],
        "evenstep": header.of_the_whole(skipped_steps, hypers) | {"contents": {}},
    }


def _scaler_state(scaler: Any, file: _File) -> dict[str, Any] | None:
    is_saved, is_wanted = (
        "loss_scale.initial" in file.metadata,
        bool(scaler and scaler.is_enabled()),
    )
    if is_saved and is_wanted:
        kinds = zip(SCALER_OPTIONS, (float, float, int), strict=True)
        return {key: kind(file.metadata[f"loss_scale.{key}"]) for key, kind in kinds} | {
            "scale": file.tensor("loss_scale").item(),
            "_growth_tracker": file.tensor("good_steps").item(),
        }
    if is_saved:
        warnings.warn("the file's loss scale is left out; to take it, give a scaler", stacklevel=2)
    if is_wanted:
        warnings.warn("the file has no loss scale, so the scaler stays as it is", stacklevel=2)
    return None


@torch.no_grad()
def load(optimizer: "Optimizer", path: _files.FilePath, with_weights: bool, scaler: Any) -> None:
    hypers = [optimizer._hyper(group) for group in optimizer.param_groups]
    listed = outline(optimizer.param_groups, hypers, with_weights)
    for each in listed:
        _check_target(each, with_weights)
    descs = [each.desc for each in listed]
    with _files.loading(path) as (number, contents), _files.open_again(number, "pt") as opened:
        sources, options = _core.check_for_lent(
            (hypers, descs, {}, None), with_weights, number, contents
        )
        file = _File(opened, contents)
        groups = [
            _saved_group(optimizer, group, dict(options[index]), file.numbers_of(index))
            for index, group in enumerate(optimizer.param_groups)
        ]
        states = [file.state_of(*pair) for pair in zip(sources, listed, strict=True)]
        weights = [_take_weight(*pair) for pair in zip(states, listed, strict=True) if with_weights]
        for state in states:
            state.pop("weight", None)
        if any(file.metadata[f"params.{source}.id"] != "0" for source in sources):
            warnings.warn(
                "the file's parameters have ids, which torch's lack, so stochastic rounding goes "
                "on with other noise",
                stacklevel=2,
            )
        scaling = _scaler_state(scaler, file)
        saved = _as_state_dict(optimizer, groups, states, file)
        loaded = loading.read(saved, optimizer, optimizer._hyper, optimizer._options)
        with uninterrupted():
            optimizer._replace_state(loaded)
            for each, (weight, extra) in zip(listed, weights, strict=False):
                if extra is None:
                    each.param.copy_(weight)
                else:
                    optimizer.set_full_weight(each.param, convert.read_full_weight(extra, weight))
            optimizer._take_totals()
            if file.has("recent_norms"):
                optimizer._totals.make_room_for_spikes()
            for name, total in optimizer._totals.main.items():
                total.copy_(file.tensor(name))
            optimizer._show_totals()
            if scaling:
                scaler.load_state_dict(scaling)
