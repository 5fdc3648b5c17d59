"""offload=True changes where the state lies, and not one bit."""

import copy

import pytest
import torch
from formats import SMALL, every_advised_format, every_format, every_layout, in_format
from oracles import every_rule
from streams import held_side_stream
from training import new_params, params_of, saved, set_grads, snapshot, spoil_last_grad, train

from evenstep.torch import AdamW, GradScaler

on_gpu = pytest.mark.cuda

# More than the staging memory holds, of unequal sizes.
MANY_CHUNKS = [(600 + 50 * i, 1024) for i in range(12)] + [(0, 32), (), (77,)]


def twins(form=SMALL, **options):
    return [
        in_format(form, "cuda", max_grad_norm=1.0, offload=offload, **options)
        for offload in (True, False)
    ]


def assert_same_bits(offloaded, plain):
    found, expected = (
        [*snapshot(each), {"norm": each.grad_norm, "skipped": each.skipped_steps}]
        for each in (offloaded, plain)
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True, check_device=False)


def test_parameters_on_the_cpu_train_as_ever():
    pair = [in_format(SMALL, offload=offload) for offload in (True, False)]
    train(*pair)
    assert_same_bits(*pair)


@on_gpu
@every_format
@every_layout
def test_every_format_keeps_its_bits(form, layout):
    pair = twins(form, layout=layout)
    train(*pair)
    assert_same_bits(*pair)


@on_gpu
@every_rule
def test_every_rule_keeps_its_bits(rule):
    pair = twins(rule=rule, lr=torch.tensor(0.01, device="cuda"))
    train(*pair)
    assert_same_bits(*pair)


@on_gpu
def test_the_state_is_pinned():
    offloaded, _ = twins()
    train(offloaded)
    assert all(t.is_pinned() for state in offloaded.state.values() for t in state.values())


@on_gpu
def test_chunks_wait_for_gradients_that_come_late_on_a_side_stream():
    pair = twins(shapes=MANY_CHUNKS)
    for optimizer in pair:
        train(optimizer, steps=[0])
        torch.cuda.synchronize()
        with held_side_stream():
            for param in params_of(optimizer):
                param.grad.mul_(-0.5)
            optimizer.step()
            optimizer.step()
        torch.cuda.synchronize()
    assert_same_bits(*pair)


@on_gpu
def test_missing_gradients_and_skipped_steps():
    pair = twins(shapes=MANY_CHUNKS)
    for optimizer in pair:
        train(optimizer, steps=[0])
        for param in params_of(optimizer)[2:9]:
            param.grad = None
        optimizer.step()
        set_grads(optimizer)
        spoil_last_grad(optimizer)
        optimizer.step()
        train(optimizer, steps=[1])
    assert pair[0].skipped_steps == 1
    assert_same_bits(*pair)


@on_gpu
@pytest.mark.parametrize(
    "change",
    [
        lambda param: param.detach().fill_(5),
        lambda param: param.data.neg_(),
        lambda param: setattr(param, "data", param.data.flip(0)),
    ],
    ids=["in place", "through data", "rebound"],
)
def test_weights_changed_between_steps_are_kept(change):
    pair = twins()
    for optimizer in pair:
        train(optimizer)
        for param in params_of(optimizer):
            change(param)
        train(optimizer)
    assert_same_bits(*pair)


@on_gpu
def test_gradients_of_another_type():
    pair = twins()
    for optimizer in pair:
        train(optimizer)
        for param in params_of(optimizer):
            grad, param.grad, param.grad_dtype = param.grad.float() / 3, None, torch.float32
            param.grad = grad
        optimizer.step()
    assert_same_bits(*pair)


@on_gpu
def test_a_loss_scale():
    pair = twins()
    for optimizer in pair:
        scaler = GradScaler(init_scale=4.0)
        for step in range(3):
            set_grads(optimizer, step, scale=scaler.scale(torch.ones((), device="cuda")))
            if step == 1:
                spoil_last_grad(optimizer)
            scaler.step(optimizer)
            scaler.update()
        assert scaler.get_scale() == 2
    assert_same_bits(*pair)


@on_gpu
@every_advised_format
def test_checkpoints_go_both_ways(form):
    offloaded, plain = twins(form)
    train(offloaded, plain)
    from_offloaded, from_plain = saved(offloaded), plain.state_dict()
    offloaded.load_state_dict(from_plain)
    plain.load_state_dict(from_offloaded)
    offloaded = copy.deepcopy(offloaded)
    for optimizer in (offloaded, plain):
        param = params_of(optimizer)[0]
        optimizer.set_full_weight(param, optimizer.get_full_weight(param) / 3)
    train(offloaded, plain)
    assert_same_bits(offloaded, plain)


@on_gpu
def test_the_gpu_holds_a_sixteenth_of_the_state():
    params = new_params("cuda", torch.bfloat16, MANY_CHUNKS)
    optimizer = AdamW(params, weights="split16", max_grad_norm=1.0, offload=True)
    set_grads(optimizer)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    optimizer.step()
    assert torch.cuda.max_memory_allocated() - before < sum(p.numel() for p in params) * 10 / 15
