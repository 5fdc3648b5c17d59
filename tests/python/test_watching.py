"""grad_norms, last_skip, report and checksum in one process."""

import copy
import math
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from modes import IN_BACKWARD, backward, every_mode, fit, new_run, no_outside_clip, over
from streams import assert_host_never_waits, captured
from training import (
    new_optimizer,
    new_params,
    params_of,
    resume,
    saved,
    set_grads,
    spoil_last_grad,
    train,
)

import evenstep
import evenstep.torch
from evenstep.torch import (
    SGD,
    Adagrad,
    AdamW,
    AdamWScheduleFree,
    GradScaler,
    Muon,
    RMSprop,
    StableAdamW,
)

pytestmark = no_outside_clip

RULES = [
    kind
    for kind in vars(evenstep.torch).values()
    if isinstance(kind, type) and evenstep.torch.Optimizer in kind.__mro__[1:]
]


def norms_of(named):
    return {key: float(p.grad.double().norm()) for key, p in named if p.grad is not None}


def rms(tensor):
    return float(tensor.detach().double().square().mean().sqrt())


@pytest.mark.parametrize("options", [{"max_grad_norm": 0.01}, {}])
def test_norms_come_by_name_or_by_index(device, options):
    model, named = new_run(options, device)
    unnamed = AdamW([{"params": [p]} for p in model.parameters()], **options)
    assert named.grad_norms() == {}
    model(0, rare=False).backward()
    for optimizer, keyed in (
        (named, model.named_parameters()),
        (unnamed, enumerate(model.parameters())),
    ):
        optimizer.step()
        assert optimizer.grad_norms() == pytest.approx(norms_of(keyed), rel=1e-12)
    assert "rare.bias" not in named.grad_norms()


def test_norms_are_unscaled(device):
    optimizer, scaler = new_optimizer(AdamW, device), GradScaler(device, init_scale=1024)
    scaler.scale(sum((p * p).sum() for p in params_of(optimizer))).backward()
    expected = {key: n / 1024 for key, n in norms_of(enumerate(params_of(optimizer))).items()}
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
    assert optimizer.grad_norms() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    "lose",
    [
        lambda optimizer: optimizer.zero_grad(),
        lambda optimizer: optimizer.zero_grad(False),
        lambda optimizer: torch.nn.ParameterList(params_of(optimizer)).zero_grad(False),
        lambda optimizer: sum(p.sum() for p in params_of(optimizer)).backward(),
        set_grads,
    ],
)
def test_gradients_that_were_never_measured_are_not_made_up(device, lose):
    optimizer = SGD(new_params(device), lr=0.1)
    train(optimizer)
    lose(optimizer)
    with pytest.raises(RuntimeError, match="skip_nonfinite=True"):
        optimizer.grad_norms()
    row = optimizer.report()[0]
    assert (row.grad, row.update, row.ratio, row.lost) == (None,) * 4
    assert row.weight == pytest.approx(rms(params_of(optimizer)[0]))


@every_mode
def test_every_mode_tells_the_same(mode, device):
    runs = [new_run(each, device, size=(400, 400), skip_nonfinite=True) for each in (mode, {})]
    fit(*runs, passes=2)
    told = [(opt.grad_norms(), dict(opt.report()), opt.checksum()) for _, opt in runs]
    assert told[0] == told[1]
    assert all(row.update for row in told[0][1].values())
    model, optimizer = runs[0]
    model.rare.bias.register_hook(lambda grad: grad * math.inf)
    fit(runs[0], steps=[3])
    assert optimizer.last_skip()[:3] == (4, "nonfinite", ["rare.bias"])


@over(IN_BACKWARD[:1])
def test_half_a_step_is_not_reported(mode):
    run = new_run(mode, skip_nonfinite=True)
    backward(run, 0)
    for call in (run[1].grad_norms, run[1].report):
        with pytest.raises(RuntimeError, match="between a backward pass and its step"):
            call()
    assert run[1].last_skip() is None


