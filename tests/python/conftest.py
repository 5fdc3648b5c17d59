"""Devices and seeding for every test. `-m cuda` selects the tests that need a GPU."""

import contextlib
import os
import signal
import sys

import pytest
import ranks
import torch

# JAX would otherwise take most of the GPU's memory, once in every test process.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# Takes the route of PyTorch before 2.10, for a GPU machine that has only a later one.
if os.environ.get("EVENSTEP_TEST_OLD_ROUTE"):
    del torch.Tensor.__dlpack_c_exchange_api__

# optimi can't be imported where Triton is installed and finds no GPU.
if not torch.cuda.is_available() and "triton" not in sys.modules:
    sys.modules["triton"] = None
    with contextlib.suppress(ImportError):
        import optimi  # noqa: F401
    del sys.modules["triton"]


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: needs a GPU, and is skipped without one")
    # A shell's background job starts with Ctrl-C ignored, and some tests send one.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_sessionfinish():
    ranks.kill_all()


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
