"""Times saving and loading from Python, beside a plain write of as many bytes."""

import argparse
import os
import statistics
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import evenstep
from evenstep.cli.bench.workloads import WORKLOADS
from evenstep.torch import AdamW

SHAPES = {each.name: each.shapes for each in WORKLOADS}


def peak_bytes() -> int:
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(status["VmHWM"].split()[0])


def extra_bytes(call: Callable[[], object]) -> int:
    Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
    before = peak_bytes()
    call()
    return peak_bytes() - before


def write_plainly(path: Path, data: np.typing.NDArray[np.uint8]) -> None:
    with path.open("wb") as file:
        file.write(data.data)
        os.fsync(file.fileno())


def measure(name: str, optimizer: AdamW | evenstep.Optimizer, folder: Path, calls: int) -> None:
    ours, plain = folder / "ours", folder / "plain"
    staged = extra_bytes(lambda: optimizer.save(ours))
    data = np.fromfile(ours, np.uint8)
    jobs = [
        lambda: optimizer.save(ours),
        lambda: write_plainly(plain, data),
        lambda: optimizer.load(ours),
    ]
    rounds = []
    for _ in range(calls):
        ours.unlink()
        plain.unlink(missing_ok=True)
        os.sync()
        rounds.append([1e3 * timeit.timeit(job, number=1) for job in jobs])
    save, write, load = map(statistics.median, zip(*rounds, strict=True))
    print(f"| {name} | {save:.0f} | {write / save:.0%} | {staged / 1e6:.1f} | {load:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--workload", choices=SHAPES, default="gpt2-124M")
    parser.add_argument("--calls", type=int, default=7)
    given = parser.parse_args()
    params = [torch.randn(shape, device=given.device) for shape in SHAPES[given.workload]]
    for param in params:
        param.grad = torch.randn_like(param)
    print("| Class | Save, ms | Of plain I/O | Staged, MB | Load, ms |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        arrays = evenstep.Optimizer(params)
        arrays.step([param.grad for param in params])
        measure("evenstep.Optimizer", arrays, Path(folder), given.calls)
        del arrays
        optimizer = AdamW(params)
        optimizer.step()
        measure("evenstep.torch.AdamW", optimizer, Path(folder), given.calls)


if __name__ == "__main__":
    main()
