"""Times clip and Muon alone on the shapes of a Llama in bf16, with AdamW for its other tensors."""

import argparse
import statistics
import time

import torch
from llama import SIZES, new_llama

import evenstep
from evenstep.torch import Muon, muon_groups


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=SIZES, default="8B")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--steps", type=int, default=5)
    arguments = parser.parse_args()
    model = new_llama(arguments.model, arguments.device)
    for seed, param in enumerate(model.parameters()):
        param.grad = evenstep.normal(torch.empty_like(param), std=1e-3, seed=seed)
    optimizer = Muon(muon_groups(model), lr=1e-6, max_grad_norm=1.0)
    times = []
    for _ in range(1 + arguments.steps):  # the first allocates the state
        start = time.perf_counter()
        optimizer.step()
        optimizer.grad_norm.item()  # waits for the step
        times.append(time.perf_counter() - start)
    print(f"{arguments.model}: {1e3 * statistics.median(times[1:]):.1f} ms a step")


if __name__ == "__main__":
    main()
