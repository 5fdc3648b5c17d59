"""What code written for torch.optim.Optimizer relies on."""

import copy
import gc
import inspect
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from oracles import ORACLES, every_rule
from torch.optim.optimizer import register_optimizer_step_post_hook
from training import (
    MATRICES,
    assert_follows,
    assert_identical,
    assert_same_training,
    grads_of,
    new_optimizer,
    new_pair,
    new_params,
    noise,
    params_of,
    set_grads,
    snapshot,
    step_counts,
    train,
)

from evenstep.torch import AdamW, AdEMAMix, Muon

OUR_ARGUMENTS = {
    "max_grad_norm": None,
    "skip_nonfinite": False,
    "weights": "auto",
    "moments": "auto",
    "seed": 0,
    "offload": False,
    "step_in_backward": False,
    "unreplicated": False,
    "norm_process_group": None,
}
ORIGINALS = ORACLES | {Muon: torch.optim.Muon}


def arguments_of(kind):
    return inspect.signature(kind).parameters


def positional_names(kind):
    return [name for name, each in arguments_of(kind).items() if each.kind != each.KEYWORD_ONLY]


@every_rule
def test_signature_extends_the_original(rule):
    original = (
        pytest.importorskip("bitsandbytes").optim.AdEMAMix if rule is AdEMAMix else ORIGINALS[rule]
    )
    expected = {name: each.default for name, each in arguments_of(original).items()}
    expected |= OUR_ARGUMENTS
    assert {name: arguments_of(rule)[name].default for name in expected} == expected
    assert positional_names(rule) == positional_names(original)


@every_rule
def test_defaults_include_the_originals(rule):
    optimizer = rule(new_params(shapes=MATRICES))
    assert isinstance(optimizer, torch.optim.Optimizer)
    assert optimizer.defaults.items() >= ORIGINALS[rule](params_of(optimizer)).defaults.items()


@every_rule
def test_frameworks_are_left_to_unscale_and_clip(rule):
    assert not hasattr(rule(new_params(shapes=MATRICES)), "_step_supports_amp_scaling")


@pytest.mark.parametrize("flag", ["fused", "foreach", "capturable"])
def test_torchs_choice_of_kernel_changes_nothing(flag):
    flagged, plain = new_optimizer(AdamW, **{flag: True}), new_optimizer(AdamW)
    train(flagged, plain)
    assert_same_training(flagged, plain)
    assert not hasattr(flagged, "_step_supports_amp_scaling")


def test_state_is_ordinary_tensors_under_torchs_keys(device):
    optimizer = new_optimizer(AdamW, device, torch.bfloat16, amsgrad=True, weights="master")
    train(optimizer)
    for param in params_of(optimizer):
        like_weight = (torch.float32, param.shape, param.device)
        described = {
            name: (tensor.dtype, tensor.shape, tensor.device)
            for name, tensor in optimizer.state[param].items()
        }
        assert described == {
            "step": (torch.float64, (), param.device),
            **dict.fromkeys(["exp_avg", "exp_avg_sq", "max_exp_avg_sq", "master"], like_weight),
        }


def test_a_closure_runs_first_and_with_autograd_on(device):
    optimizer = new_optimizer(AdamW, device)
    losses = []

    def closure():
        losses.append(sum(param.square().sum() for param in params_of(optimizer)))
        losses[-1].backward()
        return losses[-1]

    with torch.no_grad():
        loss = optimizer.step(closure)
    assert len(losses) == 1
    assert loss is losses[0]
    assert step_counts(optimizer) == [1, 1, 1, 1]
    assert optimizer.step() is None


@every_rule
def test_step_hooks_run_once_around_the_step(rule):
    optimizer = new_optimizer(rule)
    seen = []
    handles = [
        optimizer.register_step_pre_hook(lambda opt, *_: seen.append(step_counts(opt)[0])),
        optimizer.register_step_post_hook(lambda opt, *_: seen.append(step_counts(opt)[0])),
    ]
    train(optimizer, steps=range(2))
    for handle in handles:
        handle.remove()
    train(optimizer)
    assert seen == [0, 1, 1, 2]


