"""A HIP build takes ROCm arrays and refuses CUDA's. Runs with mock_runtime.c preloaded."""

import ctypes

import numpy as np
import pytest
from foreign import CUDA, CURRENT_STREAM, ROCM, Exchanged, Exported

import evenstep

PROCESS = ctypes.CDLL(None)


@pytest.mark.parametrize(("producer", "stream"), [(Exported, None), (Exchanged, CURRENT_STREAM)])
def test_a_rocm_array_reaches_a_kernel_on_its_stream(producer, stream):
    memory = np.zeros(5)
    evenstep.fill(producer(memory, ROCM), 2)
    assert list((ctypes.c_int64 * 2).in_dll(PROCESS, "mock_task")) == [memory.ctypes.data, 5]
    assert ctypes.c_void_p.in_dll(PROCESS, "mock_stream").value == stream
    assert not memory.any()  # the CPU would have filled it


def test_the_default_stream_is_asked_for_by_rocms_number():
    assert evenstep.fill(Exported(np.zeros(5), ROCM), 2).asked_for_stream == 0


@pytest.mark.parametrize("producer", [Exported, Exchanged])
def test_a_cuda_array_is_refused(producer):
    with pytest.raises(ValueError, match=r"^out: is on a CUDA device, but .* built without CUDA"):
        evenstep.fill(producer(np.zeros(5), CUDA), 2)
