"""Checks of options that C would take, but that Python's users don't mean."""

import math
import numbers
import operator
from typing import Any

_CLEARLY_NEGATIVE = -1e-9  # schedules that are meant to end at 0 miss it by less


def check_flags(**flags: object) -> None:
    """Configuration files and command lines give text, and "False" is true."""
    for name, value in flags.items():
        if isinstance(value, str):
            raise TypeError(f"{name}: must be True or False, not {value!r}")


def check_max_grad_norm(value: Any) -> None:
    if value is not None and not value > 0:
        raise ValueError(f"max_grad_norm: is {value}, but must be positive, or None for no clip")


def check_skip_spikes(value: Any) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(
            f"skip_spikes: must be a number of deviations, such as 6, or None, not {value!r}"
        )
    if not 0 < float(value) < math.inf:
        raise ValueError(f"skip_spikes: is {value}, but must be positive and finite, or None")
    return float(value)


def check_u64(value: int, name: str) -> int:
    if not 0 <= operator.index(value) < 2**64:
        raise ValueError(f"{name}: is {value}, but must be at least 0 and below 2**64")
    return operator.index(value)


def uphill_warning(lr: float) -> str | None:
    if not lr < _CLEARLY_NEGATIVE:
        return None
    return (
        f"lr: is {lr:g}, and with a negative learning rate the step goes uphill; has a schedule "
        "run past its end?"
    )
