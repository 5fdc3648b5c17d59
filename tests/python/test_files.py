"""Checkpoint files, between the classes for torch, evenstep.Optimizer and C."""

import os
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from formats import (
    SMALL,
    bf16,
    copied_params,
    every_format,
    every_layout,
    in_format,
    permuted,
    trained_in,
)
from oracles import every_rule
from training import (
    assert_identical,
    assert_same_training,
    gradient,
    new_optimizer,
    new_params,
    params_of,
    saved,
    set_grads,
    snapshot,
    spoil_last_grad,
    train,
)

import evenstep
from evenstep.torch import SGD, AdamW, AdEMAMix, GradScaler, Lion, Muon

RELEASED = Path(__file__).parent / "released/optimizer_1.safetensors"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a run é.safetensors"


def contents(path):
    with safetensors.safe_open(path, "pt") as file:
        return file.metadata(), safetensors.torch.load_file(path)


def assert_same_file(path, other):
    (metadata, tensors), (other_metadata, other_tensors) = contents(path), contents(other)
    assert metadata == other_metadata
    torch.testing.assert_close(tensors, other_tensors, rtol=0, atol=0, equal_nan=True)


def assert_go_on_alike(resumed, original):
    train(resumed, original, steps=range(3, 5))
    assert_same_training(resumed, original)


@every_rule
def test_the_file_brings_the_options(device, rule, path):
    changes = {
        Muon: {"ns_coefficients": (3, -4, 2), "adjust_lr_fn": "match_rms_adamw", "ns_steps": 3},
        AdEMAMix: {"betas": (0.8, 0.9, 0.99), "t_alpha": 7},
        SGD: {"maximize": True},
    }.get(rule, {"betas": (0.9, 0.5)})
    original = new_optimizer(rule, device, torch.bfloat16, seed=2**64 - 1, **changes)
    train(original)
    original.save(path)
    resumed = rule(copied_params(original), **({"momentum": 0.1} if rule is SGD else {}))
    resumed.param_groups[0]["initial_lr"] = 7
    resumed.load(path)
    assert resumed.param_groups[0]["initial_lr"] == 7
    assert_go_on_alike(resumed, original)


@every_format
@every_layout
def test_a_run_moves_between_both_kinds_of_optimizer(device, form, layout, path):
    original = trained_in(form, device, layout)
    original.save(path, with_weights=True)
    weights = [torch.zeros_like(param) for param in params_of(original)]
    between = evenstep.Optimizer(weights, **form.options)
    between.load(path, with_weights=True)
    between.step([gradient(weight, index, 3) for index, weight in enumerate(weights)])
    between.save(path, with_weights=True)
    resumed = in_format(form, device, layout)
    resumed.load(path, with_weights=True)
    train(original, steps=[3])
    assert_go_on_alike(resumed, original)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex64])
def test_wide_and_complex_parameters(dtype, path):
    original, resumed = (new_optimizer(AdamW, dtype=dtype) for _ in range(2))
    train(original)
    original.save(path, with_weights=True)
    resumed.load(path, with_weights=True)
    assert_go_on_alike(resumed, original)


@pytest.mark.filterwarnings("ignore:.*loses precision")
@pytest.mark.parametrize("to", [SMALL, bf16("master", "f32"), bf16("stochastic", "f16")], ids=str)
@pytest.mark.parametrize("form", [SMALL, bf16("split16", "f32")], ids=str)
def test_both_kinds_convert_as_a_state_dict_does(device, form, to, path):
    original = trained_in(form, device)
    original.save(path)
    expected, ours = (AdamW(copied_params(original, layout=permuted), **to.options) for _ in "ab")
    expected.load_state_dict(saved(original))
    ours.load(path)
    assert_same_training(ours, expected)
    other = evenstep.Optimizer(copied_params(original, layout=permuted), **to.options)
    other.load(path)
    other.save(path)
    expected.save(path.with_name("expected"))
    assert_same_file(path, path.with_name("expected"))


def test_weights_of_another_type_keep_all_their_bits(path):
    original = trained_in(bf16("split16", "f32"))
    full = [original.get_full_weight(param) for param in params_of(original)]
    original.save(path, with_weights=True)
    wide = AdamW(copied_params(original, dtype=torch.float32))
    wide.load(path, with_weights=True)
    assert_identical([param.detach() for param in params_of(wide)], full)
    wide.save(path, with_weights=True)
    back = in_format(bf16("split16", "f32"))
    back.load(path, with_weights=True)
    assert_same_training(back, original)


