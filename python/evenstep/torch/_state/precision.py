"""Says so when a state holds more digits than its new formats keep."""

import warnings

import torch
from torch import Tensor

from evenstep.torch._schema import CODED_FORMATS, Moment, Storage
from evenstep.torch._state import convert, param_state
from evenstep.torch._types import Group, State

_SPLITS: dict[object, str] = {torch.int8: "split8", torch.int16: "split16", torch.int32: "split16"}
_EXTRA_BITS = {"split8": 8, "split16": 16, "master": 16}
_OTHERS_EXTRAS = ("kahan_comp", "compensation", "master_param", "master_weight", "error_bits")
_CODE_EPS = 2.0**-3


def split_format(state: State) -> str | None:
    return _SPLITS.get(getattr(state.get("remainder"), "dtype", None))


def lost_format(saved: Group, current: Group) -> str | None:
    """torch.distributed.checkpoint leaves out what the optimizer lacks, but the group tells."""
    then, now = (_EXTRA_BITS.get(str(group.get("weights")), 0) for group in (saved, current))
    return saved["weights"] if then > now else None


def weight_loss(state: State, param: Tensor, storage: Storage, lost: str | None) -> str | None:
    has_master = getattr(state.get("master"), "dtype", None) == torch.float32
    held = "master" if has_master else split_format(state) or lost
    unusable = (has_master or split_format(state)) and not convert.extra_key(state, param)
    if _EXTRA_BITS.get(str(held), 0) > (0 if unusable else _EXTRA_BITS.get(storage.weights, 0)):
        return (
            f"loses precision: its {held!r} state held more bits of the weight than "
            f"weights={storage.weights!r} keeps for {param.dtype}. To get the full weight, load "
            f"the model in its saved type and the optimizer with weights={held!r}, and call "
            "get_full_weight"
        )
    for key in _OTHERS_EXTRAS:
        if isinstance(state.get(key), Tensor):
            return (
                f"loses precision: its {key} holds more bits of the weight, which the step doesn't "
                "read. Work out the full weight, and give it to set_full_weight"
            )
    return None


def _is_rounded(value: object, moment: Moment, saved: Group) -> bool:
    kept = torch.finfo(moment.dtype).eps if moment.scales_shape is None else _CODE_EPS
    dtypes = [value.dtype] if isinstance(value, Tensor) else []
    dtypes += [torch.float32] * (saved.get("moments") == "f32")
    has_less_range = moment.dtype == torch.float16 and dtypes not in ([], [torch.float16])
    return has_less_range or any(torch.finfo(dtype).eps < kept for dtype in dtypes)


def moment_loss(state: State, param: Tensor, storage: Storage, saved: Group) -> str | None:
    if saved.get("moments") == storage.moments == "linear8":
        return None
    if saved.get("moments") == "int8" and storage.moments != "f32":
        return None  # even as the floats of a portable dict, they have no more digits
    coded = storage.moments in CODED_FORMATS
    # From a flattened dict, torch.distributed.checkpoint takes only the keys that it finds here.
    if (
        coded
        and "moments" in saved
        and "step" in state
        and param_state.lacks_buffer(state, storage)
    ):
        return (
            "has no momentum_buffer, so that starts afresh. If it was saved with one, load it with "
            f"moments={saved['moments']!r}, and then change that"
        )
    if any(
        _is_rounded(state.get(each.name), each, saved)
        for each in storage.used
        if each.per != "tensor"
    ):
        return (
            f"loses precision: its moments are rounded to moments={storage.moments!r} for "
            f"{param.dtype}. To keep them, choose the format and type that they were saved in"
        )
    return None


def warn(losses: dict[str, str | None]) -> None:
    """One warning stands for all the parameters, whose names are the keys."""
    if names := [name for name, loss in losses.items() if loss]:
        more = f" (and {len(names) - 1} more)" if len(names) > 1 else ""
        warnings.warn(f"{names[0]}{more}: {losses[names[0]]}", stacklevel=2)
