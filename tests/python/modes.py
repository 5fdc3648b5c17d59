"""The modes that keep less on the GPU, and a small network to train in them."""

import contextlib

import pytest
import torch
from torch import nn
from training import assert_identical, snapshot

from evenstep.torch import SGD, AdamW, Muon, muon_groups

ALL = {"offload": "all"}
IN_BACKWARD = [{"step_in_backward": True, "offload": each} for each in (False, True, "all")]
TAKING = [ALL, *IN_BACKWARD]


def over(modes):
    return pytest.mark.parametrize(
        "mode", modes, ids=lambda mode: ",".join(f"{key}={value}" for key, value in mode.items())
    )


every_mode = over([{"offload": True}, *TAKING])
every_taking_mode = over(TAKING)
every_mode_in_backward = over(IN_BACKWARD)
no_outside_clip = pytest.mark.filterwarnings("ignore:.*leaves .grad None")


class Network(nn.Module):
    """With tied embeddings, and a layer that is used only on request."""

    def __init__(self, width=32, words=40):
        super().__init__()
        self.embedding = nn.Embedding(words, width)
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.rare = nn.Linear(width, width)
        self.head = nn.Linear(width, words, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, seed, rare=True):
        words = self.embedding.num_embeddings
        tokens = torch.randperm(words, generator=torch.Generator().manual_seed(seed))[:16]
        tokens = tokens.to(self.head.weight.device)
        x = self.embedding(tokens)
        for layer in [*self.layers, *[self.rare] * rare]:
            x = x + layer(x).tanh()
        return nn.functional.cross_entropy(self.head(x).float(), tokens.roll(1))


def new_run(mode, device="cpu", dtype=torch.bfloat16, rule=AdamW, size=(), **options):
    torch.manual_seed(0)
    model = Network(*size).to(device, dtype)
    params = (
        muon_groups(model, output_layers=[model.head]) if rule is Muon else model.named_parameters()
    )
    own = {"momentum": 0.9, "dampening": 0.25} if rule is SGD else {}
    return model, rule(params, **{"lr": 0.01} | own | mode | options)


def new_twins(mode, *args, **options):
    """With a clip, where the mode has one."""
    clip = {} if mode.get("step_in_backward") else {"max_grad_norm": 0.5}
    return [new_run(each, *args, **clip | options) for each in (mode, {})]


def backward(run, step, passes=1, rare=lambda step, number: True):
    model, optimizer = run
    for number in range(passes):
        with optimizer.accumulating() if number < passes - 1 else contextlib.nullcontext():
            model(10 * step + number, rare(step, number)).backward()


def fit(*runs, steps=range(3), **options):
    for run in runs:
        for step in steps:
            backward(run, step, **options)
            run[1].step()
            run[1].zero_grad()


def assert_same_runs(run, twin):
    assert_identical(snapshot(run[1]), snapshot(twin[1]))
    totals = [[optimizer.grad_norm, optimizer.skipped_steps] for _, optimizer in (run, twin)]
    torch.testing.assert_close(*totals, rtol=0, atol=0, equal_nan=True, check_device=False)