@pytest.mark.parametrize("moments", ["int8", "bf16", "f16"])
def test_lost_precision_warns(moments, path):
    trained_in(bf16("stochastic", "f32")).save(path)
    with pytest.warns(UserWarning, match="loses precision"):
        in_format(bf16("stochastic", moments)).load(path)


def test_f16_moments_warn_of_their_range():
    with pytest.warns(UserWarning, match="loses precision"):
        in_format(bf16("stochastic", "f16")).load_state_dict(
            saved(trained_in(bf16("auto", "bf16")))
        )


def test_scales_as_c_keeps_them_load_from_a_state_dict():
    original = trained_in(SMALL, layout=permuted)
    checkpoint, resumed = saved(original), AdamW(copied_params(original), **SMALL.options)
    for state in checkpoint["state"].values():
        state.update({key: state[key].flatten() for key in state if key.endswith("_scales")})
    resumed.load_state_dict(checkpoint)
    assert_go_on_alike(resumed, original)


def test_parameters_that_have_no_state_get_none(path):
    def new():
        frozen = [torch.ones(3), torch.ones(2, 2, dtype=torch.int8)]
        unused = new_params(shapes=[(4,)])
        return AdamW(
            [*new_params(), *(torch.nn.Parameter(each, False) for each in frozen), *unused]
        )

    original, resumed = new(), new()
    set_grads(original)
    params_of(original)[-1].grad = None
    original.step()
    original.save(path)
    train(resumed)
    resumed.load(path)
    assert [param in resumed.state for param in params_of(resumed)] == 4 * [True] + 3 * [False]
    with pytest.raises(ValueError, match="with_weights: parameter 5 of group 0"):
        original.save(path, with_weights=True)

    weights = [np.zeros(param.shape, np.float32) for param in params_of(original)]
    other = evenstep.Optimizer(weights)
    other.step([np.ones_like(weight) for weight in weights])
    other.load(path)
    other.save(path)
    tensors = contents(path)[1]
    assert (tensors["params.0.step"], tensors["params.6.step"]) == (1, 0)
    assert not tensors["params.6.exp_avg"].any()


@pytest.mark.parametrize(
    "mode", [{"offload": True}, {"offload": "all"}, {"step_in_backward": True}], ids=str
)
@pytest.mark.filterwarnings("ignore:.*clip")
def test_every_mode_saves_and_loads(device, mode, path):
    def learn(optimizer):
        sum(param.float().square().sum() for param in params_of(optimizer)).backward()
        optimizer.step()
        optimizer.zero_grad()

    plain, first, second = (in_format(SMALL, device, **options) for options in ({}, mode, mode))
    learn(first)
    first.save(path, with_weights=True)
    second.load(path, with_weights=True)
    for optimizer in (second, plain, plain):
        learn(optimizer)
    assert_same_training(second, plain)


def test_a_grad_scaler_goes_along(device, path):
    original, scaler = new_optimizer(AdamW, device), GradScaler(device, 8.0, growth_interval=2)
    scaler.scale(torch.ones((), device=device))
    for step in range(2):
        set_grads(original, step)
        if step == 0:
            spoil_last_grad(original)
        scaler.step(original)
        scaler.update()
    original.save(path, scaler=scaler)
    resumed, other = new_optimizer(AdamW, device), GradScaler(device)
    resumed.load(path, scaler=other)
    assert other.state_dict() == scaler.state_dict()
    assert_identical(
        (resumed.skipped_steps, resumed.grad_norm), (original.skipped_steps, original.grad_norm)
    )
    with pytest.warns(UserWarning, match="loss scale is left out"):
        resumed.load(path)
    resumed.save(path.with_name("unscaled"))
    with pytest.warns(UserWarning, match="has no loss scale"):
        resumed.load(path.with_name("unscaled"), scaler=other)

    weights = copied_params(original)
    arrays = evenstep.Optimizer(weights, loss_scale=1)
    arrays.load(path)
    assert (arrays.loss_scale, arrays.skipped_steps) == (4, 1)
    arrays.step([torch.ones_like(weight) for weight in weights])
    assert arrays.loss_scale == 8


