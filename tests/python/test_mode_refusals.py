"""What can't work once gradients are taken during the backward pass is refused, or warned of."""

import contextlib
import gc
import itertools
import math
import signal
import sys
import warnings
import weakref

import pytest
import torch
from modes import (
    ALL,
    assert_same_runs,
    backward,
    every_mode_in_backward,
    every_taking_mode,
    fit,
    new_run,
    new_twins,
    no_outside_clip,
)
from torch.utils.checkpoint import checkpoint
from training import assert_identical, saved, snapshot

from evenstep import _core
from evenstep.torch import SGD, AdamW, GradScaler, clip_grad_norm_

pytestmark = no_outside_clip


def zeros_under_sgd(mode, device="cpu", count=1, **options):
    params = [torch.zeros(1, device=device, requires_grad=True) for _ in range(count)]
    return params, SGD(params, lr=1, **mode, **options)


def give(params, *grads):
    sum(param * grad for param, grad in zip(params, grads, strict=True)).backward()


def values(params):
    return [param.item() for param in params]


@every_taking_mode
def test_two_backward_passes_are_one_update(device, mode):
    params, optimizer = zeros_under_sgd(mode, device)
    with optimizer.accumulating():
        give(params, 1)
    assert values(params) == [0]
    give(params, 2)
    optimizer.step()
    assert values(params) == [-3]


@every_mode_in_backward
def test_a_second_update_is_refused_and_training_goes_on(device, mode):
    params, optimizer = zeros_under_sgd(mode, device)
    give(params, 1)
    with pytest.raises(RuntimeError, match=r"parameter 0.*already.*accumulating"):
        give(params, 2)
    with pytest.raises(RuntimeError, match="already"), optimizer.accumulating():
        give(params, 2)
    with pytest.raises(RuntimeError, match=r"zero_grad.*step\(\)"):
        optimizer.zero_grad()
    optimizer.step()
    give(params, 4)
    assert values(params) == [-5]


def test_the_clip_and_the_skip_span_all_gradients(device):
    params, optimizer = zeros_under_sgd(ALL, device, 2, max_grad_norm=1)
    give(params, 3, 4)
    optimizer.step()
    assert values(params) == pytest.approx([-0.6, -0.8])
    assert optimizer.grad_norm == 5
    for grads in ((math.inf, 4), (3, math.inf)):
        give(params, *grads)
        optimizer.step()
    assert values(params) == pytest.approx([-0.6, -0.8])
    assert optimizer.skipped_steps == 2


@every_mode_in_backward
def test_single_tensors_are_skipped_and_counted(device, mode):
    params, _ = zeros_under_sgd({}, device, 2)
    params.append(torch.zeros(1, requires_grad=True))
    optimizer = SGD(params, lr=1, skip_nonfinite=True, **mode)

    def step(*grads):
        sum((p * grad).cpu() for p, grad in zip(params, grads, strict=True)).backward()
        optimizer.step()
        return values(params), int(optimizer.skipped_steps), float(optimizer.grad_norm)

    assert step(1, 2, 2) == ([-1, -2, -2], 0, 3)
    assert step(math.inf, 1, -math.inf) == ([-1, -3, -2], 2, math.inf)
    assert step(0, 3, 4) == ([-1, -6, -6], 2, 5)


def test_a_tensor_that_is_always_skipped_soon_warns():
    params, optimizer = zeros_under_sgd({"step_in_backward": True}, count=2, skip_nonfinite=True)

    def train():
        for _ in range(60):
            give(params, math.nan, 1)
            optimizer.step()

    with pytest.warns(RuntimeWarning, match="in a row"):
        train()


@every_taking_mode
def test_a_weight_in_two_reentrant_segments(mode):
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(layer.weight)
    optimizer = SGD(layer.parameters(), lr=0.25, **mode)
    x = torch.ones(1, requires_grad=True)
    for _ in range(2):
        x = checkpoint(layer, x, use_reentrant=True)
    if "step_in_backward" in mode:
        with pytest.raises(RuntimeError, match="use_reentrant=False"):
            x.backward()
    else:
        x.backward()
        optimizer.step()
        assert layer.weight == 0.5


