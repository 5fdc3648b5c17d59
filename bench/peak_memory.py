"""Measures each format's peak GPU memory in a step, a save and a load, in bytes a parameter.

The figures include the weight and the gradient. Checkpoints are loaded from the host's memory.
"""

import argparse
import gc
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import torch

import evenstep.torch
from evenstep.cli.bench.jobs import JOBS, Job
from evenstep.cli.bench.steps import MAX_GRAD_NORM, make_parameters
from evenstep.cli.bench.workloads import WORKLOADS, Workload

PHASES = ("Step", "Save", "Load, fresh", "Load, live", "Load its own", "Load torch's f32, fresh")


def peak_bytes(action: Callable[[], object]) -> tuple[int, int]:
    """What PyTorch's allocator handed out, and what it was asked for."""
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    action()
    return torch.cuda.max_memory_allocated(), torch.cuda.memory_stats()["requested_bytes.all.peak"]


def torch_checkpoint(workload: Workload) -> dict[str, Any]:
    parameters = [torch.zeros(shape) for shape in workload.shapes]
    for parameter in parameters:
        parameter.grad = torch.full_like(parameter, 1e-3)
    optimizer = torch.optim.AdamW(parameters, fused=True)
    optimizer.step()
    return optimizer.state_dict()


def measure(
    job: Job, parameters: list[torch.Tensor], from_torch: dict[str, Any]
) -> Iterator[tuple[int, int]]:
    """One figure for each of PHASES."""
    options: dict[str, Any] = {"max_grad_norm": MAX_GRAD_NORM, **job.evenstep_options}

    def resume(checkpoint: dict[str, Any]) -> None:
        optimizer.load_state_dict(checkpoint)
        optimizer.step()  # which allocates whatever the load left for later

    optimizer = evenstep.torch.AdamW(parameters, **options)
    yield peak_bytes(lambda: [optimizer.step() for _ in range(2)])
    with tempfile.TemporaryFile() as file:
        yield peak_bytes(lambda: torch.save(optimizer.state_dict(), file))
        file.seek(0)
        saved = torch.load(file, map_location="cpu", weights_only=True)
    optimizer = evenstep.torch.AdamW(parameters, **options)
    yield peak_bytes(lambda: resume(saved))
    yield peak_bytes(lambda: resume(saved))
    yield peak_bytes(lambda: resume(optimizer.state_dict()))
    optimizer = evenstep.torch.AdamW(parameters, **options)
    yield peak_bytes(lambda: resume(from_torch))


def main() -> None:
    workloads = {workload.name: workload for workload in WORKLOADS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=workloads, default="gpt2-124M")
    workload = workloads[parser.parse_args().workload]
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")

    jobs = [job for job in JOBS if job.dtype == "bfloat16"]
    parameters = make_parameters(workload, jobs[0], "cuda")
    from_torch = torch_checkpoint(workload)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {workload.name}")
    print("Peak bytes a parameter; in brackets, before the allocator rounds its blocks up\n")
    print(f"| Format | {' | '.join(PHASES)} |\n{(1 + len(PHASES)) * '|---'}|")
    for job in jobs:
        cells = [
            f"{allocated / workload.parameters:.3f} ({requested / workload.parameters:.3f})"
            for allocated, requested in measure(job, parameters, from_torch)
        ]
        print(f"| {job.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
