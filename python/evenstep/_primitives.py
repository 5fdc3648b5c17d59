"""Norm, matrix product, fill and random numbers. Results go into arrays that the caller owns."""

import numbers
import operator
from collections.abc import Iterable
from typing import Literal, TypeVar, overload

import numpy as np

from evenstep import _blas, _core
from evenstep._dlpack import Array, on_gpu, readable, writing
from evenstep._flags import check_flags

Out = TypeVar("Out", bound=Array)


@overload
def norm(arrays: Array | Iterable[Array], *, per_tensor: Literal[False] = False) -> float: ...
@overload
def norm(arrays: Array | Iterable[Array], *, per_tensor: Literal[True]) -> list[float]: ...
def norm(arrays: Array | Iterable[Array], *, per_tensor: bool = False) -> float | list[float]:
    """The L2 norm of an array, or of several on one device, together or each on its own."""
    check_flags(per_tensor=per_tensor)
    several = isinstance(arrays, Iterable) and not hasattr(arrays, "__dlpack__")
    inputs = tuple(readable(each, "arrays") for each in (arrays if several else [arrays]))  # type: ignore[union-attr]
    out = np.zeros(len(inputs) if per_tensor else ())
    _core.norm(inputs, out, per_tensor)
    return list(map(float, out)) if per_tensor else float(out)


def matmul(
    a: Array,
    b: Array,
    out: Out,
    trans_a: bool = False,
    trans_b: bool = False,
    alpha: float = 1.0,
    beta: float = 0.0,
    *,
    allow_tf32: bool = False,
) -> Out:
    """out = alpha op(a) op(b) + beta out, on matrices or batches of them."""
    check_flags(trans_a=trans_a, trans_b=trans_b, allow_tf32=allow_tf32)
    inputs = readable(a, "a"), readable(b, "b")
    _blas.preload(gpu=on_gpu(a))
    with writing(out, "out"):
        _core.matmul(*inputs, out, trans_a, trans_b, alpha, beta, allow_tf32)
    return out


def fill(out: Out, value: float) -> Out:
    """Sets every element. An integer type must hold the value exactly."""
    if not isinstance(value, numbers.Real | np.bool_):
        raise TypeError(f"value: must be a real number, not {type(value).__name__}")
    if isinstance(value, numbers.Integral) and (
        abs(int(value)) > 2**64 or int(float(value)) != int(value)
    ):
        raise ValueError(f"value: the integer {value} does not pass through a float exactly")
    with writing(out, "out"):
        _core.fill(out, float(value))
    return out


def _counter(value: int, name: str) -> int:
    if not 0 <= operator.index(value) < 2**64:
        raise ValueError(f"{name}: is {value}, but must be at least 0 and below 2**64")
    return operator.index(value)


def uniform(out: Out, low: float = 0.0, high: float = 1.0, *, seed: int, offset: int = 0) -> Out:
    """Numbers in [low, high). Element i depends only on the seed and offset + i."""
    with writing(out, "out"):
        _core.random(out, False, low, high, _counter(seed, "seed"), _counter(offset, "offset"))
    return out


def normal(out: Out, mean: float = 0.0, std: float = 1.0, *, seed: int, offset: int = 0) -> Out:
    """Normal numbers. Element i depends only on the seed and offset + i."""
    with writing(out, "out"):
        _core.random(out, True, mean, std, _counter(seed, "seed"), _counter(offset, "offset"))
    return out
