"""Times a large model's whole training step in each mode, beside other optimizers and beside none.

A run is TOKENSxMICROBATCHES:ARM,ARM,... Each begins with the limit: the same loop with each
gradient dropped as it comes, and no update. whole_step_chart.py draws the file of --json.
"""

import argparse
import contextlib
import functools
import gc
import importlib
import json
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from llama import SIZES, new_llama
from torch import Tensor

import evenstep.torch

LONGEST_SEQUENCE = 4096
LR = 1e-6  # the arms share one model, which should stay near its start
OURS: dict[str, dict[str, Any]] = {
    "on-gpu": {"max_grad_norm": 1.0},
    "offload": {"max_grad_norm": 1.0, "offload": True},
    "offload-all": {"max_grad_norm": 1.0, "offload": "all"},
    "in-backward": {"step_in_backward": True},
    "in-backward-offload": {"step_in_backward": True, "offload": True},
    "in-backward-offload-all": {"step_in_backward": True, "offload": "all"},
}
PEERS: dict[str, Callable[[list[Tensor]], torch.optim.Optimizer]] = {
    "torch": lambda params: torch.optim.AdamW(params, LR, fused=True),
    "bitsandbytes": lambda params: importlib.import_module("bitsandbytes").optim.AdamW8bit(
        params, LR
    ),
}
USUAL_RUNS = [
    "2048x1:torch,bitsandbytes,on-gpu,in-backward",
    "8192x1:torch,bitsandbytes,on-gpu,offload,in-backward-offload",
    "8192x4:bitsandbytes,offload-all",
]


class Run(NamedTuple):
    tokens: int
    micro_batches: int
    arms: list[str]


class Arm(NamedTuple):
    update: Callable[[], object]
    accumulating: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext


def parse_run(text: str) -> Run:
    shape, arms = text.split(":")
    tokens, micro_batches = map(int, shape.split("x"))
    if min(tokens, micro_batches) < 1 or set(arms.split(",")) - {*OURS, *PEERS}:
        raise argparse.ArgumentTypeError(f"{text} needs positive sizes and known arms")
    return Run(tokens, micro_batches, arms.split(","))


def drop_grad(param: Tensor) -> None:
    param.grad = None


@contextlib.contextmanager
def new_arm(name: str, params: list[Tensor]) -> Iterator[Arm]:
    if name == "limit":
        with contextlib.ExitStack() as hooks:
            for param in params:
                hooks.enter_context(param.register_post_accumulate_grad_hook(drop_grad))  # type: ignore[no-untyped-call]
            yield Arm(lambda: None)
        return
    ours = evenstep.torch.AdamW(params, LR, moments="int8", **OURS[name]) if name in OURS else None
    optimizer = ours or PEERS[name](params)

    def update() -> None:
        if not ours:
            torch.nn.utils.clip_grad_norm_(params, 1.0)
        optimizer.step()
        optimizer.zero_grad()

    yield Arm(update, ours.accumulating) if ours else Arm(update)


def train_step(model: Any, tokens: Tensor, micro_batches: int, arm: Arm) -> None:
    for left in reversed(range(micro_batches)):
        with arm.accumulating() if left else contextlib.nullcontext():
            torch.nn.functional.cross_entropy(
                model(input_ids=tokens).logits.flatten(0, 1), tokens.roll(-1, 1).flatten()
            ).backward()  # type: ignore[no-untyped-call]
    arm.update()


def measure(model: Any, run: Run, name: str, steps: int) -> tuple[float, float, float]:
    """The seconds of the first step, the ms of a later one, and the peak of the GPU's GB."""
    length = min(run.tokens, LONGEST_SEQUENCE)
    tokens = torch.randint(
        model.config.vocab_size, (run.tokens // length, length), device=model.device
    )
    # Copies that outlast a step fall into the next, at both ends of the timed steps alike.
    wait: Callable[[], None] = (
        torch.cuda.current_stream().synchronize if tokens.is_cuda else torch.cpu.synchronize
    )
    with new_arm(name, list(model.parameters())) as arm:
        step = functools.partial(train_step, model, tokens, arm=arm)
        start = time.perf_counter()
        step(1)
        wait()
        first = time.perf_counter() - start
        step(min(run.micro_batches, 2))
        wait()
        if tokens.is_cuda:
            torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        for _ in range(steps):
            step(run.micro_batches)
        wait()
        ms = 1e3 * (time.perf_counter() - start) / steps
    return first, ms, torch.cuda.max_memory_allocated() / 1e9


def clips(name: str) -> bool:
    return name in PEERS or "max_grad_norm" in OURS.get(name, {})


def report(model: Any, run: Run, steps: int) -> list[dict[str, Any]]:
    """Prints a row for each arm, and returns the same for the JSON."""
    limit = (0.0, 0.0)
    arms: list[dict[str, Any]] = []
    for name in ("limit", *run.arms):
        row = f"| {run.tokens} x {run.micro_batches} | {name}"
        try:
            first, ms, peak = measure(model, run, name, max(steps // run.micro_batches, 2))
        except (ImportError, MemoryError, torch.OutOfMemoryError) as error:
            cause = str(error).splitlines()[0][:80]
            print(f"{row} | did not run: {cause} |", flush=True)
            arms.append({"name": name, "error": cause})
        else:
            limit = (ms, peak) if name == "limit" else limit
            figures = f"{ms:.0f} | {limit[0] / ms:.1%} | {peak:.2f} | {peak - limit[1]:.2f}"
            print(f"{row} | {figures} | {first:.1f} |", flush=True)
            arms.append({"name": name, "clips": clips(name), "ms": ms, "peak_gb": peak})
        model.zero_grad()
        gc.collect()
        torch.cuda.empty_cache()
    return arms


def versions() -> dict[str, str]:
    """Of the packages that have been used so far."""
    names = ("evenstep", "torch", "transformers", "bitsandbytes")
    return {name: str(sys.modules[name].__version__) for name in names if name in sys.modules}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Arms: {', '.join(OURS | PEERS)}")
    parser.add_argument("runs", nargs="*", type=parse_run, default=[*map(parse_run, USUAL_RUNS)])
    parser.add_argument("--model", choices=SIZES, default="8B")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--steps", type=int, default=6, help="micro-batches that are timed")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments = parser.parse_args()
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"--json: there is no folder {arguments.json.parent}")
    os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    warnings.filterwarnings("ignore", ".*leaves .grad None")

    model = new_llama(arguments.model, arguments.device)
    machine = torch.cuda.get_device_name() if arguments.device == "cuda" else "CPU"
    print(f"{machine}, PyTorch {torch.__version__}, {model.num_parameters():,} parameters\n")
    print("| Tokens | Arm | ms | Of the limit | Peak GB | Above the limit | First step, s |")
    print(7 * "|---" + "|")
    setup = {"machine": machine, "model": arguments.model, "parameters": model.num_parameters()}
    runs = []
    for run in arguments.runs:
        arms = report(model, run, arguments.steps)
        runs.append({"tokens": run.tokens, "micro_batches": run.micro_batches, "arms": arms})
        if arguments.json:  # after each run, since a later one may be cut short
            results = setup | {"versions": versions(), "runs": runs}
            arguments.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
