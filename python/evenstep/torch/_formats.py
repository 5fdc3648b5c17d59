"""Which formats a parameter gets, and the tensors that they take. The library checks the result."""

import math
import numbers
from typing import NamedTuple

import torch
from torch import Tensor

from evenstep.torch._types import Group, Hyper, Rule

# In the order of evs_weight_format and evs_moment_format.
WEIGHT_FORMATS = ("auto", "nearest", "master", "stochastic", "split8", "split16")
MOMENT_FORMATS = ("auto", "f32", "bf16", "int8")
INT8_GROUP_SIZE = 32

# The first is what "auto" means. Other types take "nearest", or "f32".
_WEIGHT_CHOICES = {
    torch.bfloat16: ("stochastic", "split8", "split16", "master", "nearest"),
    torch.float16: ("master", "nearest"),
}
_MOMENT_CHOICES = {
    torch.bfloat16: ("bf16", "int8", "f32"),
    torch.float16: ("f32", "bf16", "int8"),
    torch.float32: ("f32", "bf16", "int8"),
}

# The state that holds what a half weight lacks.
EXTRAS = {
    "master": ("master", torch.float32),
    "split8": ("remainder", torch.int8),
    "split16": ("remainder", torch.int16),
}
EXTRA_KEYS = ("master", "remainder")
# After a moment's name, they give its keys in any format.
MOMENT_ENDINGS = ("", "_codes", "_scales")

Order = tuple[int, ...]


class Storage(NamedTuple):
    """How one parameter is kept."""

    weights: str
    moments: str
    moment_names: tuple[str, ...]
    idle_names: tuple[str, ...]  # of the moments that the options leave unused

    @property
    def keys(self) -> list[str]:
        """Of the state that the step uses."""
        endings = ("_codes", "_scales") if self.moments == "int8" else ("",)
        extra = EXTRAS[self.weights][:1] if self.weights in EXTRAS else ()
        return ["step", *(name + end for name in self.moment_names for end in endings), *extra]


def check_options(group: Group) -> None:
    for key, choices in (("weights", WEIGHT_FORMATS), ("moments", MOMENT_FORMATS)):
        if group[key] not in choices:
            raise ValueError(f"{key}: is {group[key]!r}, but must be one of {choices}")
    if not isinstance(group["seed"], numbers.Integral):
        raise TypeError(f"seed: must be an integer, not {group['seed']!r}")
    if not 0 <= int(group["seed"]) < 2**64:
        raise ValueError(f"seed: is {group['seed']}, but must lie in [0, 2**64)")


def memory_order(tensor: Tensor) -> Order:
    """The dimensions from the outermost inward, as the library numbers the elements."""
    movable = [d for d, size in enumerate(tensor.shape) if size != 1 and tensor.numel()]
    by_stride = iter(sorted(movable, key=lambda d: -tensor.stride()[d]))
    return tuple(next(by_stride) if d in movable else d for d in range(tensor.ndim))


def row_length(shape: torch.Size, order: Order) -> int:
    return math.prod(shape[d] for d in order[1:])


def scales_shape(shape: torch.Size, order: Order) -> tuple[int, ...]:
    """It keeps the dimensions that it can, so that scales can be sharded as their weight is."""
    *outer, last = (shape[d] for d in order)
    if last % INT8_GROUP_SIZE == 0:
        return (*outer, last // INT8_GROUP_SIZE)
    return (outer[0], row_length(shape, order) // INT8_GROUP_SIZE)


def code_dtype(moment: int) -> torch.dtype:
    return torch.uint8 if moment else torch.int8


def float_dtype(param: Tensor, moments: str) -> torch.dtype:
    return torch.promote_types(param.dtype, torch.float32) if moments == "f32" else torch.bfloat16


def _choose(key: str, group: Group, choices: tuple[str, ...], param: Tensor, name: str) -> str:
    if group[key] not in (*choices, "auto"):
        raise ValueError(
            f"{name}: {key}={group[key]!r} is not for a parameter of {param.dtype}, which takes "
            f"{', '.join(map(repr, choices))} or 'auto'; each group can have formats of its own"
        )
    return choices[0] if group[key] == "auto" else str(group[key])


def _lies_as_matrices(param: Tensor, is_stack: bool) -> bool:
    """As in matrix_shapes.c. Muon walks any other parameter against its memory order."""
    order = [d for d in memory_order(param) if param.shape[d] > 1]
    return 0 not in order or order[0] == 0 or (not is_stack and order[-1] == 0)


def choose(param: Tensor, group: Group, hyper: Hyper, name: str) -> Storage:
    if hyper.rule == Rule.MUON and (param.ndim < 2 or param.is_complex()):
        raise ValueError(
            f"{name}: is {list(param.shape)} of {param.dtype}, but Muon takes real tensors of two "
            "dimensions or more; put it in a group with 'rule': 'adamw', as muon_groups does"
        )
    weights = _choose("weights", group, _WEIGHT_CHOICES.get(param.dtype, ("nearest",)), param, name)
    moments = _choose("moments", group, _MOMENT_CHOICES.get(param.dtype, ("f32",)), param, name)
    if group["moments"] == "auto" and weights in ("master", "split16"):
        moments = "f32"
    if moments == "int8" and row_length(param.shape, memory_order(param)) % INT8_GROUP_SIZE:
        moments = "bf16"
    if moments == "int8" and hyper.rule == Rule.MUON:
        moments = "int8" if _lies_as_matrices(param, hyper.is_stack(param)) else "bf16"
    names, in_use = hyper.moments
    return Storage(weights, moments, names[:in_use], names[in_use:])
