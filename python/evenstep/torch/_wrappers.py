"""Accelerate's wrapper passes on only torch's attributes. Reading one of ours would fail, and
setting one would do nothing."""

import functools
import sys
from typing import Any

import torch


def _wrapper_class() -> Any:
    return getattr(sys.modules.get("accelerate.optimizer"), "AcceleratedOptimizer", ())


def unwrapped(optimizer: Any) -> Any:
    while isinstance(optimizer, _wrapper_class()):  # each prepare adds one
        optimizer = optimizer.optimizer
    return optimizer


def _forwarded(name: str, ours: type) -> property:
    """Around any other optimizer, it behaves as an ordinary attribute."""

    def read(wrapper: object) -> object:
        if isinstance(inner := unwrapped(wrapper), ours):
            return getattr(inner, name)
        if name not in vars(wrapper):
            raise AttributeError(f"{type(wrapper).__name__!r} object has no attribute {name!r}")
        return vars(wrapper)[name]

    def write(wrapper: object, value: object) -> None:
        if isinstance(inner := unwrapped(wrapper), ours):
            setattr(inner, name, value)
        else:
            vars(wrapper)[name] = value

    return property(read, write)


@functools.cache
def _extend(wrapper: type, ours: type) -> None:
    for name in {*dir(ours)} - {*dir(wrapper), *dir(torch.optim.Optimizer)}:
        if not name.startswith("_"):
            setattr(wrapper, name, _forwarded(name, ours))


def reach_through(ours: type) -> None:
    """Gives the wrapper the public attributes of this class, if Accelerate is in use."""
    if wrapper := _wrapper_class():
        _extend(wrapper, ours)
