"""What DLPack leaves unsaid about an array. The extension calls `export` and `refuse`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, Protocol

# What the default stream is called on each type of GPU: CUDA, CUDA's managed memory, and ROCm.
_DEFAULT_STREAMS = {2: 1, 13: 1, 10: 0}


class Array(Protocol):
    """An array of NumPy, PyTorch, CuPy, JAX or any other producer of DLPack."""

    def __dlpack_device__(self) -> tuple[Any, int]: ...


def _is_torch(array: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def on_gpu(array: Any) -> bool:
    return hasattr(array, "__dlpack__") and array.__dlpack_device__()[0] in _DEFAULT_STREAMS


def export(array: Any) -> object:
    """The capsule of an array whose type has no exchange table."""
    if _is_torch(array):
        array = array.detach()
    stream = _DEFAULT_STREAMS[array.__dlpack_device__()[0]] if on_gpu(array) else None
    try:
        return array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # the protocol's way to tell a producer from before 1.0
        return array.__dlpack__(stream=stream)


def refuse(name: str, array: Any, error: Exception) -> NoReturn:
    """Says why an array could not be read."""
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"{name}: must be an array with DLPack, not {type(array).__name__}")
    if _is_torch(array) and "strided" not in str(array.layout):
        raise ValueError(f"{name}: is sparse ({array.layout}); only dense tensors are supported")
    cause = str(error).partition("\n")[0]
    raise ValueError(f"{name}: cannot be shared through DLPack: {cause}") from error


def readable(array: Any) -> object:
    """Applies PyTorch's lazy conjugation and negation, which DLPack would drop."""
    return array.resolve_conj().resolve_neg() if _is_torch(array) else array


@contextmanager
def writing(array: Any, name: str) -> Iterator[None]:
    """Around a call that writes the array: autograd must learn of it."""
    if type(array).__module__.partition(".")[0] in ("jax", "jaxlib"):
        raise ValueError(f"{name}: is read-only, as every JAX array is")
    if _is_torch(array) and (array.is_conj() or array.is_neg()):
        raise ValueError(f"{name}: is a conjugated or negated view, which cannot be written")
    yield
    if _is_torch(array):
        sys.modules["torch"].autograd.graph.increment_version(array)
