"""The tensors that a pickle of PyTorch's describes, as views of their storages."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenstep.cli.diff.entries import Opaque, Read, Tensor
from evenstep.cli.diff.objects import attributes_in
from evenstep.cli.diff.pickles import STORAGE, Call
from evenstep.cli.diff.tensors import Fetch, as_numpy, from_raw, raw_type

_STORAGE_TYPES = {
    "Untyped": "uint8",
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "Float": "float32",
    "Double": "float64",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}  # the others are named after their types


def type_name(named: type[Call]) -> str:
    name = named.name.rpartition(".")[2].removesuffix("Storage")
    return _STORAGE_TYPES.get(name, name.lower())


@dataclasses.dataclass
class Storages:
    fetch: Fetch
    places: dict[str, tuple[int, int]]  # each one's offset and size
    is_big_endian: bool = False

    def _bytes_of(self, storage: Call) -> NDArray[np.uint8]:
        _type, key, _device, _length, *part = storage.args
        if any(part):
            raise ValueError("it lies in a view of a storage, which only early PyTorch had")
        return self.fetch(*self.places[key])

    def view(self, storage: Call, start: int, shape: Any, strides: Any, dtype: str) -> Any:
        data, element = self._bytes_of(storage), raw_type(dtype)
        if dtype in ("quint4x2", "quint2x4"):  # its shape counts the numbers within a byte too
            return Opaque(dtype, list(shape), data)
        if 0 in shape:
            return from_raw(np.empty(shape, element), dtype.removeprefix("q"))
        if not data.size:  # NumPy checks the bounds of every other buffer
            raise ValueError("its storage had been freed when it was saved")
        steps = [stride * element.itemsize for stride in strides]
        raw: NDArray[Any] = np.ndarray(shape, element, data, start * element.itemsize, steps)
        if self.is_big_endian:
            width = element.itemsize // (2 if "complex" in dtype else 1)
            raw = raw.flatten().view(f"u{width}").byteswap().view(element).reshape(shape)
        return from_raw(raw, dtype.removeprefix("q"))


def _dense(storages: Storages, *args: Any, dtype: str = "") -> Any:
    storage, start, shape, strides = args[:4]
    tensor = storages.view(storage, start, shape, strides, dtype or type_name(storage.args[0]))
    pending = args[-1] if isinstance(args[-1], dict) else {}
    for flag, operation in (("conj", np.conj), ("neg", np.negative)):
        if pending.get(flag):
            tensor = Tensor(np.asarray(operation(as_numpy(tensor))), tensor.dtype)
    return tensor


def _bare_storage(storages: Storages, kind: type[Call], key: str, *_: Any) -> Any:
    dtype = type_name(kind)
    return from_raw(storages.fetch(*storages.places[key]).view(raw_type(dtype)), dtype)


def _of_newer_type(storages: Storages, *args: Any) -> Any:
    return _dense(storages, *args, dtype=type_name(args[6]))


def _quantized(storages: Storages, *args: Any) -> Any:
    codes = _dense(storages, *args)
    if isinstance(codes, Opaque):
        return codes
    _scheme, scale, zero, *axis = args[4]
    if axis:
        along = [-1 if dim == axis[0] else 1 for dim in range(len(codes.shape))]
        scale, zero = (_read(storages, each).array.reshape(along) for each in (scale, zero))
    values = (codes.array - np.float64(zero)) * np.float32(scale)
    return Tensor(np.asarray(values, np.float32), f"q{codes.dtype}")


def _sparse(storages: Storages, layout: Call, data: tuple[Any, ...]) -> Tensor:
    import torch

    parts = [_read(storages, each) for each in data if _is_tensor(each)]
    arrays = [torch.tensor(as_numpy(part)) for part in parts]
    shape = data[len(parts)].args[0]
    name = layout.args[0].removeprefix("torch.")
    make: Any = functools.partial(torch.sparse_compressed_tensor, layout=getattr(torch, name))
    make = torch.sparse_coo_tensor if name == "sparse_coo" else make
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the layout is in beta
        # Unchecked indices of a damaged file would be written through.
        dense = make(*arrays, shape, check_invariants=True).to_dense()
    return Tensor(dense.numpy(), parts[-1].dtype)


def _meta(_storages: Storages, dtype: type[Call], shape: tuple[int, ...], *_: Any) -> Opaque:
    return Opaque(f"meta {type_name(dtype)}", list(shape), None)


def _wrapped(storages: Storages, tensor: Call, *_: Any) -> Any:
    return _read(storages, tensor)


def _subclass(storages: Storages, make: type[Call], _: Any, args: Any, state: Any) -> Any:
    if make.name in _MAKERS:
        return _read(storages, make(*args))
    saved = attributes_in(state)
    local = _read(storages, saved["_local_tensor"])
    placements = attributes_in(saved["_spec"].state)["placements"]
    is_summand = any("Partial" in each.name for each in placements)
    if isinstance(local, Tensor) and (is_summand or local.shape != list(args[2])):
        return dataclasses.replace(local, part_of=list(args[2]))
    return local


_SUBCLASS = "torch._rebuild_from_type_v2"
_MAKERS: dict[str, Callable[..., Any]] = {
    "torch._rebuild_tensor": _dense,
    "torch._rebuild_tensor_v2": _dense,
    "torch._rebuild_tensor_v3": _of_newer_type,
    "torch._rebuild_qtensor": _quantized,
    "torch._rebuild_sparse_tensor": _sparse,
    "torch._rebuild_meta_tensor_no_storage": _meta,
    "torch._rebuild_parameter": _wrapped,
    "torch._rebuild_parameter_with_state": _wrapped,
    "torch._rebuild_device_tensor_from_cpu_tensor": _wrapped,
    _SUBCLASS: _subclass,
    STORAGE: _bare_storage,
}


def _is_tensor(node: Any) -> bool:
    """A subclass with fields of its own is an object instead, unless it is a DTensor."""
    if not isinstance(node, Call) or node.name not in _MAKERS:
        return False
    if node.name == _SUBCLASS:
        make, kind, _, state = node.args
        is_plain = make.name in _MAKERS and (kind.name == "torch.Tensor" or not state)
        return is_plain or bool(kind.name.endswith(".DTensor"))
    return _MAKERS[node.name] is not _wrapped or _is_tensor(node.args[0])


def _read(storages: Storages, call: Call) -> Any:
    return _MAKERS[call.name](storages, *call.args)


def tensor_in(storages: Storages, call: Call) -> Read | None:
    return functools.partial(_read, storages, call) if _is_tensor(call) else None
