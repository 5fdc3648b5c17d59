"""What DLPack leaves unsaid about an array. The extension calls these functions too."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, Protocol

import numpy as np

# What the default stream is called on each type of GPU: CUDA, CUDA's managed memory, and ROCm.
_DEFAULT_STREAMS = {2: 1, 13: 1, 10: 0}


class Array(Protocol):
    """An array of NumPy, PyTorch, CuPy, JAX or any other producer of DLPack."""

    def __dlpack_device__(self) -> tuple[Any, int]: ...


def is_torch(array: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def on_gpu(array: Any) -> bool:
    return hasattr(array, "__dlpack__") and array.__dlpack_device__()[0] in _DEFAULT_STREAMS


def export(array: Any) -> object:
    """The capsule of an array whose type has no exchange table."""
    stream = _DEFAULT_STREAMS[array.__dlpack_device__()[0]] if on_gpu(array) else None
    try:
        return array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # the protocol's way to tell a producer from before 1.0
        return array.__dlpack__(stream=stream)


def export_sample(dtype: object, device: object) -> object:
    """From which the extension learns DLPack's numbers for a type and a device of PyTorch's."""
    torch = sys.modules["torch"]
    return torch.utils.dlpack.to_dlpack(torch.empty(0, dtype=dtype, device=device))


def torch_stream(index: int) -> int:
    return int(sys.modules["torch"].cuda.current_stream(index).cuda_stream)


def refuse(name: str, array: Any, error: Exception) -> NoReturn:
    """Says why an array could not be read."""
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"{name}: must be an array with DLPack, not {type(array).__name__}")
    if is_torch(array) and "strided" not in str(array.layout):
        raise ValueError(f"{name}: is sparse ({array.layout}); only dense tensors are supported")
    cause = str(error).partition("\n")[0]
    raise ValueError(f"{name}: cannot be shared through DLPack: {cause}") from error


def _storage_bytes(tensor: Any) -> int | None:
    """None if the tensor only stands for others, as a wrapper subclass does."""
    try:
        storage = tensor.untyped_storage()
        is_real = storage.device.type != "meta" and (storage.data_ptr() or not storage.nbytes())
    except RuntimeError:
        return None
    return storage.nbytes() if is_real else None


def is_lazy_zeros(tensor: Any) -> bool:
    """PyTorch's autograd makes such tensors, which have no memory. No real address is so low."""
    torch = sys.modules["torch"]
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided or tensor.is_meta:
        return False
    return not tensor.data_ptr() >> 40 and _storage_bytes(tensor) is None and not tensor.any()


def _is_ordinary(array: Any) -> bool:
    """A contiguous tensor of PyTorch's whose memory holds its values. Most are, and this tells it
    sooner than the checks that can name a fault."""
    torch = sys.modules.get("torch")
    if torch is None or type(array) not in (torch.Tensor, torch.nn.Parameter):
        return False
    try:
        if array.is_nested or array.is_neg() or array.is_conj() or not array.is_contiguous():
            return False
        storage = array.untyped_storage()
        needed = array.storage_offset() * array.itemsize + array.nbytes
        return bool(storage.data_ptr() and storage.nbytes() >= needed)
    except RuntimeError:
        return False


def check_memory(array: Any, name: str) -> None:
    if not _is_ordinary(array):
        _check_storage(array, name)


def _check_storage(array: Any, name: str) -> None:
    """PyTorch gives an address even for a tensor that has no memory there."""
    if not is_torch(array) or array.is_meta or "strided" not in str(array.layout):
        return
    if array.is_nested:
        raise TypeError(f"{name}: is a nested tensor; only dense tensors are supported")
    if not array.numel():
        return
    if (held := _storage_bytes(array)) is None:
        kind = "ZeroTensor" if is_lazy_zeros(array) else type(array).__name__
        cure = "its to_local()" if hasattr(array, "to_local") else "a plain tensor"
        raise TypeError(f"{name}: is a {kind} without memory of its own; give {cure} instead")
    last = sum((size - 1) * step for size, step in zip(array.shape, array.stride(), strict=True))
    if held < (needed := (array.storage_offset() + last + 1) * array.element_size()):
        raise ValueError(
            f"{name}: its storage has been freed or shrunk: it has {held} bytes, but the tensor "
            f"needs {needed}"
        )


def _refuse_mask(array: object, name: str) -> None:
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError(
            f"{name}: is a masked array, whose mask would be ignored; give its filled(), "
            "compressed() or data"
        )


def readable(array: Any, name: str) -> object:
    """Works out PyTorch's lazy conjugation, negation and zeros, which DLPack would drop."""
    if _is_ordinary(array):
        return array
    _refuse_mask(array, name)
    if not is_torch(array):
        return np.asarray(array) if isinstance(array, np.generic) else array
    if is_lazy_zeros(array):
        return array.new_zeros(array.shape)
    _check_storage(array, name)
    return array.resolve_conj().resolve_neg()


def check_writable(array: Any, name: str) -> None:
    if _is_ordinary(array):
        return
    _refuse_mask(array, name)
    if type(array).__module__.partition(".")[0] in ("jax", "jaxlib"):
        raise ValueError(f"{name}: is read-only, as every JAX array is")
    if is_torch(array) and (array.is_conj() or array.is_neg()):
        raise ValueError(f"{name}: is a conjugated or negated view, which cannot be written")
    _check_storage(array, name)


def mark_written(*arrays: object) -> None:
    """Autograd must learn of it."""
    for array in filter(is_torch, arrays):
        sys.modules["torch"].autograd.graph.increment_version(array)


@contextmanager
def writing(array: Any, name: str) -> Iterator[None]:
    check_writable(array, name)
    yield
    mark_written(array)
