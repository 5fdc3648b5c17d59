"""Options that are true or false."""


def check_flags(**flags: object) -> None:
    """Configuration files and command lines give text, and "False" is true."""
    for name, value in flags.items():
        if isinstance(value, str):
            raise TypeError(f"{name}: must be True or False, not {value!r}")
