"""Importing the package, and what it says about the machine."""

import subprocess
import sys

import torch

import evenstep


def test_numpy_users_never_import_torch():
    program = """
import sys, numpy, evenstep
ones = evenstep.fill(numpy.empty((2, 2)), 1)
evenstep.assert_close(evenstep.matmul(ones, ones, numpy.empty((2, 2))), 2 * ones)
evenstep.Optimizer([ones], "muon").step([None])
print(evenstep.norm(ones), "torch" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout.split() == ["2.0", "False"], result.stderr


def test_devices_are_the_cpu_and_every_gpu():
    assert len(evenstep.devices()) == 1 + torch.cuda.device_count()


def test_a_blas_comes_with_the_package():
    assert "blas" in evenstep.blas_name().lower()


def test_self_test_passes(device):
    assert evenstep.self_test(device) is None
