"""Times an offloaded clip and AdamW beside the bus, and how soon the host's memory is ready."""

import argparse
import mmap
import time
from pathlib import Path

import torch
from torch import Tensor

import evenstep.torch
from evenstep.cli.bench.jobs import JOBS, Job
from evenstep.cli.bench.steps import MAX_GRAD_NORM, make_parameters
from evenstep.cli.bench.timing import Call, time_rivals
from evenstep.cli.bench.workloads import WORKLOADS

BF16_JOBS = [job for job in JOBS if job.dtype == "bfloat16"]
PROBE_BYTES = 2**30


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def new_two_way_copy() -> Call:
    hosts = [torch.empty(PROBE_BYTES, dtype=torch.uint8, pin_memory=True) for _ in range(2)]
    pairs = [(hosts[0], hosts[0].cuda()), (hosts[1].cuda(), hosts[1])]
    streams = [torch.cuda.Stream() for _ in pairs]  # type: ignore[no-untyped-call]

    def copy() -> None:
        for stream, (to, source) in zip(streams, pairs, strict=True):
            with torch.cuda.stream(stream):
                to.copy_(source, non_blocking=True)

    return copy


def measure(job: Job, parameters: list[Tensor], probe: Call, seconds: float) -> str:
    options = {"max_grad_norm": MAX_GRAD_NORM, "offload": True, **job.evenstep_options}
    optimizer = evenstep.torch.AdamW(parameters, **options)  # type: ignore[arg-type]
    before, start = resident_bytes(), time.perf_counter()
    optimizer.step()
    first, taken = time.perf_counter() - start, resident_bytes() - before
    state = sum(tensor.nbytes for own in optimizer.state.values() for tensor in own.values())
    step, copy = time_rivals([optimizer.step, probe], torch.cuda.synchronize, seconds, 0)
    bus_ms = copy.single_ms * state / PROBE_BYTES
    ready = state / 1e9 / (first - step.single_ms / 1e3)
    memory = f"{state / 1e9:.2f} | {taken / state - 1:+.2%} | {ready:.1f}"
    return f"{step.single_ms:.0f} | {bus_ms:.0f} | {memory}"


def main() -> None:
    workloads = {workload.name: workload for workload in WORKLOADS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=list(workloads), default="gpt2-1.5B")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each measurement")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    parameters = make_parameters(workloads[arguments.workload], BF16_JOBS[0], "cuda")
    probe = new_two_way_copy()
    evenstep.torch.AdamW(parameters[-1:], offload=True).step()  # loads the kernels
    print(f"{torch.cuda.get_device_name()}, {torch.get_num_threads()} threads\n")
    print("| Formats | Step, ms | Two-way copy, ms | State, GB | Host's excess | Ready, GB/s |")
    print(6 * "|---" + "|")
    for job in BF16_JOBS:
        print(f"| {job.name} | {measure(job, parameters, probe, arguments.seconds)} |", flush=True)


if __name__ == "__main__":
    main()
