"""The step on a GPU: streams, graphs, the CPU's bits, and optimizers that span both."""

import pytest
import torch
from oracles import every_elementwise_rule, every_rule
from streams import assert_host_never_waits, captured, held_side_stream
from training import (
    SETTINGS,
    SHAPES,
    assert_follows,
    assert_identical,
    assert_same_training,
    gradient,
    grads_of,
    new_optimizer,
    new_params,
    params_of,
    set_grads,
    settings_for,
    snapshot,
    spoil_last_grad,
    step_counts,
    train,
)

import evenstep
from evenstep.torch import SGD, AdamW, GradScaler, Lion, clip_grad_norm_

pytestmark = pytest.mark.cuda


def warmed_up(rule=AdamW, **options):
    optimizer = new_optimizer(rule, "cuda", max_grad_norm=1.0, **options)
    train(optimizer, steps=[0])
    return optimizer


def grads_for(optimizer, step):
    return [gradient(param, index, step) for index, param in enumerate(params_of(optimizer))]


def overwrite_grads(optimizer, values):
    for grad, value in zip(grads_of(optimizer), values, strict=True):
        grad.copy_(value)


@every_elementwise_rule
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_the_same_bits_as_the_cpu(rule, dtype):
    on_gpu, on_cpu = (
        rule(
            new_params(device, dtype, [*SHAPES, (70_001,)]), **settings_for(rule), max_grad_norm=1.0
        )
        for device in ("cuda", "cpu")
    )
    train(on_gpu, on_cpu, steps=range(7))
    assert_same_training(on_gpu, on_cpu)
    assert_identical(on_gpu.grad_norm, on_cpu.grad_norm)


def test_a_step_sees_a_gradient_written_late_on_its_side_stream():
    ours, twin = warmed_up(), warmed_up()
    late = grads_for(ours, 1)
    with held_side_stream():
        overwrite_grads(ours, late)
        ours.step()
    train(twin, steps=[1])
    train(ours, twin, steps=[2])
    assert_same_training(ours, twin)


def test_a_first_step_on_a_side_stream():
    twin, ours = warmed_up(), new_optimizer(AdamW, "cuda", max_grad_norm=1.0)
    set_grads(ours, step=9)
    late = grads_for(ours, 0)
    with held_side_stream():
        overwrite_grads(ours, late)
        ours.step()
    assert_same_training(ours, twin)


@pytest.mark.parametrize(
    ("rule", "lr_device"),
    [(AdamW, None), (AdamW, "cpu"), (AdamW, "cuda"), (SGD, "cuda"), (Lion, "cuda")],
)
def test_the_host_runs_ahead_while_gradients_move(rule, lr_device):
    lr = 0.125 if lr_device is None else torch.tensor(0.125, device=lr_device)
    ours, twin = warmed_up(rule, lr=lr), warmed_up(rule, lr=0.125)
    steps = range(1, 41)
    queue = [grads_for(ours, step) for step in steps]
    with assert_host_never_waits():
        for grads in queue:
            for param, grad in zip(params_of(ours), grads, strict=True):
                param.grad = grad
            ours.step()
        readings = [ours.grad_norm, ours.skipped_steps]
    train(twin, steps=steps)
    assert_same_training(ours, twin)
    assert_identical(readings, [twin.grad_norm, twin.skipped_steps])


def test_watching_for_skips_does_not_wait():
    optimizer = warmed_up()
    spoil_last_grad(optimizer)
    with assert_host_never_waits():
        for _ in range(40):
            optimizer.step()
    assert optimizer.skipped_steps == 40


@pytest.mark.parametrize("clip_outside", [False, True])
def test_our_scaler_and_clip_do_not_wait(clip_outside):
    optimizer, scaler = warmed_up(), GradScaler("cuda")
    loss = torch.ones((), device="cuda")

    def iterate():
        scaler.scale(loss)
        if clip_outside:
            scaler.unscale_(optimizer)
            clip_grad_norm_(params_of(optimizer), 1.0)
        scaler.step(optimizer)
        scaler.update()

    iterate()
    with assert_host_never_waits():
        iterate()
    assert step_counts(optimizer) == [3] * 4


def test_roots_and_quotients_of_any_magnitude_have_the_cpus_bits():
    def floats(sign):
        bits = torch.randint(2**31, (2**18, 32))
        bits[::7] |= 0x7FFFFF  # where an estimate of an inverse is hardest to refine
        return sign * bits.int().view(torch.float32)

    mean, squares, weights = floats(torch.randn(2**18, 32).sign()), floats(1), []
    for device in ("cuda", "cpu"):
        param = torch.zeros_like(mean, device=device, requires_grad=True)
        optimizer = AdamW([param], lr=1, betas=(0.5, 0.5), eps=0, weight_decay=0)
        moments = {"exp_avg": mean, "exp_avg_sq": squares}
        optimizer.state[param] = {key: x.to(device, copy=True) for key, x in moments.items()}
        optimizer.state[param]["step"], param.grad = 100, torch.zeros_like(param)
        optimizer.step()
        weights.append(param.detach().cpu())
    torch.testing.assert_close(*weights, rtol=0, atol=0, equal_nan=True)


