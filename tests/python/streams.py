"""Ways to show which CUDA stream work went to, and that the host didn't wait for it."""

import contextlib

import torch

HOLD_CYCLES = 600_000_000  # about a third of a second


def hold_current_stream():
    """Returns an event that completes when the stream is free again."""
    torch.cuda._sleep(HOLD_CYCLES)
    released = torch.cuda.Event()
    released.record()
    return released


@contextlib.contextmanager
def held_side_stream():
    """Work queued inside starts late, so whatever strays to another stream overtakes it."""
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        hold_current_stream()
        yield
    torch.cuda.synchronize()


@contextlib.contextmanager
def assert_host_never_waits():
    """Run the code once beforehand: CUDA may wait while it loads a kernel for the first time."""
    torch.cuda.synchronize()
    released = hold_current_stream()
    # The debug mode names the culprit, but sees only PyTorch's calls. The event sees ours too.
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not released.query(), "the host waited for the GPU"
    torch.cuda.synchronize()


def captured(function):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function()
    return graph