def test_the_last_skip_outlasts_new_groups_and_modes(device):
    optimizer = new_optimizer(AdamW, device, skip_nonfinite=True)
    train(optimizer)
    assert optimizer.last_skip() is None
    spoil_last_grad(optimizer)
    optimizer.step()
    optimizer.add_param_group({"params": new_params(device)})
    train(optimizer)
    optimizer.offload = True
    assert str(optimizer.last_skip()) == "step 4 was skipped: a gradient held inf or NaN (3)"
    with pytest.raises(RuntimeError, match="built anew"):
        optimizer.grad_norms()
    spoil_last_grad(optimizer, 1e30)
    optimizer.step()
    skip = optimizer.last_skip()
    assert (skip.step, skip.reason, skip.names) == (8, "overflow", [7])
    assert pickle.loads(pickle.dumps(skip)) == skip


def test_steps_are_numbered_on_after_a_load(device):
    optimizer = new_optimizer(AdamW, device, skip_nonfinite=True)
    train(optimizer)
    spoil_last_grad(optimizer)
    optimizer.step()
    resumed = resume(AdamW, optimizer, saved(optimizer))
    assert resumed.last_skip() is None
    resumed.found_inf = torch.ones((), device=device)
    train(resumed, steps=[0])
    assert resumed.last_skip()[:3] == (5, "found_inf", [])


@pytest.mark.parametrize("rule", RULES)
def test_the_report_tells_each_rules_step(rule, device):
    params = new_params(device, shapes=[(32, 96), (96, 32)])
    own = {Muon: {"ns_coefficients": "polar_express"}, StableAdamW: {"lr": 1e-3}}
    optimizer = rule(params, **own.get(rule, {}))
    getattr(optimizer, "train", int)()
    train(optimizer)
    before = [p.detach().clone() for p in params]
    train(optimizer, steps=[3])
    report = optimizer.report()
    for row, param, old in zip(report.values(), params, before, strict=True):
        assert row.elements == param.numel()
        assert (row.weight, row.grad) == pytest.approx((rms(param), rms(param.grad)))
        assert row.update == pytest.approx(rms(param - old), rel=0.1 if rule is Muon else 0.02)
        assert row.ratio == pytest.approx(row.update / row.weight)
        assert row.estimated == (rule is Muon) == ("~" in str(report))


@pytest.mark.parametrize(
    ("rule", "options"), [(RMSprop, {}), (RMSprop, {"centered": True}), (Adagrad, {})]
)
@pytest.mark.parametrize("decay", [1e-4, 1e-2])
def test_a_decay_in_a_gradient_that_is_mostly_zeros(rule, options, decay, device):
    param = torch.nn.Parameter(0.05 * new_params(device, shapes=[(64, 64)])[0])
    optimizer = rule([param], lr=0.01, weight_decay=decay, **options)
    for step in range(3):
        before = param.detach().clone()
        set_grads(optimizer, step)
        param.grad[4:] = 0
        optimizer.step()
        assert optimizer.report()[0].update == pytest.approx(rms(param - before), rel=0.02)


def test_schedule_free_has_no_update_to_tell_in_eval_mode():
    optimizer = new_optimizer(AdamWScheduleFree)
    optimizer.train()
    train(optimizer)
    optimizer.eval()
    assert optimizer.report()[0].update is None


def test_the_report_counts_lost_updates_as_a_comparison_does(device):
    [param] = new_params(device, torch.bfloat16, [(64, 64)])
    optimizer = AdamW([("w", param)], weights="nearest", moments="f32")
    before = param.detach().clone()
    train(optimizer, steps=[0])
    report = optimizer.report()
    assert report["w"].lost == pytest.approx(float((param == before).float().mean()), abs=0.002)
    head, row = (line.split() for line in str(report).splitlines())
    assert head == ["tensor", "elements", "weight", "grad", "update", "ratio", "lost"]
    assert row[:2] + row[-1:] == ["w", "4,096", f"{report['w'].lost:.1%}"]


def test_the_report_reads_no_memory_that_is_gone(device):
    optimizer = new_optimizer(AdamW, device)
    with pytest.raises(RuntimeError, match="there has been none"):
        optimizer.report()
    train(optimizer)
    param = params_of(optimizer)[0]
    param.data = param.data.clone()
    with pytest.raises(RuntimeError, match="replaced since the last step"):
        optimizer.report()
    train(optimizer)
    assert len(optimizer.report()) == 4


def test_a_step_leaves_its_tensors_free_to_be_swapped():
    optimizer = new_optimizer(AdamW)
    train(optimizer)
    param = params_of(optimizer)[0]
    grad, param.grad = param.grad, None
    torch.utils.swap_tensors(grad, torch.ones_like(param))
    torch.utils.swap_tensors(param, torch.nn.Parameter(torch.ones_like(param)))
    assert param.eq(1).all()


