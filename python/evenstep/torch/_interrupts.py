"""Ctrl-C, at a moment when the state is whole."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Only the main thread is ever interrupted, and only by a handler of Python's."""
    is_main = threading.current_thread() is threading.main_thread()
    if not callable(handler := signal.getsignal(signal.SIGINT) if is_main else None):
        yield
        return
    waiting: list[FrameType | None] = []
    try:
        signal.signal(signal.SIGINT, lambda _, frame: waiting.append(frame))
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if waiting:
            handler(signal.SIGINT, waiting[0])
