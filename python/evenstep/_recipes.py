"""Muon's options that are lists, between the forms of Python and of the library."""

import numbers
from collections.abc import Sequence
from typing import Any

Coefficients = Sequence[float] | Sequence[Sequence[float]] | str

_KEYS = [f"ns_coefficients[{i}]" for i in range(3)]
_USUAL = (3.4445, -4.7750, 2.0315)  # where another option replaces them
_FORMS = 'three numbers, three for each iteration, or "polar_express"'


def _is_row(value: Any) -> bool:
    """Not an iterator, which the first step would use up, nor a set."""
    return isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0


def polynomial_options(given: Any) -> dict[str, Any]:
    """For an `ns_coefficients`."""
    options: dict[str, Any] = dict(zip(_KEYS, _USUAL, strict=True))
    options |= {"polar_express": False, "ns_schedule": ()}
    if isinstance(given, str) and given == "polar_express":
        return options | {"polar_express": True}
    if not _is_row(given):
        raise TypeError(f"ns_coefficients: must be {_FORMS}, not {given!r}")
    rows = [] if isinstance(given, str) else list(given)
    if len(rows) == len(_KEYS) and not any(map(_is_row, rows)):
        return options | dict(zip(_KEYS, rows, strict=True))
    if not rows or not all(_is_row(row) and len(row) == len(_KEYS) and any(row) for row in rows):
        raise ValueError(f"ns_coefficients: must be {_FORMS}, not {given!r}")
    return options | {"ns_schedule": tuple(number for row in rows for number in row)}


def coefficients_of(options: dict[str, Any]) -> Coefficients:
    """The inverse."""
    if options["polar_express"]:
        return "polar_express"
    flat = (*options["ns_schedule"], 0.0, 0.0)  # the library leaves out zeros at the end
    rows = tuple(flat[i : i + 3] for i in range(0, len(flat) - 2, 3))
    return rows or tuple(options[key] for key in _KEYS)


def split_option(given: Any) -> tuple[int, ...]:
    if given is None:
        return ()
    if not _is_row(given) or not all(isinstance(each, numbers.Integral) for each in given):
        raise TypeError(f"split: must be a list of numbers of rows, not {given!r}")
    if any(rows <= 0 for rows in given):
        raise ValueError(f"split: is {given!r}, but each part must have rows")
    return tuple(map(int, given))
