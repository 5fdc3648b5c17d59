"""NumPy arrays that claim through DLPack to be on a GPU. tests/hip uses them without PyTorch."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int32, c_void_p, py_object

CUDA, ROCM = 2, 10
CURRENT_STREAM = 0x5700

_TENSOR_BYTES, _DEVICE_TYPE_OFFSET = 48, 8
_TABLE_NAME = b"dlpack_exchange_api"
_open_capsule = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class Exported:
    """Is read through `__dlpack__`, as CuPy's arrays are."""

    def __init__(self, array, place):
        self.place, self.capsule = place, array.__dlpack__()
        self.address = _open_capsule(self.capsule, b"dltensor")
        c_int32.from_address(self.address + _DEVICE_TYPE_OFFSET).value = place

    def __dlpack__(self, stream=None):
        self.asked_for_stream = stream
        return self.capsule

    def __dlpack_device__(self):
        return self.place, 0


@CFUNCTYPE(c_int, py_object, c_void_p)
def _borrow_tensor(array, tensor):
    ctypes.memmove(tensor, array.address, _TENSOR_BYTES)
    return 0


@CFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_void_p))
def _current_stream(place, index, stream):
    stream[0] = CURRENT_STREAM if (place, index) == (ROCM, 0) else None
    return 0


# Version 1.0, no older table, and three functions that a consumer doesn't call.
_TABLE = (c_void_p * 7)(
    1, 0, 0, 0, 0, ctypes.cast(_borrow_tensor, c_void_p), ctypes.cast(_current_stream, c_void_p)
)


class Exchanged(Exported):
    """Is read through its type's exchange table, as PyTorch's tensors are."""

    __dlpack_c_exchange_api__ = _new_capsule(_TABLE, _TABLE_NAME, None)
