"""The modes on a GPU: who waits for what, and which memory is taken."""

import gc
import mmap
import multiprocessing
import pickle
from pathlib import Path

import pytest
import torch
from formats import SMALL
from modes import (
    TAKING,
    assert_same_runs,
    backward,
    every_mode,
    every_taking_mode,
    fit,
    new_run,
    new_twins,
    no_outside_clip,
    over,
)
from streams import assert_host_never_waits, held_side_stream, hold_current_stream
from training import assert_identical, params_of, saved

from evenstep.torch import AdamW

pytestmark = [pytest.mark.cuda, no_outside_clip]
LARGE = (2048, 4096)  # 25 million parameters
every_offload = over([{"offload": True}, TAKING[0], *TAKING[2:]])


class Sum(torch.nn.Module):
    """Its passes neither wait for the GPU nor hold activations."""

    def __init__(self, count=24, shape=(1024, 2048)):
        super().__init__()
        torch.manual_seed(0)
        self.weights = torch.nn.ParameterList(
            torch.randn(shape, dtype=torch.bfloat16, device="cuda") for _ in range(count)
        )

    def forward(self, seed, rare=True):
        return sum((weight * (1 + seed)).sum() for weight in self.weights) ** 2 * 1e-6


def new_sum(mode, **options):
    model = Sum()
    return model, AdamW(model.parameters(), lr=0.01, **SMALL.options | mode | options)


def warmed_up(mode):
    twins = new_sum(mode), new_sum({})
    fit(*twins, steps=range(2), passes=2)
    torch.cuda.synchronize()
    return twins


@every_mode
def test_a_larger_model_keeps_its_bits(mode):
    twins = new_twins(mode, "cuda", size=LARGE, **SMALL.options)
    fit(*twins, steps=range(5), passes=2, rare=lambda step, number: step != 3)
    assert_same_runs(*twins)


@every_taking_mode
def test_the_host_never_waits(mode):
    twins = warmed_up(mode)
    with assert_host_never_waits():
        fit(twins[0], steps=[2])
    fit(twins[1], steps=[2])
    assert_same_runs(*twins)


READERS = {
    "weights": lambda optimizer: [param.detach().cpu() for param in params_of(optimizer)],
    "state": lambda optimizer: [own["exp_avg_codes"].clone() for own in optimizer.state.values()],
    "state_dict": lambda optimizer: saved(optimizer)["state"],
    "pickle": lambda optimizer: pickle.loads(pickle.dumps(optimizer)).state_dict()["state"],
    "full weight": lambda optimizer: optimizer.get_full_weight(params_of(optimizer)[0]),
}


@every_offload
@pytest.mark.parametrize("reader", READERS)
def test_whoever_reads_after_a_delayed_step_sees_its_results(mode, reader):
    found = []
    for run in warmed_up(mode):
        with held_side_stream():
            fit(run, steps=[2], passes=2)
            found.append(READERS[reader](run[1]))
    if reader == "state":  # in the order of their first gradients
        found = [sorted(int(codes.sum()) for codes in each) for each in found]
    assert_identical(*found)


@every_offload
def test_loading_and_setting_a_weight_wait_for_a_delayed_step(mode):
    twins = warmed_up(mode)
    for run in twins:
        checkpoint, param = saved(run[1]), params_of(run[1])[0]
        hold_current_stream()
        fit(run, steps=[2])
        run[1].load_state_dict(checkpoint)
        fit(run, steps=[3])
        hold_current_stream()
        fit(run, steps=[4])
        run[1].set_full_weight(param, torch.full(param.shape, 1 / 3))
        fit(run, steps=[5])
    assert_same_runs(*twins)


@every_offload
def test_an_optimizer_may_be_freed_while_its_step_is_delayed(mode):
    twins = list(warmed_up(mode))
    fit(twins[1], steps=[2])
    hold_current_stream()
    fit(twins[0], steps=[2])
    model = twins.pop(0)[0]
    gc.collect()
    torch.full((2**26,), 7.0, device="cuda")
    assert_identical(model.state_dict(), twins[0][0].state_dict())


@every_offload
def test_the_gpu_holds_little_and_no_more_in_saving_and_loading(mode):
    gc.collect()
    run = new_sum(mode)
    size = sum(param.nbytes for param in params_of(run[1]))
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    fit(run, steps=range(2))
    peak = torch.cuda.max_memory_allocated()
    assert peak - before < size * (1.25 if mode == {"offload": True} else 0.85)
    run[1].load_state_dict(saved(run[1]))
    saved(run[1], portable=True)
    fit(run, steps=[2])
    assert torch.cuda.max_memory_allocated() < peak + 2**16


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


@every_offload
def test_the_host_gives_its_memory_back(mode):
    run = warmed_up(mode)[0]
    state = sum(t.nbytes for own in run[1].state.values() for t in own.values())
    grads = sum(param.nbytes for param in params_of(run[1])) * (mode["offload"] == "all")
    before = resident_bytes()
    del run
    assert before - resident_bytes() == pytest.approx(state + grads, rel=0.02)


@every_offload
@pytest.mark.parametrize("change", ["moved to the GPU", "another format"])
def test_state_that_is_replaced_leaves_no_memory_behind(mode, change):
    twins = warmed_up(mode)
    gc.collect()  # an earlier test's memory would hide what stays
    before = resident_bytes()
    for _, optimizer in twins:
        if change == "another format":
            optimizer.param_groups[0]["weights"] = "split16"
        for own in optimizer.state.values() if change == "moved to the GPU" else ():
            own.update({key: value.cuda() for key, value in own.items() if key != "step"})
    fit(*twins, steps=[2])
    size = sum(param.numel() for param in params_of(twins[0][1]))
    assert resident_bytes() - before < size * (2.5 if change == "another format" else 1.5)
    assert_same_runs(*twins)


def test_a_data_loaders_worker_may_be_forked():
    twins = warmed_up(TAKING[0])
    worker = multiprocessing.get_context("fork").Process(target=gc.collect)
    worker.start()
    worker.join()
    assert worker.exitcode == 0
    fit(*twins, steps=[2])
    assert_same_runs(*twins)


@every_taking_mode
def test_backward_passes_on_several_streams(mode):
    twins = warmed_up(mode)
    for run in twins:
        with held_side_stream(), run[1].accumulating():
            backward(run, 2)
        fit(run, steps=[3])
    assert_same_runs(*twins)


@every_taking_mode
def test_parameters_on_the_cpu_and_the_gpu_together(mode):
    twins = [new_run(each, "cuda", torch.float32) for each in (mode, {})]
    for model, _ in twins:
        rare = model.rare.cpu()
        rare.forward = lambda x, f=rare.forward: f(x.cpu()).cuda()
    fit(*twins, passes=2)
    assert_same_runs(*twins)
