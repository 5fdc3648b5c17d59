"""Runs a test on every rank of a world of real processes. The processes serve many tests."""

import functools
import importlib
import multiprocessing
import os
import tempfile
import time
import traceback
from multiprocessing.connection import wait
from typing import NamedTuple

import pytest
import torch
import torch.distributed as dist

TIME_LIMIT = 90  # seconds for one test, with the start of its ranks

# Imported once, by the process from which the ranks are forked.
_PRELOADED = ["pytest", "torch._dynamo", "torch.distributed.fsdp", "evenstep.torch"]


class World(NamedTuple):
    size: int
    device: str = "cpu"

    def __str__(self):
        return f"{self.size}-{self.device}"

    @property
    def rank(self):
        return dist.get_rank()

    @property
    def is_last(self):
        return self.rank == self.size - 1


GPU = World(1, "cuda")


def _serve(world, rank, store, connection):
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    if world.device == "cuda":
        torch.cuda.set_device(rank)
    backend = "nccl" if world.device == "cuda" else "gloo"
    dist.init_process_group(backend, f"file://{store}", rank=rank, world_size=world.size)
    while True:
        try:
            module, name, arguments = connection.recv()
        except EOFError:
            os._exit(0)
        try:
            function = getattr(importlib.import_module(module), name)
            torch.manual_seed(0)
            getattr(function, "__wrapped__", function)(world=world, **arguments)
            connection.send(None)
        except BaseException:  # pytest's failures are no Exceptions
            connection.send(f"rank {rank}: {traceback.format_exc()}")


class _Pool:
    def __init__(self, world):
        # CUDA doesn't survive a fork.
        context = multiprocessing.get_context("spawn" if world.device == "cuda" else "forkserver")
        context.set_forkserver_preload(_PRELOADED)
        self._folder = tempfile.TemporaryDirectory()
        self._connections, self._processes = [], []
        for rank in range(world.size):
            ours, theirs = context.Pipe()
            arguments = (world, rank, f"{self._folder.name}/store", theirs)
            self._processes.append(context.Process(target=_serve, args=arguments, daemon=True))
            self._processes[-1].start()
            theirs.close()
            self._connections.append(ours)

    def first_failure(self, job):
        for connection in self._connections:
            connection.send(job)
        deadline = time.monotonic() + TIME_LIMIT
        busy = {connection: rank for rank, connection in enumerate(self._connections)}
        while busy:
            ready = wait(busy, deadline - time.monotonic())
            if not ready:
                return f"ranks {list(busy.values())} hang"
            rank = busy.pop(ready[0])
            try:
                if failure := ready[0].recv():
                    return failure
            except (EOFError, ConnectionError):
                return f"rank {rank} died"
        return None

    def kill(self):
        for process in self._processes:
            process.kill()
            process.join()
        self._folder.cleanup()


_pools = {}


def run(world, function, **arguments):
    """Calls a module's function on all ranks. After a failure they are out of step, and die."""
    pool = _pools.pop(world, None) or _Pool(world)
    try:
        if failure := pool.first_failure((function.__module__, function.__name__, arguments)):
            pytest.fail(failure, pytrace=False)
    except BaseException:
        pool.kill()
        raise
    _pools[world] = pool


def kill_all():
    while _pools:
        _pools.popitem()[1].kill()


def on_ranks(*sizes, gpu=True):
    """The test runs in CPU worlds of these sizes, and on one GPU. Its arguments are pickled."""
    worlds = [*map(World, sizes), *gpu * [pytest.param(GPU, marks=pytest.mark.cuda)]]

    def decorate(test):
        @functools.wraps(test)
        def send(world, **arguments):
            run(world, test, **arguments)

        return pytest.mark.parametrize("world", worlds, ids=str)(send)

    return decorate
