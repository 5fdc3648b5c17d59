"""Times the host's work in a step for each DTensor parameter, against a plain parameter's.

One rank steps two models of tiny layers, one of them under FSDP2, each right after its own
backward pass. What a step costs whatever its size, such as the all-reduce, is shown apart.
"""

import argparse
import os
import statistics
import tempfile
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from evenstep.torch import AdamW

WIDTH = 4
FEW_LAYERS = 2
WARM_UP = 3


class Training:
    def __init__(self, layers: int, device: str, sharded: bool) -> None:
        self._model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(layers))).to(device)
        if sharded:
            fully_shard(self._model, mesh=init_device_mesh(device, (1,)))
        self._optimizer = AdamW(self._model.parameters(), max_grad_norm=1.0)
        self._samples = torch.randn(2, WIDTH, device=device)

    def time_step(self) -> float:
        """In microseconds, until `step` returns."""
        self._optimizer.zero_grad()
        self._model(self._samples).square().mean().backward()
        if self._samples.is_cuda:
            torch.cuda.synchronize()
        start = time.perf_counter()
        self._optimizer.step()
        return 1e6 * (time.perf_counter() - start)


def report(device: str, layers: int, steps: int) -> None:
    trainings = [
        Training(count, device, sharded)
        for sharded in (False, True)
        for count in (FEW_LAYERS, FEW_LAYERS + layers)
    ]
    # In turns, so that a busy machine slows all alike.
    rounds = [[each.time_step() for each in trainings] for _ in range(WARM_UP + steps)][WARM_UP:]
    plain_few, plain, sharded_few, sharded = map(statistics.median, zip(*rounds, strict=True))
    added = 2 * layers
    rows = {
        f"A step of {2 * FEW_LAYERS} parameters": (plain_few, sharded_few),
        f"A step of {2 * FEW_LAYERS + added} parameters": (plain, sharded),
        "Each further parameter": ((plain - plain_few) / added, (sharded - sharded_few) / added),
    }
    print(f"PyTorch {torch.__version__}, {device}, AdamW with a clip; medians of {steps} steps")
    if device == "cpu":
        print("On the CPU, the times include the arithmetic")
    print("\n| | Plain, us | DTensor, us | Ratio |\n|---|---|---|---|")
    for name, (before, after) in rows.items():
        print(f"| {name} | {before:.2f} | {after:.2f} | {after / before:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--layers", type=int, default=250, help="each has two parameters")
    parser.add_argument("--steps", type=int, default=30)
    arguments = parser.parse_args()
    if min(arguments.layers, arguments.steps) < 1:
        parser.error("--layers and --steps must be at least 1")
    if arguments.device == "cuda":
        if not torch.cuda.is_available():
            parser.error("PyTorch finds no GPU")
        torch.cuda.set_device(0)

    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        backend = "nccl" if arguments.device == "cuda" else "gloo"
        dist.init_process_group(backend, f"file://{folder}/store", rank=0, world_size=1)
        report(arguments.device, arguments.layers, arguments.steps)
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