@every_rule
def test_a_graph_replays_with_a_changing_lr(rule):
    lr = torch.tensor(0.125, device="cuda")
    ours, twin = warmed_up(rule, lr=lr), warmed_up(rule, lr=0.125)
    graph = captured(ours.step)
    for step in range(1, 11):
        twin.param_groups[0]["lr"] = lr.mul_(0.75).item()
        overwrite_grads(ours, grads_for(ours, step))
        graph.replay()
        train(twin, steps=[step])
    assert_same_training(ours, twin)
    assert_identical(ours.grad_norm, twin.grad_norm)


def test_a_graph_decides_anew_whether_to_skip():
    optimizer = warmed_up()
    graph = captured(optimizer.step)
    for value in (1.0, float("inf"), 1.0):
        spoil_last_grad(optimizer, value)
        graph.replay()
    assert step_counts(optimizer) == [3] * 4
    assert optimizer.skipped_steps == 1


def test_a_graph_outlives_the_plan_it_captured():
    ours, twin = warmed_up(), warmed_up()
    graph = captured(ours.step)
    ours.add_param_group({"params": new_params("cuda")})
    ours.step()
    graph.replay()
    train(twin, steps=[0, 0])
    assert_identical(snapshot(ours)[:4], snapshot(twin))


@pytest.mark.filterwarnings("ignore:.*Graph is empty")
def test_a_capture_without_a_warm_up_is_refused():
    optimizer = new_optimizer(AdamW, "cuda")
    set_grads(optimizer)
    with pytest.raises(RuntimeError, match="warm-up"):
        captured(optimizer.step)


def test_a_graph_of_a_whole_iteration_with_our_scaler():
    def build():
        optimizer = new_optimizer(AdamW, "cuda", max_grad_norm=1.0)
        scaler = GradScaler("cuda", init_scale=4.0, growth_interval=2)

        def iterate():
            optimizer.zero_grad()
            scaler.scale(sum(param.square().sum() for param in params_of(optimizer))).backward()
            scaler.step(optimizer)
            scaler.update()

        return optimizer, scaler, iterate

    (ours, scaler, iterate), (twin, twin_scaler, iterate_twin) = build(), build()
    with held_side_stream():  # autograd has to warm up away from the default stream
        iterate()
    graph = captured(iterate)
    for _ in range(5):
        graph.replay()
    for _ in range(6):
        iterate_twin()
    assert_same_training(ours, twin)
    assert scaler.get_scale() == twin_scaler.get_scale() == 32


def on_both_devices(last_device="cuda"):
    """Alternating devices, with the last parameter on `last_device`."""
    devices = ["cpu", "cuda"] if last_device == "cuda" else ["cuda", "cpu"]
    return [new_params(device)[index] for index, device in enumerate(devices * 2)]


def test_one_norm_over_both_devices():
    ours = AdamW(on_both_devices(), **SETTINGS, max_grad_norm=1.0)
    oracle = new_optimizer(torch.optim.AdamW)
    train(ours)
    train(oracle, clip=1.0)
    assert_follows(ours, oracle)
    norm = torch.nn.utils.get_total_norm(grads_for(oracle, 2))
    assert ours.grad_norm.item() == pytest.approx(norm.item(), rel=1e-5)


@pytest.mark.parametrize("last_device", ["cpu", "cuda"])
def test_an_overflow_on_one_device_skips_both(last_device):
    optimizer = AdamW(on_both_devices(last_device), skip_nonfinite=True)
    train(optimizer)
    before = snapshot(optimizer)
    spoil_last_grad(optimizer)
    optimizer.step()
    assert_identical(snapshot(optimizer), before)
    assert optimizer.skipped_steps == 1


@pytest.mark.parametrize("last_device", ["cpu", "cuda"])
def test_a_refusal_on_one_device_stops_both(last_device):
    optimizer = AdamW(on_both_devices(last_device))
    train(optimizer)
    param = params_of(optimizer)[-1]
    param.grad = param.grad.to_sparse()
    with pytest.raises((ValueError, TypeError), match="sparse"):
        optimizer.step()
    assert step_counts(optimizer) == [3] * 4


def test_a_scale_and_an_lr_on_the_gpu_serve_both_devices():
    ours = AdamW(on_both_devices(), **SETTINGS | {"lr": torch.tensor(0.125, device="cuda")})
    twin, scaler = new_optimizer(AdamW, lr=0.125), GradScaler("cuda")
    set_grads(ours, scale=scaler.scale(torch.ones((), device="cuda")).item())
    scaler.step(ours)
    train(twin, steps=[0])
    assert_same_training(ours, twin)


def test_clip_grad_norm_over_both_devices():
    ours, oracle = AdamW(on_both_devices()), new_optimizer(AdamW)
    set_grads(ours)
    set_grads(oracle)
    norm = clip_grad_norm_(params_of(ours), 1.0)
    expected = torch.nn.utils.clip_grad_norm_(params_of(oracle), 1.0)
    torch.testing.assert_close(
        [norm, *grads_of(ours)], [expected, *grads_of(oracle)], check_device=False
    )


def test_primitives_are_captured_on_a_stream_that_they_have_never_seen():
    param = torch.nn.Parameter(torch.ones(4, 4, device="cuda"))
    param.grad = torch.ones_like(param)
    product = torch.empty_like(param)
    clip_grad_norm_(param, 100.0)
    evenstep.matmul(param.grad, param.grad, product)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream(priority=-1)):
        norm = clip_grad_norm_(param, 2.0)
        evenstep.matmul(param.grad, param.grad, product)
    param.grad.fill_(3)
    graph.replay()
    assert norm.item() == 12
    torch.testing.assert_close(product, torch.ones_like(product))
