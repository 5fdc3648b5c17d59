"""Checks of options that C's types would take wrongly."""

import operator


def check_flags(**flags: object) -> None:
    """Configuration files and command lines give text, and "False" is true."""
    for name, value in flags.items():
        if isinstance(value, str):
            raise TypeError(f"{name}: must be True or False, not {value!r}")


def check_u64(value: int, name: str) -> int:
    if not 0 <= operator.index(value) < 2**64:
        raise ValueError(f"{name}: is {value}, but must be at least 0 and below 2**64")
    return operator.index(value)