@every_mode_in_backward
def test_a_clip_and_a_loss_scale_are_refused_by_name(mode):
    with pytest.raises(ValueError, match=r"max_grad_norm.*step_in_backward"):
        zeros_under_sgd(mode, max_grad_norm=1)
    params, optimizer = zeros_under_sgd(mode)
    with pytest.raises(ValueError, match="max_grad_norm"):
        optimizer.max_grad_norm = 1
    with pytest.raises(ValueError, match="loss scale"):
        GradScaler("cpu").scale(params[0].sum()).backward()
    optimizer.grad_scale = torch.tensor(2.0)
    with pytest.raises(ValueError, match="grad_scale"):
        give(params, 1)
    assert values(params) == [0]
    _, clipping = zeros_under_sgd({}, max_grad_norm=1)
    with pytest.raises(ValueError, match="max_grad_norm"):
        clipping.step_in_backward = True


@every_mode_in_backward
def test_an_option_that_is_set_too_late_is_an_error(device, mode):
    params, optimizer = zeros_under_sgd(mode, device)
    for lr in (1.0, torch.tensor(1.0, device=device)):
        optimizer.param_groups[0]["lr"] = lr
        give(params, 1)
        optimizer.param_groups[0]["lr"] *= 2
        with pytest.raises(RuntimeError, match="lr: has changed"):
            optimizer.step()
    give(params, 1)
    optimizer.step()
    assert values(params) == [-4]


@every_taking_mode
def test_outside_clips_and_scalers_are_refused_or_warned_of(mode):
    params, optimizer = zeros_under_sgd(mode)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            give(params, 1)
            with pytest.raises(RuntimeError, match="clip_grad_norm_: would see no gradients"):
                clip_grad_norm_(params, 1)
            optimizer.step()
    assert ["outside the optimizer" in str(each.message) for each in caught] == [True]
    scaler = GradScaler("cpu")
    scaler.scale(torch.ones(()))
    with pytest.raises(RuntimeError, match="unscale_"):
        scaler.unscale_(optimizer)


@pytest.mark.filterwarnings("error")
def test_with_a_clip_of_its_own_it_does_not_warn():
    params, optimizer = zeros_under_sgd(ALL, max_grad_norm=9)
    give(params, 1)
    optimizer.step()
    assert values(params) == [-1]


@every_taking_mode
def test_a_grad_by_hand_beside_a_taken_one_is_refused(mode):
    params, optimizer = zeros_under_sgd(mode)
    give(params, 1)
    params[0].grad = torch.ones(1)
    with pytest.raises(RuntimeError, match=r"parameter 0.*by hand"):
        optimizer.step()
    with pytest.raises(RuntimeError, match="offload: cannot change"):
        optimizer.offload = not optimizer.offload
    params[0].grad = None
    optimizer.step()
    assert values(params) == [-1]


@every_taking_mode
def test_a_refused_step_keeps_the_gradients(mode):
    params, optimizer = zeros_under_sgd(mode)
    params[0].grad = torch.ones(1)
    optimizer.param_groups[0]["weight_decay"] = -1
    with pytest.raises(ValueError, match="weight_decay"):
        optimizer.step()
    optimizer.param_groups[0]["weight_decay"] = 0
    optimizer.step()
    assert values(params) == [-1]


@every_taking_mode
def test_a_sparse_gradient_is_refused_by_name(mode):
    table = torch.nn.Embedding(4, 2, sparse=True)
    optimizer = AdamW(table.named_parameters(), **mode)
    with pytest.raises(ValueError, match=r"weight: .*sparse"):
        table(torch.tensor([1])).sum().backward()
    assert not optimizer.state


@every_taking_mode
def test_the_hooks_go_with_the_optimizer_and_keep_no_model(device, mode):
    model, optimizer = new_run(mode, device)
    fit((model, optimizer))
    gc.disable()
    try:
        gone = weakref.ref(optimizer)
        del optimizer
        assert gone() is None
    finally:
        gc.enable()
    model(0).backward()
    assert all(p.grad is not None and not p._post_accumulate_grad_hooks for p in model.parameters())


@every_taking_mode
@pytest.mark.parametrize("newer", [{}, ALL], ids=str)
def test_the_newer_of_two_optimizers_gets_the_gradients(mode, newer):
    params, old = zeros_under_sgd(mode)
    new = SGD(params, lr=10, **newer)
    give(params, 1)
    if newer:
        with pytest.raises(RuntimeError, match="another optimizer"):
            old.step()
    new.step()
    assert values(params) == [-10]
    del new
    old.zero_grad()
    give(params, 1)
    old.step()
    assert values(params) == [-11]


@every_taking_mode
def test_a_parameter_that_has_left_the_groups_keeps_its_gradient(mode):
    params, optimizer = zeros_under_sgd(mode, count=2)
    give(params, 1, 1)
    optimizer.step()
    optimizer.param_groups[0]["params"].pop()
    give(params, 1, 1)
    optimizer.step()
    assert (values(params), params[1].grad) == ([-2, -1], 1)


