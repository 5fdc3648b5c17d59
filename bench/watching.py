"""Times what it costs to watch a run, beside a step with a clip from Python."""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

import evenstep.torch
from evenstep.cli.bench.steps import in_train_mode
from evenstep.cli.bench.workloads import WORKLOADS

FORMATS: dict[str, tuple[torch.dtype, dict[str, Any]]] = {
    "f32": (torch.float32, {}),
    "stochastic, bf16": (torch.bfloat16, {}),
    "stochastic, int8": (torch.bfloat16, {"moments": "int8"}),
}
RULES: dict[str, dict[str, Any]] = {
    "AdamW": {},
    "RAdam": {},
    "SGD": {"momentum": 0.9},
    "Lion": {},
    "AdEMAMix": {},
    "RMSprop": {},
    "Adagrad": {},
    "Adafactor": {},
    "Prodigy": {},
    "AdamWScheduleFree": {},
    "StableAdamW": {"lr": 1e-3},
    "Lamb": {},
    "Muon": {},
}
WARM_UP = 20  # skip_spikes judges from the 17th step on


def time_calls(calls: list[Callable[[], object]], device: str, rounds: int) -> list[float]:
    """Medians in ms, from an idle device to an idle device. In turns, so that noise hits all."""
    wait: Callable[[], None] = torch.cuda.synchronize if device == "cuda" else torch.cpu.synchronize

    def time_call(call: Callable[[], object]) -> float:
        start = time.perf_counter()
        call()
        wait()
        return 1e3 * (time.perf_counter() - start)

    times = [[time_call(call) for call in calls] for _ in range(WARM_UP + rounds)][WARM_UP:]
    return [statistics.median(each) for each in zip(*times, strict=True)]


def measure(shapes: list[tuple[int, ...]], rule: str, form: str, device: str, rounds: int) -> str:
    dtype, options = FORMATS[form]
    shapes = [shape for shape in shapes if rule != "Muon" or len(shape) == 2]
    params = [torch.randn(shape, dtype=dtype, device=device) for shape in shapes]
    for param in params:
        param.grad = torch.randn_like(param)
    make = getattr(evenstep.torch, rule)
    options = {**options, **RULES[rule], "max_grad_norm": 1}
    plain, guarded = (in_train_mode(make(params, skip_spikes=k, **options)) for k in (None, 6))
    step, guarded_step = time_calls([plain.step, guarded.step], device, rounds)
    asked = time_calls([plain.grad_norms, plain.report, plain.checksum], device, rounds)
    shares = " | ".join(f"{ms:.3f} ({ms / step:.0%})" for ms in asked)
    return f"{step:.3f} | {guarded_step / step - 1:+.1%} | {shares}"


def main() -> None:
    known = {each.name: each for each in WORKLOADS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--workloads", nargs="+", choices=known, default=["gpt2-124M"])
    parser.add_argument("--rules", nargs="+", choices=RULES, default=["AdamW"])
    parser.add_argument("--rounds", type=int, default=50)
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    print("| Workload | Rule | Format | Step, ms | skip_spikes | grad_norms | report | checksum |")
    print(8 * "|---" + "|")
    for name, rule, form in itertools.product(arguments.workloads, arguments.rules, FORMATS):
        figures = measure(list(known[name].shapes), rule, form, arguments.device, arguments.rounds)
        print(f"| {name} | {rule} | {form} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
