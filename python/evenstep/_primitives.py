"""Norm, checksum, matrix product, fill and random numbers. The caller owns all arrays."""

import numbers
from collections.abc import Iterable
from typing import Literal, TypeVar, overload

import numpy as np

from evenstep import _blas, _core
from evenstep._dlpack import Array, on_gpu, readable, writing
from evenstep._flags import check_flags, check_u64

Out = TypeVar("Out", bound=Array)


def _one_or_several(arrays: Array | Iterable[Array]) -> tuple[object, ...]:
    if not hasattr(arrays, "__dlpack__") and isinstance(arrays, Iterable):
        return tuple(readable(each, "arrays") for each in arrays)
    return (readable(arrays, "arrays"),)


@overload
def norm(arrays: Array | Iterable[Array], *, per_tensor: Literal[False] = False) -> float: ...
@overload
def norm(arrays: Array | Iterable[Array], *, per_tensor: Literal[True]) -> list[float]: ...
@overload
def norm(arrays: Array | Iterable[Array], *, out: Out) -> Out: ...
def norm(
    arrays: Array | Iterable[Array], *, per_tensor: bool = False, out: Out | None = None
) -> float | list[float] | Out:
    """The L2 norm of an array, or of several on one device, together or each on its own.

    `out`, one element of any floating type on their device, takes the norm of all together. It is
    rounded once, and nothing waits for it.
    """
    check_flags(per_tensor=per_tensor)
    inputs = _one_or_several(arrays)
    if out is None:
        return _core.norm(inputs, None, per_tensor)  # type: ignore[no-any-return]
    if per_tensor:
        raise ValueError("out: takes one norm, but per_tensor asks for several")
    with writing(out, "out"):
        _core.norm(inputs, out, False)
    return out


def checksums(arrays: Array | Iterable[Array]) -> list[int]:
    """A 64-bit number for each of some arrays of one device, from the bytes of its elements. It is
    the same on every device, and for any strides."""
    return _core.checksum(_one_or_several(arrays))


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
    """out = alpha op(a) op(b) + beta out, on matrices or batches of them. With half
    operands, `out` may be f32."""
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


def uniform(out: Out, low: float = 0.0, high: float = 1.0, *, seed: int, offset: int = 0) -> Out:
    """Numbers in [low, high). Element i depends only on the seed and offset + i."""
    with writing(out, "out"):
        _core.random(out, False, low, high, check_u64(seed, "seed"), check_u64(offset, "offset"))
    return out


def normal(out: Out, mean: float = 0.0, std: float = 1.0, *, seed: int, offset: int = 0) -> Out:
    """Normal numbers. Element i depends only on the seed and offset + i."""
    with writing(out, "out"):
        _core.random(out, True, mean, std, check_u64(seed, "seed"), check_u64(offset, "offset"))
    return out
