"""Times steps between which something changes, beside PyTorch's fused AdamW, on the CPU."""

import argparse
import random
import statistics
import timeit
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from evenstep.torch import AdamW, Muon

Step = Callable[[], object]
Kind = Callable[[list[Tensor]], torch.optim.Optimizer]
SMALL = (32, 32)


class Row(NamedTuple):
    work: str
    ms: float
    baseline: str
    baseline_ms: float


def fused(params: list[Tensor]) -> torch.optim.Optimizer:
    return torch.optim.AdamW(params, fused=True)


def new_params(
    count: int, shape: tuple[int, ...], dtype: torch.dtype = torch.float32
) -> list[Tensor]:
    params = [torch.randn(shape, dtype=dtype, requires_grad=True) for _ in range(count)]
    for param in params:
        param.grad = torch.randn_like(param)
    return params


def in_turns(rivals: list[Iterator[Step]], steps: int) -> list[list[float]]:
    """Each rival's ms for each step. What it does before it yields a step is not timed."""
    rounds = [[1e3 * timeit.timeit(next(each), number=1) for each in rivals] for _ in range(steps)]
    return [list(times) for times in zip(*rounds, strict=True)]


def rebinding(kind: Kind) -> Iterator[Step]:
    params = new_params(300, SMALL)
    optimizer, dice = kind(params), random.Random(0)
    while True:
        param = dice.choice(params)
        param.data = param.data.clone()
        yield optimizer.step


def routing(kind: Kind) -> Iterator[Step]:
    experts = new_params(1000, SMALL)
    optimizer, dice = kind(experts), random.Random(0)
    while True:
        optimizer.zero_grad()
        for expert in dice.sample(experts, 8):
            expert.grad = torch.randn_like(expert)
        yield optimizer.step


def some_matrices(count: int, side: int) -> Iterator[Step]:
    matrices = new_params(64, (side, side))
    optimizer, dice = Muon(matrices), random.Random(0)
    optimizer.step()
    while True:
        optimizer.zero_grad()
        for matrix in dice.sample(matrices, count):
            matrix.grad = torch.randn_like(matrix)
        yield optimizer.step


def setting_weights(count: int) -> Iterator[Step]:
    params, value = new_params(count, SMALL, torch.bfloat16), torch.randn(SMALL)
    optimizer = AdamW(params, weights="split16")
    optimizer.step()

    def set_all() -> None:
        for param in params:
            optimizer.set_full_weight(param, value)

    while True:
        yield set_all


def rows(steps: int, sides: list[int]) -> Iterator[Row]:
    few = max(steps // 30, 1)
    ours, theirs = map(statistics.median, in_turns([rebinding(AdamW), rebinding(fused)], steps))
    yield Row("300 tensors, one rebound in each step", ours, "PyTorch", theirs)
    # The mean, so that the first step counts, and each that meets a new expert.
    ours, theirs = map(statistics.mean, in_turns([routing(AdamW), routing(fused)], steps))
    yield Row(f"8 random experts of 1,000, the first {steps} steps", ours, "PyTorch", theirs)
    for side in sides:
        rivals = [some_matrices(2, side), some_matrices(64, side)]
        some, whole = map(statistics.median, in_turns(rivals, few))
        yield Row(f"Muon, gradients for 2 of 64 matrices of {side} x {side}", some, "all", whole)
    many, fewer = map(statistics.median, in_turns([setting_weights(n) for n in (2000, 200)], few))
    yield Row("set_full_weight on 2,000 parameters", many, "10 times on 200", 10 * fewer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--sides", type=int, nargs="+", default=[64, 256, 512], help="for Muon")
    arguments = parser.parse_args()
    if min(arguments.steps, *arguments.sides) < 1:
        parser.error("--steps and --sides must be at least 1")
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads\n")
    print("| Work | ms | Against | ms | Ratio |\n|---|---|---|---|---|")
    for work, ms, baseline, baseline_ms in rows(arguments.steps, arguments.sides):
        print(f"| {work} | {ms:.2f} | {baseline} | {baseline_ms:.2f} | {ms / baseline_ms:.2f} |")


if __name__ == "__main__":
    main()
