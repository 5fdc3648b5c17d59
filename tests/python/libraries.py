"""The array libraries that the primitives take, each as a function from a NumPy array."""

import numpy as np
import pytest
import torch


def numpy_array(values):
    return np.array(values)


def torch_cpu_tensor(values):
    return torch.tensor(values)


def torch_cuda_tensor(values):
    return torch.tensor(values, device="cuda")


def cupy_array(values):
    return pytest.importorskip("cupy").asarray(values)


def jax_array(values):
    return pytest.importorskip("jax.numpy").array(values)


def to_numpy(array):
    if isinstance(array, torch.Tensor):
        return array.cpu().numpy()
    return array if isinstance(array, np.ndarray) else array.get()


def f32(values):
    return np.array(values, dtype=np.float32)


WRITABLE = [
    numpy_array,
    torch_cpu_tensor,
    pytest.param(torch_cuda_tensor, marks=pytest.mark.cuda),
    pytest.param(cupy_array, marks=pytest.mark.cuda),
]

every_library = pytest.mark.parametrize("array", [*WRITABLE, jax_array])
every_writable_library = pytest.mark.parametrize("array", WRITABLE)
