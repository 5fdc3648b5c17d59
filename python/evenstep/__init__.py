"""Everything a training loop does after the backward pass.

This module takes any DLPack array and needs no torch. The drop-ins for torch.optim are in
`evenstep.torch`.
"""

from evenstep import _core
from evenstep._accuracy import NotCloseError, Report, assert_close, compare
from evenstep._machine import DeviceInfo, blas_name, devices, self_test
from evenstep._optimizer import Optimizer
from evenstep._primitives import checksums, fill, matmul, norm, normal, uniform
from evenstep._watching import Skip, StepReport, TensorSizes

__version__: str = _core.version

__all__ = [
    "DeviceInfo",
    "NotCloseError",
    "Optimizer",
    "Report",
    "Skip",
    "StepReport",
    "TensorSizes",
    "assert_close",
    "blas_name",
    "checksums",
    "compare",
    "devices",
    "fill",
    "matmul",
    "norm",
    "normal",
    "self_test",
    "uniform",
]

# A pickle names a class by its module, and the private ones may move.
for _public in (DeviceInfo, NotCloseError, Optimizer, Report, Skip, StepReport, TensorSizes):
    _public.__module__ = __name__
