"""The storage formats on a GPU: the CPU's bits, graphs, and peak memory."""

import contextlib
import gc

import pytest
import torch
from formats import (
    ADVISED,
    SHAPES,
    bf16,
    every_advised_format,
    every_format,
    every_layout,
    in_format,
    permuted,
    trained_in,
)
from oracles import every_elementwise_rule
from streams import assert_host_never_waits
from training import assert_identical, assert_same_training, gradient, params_of, step_counts, train

from evenstep.torch import SGD, AdamW, Lion, Muon

pytestmark = pytest.mark.cuda

LARGE_SHAPE, LARGE_COUNT = (2048, 4096), 4


@every_format
@every_layout
def test_the_same_bits_as_the_cpu(form, layout):
    shapes = [*SHAPES, (), (70_001,), (96, 1056)]
    on_gpu, on_cpu = (
        trained_in(form, device, layout, shapes=shapes, max_grad_norm=1.0, seed=2**40 + 1)
        for device in ("cuda", "cpu")
    )
    assert_same_training(on_gpu, on_cpu)


@every_elementwise_rule
@every_advised_format
def test_the_same_bits_as_the_cpu_under_every_rule(rule, form):
    on_gpu, on_cpu = (in_format(form, device, rule=rule) for device in ("cuda", "cpu"))
    train(on_gpu, on_cpu, steps=range(7))
    assert_same_training(on_gpu, on_cpu)


@every_advised_format
def test_a_model_moved_to_another_device(form):
    moved, staying = (in_format(form, "cpu", permuted, amsgrad=True) for _ in range(2))
    for device in ("cpu", "cuda", "cpu"):
        torch.nn.ParameterList(params_of(moved)).to(device)
        train(moved, staying)
    assert_same_training(moved, staying)


@pytest.mark.parametrize("rule", [AdamW, SGD, Lion, Muon])
@every_format
def test_a_graph_draws_new_noise_in_each_replay(rule, form):
    ours, twin = (trained_in(form, "cuda", rule=rule, max_grad_norm=1.0) for _ in range(2))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ours.step()
    for step in range(3, 8):
        for index, param in enumerate(params_of(ours)):
            param.grad.copy_(gradient(param, index, step))
        graph.replay()
        train(twin, steps=[step])
    assert_same_training(ours, twin)


@every_advised_format
def test_the_host_does_not_wait(form):
    optimizer = trained_in(form, "cuda", max_grad_norm=1.0)
    with assert_host_never_waits():
        optimizer.step()
    assert step_counts(optimizer) == [4] * 4


def large_optimizer(form, device):
    params = [
        torch.nn.Parameter(torch.ones(LARGE_SHAPE, dtype=form.dtype, device=device))
        for _ in range(LARGE_COUNT)
    ]
    for param in params:
        param.grad = torch.ones_like(param)
    optimizer = AdamW(params, max_grad_norm=1.0, **form.options)
    optimizer.step()
    return optimizer


class Meter:
    """Of what torch allocates on the GPU from now on."""

    def __init__(self):
        gc.collect()
        torch.cuda.empty_cache()  # a cached block that is a little too large would count in full
        self.start = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()

    def peak_bytes_a_parameter(self):
        count = LARGE_COUNT * LARGE_SHAPE[0] * LARGE_SHAPE[1]
        return (torch.cuda.max_memory_allocated() - self.start) / count


@every_advised_format
def test_peak_memory_of_a_step_and_a_save(form):
    meter = Meter()
    optimizer = large_optimizer(form, "cuda")
    optimizer.step()
    assert meter.peak_bytes_a_parameter() == pytest.approx(ADVISED[form], rel=0.02)
    assert len(optimizer.state_dict()["state"]) == LARGE_COUNT
    assert meter.peak_bytes_a_parameter() == pytest.approx(ADVISED[form], rel=0.02)


@every_advised_format
@pytest.mark.parametrize("place", ["cpu", "cuda"])
@pytest.mark.parametrize("source", [bf16("master", "f32"), bf16("split8", "int8")], ids=str)
def test_peak_memory_of_a_load_beside_the_checkpoint(form, place, source):
    checkpoint = large_optimizer(source, place).state_dict()
    meter = Meter()
    optimizer = large_optimizer(form, "cuda")
    optimizer.state.clear()
    optimizer.load_state_dict(checkpoint)
    optimizer.step()
    optimizer.load_state_dict(optimizer.state_dict())
    assert meter.peak_bytes_a_parameter() == pytest.approx(ADVISED[form], rel=0.02)


def test_a_load_succeeds_where_only_one_state_fits():
    form = bf16("split16", "f32")
    checkpoint = large_optimizer(form, "cpu").state_dict()
    checkpoint["state"][0]["step"].fill_(7)
    optimizer = large_optimizer(form, "cuda")
    torch.cuda.empty_cache()
    limit, ballast = torch.cuda.memory_reserved() + 2**22, []
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    try:
        with contextlib.suppress(torch.OutOfMemoryError):
            while True:
                ballast.append(torch.empty(LARGE_SHAPE, dtype=torch.int16, device="cuda"))
        optimizer.load_state_dict(checkpoint)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert_identical(optimizer.state_dict()["state"], checkpoint["state"])
