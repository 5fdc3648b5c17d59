"""How a subcommand ends."""

from __future__ import annotations

import contextlib
import enum
import importlib.util
from collections.abc import Iterator

_EXTRA_WITH = {"torch": "torch", "matplotlib": "plot"}


class Status(enum.IntEnum):
    OK = 0
    CHECK_FAILED = 1
    TROUBLE = 2


class CommandError(Exception):
    """Trouble that the user can mend. It is printed as one line, with no traceback."""


def require_library(name: str, purpose: str) -> None:
    if importlib.util.find_spec(name) is None:
        raise CommandError(f"{purpose} needs {name}: pip install 'evenstep[{_EXTRA_WITH[name]}]'")


@contextlib.contextmanager
def trying_to(action: str) -> Iterator[None]:
    """Turns any failure into a CommandError: parsers raise all sorts of types on damaged files."""
    try:
        yield
    except CommandError:
        raise
    except Exception as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
        first_line = cause.strip().partition("\n")[0] or type(error).__name__
        raise CommandError(f"cannot {action}: {first_line}") from error
