"""What evenstep saves in codes or as text, as the numbers that it stands for."""

from __future__ import annotations

import functools
import json
import re
from typing import Any

import numpy as np

from evenstep import _core
from evenstep._saved_keys import NO_BUFFER, RECENT_NORMS
from evenstep.cli.diff.entries import Entries, Read, Tensor

# Those that can have codes. Other programs' keys may end in _codes and _scales too.
_NAMES = "(?:max_)?exp_avg(?:_sq)?|momentum_buffer|square_avg|sum"
_CODES = re.compile(rf"(?P<state>(?:.*\.)?)(?P<name>{_NAMES})(?:_linear)?_codes")


def _decode(read_codes: Read, read_scales: Read, read_order: list[Read]) -> Tensor:
    codes: Any = read_codes()
    scales: Any = read_scales()
    # The groups that share a scale follow the order that the parameter had in memory.
    order: Any = [read() for read in read_order] or range(len(codes.shape))
    in_order = np.ascontiguousarray(codes.array.transpose(order))
    values = np.empty(in_order.shape, np.float32)
    of_groups = scales.array.astype(np.int16) if scales.kind == "i" else scales.array
    _core.convert((values, None), (in_order, of_groups.reshape(-1)))
    return Tensor(values.transpose(np.argsort(order)), "8-bit moment", codes.part_of)


def _with_decoded_moments(entries: Entries) -> Entries:
    """Each takes the key that it has in a float format, in the place of its codes and scales."""
    moments, used = {}, set()
    for key, read in entries.items():
        found = _CODES.fullmatch(key)
        if not found or (scales := key.removesuffix("codes") + "scales") not in entries:
            continue
        moment = found["state"] + found["name"]
        if moment in entries or moment in moments:  # no telling which is meant
            continue
        order = [f"{found['state']}code_order.{dim}" for dim in range(_core.max_dims)]
        order = [each for each in order if each in entries]
        moments[moment] = functools.partial(
            _decode, read, entries[scales], [entries[each] for each in order]
        )
        used |= {key, scales, *order, f"{moment}.{NO_BUFFER}"}
    return {key: read for key, read in entries.items() if key not in used} | moments


def _decode_norms(read: Read) -> object:
    text = read()
    if not isinstance(text, str):
        return text
    return Tensor(np.array(json.loads(text), np.float64), "float64")


def decoded(entries: Entries) -> Entries:
    return {
        key: functools.partial(_decode_norms, read) if key.endswith(RECENT_NORMS) else read
        for key, read in _with_decoded_moments(entries).items()
    }
