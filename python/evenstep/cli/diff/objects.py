"""Flattens what a pickle holds to entries with dotted keys, such as "optimizer.state.0.step"."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np

from evenstep.cli.diff.entries import (
    UNNAMED,
    Entries,
    Instance,
    Read,
    Tensor,
    at_hand,
    collect,
    join_keys,
)
from evenstep.cli.diff.pickles import Call
from evenstep.cli.diff.tensors import from_numpy, from_raw, raw_type


def _as_bytes(data: Any = b"", *_encoding: object) -> bytes:
    data = _simplified(data)
    if not isinstance(data, str | bytes | bytearray):
        raise ValueError(f"expected bytes, but found {type(data).__name__}")
    return data.encode("latin1") if isinstance(data, str) else bytes(data)


def _numpy_array(data: Any, dtype: Call, shape: tuple[int, ...], order: Any) -> object:
    """Returns None for dates and records, whose types take more than a name."""
    code = dtype.args[0]
    if isinstance(data, list):  # of objects
        return data if shape else data[0]
    if not isinstance(code, str):  # a class of ml_dtypes
        name = code.name.rpartition(".")[2]
        raw = np.ndarray(shape, raw_type(name), _as_bytes(data), order=order)
        return functools.partial(from_raw, raw, name)
    if not (plain := re.fullmatch(r"[<>|][biufcSU]\d+", dtype.state[1] + code)):
        return None
    array = np.ndarray(shape, plain[0], _as_bytes(data), order=order)
    return functools.partial(from_numpy, array)


def _reconstructed_array(call: Call) -> object:
    if len(call.state) != 5:  # a subclass with more to it
        return None
    _version, shape, dtype, is_fortran, data = call.state
    return _numpy_array(data, dtype, shape, "F" if is_fortran else "C")


_VALUES: dict[str, Callable[..., object]] = {
    **dict.fromkeys(("encode", "bytes", "bytearray"), _as_bytes),
    **dict.fromkeys(("set", "frozenset"), lambda members=(): set(members)),
    **dict.fromkeys(
        ("collections.OrderedDict", "collections.Counter"), lambda pairs=(): dict(pairs)
    ),
    **dict.fromkeys(
        ("pathlib.PosixPath", "pathlib.PurePosixPath"), lambda *parts: str(PurePosixPath(*parts))
    ),
    **dict.fromkeys(
        ("pathlib.WindowsPath", "pathlib.PureWindowsPath"),
        lambda *parts: PureWindowsPath(*parts).as_posix(),
    ),
    "collections.defaultdict": lambda *_factory: {},
    "complex": complex,
    "torch.Size": tuple,
    "torch.device": lambda *parts: ":".join(map(str, parts)),
    "numpy.multiarray.scalar": lambda dtype, data: _numpy_array(data, dtype, (), "C"),
    "numpy.numeric._frombuffer": _numpy_array,
}


def _simplified(node: Any) -> Any:
    """A plain value, a container, or a function that reads an array, if the node is one."""
    if isinstance(node, type):
        return vars(node)["name"]  # a type or a function, such as torch.float32
    if isinstance(node, set | frozenset):
        return set(map(_as_name, node))
    if not isinstance(node, Call):
        return node
    name = node.name.replace("numpy.core.", "numpy.")  # as NumPy 1 has it
    if name == "numpy.multiarray._reconstruct":
        value = _simplified(_reconstructed_array(node))
    elif name in _VALUES:
        value = _simplified(_VALUES[name](*node.args))
    elif node.items:  # subclasses of dict and list pair with plain ones
        return _fields(node)
    elif node.state is not None:
        return node
    elif node.elements:
        return node if node.args else node.elements
    else:  # such as a member of an enum
        is_simple = all(isinstance(arg, str | int | float) for arg in node.args)
        return Instance(repr(node)) if is_simple else node
    if value is None:
        return node
    return value | node.items if isinstance(value, dict) else value


def _as_name(node: Any) -> Any:
    """A key of a dict, or a member of a set, in a form that is equal in two files."""
    if not isinstance(node, Call | type):
        return node
    value = _simplified(node)
    if not isinstance(value, functools.partial):
        return repr(node) if isinstance(value, Instance) else str(value)
    scalar = value()  # of NumPy
    return scalar.array.item() if isinstance(scalar, Tensor) else scalar


def attributes_in(state: Any) -> dict[Any, Any]:
    match state:
        case None | dict():
            return state or {}
        case (None | dict() as attributes, dict() as slots):
            return (attributes or {}) | slots
    return {"(state)": state}


def _fields(call: Call) -> dict[Any, Any]:
    saved = {"(args)": call.args, "(elements)": call.elements}
    return saved | attributes_in(call.state) | call.items


class _Flattener:
    def __init__(self, tensor_in: Callable[[Call], Read | None]) -> None:
        self._tensor_in = tensor_in
        self._visited: dict[int, str] = {}

    def leaves(self, original: Any, key: str) -> Iterator[tuple[str, Read]]:
        node = (isinstance(original, Call) and self._tensor_in(original)) or _simplified(original)
        if not isinstance(node, Call | dict | list | tuple):
            yield key, node if isinstance(node, functools.partial) else at_hand(node)
            return
        if id(original) in self._visited:
            yield key, at_hand(f"the object at {self._visited[id(original)]}")
            return
        self._visited[id(original)] = key
        if isinstance(node, Call):
            yield key, at_hand(Instance(node.name))
        children = _fields(node) if isinstance(node, Call) else node
        for name, child in children.items() if isinstance(children, dict) else enumerate(children):
            yield from self.leaves(child, join_keys(key, str(_as_name(name))))
        # A container is listed wherever it stands. Objects refer to each other too much for that.
        if not isinstance(node, Call):
            del self._visited[id(original)]


def flatten(root: Any, tensor_in: Callable[[Call], Read | None] = lambda _: None) -> Entries:
    """`tensor_in` gives the function that reads a call's tensor, if the call makes one."""
    return collect(_Flattener(tensor_in).leaves(root, UNNAMED))
