"""What the library says that a parameter's state is, in torch's terms."""

import contextlib
import functools
import math
import numbers
from typing import Any, NamedTuple

import torch
from torch import Tensor

from evenstep import _core
from evenstep.torch._types import FAMILIES, STATE_OPTIONS, Group, Hyper, State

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


AVERAGE = "weight_ema"
ROW_MEANS = "second_momentum_buffer"  # NorMuon's
CODED_FORMATS = ("int8", "linear8")
LINEAR = "_linear"  # between a moment's name and the endings of such codes


class Moment(NamedTuple):
    """Any of the state but the count, and what a half weight lacks."""

    name: str
    option: str | None  # that adds it
    dtype: torch.dtype  # of its values, or its codes
    scales_shape: Shape | None  # if it has codes
    per: str  # it has a number for each "element", "row", "column" or "tensor"
    shape: Shape
    first: float | str  # what it starts as: a number, or "weight"
    is_linear: bool = False  # its codes

    @property
    def stem(self) -> str:
        """Of the keys of its codes and scales."""
        return self.name + LINEAR * self.is_linear

    @property
    def starts_as_weight(self) -> bool:
        return self.first == "weight"

    def shape_for(self, weight: Tensor) -> Shape:
        """Beside this shard of the weight."""
        if self.per in ("element", "tensor"):
            return tuple(weight.shape) if self.per == "element" else ()
        over = self.mean_over(weight)
        kept = (1,) * (len(self.shape) == weight.ndim)
        return (*weight.shape[: over.start], *kept, *weight.shape[over.stop :])

    def mean_over(self, weight: Tensor) -> range:
        """The dimensions that a row's or a column's number stands for."""
        last = weight.ndim - 1
        if self.per == "row":
            return range(min(len(self.shape), last), last + 1)
        return range(last - 1, last)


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
    state_key: tuple[Any, ...]  # as in Hyper
    nbytes: int  # of those tensors
    sums: Shape  # how many it would share at each gap, were it a shard

    @property
    def buffer(self) -> Moment | None:
        """The only moment of SGD or Muon, which their first step makes."""
        return self.used[0] if self.used and self.used[0].name == "momentum_buffer" else None


@functools.lru_cache(maxsize=4096)
def _describe(
    state_key: tuple[Any, ...],
    dtype: torch.dtype,
    shape: Shape,
    strides: Shape,
    weights: str,
    moments: str,
) -> Storage:
    rule, *switched_on = state_key
    options: dict[str, Any] = {name: name in switched_on for name in STATE_OPTIONS[rule]}
    if "split" in options:
        options["split"] = tuple(each for each in switched_on if not isinstance(each, str))
    # Complex numbers are pairs that must stay exact, which leaves them the formats of f64.
    weight_format, moment_format, order, reordered, matrices, sums, state = _core.describe_param(
        (rule, options),
        "f64" if dtype.is_complex else _DTYPE_NAMES[dtype],
        shape,
        strides,
        WEIGHT_FORMATS.index(weights),
        MOMENT_FORMATS.index(moments),
    )
    if reordered and MOMENT_FORMATS[moment_format] in CODED_FORMATS:  # ours follow the weight
        return _describe(state_key, dtype, shape, strides, weights, "bf16")
    found: dict[bool, dict[str, Moment]] = {False: {}, True: {}}
    extra = None
    keys, nbytes = [], 0
    for name, part_of, option, per, first, idle, kind, sizes in state:
        own = dtype if dtype.is_complex and per == "element" else _DTYPES.get(kind, torch.float64)
        if not idle:
            keys.append(name)
            nbytes += math.prod(sizes) * own.itemsize * (part_of != "step")
        if part_of == "weight":
            extra = name, own
        elif per == "group":
            found[idle][part_of] = found[idle][part_of]._replace(
                scales_shape=tuple(sizes), is_linear=own == torch.bfloat16
            )
        elif part_of != "step":
            found[idle][part_of] = Moment(part_of, option, own, None, per, tuple(sizes), first or 0)
    return Storage(
        WEIGHT_FORMATS[weight_format],
        MOMENT_FORMATS[moment_format],
        tuple(order),
        tuple(matrices),
        tuple(found[False].values()),
        tuple(found[True].values()),
        extra,
        tuple(keys),
        state_key,
        nbytes,
        tuple(sums),
    )


