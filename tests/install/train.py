"""A user of the installed wheel: fits a small network."""

import sys

import torch

import evenstep
from evenstep.torch import AdamW

assert evenstep.__file__.startswith(sys.prefix), evenstep.__file__

torch.manual_seed(0)
inputs = torch.randn(256, 8)
targets = inputs @ torch.randn(8, 1)
model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
optimizer = AdamW(model.parameters(), lr=1e-2, max_grad_norm=1.0)
losses = []
for _ in range(200):
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(inputs), targets)
    loss.backward()
    optimizer.step()
    losses.append(loss.item())

print(f"The loss fell from {losses[0]:.3g} to {losses[-1]:.3g}.")
assert losses[-1] < losses[0] / 100