def test_a_scheduler_that_comes_after_the_load_finds_its_base(path):
    original, resumed = new_optimizer(AdamW), new_optimizer(AdamW, lr=7)
    torch.optim.lr_scheduler.LambdaLR(original, lambda step: step / 10)
    original.save(path)
    resumed.load(path)
    torch.optim.lr_scheduler.LambdaLR(resumed, lambda step: step / 10, last_epoch=4)
    assert resumed.param_groups[0]["lr"] == 0.025


def test_what_the_file_leaves_out_is_named(path):
    optimizer = new_optimizer(SGD)
    train(optimizer)
    optimizer.param_groups[0]["momentum"] = 0
    optimizer.state[params_of(optimizer)[0]]["ema"] = torch.ones(1)
    with pytest.warns(UserWarning, match=r"leaves out the state's \['ema', 'momentum_buffer'\]"):
        optimizer.save(path)


@pytest.mark.filterwarnings("error")
def test_a_late_refusal_leaves_the_weights(path):
    trained_in(bf16("split16", "f32")).save(path, with_weights=True)
    optimizer = in_format(SMALL)
    before = snapshot(optimizer)
    with pytest.raises(UserWarning, match="loses precision"):
        optimizer.load(path, with_weights=True)
    assert_identical(snapshot(optimizer), before)


@pytest.mark.parametrize("to", ["master", "split16"])
@pytest.mark.parametrize("weights", ["master", "split8", "stochastic"])
def test_loaded_weights_bring_their_extra_bits_to_another_format(weights, to, path):
    original, other = trained_in(bf16(weights, "f32")), trained_in(bf16(to, "f32"), lr=1)
    original.save(path, with_weights=True)
    other.load(path, with_weights=True)
    assert_identical(
        *([each.get_full_weight(p) for p in params_of(each)] for each in (other, original))
    )


def test_lightnings_wrapper_reaches_the_optimizer(path):
    wrapper = pytest.importorskip("lightning.pytorch.core.optimizer").LightningOptimizer
    original, *others = (new_optimizer(AdamW) for _ in range(3))
    train(original)
    wrapper(original).save(path, with_weights=True)
    wrapper(others[0]).load(path, with_weights=True)
    assert_same_training(others[0], original)
    wrapper(others[1]).load_state_dict(saved(original))
    assert_identical(list(others[1].state.values()), list(original.state.values()))


@pytest.mark.parametrize(
    ("param", "message"),
    [
        (torch.nn.UninitializedParameter(), "lazy"),
        (torch.ones(1).expand(8, 2), "expanded"),
        (torch.ones(8, dtype=torch.complex64), "is complex"),
    ],
)
def test_parameters_that_cannot_take_the_file(param, message, path):
    original = AdamW(new_params(dtype=torch.bfloat16, shapes=[(8, 2)]))
    train(original)
    original.save(path, with_weights=True)
    with pytest.raises(ValueError, match=message):
        AdamW([param]).load(path, with_weights=message != "lazy")


def rewritten(path, **changes):
    metadata, tensors = contents(path)
    safetensors.torch.save_file(
        {key: each.clone() for key, each in tensors.items()}, path, metadata | changes
    )


def test_options_that_torchs_classes_lack(path):
    trained_in(SMALL).save(path)
    rewritten(path, **{"params.1.id": "5"})
    with pytest.warns(UserWarning, match="have ids"):
        in_format(SMALL).load(path)
    evenstep.Optimizer(new_params(), "transformers_adamw", step_size=0.1).save(path)
    with pytest.raises(ValueError, match="step_size"):
        evenstep.torch.TransformersAdamW(new_params()).load(path)


DAMAGES = {
    "is truncated": lambda path: os.truncate(path, path.stat().st_size - 1),
    "not safetensors": lambda path: torch.save({}, path),
    "not a file of evenstep": lambda path: safetensors.torch.save_file(
        {"w": torch.ones(2, dtype=torch.bool)}, path
    ),
    "upgrade evenstep": lambda path: rewritten(path, evenstep_optimizer="2"),
    "groups.0.beta1: is 2": lambda path: rewritten(path, **{"groups.0.beta1": "2"}),
    "is Lion in the file": lambda path: new_optimizer(Lion).save(path),
    "has 3 parameters": lambda path: AdamW(new_params()[:3]).save(path),
    "shape is": lambda path: AdamW(new_params()[::-1]).save(path),
    "has no weight in the file": lambda path: new_optimizer(AdamW).save(path),
    "not a regular file": lambda path: path.unlink() or path.mkdir(),
}


