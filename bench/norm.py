"""Times evenstep.norm and torch.linalg.vector_norm from Python, until the host has the number.

The smallest array shows what a call costs whatever its size. With `out`, PyTorch fetches the
result in evenstep's place.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch

import evenstep

WARM_UP = 3


def time_call(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return 1e6 * (time.perf_counter() - start)


def time_norms(elements: int, device: str, calls: int) -> list[float]:
    """Medians in microseconds. Each call waits for its result, so the next finds an idle device."""
    array = torch.empty(elements, device=device).uniform_(1, 2)
    out = torch.empty((), dtype=torch.float64, device=device)
    sides = [
        lambda: evenstep.norm(array),
        lambda: evenstep.norm(array, out=out).item(),
        lambda: torch.linalg.vector_norm(array).item(),
    ]
    # In turns, so that a busy machine slows all alike.
    rounds = [[time_call(side) for side in sides] for _ in range(WARM_UP + calls)][WARM_UP:]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--elements", type=int, nargs="+", default=[16, 2**20, 2**28])
    parser.add_argument("--calls", type=int, default=50)
    arguments = parser.parse_args()
    if min(*arguments.elements, arguments.calls) < 1:
        parser.error("--elements and --calls must be at least 1")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")

    print(f"PyTorch {torch.__version__}, {arguments.device}; medians of {arguments.calls} calls\n")
    print("| f32 elements | evenstep, us | With out, us | PyTorch, us | Times as fast |")
    print("|---|---|---|---|---|")
    for elements in arguments.elements:
        ours, with_out, theirs = time_norms(elements, arguments.device, arguments.calls)
        print(f"| {elements} | {ours:.1f} | {with_out:.1f} | {theirs:.1f} | {theirs / ours:.2f} |")


if __name__ == "__main__":
    main()