def test_a_global_hook_sees_the_step():
    optimizer, seen = new_optimizer(AdamW), []
    with register_optimizer_step_post_hook(lambda opt, *_: seen.append(opt)):
        train(optimizer)
    assert seen == [optimizer] * 3


def test_state_outlives_inference_mode_around_the_first_step(device):
    ours, oracle = new_pair(AdamW, device)
    set_grads(ours)
    with torch.inference_mode():
        ours.step()
    train(ours, steps=[1])
    train(oracle, steps=[0, 1])
    assert_follows(ours, oracle)
    assert not any(tensor.is_inference() for tensor in ours.state[params_of(ours)[0]].values())


def test_a_step_raises_the_versions_of_what_it_writes(device):
    optimizer = new_optimizer(AdamW, device, max_grad_norm=1.0)
    train(optimizer)
    updated, idle = params_of(optimizer)[:2]
    idle.grad = None
    stale_loss, valid_loss = updated.square().sum(), idle.square().sum()
    grad_version = updated.grad._version
    optimizer.step()
    assert updated.grad._version == grad_version
    valid_loss.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale_loss.backward()


def test_a_step_leaves_gradients_and_torchs_generator_alone(device):
    optimizer = new_optimizer(AdamW, device, maximize=True, max_grad_norm=0.1)
    set_grads(optimizer)
    before = copy.deepcopy([grads_of(optimizer), torch.get_rng_state()])
    optimizer.step()
    assert_identical([grads_of(optimizer), torch.get_rng_state()], before)


def pickled(optimizer):
    return pickle.loads(pickle.dumps(optimizer))


@every_rule
@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
def test_a_copy_trains_on_its_own_tensors(device, rule, duplicate):
    original = new_optimizer(rule, device, torch.bfloat16, max_grad_norm=1.0)
    train(original)
    before = snapshot(original)
    twin = duplicate(original)
    train(twin)
    assert_identical(snapshot(original), before)
    train(original)
    assert_same_training(twin, original)


def test_zero_grad_frees_the_gradients(device):
    optimizer = new_optimizer(AdamW, device)
    train(optimizer)
    alive = weakref.ref(grads_of(optimizer)[0])
    optimizer.zero_grad()
    assert alive() is None


def test_a_dropped_optimizer_frees_its_tensors(device):
    optimizer = new_optimizer(AdamW, device, max_grad_norm=1.0)
    train(optimizer)
    param = params_of(optimizer)[0]
    alive = [weakref.ref(each) for each in (optimizer, param, *optimizer.state[param].values())]
    del optimizer, param
    gc.collect()
    assert [each() for each in alive] == [None] * len(alive)


def test_optimizers_step_in_threads_of_their_own(device):
    *threaded, alone = (new_optimizer(AdamW, device, max_grad_norm=1.0) for _ in range(5))
    train(*threaded, alone)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda optimizer: train(optimizer, steps=range(20)), threaded))
    train(alone, steps=range(20))
    for optimizer in threaded:
        assert_same_training(optimizer, alone)


def test_a_compiled_model(device):
    def fit(kind, prepare):
        torch.manual_seed(1)
        model = prepare(torch.nn.Linear(4, 3, device=device))
        optimizer = kind(model.parameters(), lr=0.05)
        for step in range(3):
            optimizer.zero_grad()
            model(noise((8, 4), step, device)).square().sum().backward()
            optimizer.step()
        return optimizer

    compiled = fit(AdamW, lambda model: torch.compile(model, backend="aot_eager"))
    assert_follows(compiled, fit(torch.optim.AdamW, lambda model: model))


def test_a_step_inside_a_compiled_function(device):
    ours, oracle = new_pair(AdamW, device)

    @torch.compile(backend="eager")
    def step_then_read(param):
        ours.step()
        return param * 2

    first = params_of(ours)[0]
    for step in range(3):
        set_grads(ours, step)
        assert torch.equal(step_then_read(first), first * 2)
    train(oracle)
    assert_follows(ours, oracle)
