"""Lets torch.distributed.checkpoint load a folder that another optimizer or format has saved.

It fills in the dict that it is given, and fails if the folder lacks any entry of that. So no one
dict can take both torch's folders and ours whole. Only its planner sees what a folder holds, and
trainers give no way to pass another, so the default one is extended. It changes only our dicts.
"""

import functools
import re
import weakref
from typing import Any

import torch
from torch import Tensor

from evenstep.torch import _foreign
from evenstep.torch._distributed import shards
from evenstep.torch._schema import (
    AVERAGE,
    CODE_ENDINGS,
    EXTRA_KEYS,
    LINEAR,
    MOMENT_NAMES,
    ROW_MEANS,
)
from evenstep.torch._types import OPTIONAL_KEYS

_OUR_MARK = ".evenstep.format_version"
# Of a group: those that some optimizer or release of torch's lacks.
_OPTIONAL = re.compile(
    r".*\.(weights|moments|seed|evenstep\.\w+|param_names|decoupled_weight_decay|maximize|rule"
    rf"|evenstep_\w+|flatten|d_hat|d_denom|max_lr_snapshot|{'|'.join(OPTIONAL_KEYS)})"
)
_IN_OTHERS_GROUPS = ("step", "lr_max", "weight_sum")

_exporters: "weakref.WeakSet[Any]" = weakref.WeakSet()


class _Fit:
    """One optimizer's entries in a planner, which has them flat, by their dotted paths."""

    def __init__(self, planner: Any, prefix: str) -> None:
        self._planner, self._prefix = planner, prefix
        self._wanted, self._saved = planner.state_dict, planner.metadata.state_dict_metadata
        self._groups_count = False  # the folder's do, not its parameters

    def _holder(self, key: str) -> Any:
        """The dict that has this entry. Paths spell its integers as text."""
        holder = self._planner.original_state_dict
        for part in self._planner.mappings[key][:-1]:
            is_number = isinstance(holder, dict) and part not in holder
            holder = holder[int(part) if is_number else part]
        return holder

    def _is_flattened(self, key: str) -> bool:
        """By flatten_optimizer_state_dict, which loads only the keys of the live state."""
        return "." in self._planner.mappings[key][-1]

    def _names(self, keys: Any, section: str) -> set[str]:
        return {key.rpartition(".")[2] for key in keys if key.startswith(self._prefix + section)}

    def run(self) -> None:
        if not (saved_options := self._names(self._saved, "param_groups.")):
            return
        _foreign.check_keys(
            saved_options | self._names(self._saved, "state."),
            self._names(self._wanted, "param_groups.") | self._names(self._wanted, "state."),
        )
        self._groups_count = not saved_options.isdisjoint({"step", "k"})
        lacking = [key for key in self._wanted if key.startswith(self._prefix)]
        lacking = [key for key in lacking if key not in self._saved]
        if lacking and (version := f"{self._prefix}evenstep.format_version") in self._wanted:
            self._holder(version).get("contents", {}).clear()  # it lists our keys, not the folder's
        for key in lacking:
            section = key.removeprefix(self._prefix).partition(".")[0]
            if section == "evenstep" or (section == "param_groups" and _OPTIONAL.fullmatch(key)):
                del self._wanted[key]  # and so it keeps its value
            elif section == "state" and key in self._wanted:
                self._fit_state(key)

    def _fit_state(self, key: str) -> None:
        base, _, name = key.rpartition(".")

        def has(*names: str) -> bool:
            return any(f"{base}.{each}" in self._saved for each in names)

        moment = name.removesuffix("_codes").removesuffix(LINEAR)
        for saved, ending in (("int8", "_codes"), ("linear8", f"{LINEAR}_codes")):
            if moment in MOMENT_NAMES and has(moment + ending):
                raise ValueError(
                    f"{key}: was saved with moments={saved!r}; load it in that format, and then "
                    "change it"
                )
        if name.endswith("_codes") and has(moment):
            self._take_floats(base, moment, name)
        elif (name == "step" and has("momentum_buffer")) or (
            name in _IN_OTHERS_GROUPS and self._groups_count and has(*MOMENT_NAMES)
        ):
            del self._wanted[key]
        elif has(*MOMENT_NAMES, "step") and (
            name in (AVERAGE, ROW_MEANS) or (name in EXTRA_KEYS and not has(*EXTRA_KEYS))
        ):
            del self._wanted[key]
            if not self._is_flattened(key):
                del self._holder(key)[name]  # it is made anew

    @functools.cached_property
    def _owners(self) -> dict[int, Any]:
        states = ((owner, state) for owner in _exporters for state in owner.state.values())
        dicts = ((owner, state) for owner, state in states if isinstance(state, dict))
        return {id(value): owner for owner, state in dicts for value in state.values()}

    def _take_floats(self, base: str, moment: str, codes_name: str) -> None:
        """In the place of codes. load_state_dict then converts them."""
        key, codes_key = f"{base}.{moment}", f"{base}.{codes_name}"
        if self._is_flattened(codes_key):
            raise ValueError(
                f"{key}: was saved as floats, which a flattened state dict can't load into "
                "8-bit moments; load it with moments='auto', and then change that"
            )
        state, path = self._holder(codes_key), self._planner.mappings[codes_key]
        codes: Tensor = state[codes_name]
        floats = torch.empty_like(shards.local(codes), dtype=self._saved[key].properties.dtype)
        for name in (moment + ending for ending in ("", *CODE_ENDINGS)):
            for inner in state[name] if isinstance(state.get(name), dict) else ():
                del self._wanted[f"{base}.{name}.{inner}"]
            self._wanted.pop(f"{base}.{name}", None)
            state.pop(name, None)
        self._wanted.pop(f"{base}.code_order", None)
        self._wanted[key] = state[moment] = shards.wrap(floats, codes, codes.shape)
        self._planner.mappings[key] = (*path[:-1], moment)
        if owner := self._owners.get(id(codes)):
            owner._copies.add(key, state[moment])


@functools.cache
def _extend_default_planner() -> None:
    from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner

    stock = DefaultLoadPlanner.create_local_plan

    @functools.wraps(stock)
    def create_local_plan(self: Any) -> Any:
        marks = [key for key in getattr(self, "mappings", ()) if key.endswith(_OUR_MARK)]
        in_groups = (key for key in marks if "param_groups." in key and key in self.state_dict)
        for prefix in {key.rpartition("param_groups.")[0] for key in in_groups}:
            _Fit(self, prefix).run()
        return stock(self)

    DefaultLoadPlanner.create_local_plan = create_local_plan  # type: ignore[method-assign]


def expect_load(optimizer: torch.optim.Optimizer) -> None:
    """Into the dict that this optimizer is about to give out."""
    if torch.distributed.is_available():
        _extend_default_planner()
        _exporters.add(optimizer)