@every_mode_in_backward
def test_a_load_ends_a_step_that_was_begun(device, mode):
    run, plain = new_twins(mode, device)
    fit(run, plain)
    checkpoint = saved(run[1])
    backward(run, 9)
    run[0].load_state_dict(plain[0].state_dict())
    run[1].load_state_dict(checkpoint)
    fit(run, plain)
    assert_same_runs(run, plain)


@every_taking_mode
def test_a_host_that_lacks_the_memory_says_how_much_before_any_is_taken(device, mode, monkeypatch):
    if not mode["offload"]:
        pytest.skip("it takes none")
    run = new_run(mode, device, torch.float32, size=(256, 1000))
    before = snapshot(run[1])
    monkeypatch.setattr(_core, "host_bytes_available", lambda: 10**6)
    needed = "0.0041" if "step_in_backward" in mode else "0.0062"
    with pytest.raises(MemoryError, match=rf"needs {needed}\d GB.*only 0.001 GB"):
        backward(run, 0)
    assert_identical(snapshot(run[1]), before)


def test_unknown_modes_are_refused():
    with pytest.raises(ValueError, match=r'offload.*"all"'):
        zeros_under_sgd({"offload": "grads"})
    with pytest.raises(ValueError, match="step_in_backward: holds for all groups"):
        AdamW([{"params": [torch.zeros(1)], "step_in_backward": True}])


@every_taking_mode
def test_torchs_scaler_is_refused_by_name(mode):
    params, optimizer = zeros_under_sgd(mode)
    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(params[0].sum()).backward()
    with pytest.raises(ValueError, match=r"(step_in_backward|offload).*loss scale"):
        scaler.step(optimizer)


@pytest.mark.parametrize("listed", [False, True])
def test_our_scaler_is_refused_in_an_inner_backward_pass_and_then_forgotten(listed):
    params, optimizer = zeros_under_sgd({"step_in_backward": True})
    x = torch.ones(1, requires_grad=True)
    loss = checkpoint(lambda x: x * params[0], x, use_reentrant=True).sum()
    with pytest.raises(ValueError, match="loss scale"):
        torch.autograd.backward(GradScaler("cpu").scale([loss] if listed else loss))
    optimizer.zero_grad()
    give(params, 1)
    assert values(params) == [-1]


@every_taking_mode
def test_another_librarys_optimizer_is_refused_while_ours_lives(mode):
    params, ours = zeros_under_sgd(mode)
    other = torch.optim.SGD(params, lr=10)
    with pytest.raises(RuntimeError, match="another optimizer"):
        other.step()
    ours.step_in_backward = ours.offload = False
    give(params, 1)
    other.step()
    assert values(params) == [-10]


@every_taking_mode
def test_a_hook_that_comes_too_late_is_warned_of(mode):
    params, _optimizer = zeros_under_sgd(mode)
    params[0].register_post_accumulate_grad_hook(lambda param: None)
    with pytest.warns(UserWarning, match="parameter 0.*register it before"):
        give(params, 1)


@every_mode_in_backward
def test_a_second_gradient_is_refused_while_the_first_still_waits(mode):
    params, optimizer = zeros_under_sgd(mode)
    x = torch.ones(1, requires_grad=True)
    loss = checkpoint(lambda x: x + 2 * params[0], x, use_reentrant=True) + params[0]
    with pytest.raises(RuntimeError, match="already"):
        loss.backward()
    optimizer.step()
    assert values(params) == [-1]


@every_taking_mode
def test_ctrl_c_at_any_line_leaves_an_optimizer_that_goes_on(mode):
    params, optimizer = zeros_under_sgd(mode, count=2)

    def interrupt_at(lines):
        def trace(frame, event, _):
            if "evenstep/torch/" not in frame.f_code.co_filename:
                return None
            if event == "line" and next(lines) == 0:
                signal.raise_signal(signal.SIGINT)
            return trace

        return trace

    for line in range(0, 1000, 7):
        sys.settrace(interrupt_at(itertools.count(-line)))
        with contextlib.suppress(KeyboardInterrupt):
            give(params, 1, 1)
            optimizer.step()
        sys.settrace(None)
        for param in params:
            param.grad = None
        optimizer.step()
        before = values(params)
        give(params, 1, 2)
        optimizer.step()
        assert values(params) == [before[0] - 1, before[1] - 2]
