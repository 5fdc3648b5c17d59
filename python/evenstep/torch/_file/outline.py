"""An optimizer as the library needs it for a file, and what the file holds for torch alone."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from evenstep.torch import _schema
from evenstep.torch._distributed import shards
from evenstep.torch._groups import has_names, named_params
from evenstep.torch._state import param_state
from evenstep.torch._types import Group, Hyper, ParamDesc

SCALER_OPTIONS = ("growth_factor", "backoff_factor", "growth_interval")


def group_prefix(index: int) -> str:
    """Of a group's own numbers in the metadata, such as a scheduler's initial_lr."""
    return f"torch.groups.{index}."


class Outlined(NamedTuple):
    param: Tensor
    label: str  # for messages
    storage: _schema.Storage | None  # None if it can't be trained
    desc: ParamDesc  # with no state


def _names(groups: list[Group]) -> Iterator[str]:
    for group in groups:
        yield from group["param_names"] if has_names(group) else [""] * len(group["params"])


def outline(groups: list[Group], hypers: list[Hyper], with_weights: bool) -> list[Outlined]:
    """A parameter that can't be trained stands as an empty matrix."""
    empty = torch.empty(0, 0, dtype=torch.float32, device="cpu")
    listed = []
    for (index, param, label), name in zip(named_params(groups), _names(groups), strict=True):
        if shards.is_sharded(param):
            raise ValueError(
                f"{label}: is a DTensor, and a file holds one process's tensors; use "
                "torch.distributed.checkpoint"
            )
        desc = ParamDesc(empty, name, index, 0, 0, {}, False, 0, True, None)
        if storage := param_state.storage_if_known(param, groups[index], hypers[index], label):
            param_state.check_param(param, label)
            desc = desc._replace(
                weight=param.detach(),
                weights=_schema.WEIGHT_FORMATS.index(storage.weights),
                moments=_schema.MOMENT_FORMATS.index(storage.moments),
            )
        elif with_weights:
            raise ValueError(
                f"with_weights: {label} is not a tensor that this optimizer can train; keep the "
                "model in a file of its own"
            )
        listed.append(Outlined(param, label, storage, desc))
    return listed
