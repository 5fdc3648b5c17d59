"""Times PyTorch's counterparts of evenstep's primitives. evenstep-bench runs this and reads it.

It prints "version V", then "ROW SECONDS CALLS SERIES_SECONDS SERIES_CALLS" for each row. The
method is timing.c's, with fewer calls on a CPU, and the data is primitive_cases.c's.
"""

from __future__ import annotations

import argparse
import functools
import statistics
import sys
import time
from collections.abc import Callable

NO_PYTORCH, NO_DEVICE = 3, 4  # exit statuses that pytorch.c knows
MIN_SINGLE_CALLS = 3
SLOW_CALL_SECONDS = 1  # after its warm-up, a slower call may be timed only once
MAX_CPU_CALLS = 11
MIN_SERIES_CALLS = 2
WRITERS = ("fill/", "uniform/", "normal/")

try:
    import torch
except ModuleNotFoundError:
    sys.exit(NO_PYTORCH)

Job = Callable[[], object]


def parse_settings() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], required=True)
    for count in ("threads", "elements", "side", "max-calls"):
        parser.add_argument(f"--{count}", type=int, required=True)
    for phase in ("warm-up", "single", "series"):
        parser.add_argument(f"--{phase}-seconds", type=float, required=True)
    parser.add_argument("rows", nargs="+", help="such as norm/f32")
    return parser.parse_args()


@functools.cache
def random_array(elements: int, device: str) -> torch.Tensor:
    """Shared by the rows, because a CPU takes long to draw it."""
    return torch.empty(elements, device=device).uniform_(1, 2)


def make_job(row: str, settings: argparse.Namespace) -> Job:
    operation, type_name = row.split("/")
    dtype = {"f32": torch.float32, "bf16": torch.bfloat16}[type_name]
    if operation == "matmul":
        shape = (3, settings.side, settings.side)
        a, b, c = torch.empty(shape, dtype=dtype, device=settings.device).uniform_(-1, 1)
        return lambda: torch.mm(a, b, out=c)

    array = random_array(settings.elements, settings.device).to(dtype)
    if operation == "compare":
        close = array * (1 + 2**-20)
        return lambda: torch.allclose(close, array)
    jobs: dict[str, Job] = {
        "norm": lambda: torch.linalg.vector_norm(array),
        "fill": lambda: array.fill_(1.1),
        "uniform": array.uniform_,
        "normal": array.normal_,
    }
    return jobs[operation]


def time_calls(job: Job, wait: Job, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        job()
    wait()
    return (time.perf_counter() - start) / calls


def time_job(job: Job, settings: argparse.Namespace) -> tuple[float, int, float, int]:
    on_gpu = settings.device == "cuda"
    # The stream's own wait costs the host less than torch.cuda.synchronize().
    wait: Job = torch.cuda.current_stream().synchronize if on_gpu else lambda: None
    if on_gpu:
        time_calls(job, wait, 1)  # loads the kernel, which would use up the warm-up
    spent = 0.0
    while spent < settings.warm_up_seconds:
        spent += time_calls(job, wait, 1)

    least = 1 if spent > SLOW_CALL_SECONDS else MIN_SINGLE_CALLS
    most = settings.max_calls if on_gpu else MAX_CPU_CALLS
    seconds: list[float] = []
    while len(seconds) < least or (len(seconds) < most and sum(seconds) < settings.single_seconds):
        seconds.append(time_calls(job, wait, 1))
    single = statistics.median(seconds)

    if not on_gpu:  # nothing is queued, so a series would only be more single calls
        return single, len(seconds), 0, 0
    affordable = int(settings.series_seconds / single)
    calls = min(max(affordable, MIN_SERIES_CALLS), settings.max_calls)
    return single, len(seconds), time_calls(job, wait, calls), calls


def main() -> None:
    settings = parse_settings()
    print("version", torch.__version__, flush=True)
    if settings.device == "cpu":
        torch.set_num_threads(settings.threads)
    elif not torch.cuda.is_available():
        sys.exit(NO_DEVICE)
    torch.set_float32_matmul_precision("highest")  # no TF32
    # Rows that overwrite the shared array come after those that read it.
    for row in sorted(settings.rows, key=lambda row: row.startswith(WRITERS)):
        # Without bf16 instructions, PyTorch's product falls back to a very slow loop.
        if (row, settings.device) != ("matmul/bf16", "cpu"):
            print(row, *time_job(make_job(row, settings), settings), flush=True)


if __name__ == "__main__":
    main()