@pytest.mark.parametrize("message", DAMAGES)
def test_a_file_is_refused_by_name_and_changes_nothing(message, path):
    new_optimizer(AdamW, lr=0.5).save(path, with_weights=True)
    DAMAGES[message](path)
    optimizer = new_optimizer(AdamW)
    train(optimizer)
    before = snapshot(optimizer)
    for each in (optimizer, evenstep.Optimizer(params_of(optimizer), lr=0.05)):
        with pytest.raises(ValueError, match=f"{path.name}: .*{message}"):
            each.load(path, with_weights=message != "shape is")
        assert each.param_groups[0]["lr"] == 0.05
    assert_identical(snapshot(optimizer), before)


def test_a_save_that_fails_leaves_the_old_file(path):
    optimizer = trained_in(SMALL)
    optimizer.save(path)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before), limits[1]))
    try:
        with pytest.raises(OSError, match="cannot be written"):
            optimizer.save(path, with_weights=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])
    with pytest.raises(FileNotFoundError, match="no/such"):
        optimizer.save(path.parent / "no/such")
    with pytest.raises(ValueError, match="not a regular file"):
        optimizer.save(f"{path.parent}/folder/")


def test_a_file_gets_the_usual_permissions_and_keeps_its_own(path):
    optimizer, link, plain = new_optimizer(AdamW), path.with_name("latest"), path.with_name("plain")
    optimizer.save(path)
    plain.touch()
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    optimizer.save(str(link), with_weights=True)
    optimizer.load(path, with_weights=True)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o640)


@pytest.mark.skipif("EVENSTEP_TEST_DEMO" not in os.environ, reason="needs the C demo's path")
def test_a_run_of_the_c_demo_passes_through_torch(path):
    text, whole = path.with_name("text"), path.with_name("whole")
    text.write_text(300 * "To be, or not to be. ")

    def demo(*flags):
        command = [os.environ["EVENSTEP_TEST_DEMO"], "--cpu", "--steps", "6", *flags, text]
        subprocess.run(command, check=True, capture_output=True)

    demo("--save", whole)
    demo("--save", path, "--until", "3")
    metadata, tensors = contents(path)
    groups = [{"params": [], "param_names": []} for _ in range(2)]
    for index in reversed(range(7)):
        group = groups[int(metadata[f"params.{index}.group"])]
        group["params"].append(torch.zeros_like(tensors[f"params.{index}.weight"]))
        group["param_names"].append(metadata[f"params.{index}.name"])
    optimizer = AdamW(groups)
    optimizer.load(path, with_weights=True)
    assert optimizer.param_groups[1]["betas"] == (0.9, 0.99)
    optimizer.save(path, with_weights=True)
    demo("--resume", path, "--save", path)
    assert path.read_bytes() == whole.read_bytes()


def released_optimizer():
    """Every rule of version 1, and every format."""
    rules = ["adamw", "adam", "transformers_adamw", "radam", "sgd", "lion", "muon", "ademamix"]
    weights = [
        "split8",
        "split16",
        "master",
        "stochastic",
        "nearest",
        "master",
        "stochastic",
        "split8",
    ]
    moments = ["int8", "f32", "f16", "bf16", "int8", "f32", "bf16", "int8"]
    groups = [
        {
            "params": {rule: permuted(torch.ones(32, 2, dtype=torch.bfloat16))},
            "rule": rule,
            "weights": w,
            "moments": m,
        }
        | {"adam": {"amsgrad": True}, "sgd": {"momentum": 0.5}}.get(rule, {})
        for rule, w, m in zip(rules, weights, moments, strict=True)
    ]
    return evenstep.Optimizer(groups, loss_scale=2)


def test_version_1_opens_whole(path):
    optimizer = released_optimizer()
    optimizer.load(RELEASED, with_weights=True)
    optimizer.save(path, with_weights=True)
    (metadata, tensors), (old_metadata, old_tensors) = contents(path), contents(RELEASED)
    assert old_metadata.items() <= (metadata | {"evenstep_optimizer": "1"}).items()
    assert_identical({key: tensors[key] for key in old_tensors}, old_tensors)
