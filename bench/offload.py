"""Times an offloaded clip and AdamW beside its three parts, and beside PyTorch's way to offload."""

import argparse
from collections.abc import Callable

import torch
from torch import Tensor

import evenstep.torch
from evenstep.cli.bench.jobs import JOBS
from evenstep.cli.bench.steps import MAX_GRAD_NORM, make_parameters
from evenstep.cli.bench.timing import time_rivals
from evenstep.cli.bench.workloads import WORKLOADS

JOB = next(job for job in JOBS if job.name == "split16-f32")


def milliseconds(*calls: Callable[[], object], seconds: float) -> list[float]:
    for call in calls:
        call()
    return [timing.single_ms for timing in time_rivals(calls, torch.cuda.synchronize, seconds, 0)]


def copy(to: list[Tensor], source: list[Tensor]) -> None:
    with torch.no_grad():
        torch._foreach_copy_(to, source, non_blocking=True)


def grads_of(parameters: list[Tensor]) -> list[Tensor]:
    return [parameter.grad for parameter in parameters if parameter.grad is not None]


def pinned_twins(parameters: list[Tensor]) -> list[Tensor]:
    twins = [torch.empty_like(p, device="cpu", pin_memory=True) for p in parameters]
    for twin in twins:
        twin.grad = torch.empty_like(twin, pin_memory=True)
    copy(twins, parameters)
    copy(grads_of(twins), grads_of(parameters))
    return twins


def time_evenstep(parameters: list[Tensor], twins: list[Tensor], seconds: float) -> list[float]:
    """The step, the download of the gradients, the CPU's step and the upload of the weights."""
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    offloaded = evenstep.torch.AdamW(
        parameters, weights="split16", moments="f32", max_grad_norm=MAX_GRAD_NORM, offload=True
    )
    offloaded.step()
    print(f"GPU memory beyond weights and gradients: {torch.cuda.max_memory_allocated() - held} B")
    # The norm is the GPU's work. The same state serves both, since only the time matters.
    alone = evenstep.torch.AdamW(twins, weights="split16", moments="f32")
    for twin, parameter in zip(twins, parameters, strict=True):
        alone.state[twin] = dict(offloaded.state[parameter])
    return milliseconds(
        offloaded.step,
        lambda: copy(grads_of(twins), grads_of(parameters)),
        alone.step,
        lambda: copy(parameters, twins),
        seconds=seconds,
    )


def time_pytorch(parameters: list[Tensor], twins: list[Tensor], seconds: float) -> float:
    masters = [twin.float() for twin in twins]
    for master in masters:
        master.grad = torch.empty_like(master)
    optimizer = torch.optim.AdamW(masters, fused=True)

    def step() -> None:
        copy(grads_of(twins), grads_of(parameters))
        torch.cuda.synchronize()
        copy(grads_of(masters), grads_of(twins))
        torch.nn.utils.clip_grad_norm_(masters, MAX_GRAD_NORM)
        optimizer.step()
        copy(twins, masters)
        copy(parameters, twins)

    return milliseconds(step, seconds=seconds)[0]


def main() -> None:
    workloads = {workload.name: workload for workload in WORKLOADS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=list(workloads), default="gpt2-1.5B")
    parser.add_argument("--seconds", type=float, default=2, help="for each measurement")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    print(f"{torch.cuda.get_device_name()}, {torch.get_num_threads()} threads")
    parameters = make_parameters(workloads[arguments.workload], JOB, "cuda")
    twins = pinned_twins(parameters)

    step, *parts = time_evenstep(parameters, twins, arguments.seconds)
    for name, part in zip(("download", "CPU step", "upload"), parts, strict=True):
        print(f"{name} alone: {part:.0f} ms")
    print(f"offloaded step: {step:.0f} ms, {step / max(parts):.2f} times the slowest part")
    pytorch = time_pytorch(parameters, twins, arguments.seconds)
    print(f"PyTorch: {pytorch:.0f} ms, {pytorch / step:.2f} times as long")


if __name__ == "__main__":
    main()