def test_asking_changes_no_bit(device):
    asked, twin = (new_optimizer(AdamW, device, torch.bfloat16) for _ in range(2))
    for step in range(3):
        train(asked, twin, steps=[step])
        asked.grad_norms(), asked.last_skip(), asked.report(), asked.check_replicas()
        assert asked.checksum() == twin.checksum()


def test_a_checksum_is_the_same_on_every_device_and_shows_one_bit(device):
    options = {"moments": "int8", "weights": "split8"}
    there, here = (
        AdamW(new_params(each, torch.bfloat16, [(8, 64), (5,)]), **options)
        for each in (device, "cpu")
    )
    train(there, here)
    seen = {there.checksum(), here.checksum(), copy.deepcopy(there).checksum()}
    assert len(seen) == 1
    param = params_of(there)[0]
    for tensor in (param.data, *filter(torch.is_tensor, there.state[param].values())):
        tensor.reshape(-1).view(torch.uint8)[-1] ^= 1
        assert there.checksum() not in seen
        seen.add(there.checksum())


def test_checksums_of_arrays(device):
    matrix = torch.arange(12.0, device=device).reshape(3, 4)
    same = evenstep.checksums([matrix, matrix.T.contiguous().T])
    assert same == 2 * evenstep.checksums(matrix.cpu().numpy()) != 2 * evenstep.checksums(matrix.T)
    assert evenstep.checksums([]) == []


def test_without_torch():
    weights = {"a": np.ones(4, np.float32), "b": np.ones(9, np.float32)}
    grads = {"a": np.full(4, 2, np.float32), "b": None}
    optimizer = evenstep.Optimizer(weights, "sgd", lr=0.25)
    start = optimizer.checksum()
    optimizer.step(grads)
    assert optimizer.checksum() != start
    assert optimizer.grad_norms(grads) == {"a": 4}
    assert optimizer.report(grads)["a"] == (4, 0.5, 2, 0.5, 1, 0, False)
    assert optimizer.report()["a"].update is optimizer.last_skip() is None
    with pytest.raises(RuntimeError, match="that step's gradients"):
        optimizer.grad_norms()

    optimizer = evenstep.Optimizer(list(weights.values()), skip_spikes=6)
    for size in [1, 2] * 10 + [100]:
        optimizer.step([np.ones(4, np.float32), np.full(9, size, np.float32)])
    assert optimizer.last_skip()[:3] == (21, "spike", [1])
    assert optimizer.grad_norms() == {0: 2, 1: 300}


@pytest.mark.cuda
def test_no_step_waits_and_a_graph_keeps_the_journal():
    optimizer = new_optimizer(AdamW, "cuda", skip_spikes=6)
    train(optimizer, steps=range(20))
    with assert_host_never_waits():
        optimizer.step()
    graph = captured(optimizer.step)
    graph.replay()
    params_of(optimizer)[1].grad.mul_(1000)
    graph.replay()
    assert optimizer.last_skip()[:3] == (23, "spike", [1])
    assert optimizer.grad_norms() == pytest.approx(norms_of(enumerate(params_of(optimizer))))


@pytest.mark.cuda
def test_parameters_on_two_devices():
    params = new_params("cuda") + new_params("cpu")
    optimizer = AdamW(params, skip_spikes=6)
    train(optimizer, steps=range(20))
    set_grads(optimizer)
    params[5].grad.mul_(1000)
    optimizer.step()
    assert optimizer.last_skip()[:3] == (21, "spike", [5])
    assert optimizer.grad_norms() == pytest.approx(norms_of(enumerate(params)))
    assert list(optimizer.report()) == list(range(8))


def test_the_example_catches_its_poisoned_batch(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/poisoned_batch.py"))
    plain, guarded = example["train"](None), example["train"](6)
    assert plain.skip is None
    assert guarded.skip[:2] == (example["POISONED"], "spike")
    assert guarded.skip.names[0] == "head.weight"
    assert guarded.losses[-1] < plain.losses[-1] / 2
    pytest.importorskip("matplotlib")
    example["plot"](plain, guarded, tmp_path / "plot.svg")
    assert "step 150: spike" in (tmp_path / "plot.svg").read_text()
