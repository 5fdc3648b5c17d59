"""Reads a pickle without importing or calling anything that it names."""

from __future__ import annotations

import pickle
from typing import IO, Any

# The name of a reference to PyTorch's data. Its arguments: type, key, device and length.
STORAGE = "(storage)"


class Call:
    """What a pickle wanted made: `name(*args)`, and what it then put into the result.

    Each class or function that a pickle names becomes a subclass with that `name`.
    """

    name: str
    args: tuple[Any, ...]
    state: Any
    items: dict[Any, Any]
    elements: list[Any]

    def __new__(cls, /, *args: Any, **keywords: Any) -> Any:
        if cls.name == "getattr":  # how a pickle names a class within a class
            return _stand_in(f"{getattr(args[0], 'name', args[0])}.{args[1]}")
        call = super().__new__(cls)
        call.args = (*args, keywords) if keywords else args
        call.state, call.items, call.elements = None, {}, []
        return call

    def __call__(self, /, *args: Any) -> Any:
        return _stand_in(f"{self.name}()")(self, *args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def extend(self, elements: list[Any]) -> None:
        self.elements += elements

    def __repr__(self) -> str:
        """It may become part of a key, and so holds no address."""
        return f"{self.name}({', '.join(map(repr, self.args))})"


def _stand_in(name: str) -> type[Call]:
    return type(name, (Call,), {"name": name})


class _Unpickler(pickle.Unpickler):
    storages: list[Call]

    def find_class(self, module: str, name: str) -> type[Call]:
        # Without private modules, since classes move among them from one release to the next.
        public = [part for part in module.split(".") if not part.startswith("_")]
        return _stand_in(".".join([*public, name]).removeprefix("builtins."))

    def persistent_load(self, pid: Any) -> Any:
        if pid[0] == "module":  # PyTorch once saved a class with its source
            return pid[1]
        self.storages.append(_stand_in(STORAGE)(*pid[1:]))
        return self.storages[-1]


def unpickle(file: IO[bytes], storages: list[Call] | None = None) -> Any:
    """Plain values and containers are themselves, and all else is a `Call`. `storages` collects the
    pickle's references to PyTorch's data."""
    unpickler = _Unpickler(file, encoding="latin1")  # which keeps the bytes of Python 2's strings
    unpickler.storages = [] if storages is None else storages
    return unpickler.load()
