"""Times a whole training step of GPT-2 with each AdamW: forward, backward, clip and update.

On a GPU the model is GPT-2 124M under bf16 autocast. On a CPU it is a small one in f32.
"""

import argparse
import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass

import torch
import transformers

import evenstep.torch
from evenstep.cli.bench.timing import Call, time_rivals

MAX_GRAD_NORM = 1.0
LEARNING_RATE = 1e-5  # the rivals share one model, which should stay near its start


@dataclass(frozen=True)
class Setting:
    model: dict[str, int]  # changes to GPT-2 124M
    batch_shapes: list[tuple[int, int]]  # samples, tokens in each
    seconds: float  # for each rival and each way of timing


SETTINGS = {
    "cuda": Setting({}, [(1, 1024), (16, 1024)], seconds=0.6),
    "cpu": Setting({"n_layer": 4, "n_embd": 256, "n_head": 4}, [(1, 128)], seconds=3),
}


def make_updates(params: list[torch.nn.Parameter]) -> dict[str, Call]:
    """What each rival does after the backward pass."""

    def clip_and_step(optimizer: torch.optim.Optimizer) -> None:
        torch.nn.utils.clip_grad_norm_(params, MAX_GRAD_NORM)
        optimizer.step()

    default = torch.optim.AdamW(params, LEARNING_RATE)
    fused = torch.optim.AdamW(params, LEARNING_RATE, fused=True)
    ours = evenstep.torch.AdamW(params, LEARNING_RATE, max_grad_norm=MAX_GRAD_NORM)
    return {
        "torch AdamW": lambda: clip_and_step(default),
        "torch AdamW, fused": lambda: clip_and_step(fused),
        "evenstep AdamW": ours.step,
        "no clip and no optimizer": lambda: None,  # bounds what any optimizer can gain
    }


def train_step(model: torch.nn.Module, tokens: torch.Tensor, update: Call) -> None:
    with torch.autocast(tokens.device.type, torch.bfloat16, enabled=tokens.is_cuda):
        loss = model(input_ids=tokens, labels=tokens).loss
    loss.backward()
    update()
    model.zero_grad()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=SETTINGS, required=True)
    device = parser.parse_args().device
    if device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    setting = SETTINGS[device]
    wait: Callable[[], None] = torch.get_device_module(device).synchronize

    transformers.logging.set_verbosity(logging.ERROR)
    torch.manual_seed(0)
    config = transformers.GPT2Config.from_dict({"use_cache": False, **setting.model})
    with torch.device(device):
        model = transformers.GPT2LMHeadModel(config)
    updates = make_updates(list(model.parameters()))

    hardware = (
        torch.cuda.get_device_name() if device == "cuda" else f"{torch.get_num_threads()} threads"
    )
    print(f"{hardware}, PyTorch {torch.__version__}, transformers {transformers.__version__}")
    print(f"GPT-2 with {model.num_parameters():,} parameters\n")
    print("| Tokens a step | Optimizer | One step, ms | Back to back, ms a step |")
    print("|---|---|---|---|")
    for shape in setting.batch_shapes:
        tokens = torch.randint(config.vocab_size, shape, device=device)
        steps = [functools.partial(train_step, model, tokens, each) for each in updates.values()]
        timings = time_rivals(steps, wait, setting.seconds, setting.seconds)
        for name, timing in zip(updates, timings, strict=True):
            times = f"{timing.single_ms:.2f} | {timing.series_ms:.2f}"
            print(f"| {tokens.numel():,} | {name} | {times} |", flush=True)


if __name__ == "__main__":
    main()
