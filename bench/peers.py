"""Times clip and AdamW on bf16 weights: evenstep's formats beside other low-memory optimizers.

The peers are the packages torchao, bitsandbytes, flashoptim and torch-optimi. Each library runs in
a process of its own, one after another, so that one that fails or hangs costs only its own rows.
"""

import argparse
import dataclasses
import functools
import gc
import importlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evenstep.cli.bench.jobs import JOBS
from evenstep.cli.bench.timing import time_rivals
from evenstep.cli.bench.workloads import WORKLOADS, Workload

Row = dict[str, Any]

WARM_UP_STEPS = 2
SHAPES = {each.name: each for each in [*WORKLOADS, Workload("tiny", [(64, 128), (128,)])]}


@dataclasses.dataclass(frozen=True)
class Library:
    optimizer: str  # within the package
    variants: list[dict[str, object]]


# A peer's first variant is its fastest. A second one also keeps small updates, as ours all do.
LIBRARIES = {
    "evenstep": Library(
        "torch.AdamW", [{**job.evenstep_options} for job in JOBS if job.dtype == "bfloat16"]
    ),
    "torch": Library("optim.AdamW", [{"fused": True}]),
    "bitsandbytes": Library("optim.AdamW8bit", [{}]),
    "flashoptim": Library("FlashAdamW", [{"master_weight_bits": None}, {"master_weight_bits": 24}]),
    "optimi": Library("AdamW", [{"triton": True, "kahan_sum": kahan} for kahan in (False, True)]),
    "torchao": Library("optim.AdamW8bit", [{}]),
}


def measure(name: str, options: dict[str, object], workload: Workload, device: str) -> Row:
    # Imported here, so that the process that only waits starts at once.
    import torch

    from evenstep.cli.bench.steps import MAX_GRAD_NORM, make_parameters

    module, _, class_name = f"{name}.{LIBRARIES[name].optimizer}".rpartition(".")
    make_optimizer = getattr(importlib.import_module(module), class_name)
    job = next(job for job in JOBS if job.dtype == "bfloat16")
    parameters = make_parameters(workload, job, device)
    before = parameters[0].detach()[0].clone()
    optimizer = make_optimizer(parameters, lr=1e-3, **options)

    def step(clip: bool) -> None:
        if name == "evenstep":
            optimizer.max_grad_norm = MAX_GRAD_NORM if clip else None
        elif clip:
            torch.nn.utils.clip_grad_norm_(parameters, MAX_GRAD_NORM)
        optimizer.step()

    rivals = [functools.partial(step, clip) for clip in (True, False)]
    for call in WARM_UP_STEPS * rivals:
        call()
    wait = torch.cuda.current_stream().synchronize if device == "cuda" else lambda: None
    with_clip, alone = time_rivals(rivals, wait, single_budget=0.3, series_budget=1)
    after = parameters[0].detach()[0]
    if torch.equal(before, after) or not after.isfinite().all():
        raise RuntimeError("the weights did not move, or are not finite")

    row = {"with_clip": dataclasses.asdict(with_clip), "alone": dataclasses.asdict(alone)}
    if device == "cpu":
        return {**row, "hardware": f"CPU, {torch.get_num_threads()} threads"}
    gc.collect()
    held = torch.cuda.memory_stats()["requested_bytes.all.current"]
    return {**row, "hardware": torch.cuda.get_device_name(), "bytes": held / workload.parameters}


def cases(name: str, workloads: list[str]) -> list[Row]:
    return [
        {"library": name, "options": options, "workload": workload}
        for workload in workloads
        for options in LIBRARIES[name].variants
    ]


def work(name: str, settings: argparse.Namespace) -> None:
    """Adds a line of JSON to the file for each case, as soon as it is known."""
    for row in cases(name, settings.workloads):
        gc.collect()  # the last case's optimizer may sit in a reference cycle
        try:
            row |= measure(name, row["options"], SHAPES[row["workload"]], settings.device)
            row["version"] = str(getattr(sys.modules[name], "__version__", ""))
        except Exception as error:
            row["failed"] = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        with settings.worker.open("a") as file:
            print(json.dumps(row), file=file)


def run_library(name: str, settings: argparse.Namespace) -> Iterator[Row]:
    with tempfile.NamedTemporaryFile("r") as file:
        command = [sys.executable, __file__, "--worker", file.name, "--libraries", name]
        command += ["--device", settings.device, "--workloads", *settings.workloads]
        try:
            ended = subprocess.run(command, stdout=sys.stderr, timeout=settings.time_limit)
            reason = f"its process ended with status {ended.returncode}"
        except subprocess.TimeoutExpired:
            reason = f"not done within {settings.time_limit:g} s"
        done = [json.loads(line) for line in file]
    yield from done
    for row in cases(name, settings.workloads)[len(done) :]:
        yield {**row, "failed": reason}


def format_row(row: Row) -> str:
    library = f"{row['library']} {row.get('version', '')}".strip()
    options = ", ".join(f"{key}={value}" for key, value in row["options"].items())
    if "failed" in row:
        figures = [f"did not run: {row['failed']}".replace("|", "/"), *4 * [""]]
    else:
        times = [
            row[job][way] for job in ("with_clip", "alone") for way in ("single_ms", "series_ms")
        ]
        figures = [f"{row['bytes']:.2f}" if "bytes" in row else "", *(f"{ms:.2f}" for ms in times)]
    return f"| {' | '.join([row['workload'], library, options, *figures])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--workloads", nargs="+", choices=SHAPES, default=["gpt2-124M"])
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    parser.add_argument(
        "--time-limit", type=float, default=120, metavar="S", help="for each library (default: 120)"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the rows")
    parser.add_argument("--worker", type=Path, help=argparse.SUPPRESS)
    settings = parser.parse_args()
    if settings.worker:
        work(settings.libraries[0], settings)
        return

    print(
        "| Workload | Library | Options | Bytes a parameter | With clip, ms | back to back "
        f"| Step alone, ms | back to back |\n{8 * '|---'}|"
    )
    rows = []
    for name in settings.libraries:
        for row in run_library(name, settings):
            rows.append(row)
            print(format_row(row), flush=True)
        if settings.json:
            settings.json.write_text(json.dumps(rows, indent=1))
    hardware = next((row["hardware"] for row in rows if "hardware" in row), None)
    if hardware is None:
        sys.exit("nothing was timed")
    print(f"\n{hardware}. Bytes include the weight and the gradient.")


if __name__ == "__main__":
    main()
