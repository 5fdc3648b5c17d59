"""Options as plain values, which torch.load takes under weights_only=True."""

import numbers
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

import numpy as np


def plain(value: Any) -> Any:
    """Without NumPy's types and those of configuration libraries. What is plain stays itself."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Enum):
        return value.value if isinstance(value, str | numbers.Real) else value
    if isinstance(value, bool | bytes) or hasattr(value, "_fields"):
        return value
    if isinstance(value, str):
        return str(value)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, Mapping):
        items = {key: plain(each) for key, each in value.items()}
        same = type(value) is dict and all(value[key] is each for key, each in items.items())
        return value if same else items
    if isinstance(value, Sequence):
        listed = [plain(each) for each in value]
        if type(value) in (list, tuple) and all(a is b for a, b in zip(listed, value, strict=True)):
            return value
        return listed if isinstance(value, list) else tuple(listed)
    return value
