"""Runs every job on every workload, on one device."""

from __future__ import annotations

import gc
import itertools
import math
import os
from collections.abc import Sequence

import torch
from tqdm import tqdm

import evenstep
from evenstep.cli.bench.jobs import Job
from evenstep.cli.bench.results import Cell, Results, Timing
from evenstep.cli.bench.steps import evenstep_step, make_parameters, pytorch_step, why_no_reference
from evenstep.cli.bench.timing import time_rivals
from evenstep.cli.bench.workloads import Workload
from evenstep.cli.errors import CommandError
from evenstep.cli.machine import describe, list_devices

_BANDWIDTH_BYTES = (2**30, 2**28)  # on a GPU and a CPU: far beyond their caches


def choose_device(name: str | None, threads: int | None) -> evenstep.DeviceInfo:
    """Finds a device that both sides can use, and sets PyTorch up for it."""
    # This sets OpenMP's count, which evenstep follows, so it is done for the default too.
    torch.set_num_threads(threads or torch.get_num_threads())
    usable = {
        device.device: device
        for device in list_devices()
        if device.device == "cpu" or torch.cuda.is_available()
    }
    if name is None:
        name = "cuda:0" if "cuda:0" in usable else "cpu"
    device = usable.get("cuda:0" if name == "cuda" else name)
    if device is None:
        raise CommandError(f"no device {name}: evenstep and PyTorch share {', '.join(usable)}")
    if device.device != "cpu":
        torch.cuda.set_device(device.device)
    return device


def _memory_bytes(device: str) -> int:
    if device == "cpu":
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    torch.cuda.empty_cache()
    free: int = torch.cuda.mem_get_info(device)[0]
    return free


def _bandwidth(device: str, seconds: float) -> float:
    """Bytes a second, of a large copy. On a CPU `a += b` may be better."""
    size = min(_BANDWIDTH_BYTES[device == "cpu"], _memory_bytes(device) // 8)
    a, b = (torch.ones(size // 4, device=device) for _ in range(2))
    wait = (lambda: None) if device == "cpu" else torch.cuda.current_stream().synchronize
    copy, add = time_rivals([lambda: a.copy_(b), lambda: a.add_(b)], wait, seconds / 4, seconds / 4)
    return 1e3 * size * max(2 / copy.series_ms, 3 / add.series_ms * (device == "cpu"))


def _time_both(device: str, workload: Workload, job: Job, seconds: float) -> list[Timing]:
    parameters = make_parameters(workload, job, device)
    steps = [evenstep_step(job, parameters), pytorch_step(job, parameters)]
    rivals = [step.run for step in steps]
    for call in job.warm_up_steps * rivals:
        call()
    if device == "cpu":
        timings = time_rivals(rivals, lambda: None, seconds, seconds)
    else:
        # The stream's own wait costs the host less than torch.cuda.synchronize(). The series
        # is never cut short, because it takes many steps for the host to get ahead.
        timings = time_rivals(rivals, torch.cuda.current_stream().synchronize, seconds, math.inf)
    if any(step.was_ever_skipped() for step in steps):
        raise CommandError(f"{job.name} skipped a step on {workload.name}, so its time is void")
    return timings


def _measure_cell(
    device: str, workload: Workload, job: Job, seconds: float, bandwidth: float
) -> Cell:
    gc.collect()  # the last cell's optimizers may sit in reference cycles
    names = (job.name, job.title, workload.name)
    if cause := why_no_reference(job, device):
        return Cell(*names, skipped=cause)
    if job.matrices_only:
        if not workload.layer_matrices:
            return Cell(*names, skipped="timed on the GPT-2 workloads only")
        workload = Workload(workload.name, workload.layer_matrices)
    needed, present = workload.parameters * job.peak_bytes_per_parameter, _memory_bytes(device)
    if needed > present:
        return Cell(*names, skipped=f"needs {needed / 1e9:.1f} GB, has {present / 1e9:.1f} GB")
    try:
        ours, theirs = _time_both(device, workload, job, seconds)
    except (torch.cuda.OutOfMemoryError, MemoryError):
        return Cell(*names, skipped="ran out of memory")
    limit_ms = job.moved_bytes and 1e3 * job.moved_bytes * workload.parameters / bandwidth
    return Cell(*names, evenstep=ours, pytorch=theirs, limit_ms=limit_ms)


def measure_all(
    device: evenstep.DeviceInfo, workloads: Sequence[Workload], jobs: Sequence[Job], seconds: float
) -> Results:
    cells, bandwidth = [], _bandwidth(device.device, seconds)
    pairs = list(itertools.product(jobs, workloads))
    # With disable=None, the bar shows only on a terminal.
    with tqdm(pairs, unit="row", leave=False, disable=None) as progress:
        for job, workload in progress:
            progress.set_description(f"{job.name} on {workload.name}")
            cells.append(_measure_cell(device.device, workload, job, seconds, bandwidth))
    return Results(device.device, describe(device), evenstep.__version__, torch.__version__, cells)