_SAMPLES = [
    _describe((rule, "normuon_beta2"), torch.bfloat16, shape, shape, weights, "auto")
    for rule in FAMILIES
    for shape in [(1, 1)] + [(1,)] * (not Hyper(rule, {}).takes_matrices)
    for weights in WEIGHT_FORMATS
]
# Of any rule and format.
MOMENT_NAMES = tuple({each.name: 0 for sample in _SAMPLES for each in sample.used + sample.idle})
# Those that give a rule away. A user's own key might be called "sum" or "z".
TELLING_MOMENTS = tuple(name for name in MOMENT_NAMES if "exp_avg" in name or "momentum" in name)
STARTING_AS_WEIGHT = {m.name for s in _SAMPLES for m in s.used + s.idle if m.starts_as_weight}
EXTRA_KEYS = tuple({sample.extra[0]: 0 for sample in _SAMPLES if sample.extra})
# After a moment's name, they give its keys in any format.
CODE_ENDINGS = ("_codes", "_scales", f"{LINEAR}_codes", f"{LINEAR}_scales")
MOMENT_ENDINGS = ("", *CODE_ENDINGS)


def stem_in(state: State, name: str) -> str | None:
    """Of the keys under which a moment has codes, if it does."""
    for stem in (name, name + LINEAR):
        if f"{stem}_codes" in state:
            return stem
    return None


def state_names(hypers: list[Hyper]) -> set[str]:
    """All that these rules may keep."""
    rules = {hyper.rule for hyper in hypers}
    samples = (sample for sample in _SAMPLES if sample.state_key[0] in rules)
    return {each.name for sample in samples for each in sample.used + sample.idle}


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
        storage = _describe(hyper.state_key, param.dtype, param.shape, param.stride(), *formats)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    if param.is_complex() and "adafactor" in hyper.rule:
        raise ValueError(f"{name}: is complex, but Adafactor takes only real tensors")
    if not any(each.first in hyper.options for each in storage.used):
        return storage
    used = (
        each._replace(first=hyper.options.get(str(each.first), each.first)) for each in storage.used
    )
    return storage._replace(used=tuple(used))


def as_codes(storage: Storage, shape: Shape, order: Order) -> dict[str, Moment]:
    """The moments that can have codes if these lie in this order, whatever the format is now."""
    strides = torch.empty_permuted(shape, order, device="meta").stride()
    try:
        coded = _describe(storage.state_key, torch.float32, shape, strides, "auto", "int8")
    except ValueError:  # the rule takes no codes with these options
        return {}
    return {each.name: each for each in coded.used + coded.idle if each.scales_shape is not None}


def _in_f32(tensor: Tensor, state_key: tuple[Any, ...]) -> Storage:
    """For what depends on no format."""
    return _describe(state_key, torch.float32, tensor.shape, tensor.stride(), "auto", "auto")


def matrices(param: Tensor, hyper: Hyper) -> Shape:
    return _in_f32(param, hyper.state_key).matrices


def row_dim(param: Tensor, hyper: Hyper) -> int:
    """Of Muon's matrices. The dimensions before it count them."""
    count, rows, _ = matrices(param, hyper)
    shape = param.shape
    return max(
        d for d in range(param.ndim - 1) if (math.prod(shape[:d]), shape[d]) == (count, rows)
    )


def sums(weight: Tensor, hyper: Hyper) -> Shape:
    return _in_f32(weight, hyper.state_key).sums


def memory_order(weight: Tensor, hyper: Hyper | None) -> Order:
    """In which the library numbers a local tensor. A cut matrix goes without its rule."""
    return _in_f32(weight, hyper.state_key if hyper else ("sgd",)).order
