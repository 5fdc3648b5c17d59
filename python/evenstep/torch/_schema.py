"""What the library says that a parameter's state is, in torch's terms."""

import contextlib
import functools
import math
import numbers
from typing import NamedTuple

import torch
from torch import Tensor

from evenstep import _core
from evenstep.torch._types import FAMILIES, Group, Hyper

WEIGHT_FORMATS = tuple(_core.weight_formats)
MOMENT_FORMATS = tuple(_core.moment_formats)

_DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "i8": torch.int8,
    "u8": torch.uint8,
    "i16": torch.int16,
}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}

Shape = tuple[int, ...]
Order = tuple[int, ...]  # dimensions, from the outermost in memory


class Moment(NamedTuple):
    name: str
    option: str | None  # that adds it
    dtype: torch.dtype  # of its values, or its codes
    scales_shape: Shape | None  # if it has codes


class Storage(NamedTuple):
    """How one parameter is kept."""

    weights: str
    moments: str
    order: Order
    matrices: Shape  # how many Muon finds in it, their rows and their columns
    used: tuple[Moment, ...]
    idle: tuple[Moment, ...]  # those that the options leave unused
    extra: tuple[str, torch.dtype] | None  # the state that holds what a half weight lacks
    keys: tuple[str, ...]  # of the tensors that the step takes
    state_key: tuple[str, ...]  # as in Hyper
    nbytes: int  # of those tensors

    @property
    def buffer(self) -> Moment | None:
        """The only moment, if an option has added it."""
        return self.used[0] if self.used and self.used[0].option else None


@functools.lru_cache(maxsize=4096)
def _describe(
    state_key: tuple[str, ...],
    dtype: torch.dtype,
    shape: Shape,
    strides: Shape,
    weights: str,
    moments: str,
) -> Storage:
    rule, *switched_on = state_key
    options = {name: name in switched_on for name, _, _, decides in _core.options if decides}
    # Complex numbers are pairs that must stay exact, which leaves them the formats of f64.
    weight_format, moment_format, order, reordered, matrices, state = _core.describe_param(
        (rule, options),
        "f64" if dtype.is_complex else _DTYPE_NAMES[dtype],
        shape,
        strides,
        WEIGHT_FORMATS.index(weights),
        MOMENT_FORMATS.index(moments),
    )
    if reordered and MOMENT_FORMATS[moment_format] == "int8":  # a state dict's follow the weight
        return _describe(state_key, dtype, shape, strides, weights, "bf16")
    found: dict[bool, dict[str, Moment]] = {False: {}, True: {}}
    extra = None
    for name, part_of, option, idle, kind, sizes in state:
        if part_of == "weight":
            extra = name, _DTYPES[kind]
        elif part_of in found[idle]:
            found[idle][part_of] = found[idle][part_of]._replace(scales_shape=tuple(sizes))
        elif part_of != "step":
            found[idle][part_of] = Moment(
                part_of, option, dtype if dtype.is_complex else _DTYPES[kind], None
            )
    return Storage(
        WEIGHT_FORMATS[weight_format],
        MOMENT_FORMATS[moment_format],
        tuple(order),
        tuple(matrices),
        tuple(found[False].values()),
        tuple(found[True].values()),
        extra,
        tuple(name for name, _, _, idle, _, _ in state if not idle),
        state_key,
        sum(
            math.prod(sizes) * _DTYPES[kind].itemsize * (1 + dtype.is_complex)
            for _, part_of, _, idle, kind, sizes in state
            if part_of != "step" and not idle
        ),
    )


_SAMPLES = [
    _describe((rule,), torch.bfloat16, (1, 1), (1, 1), weights, "auto")
    for rule in FAMILIES
    for weights in WEIGHT_FORMATS
]
# Of any rule and format.
MOMENT_NAMES = tuple({each.name: 0 for sample in _SAMPLES for each in sample.used + sample.idle})
EXTRA_KEYS = tuple({sample.extra[0]: 0 for sample in _SAMPLES if sample.extra})
# After a moment's name, they give its keys in any format.
MOMENT_ENDINGS = ("", "_codes", "_scales")


def check_options(group: Group) -> None:
    for key, choices in (("weights", WEIGHT_FORMATS), ("moments", MOMENT_FORMATS)):
        if group[key] not in choices:
            raise ValueError(f"{key}: is {group[key]!r}, but must be one of {choices}")
    if not isinstance(group["seed"], numbers.Integral):
        raise TypeError(f"seed: must be an integer, not {group['seed']!r}")
    if not 0 <= int(group["seed"]) < 2**64:
        raise ValueError(f"seed: is {group['seed']}, but must lie in [0, 2**64)")


@functools.cache
def choices(key: str, dtype: torch.dtype) -> tuple[str, ...]:
    """The "weights" or "moments" that a type allows, beside "auto"."""
    found = []
    for choice in (WEIGHT_FORMATS if key == "weights" else MOMENT_FORMATS)[1:]:
        with contextlib.suppress(KeyError, TypeError, ValueError):
            formats = (choice, "auto") if key == "weights" else ("auto", choice)
            _describe(("adam",), dtype, (), (), *formats)
            found.append(choice)
    return tuple(found)


def choose(param: Tensor, group: Group, hyper: Hyper, name: str) -> Storage:
    """A format that the parameter's type doesn't allow is "auto" for it."""
    if hyper.takes_matrices and (param.ndim < 2 or param.is_complex()):
        raise ValueError(
            f"{name}: is {list(param.shape)} of {param.dtype}, but Muon takes real tensors of two "
            "dimensions or more; put it in a group with 'rule': 'adamw', as muon_groups does"
        )
    formats = (
        group[key] if group[key] in choices(key, param.dtype) else "auto"
        for key in ("weights", "moments")
    )
    try:
        return _describe(hyper.state_key, param.dtype, param.shape, param.stride(), *formats)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def as_codes(storage: Storage, shape: Shape, order: Order) -> dict[str, Moment]:
    """The moments that can have codes if these lie in this order, whatever the format is now."""
    strides = torch.empty_permuted(shape, order, device="meta").stride()
    coded = _describe(storage.state_key, torch.float32, shape, strides, "auto", "int8")
    return {each.name: each for each in coded.used + coded.idle if each.scales_shape is not None}


def matrices(param: Tensor, hyper: Hyper) -> Shape:
    return _describe(
        hyper.state_key, torch.float32, param.shape, param.stride(), "auto", "auto"
    ).matrices


def memory_order(weight: Tensor, hyper: Hyper | None) -> Order:
    """In which the library numbers a local tensor. A cut matrix goes without its rule."""
    state_key = hyper.state_key if hyper else ("sgd",)
    return _describe(state_key, torch.float32, weight.shape, weight.stride(), "auto", "auto").order
