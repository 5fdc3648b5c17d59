"""Muon on a GPU, with AdamW beside it and matrices that iterate in f32 and in f16."""

import pytest
import torch
from streams import assert_host_never_waits, held_side_stream
from training import (
    SETTINGS,
    assert_identical,
    assert_same_training,
    gradient,
    grads_of,
    new_params,
    params_of,
    set_grads,
    spoil_last_grad,
    step_counts,
    train,
)

from evenstep.torch import Muon

pytestmark = pytest.mark.cuda

SHAPES = [(24, 40), (96, 96), (3, 72, 200), (200, 72)]


def warmed_up(lr=0.125, **options):
    groups = [
        {"params": new_params("cuda", shapes=SHAPES)},
        {"params": new_params("cuda"), "rule": "adamw"},
    ]
    optimizer = Muon(groups, **SETTINGS | {"lr": lr}, max_grad_norm=1.0, **options)
    train(optimizer, steps=[0])
    return optimizer


def grads_for(optimizer, step):
    return [gradient(param, index, step) for index, param in enumerate(params_of(optimizer))]


def test_the_host_runs_ahead_while_gradients_move():
    ours, twin = warmed_up(torch.tensor(0.125, device="cuda")), warmed_up()
    steps = range(1, 4)  # few, since the host does wait once CUDA's queue of launches is full
    queue = [grads_for(ours, step) for step in steps]
    with assert_host_never_waits():
        for grads in queue:
            for param, grad in zip(params_of(ours), grads, strict=True):
                param.grad = grad
            ours.step()
    train(twin, steps=steps)
    assert_same_training(ours, twin)


def test_the_products_run_on_the_current_stream():
    ours, twin = warmed_up(), warmed_up()
    late = grads_for(ours, 1)
    with held_side_stream():
        torch._foreach_copy_(grads_of(ours), late)
        ours.step()
    train(twin, steps=[1])
    assert_same_training(ours, twin)


@pytest.mark.parametrize("limit", [0, 10**9])
def test_a_graph_follows_the_lr_and_decides_anew_whether_to_skip(limit):
    lr = torch.tensor(0.125, device="cuda")
    ours, twin = warmed_up(lr, workspace_limit=limit), warmed_up(workspace_limit=limit)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ours.step()
    for step in range(1, 11):
        lr.mul_(0.75)
        for group in twin.param_groups:
            group["lr"] = lr.item()
        set_grads(twin, step)
        if step == 4:
            spoil_last_grad(twin)
        torch._foreach_copy_(grads_of(ours), grads_of(twin))
        graph.replay()
        twin.step()
    assert step_counts(ours) == [10] * 8
    assert_same_training(ours, twin)
    assert_identical(ours.grad_norm, twin.grad_norm)
