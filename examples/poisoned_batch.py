"""Trains a small network twice on the same batches, of which one is poisoned.

Its labels are a thousand times too large, as after a mix-up of units. Plain AdamW takes that step,
and its moments remember it for the rest of the run. With skip_spikes the step is skipped and named.
"""

import argparse
from collections import OrderedDict
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from evenstep import Skip
from evenstep.torch import AdamW

STEPS, POISONED, FEATURES = 600, 150, 16


class Run(NamedTuple):
    losses: list[float]  # on clean data
    norms: list[dict[Any, float]]
    skip: Skip | None


def new_batch(step: int, size: int = 128) -> tuple[Tensor, Tensor]:
    inputs = torch.randn(size, FEATURES, generator=torch.Generator().manual_seed(step))
    labels = (inputs[:, :4].sin() * inputs[:, 4:8]).sum(1, keepdim=True)
    return inputs, labels * (1000 if step == POISONED else 1)


def train(skip_spikes: float | None) -> Run:
    torch.manual_seed(0)
    first = nn.Sequential(nn.Linear(FEATURES, 128), nn.GELU())
    second = nn.Sequential(nn.Linear(128, 128), nn.GELU())
    model = nn.Sequential(OrderedDict(first=first, second=second, head=nn.Linear(128, 1)))
    optimizer = AdamW(model.named_parameters(), 2e-3, skip_nonfinite=True, skip_spikes=skip_spikes)
    clean_inputs, clean_labels = new_batch(0, 2048)
    losses, norms = [], []
    for step in range(1, STEPS + 1):
        inputs, labels = new_batch(step)
        nn.functional.mse_loss(model(inputs), labels).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        optimizer.zero_grad()
        norms.append(optimizer.grad_norms())
        with torch.no_grad():
            losses.append(nn.functional.mse_loss(model(clean_inputs), clean_labels).item())
    return Run(losses, norms, optimizer.last_skip())


def plot(plain: Run, guarded: Run, path: str) -> None:
    import matplotlib.pyplot as plt

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
    steps = range(1, STEPS + 1)
    left.semilogy(steps, plain.losses, color="tab:red", label="AdamW")
    left.semilogy(steps, guarded.losses, color="tab:blue", label="with skip_spikes=6")
    left.set(xlabel="step", title="Loss on clean data")
    for name in (name for name in guarded.norms[0] if name.endswith("weight")):
        right.semilogy(steps, [norms[name] for norms in guarded.norms], lw=0.8, label=name)
    right.set(xlabel="step", title="grad_norms(), with skip_spikes")
    if skip := guarded.skip:
        text = f"step {skip.step}: {skip.reason} in\n" + "\n".join(map(str, skip.names))
        peak = max(guarded.norms[skip.step - 1].values())
        right.annotate(text, (skip.step, peak), (8, 0), textcoords="offset points", va="top")
    for axes in (left, right):
        axes.legend(frameon=False, loc="center right" if axes is right else "lower left")
        axes.spines[["top", "right"]].set_visible(False)
    with plt.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", metavar="FILE", help="needs matplotlib")
    arguments = parser.parse_args()
    plain, guarded = train(None), train(6)
    print(f"Batch {POISONED} is poisoned. With skip_spikes=6, {guarded.skip}.")
    print(f"Final loss: {plain.losses[-1]:.4f} without it, and {guarded.losses[-1]:.4f} with it.")
    if arguments.plot:
        plot(plain, guarded, arguments.plot)


if __name__ == "__main__":
    main()
