"""Reproducible parameters and gradients, and comparisons between optimizers."""

import copy
import io

import torch
from oracles import ORACLES

from evenstep.torch import SGD, Muon

SHAPES = [(5, 7), (67,), (), (2, 3, 4)]
MATRICES = [(5, 7), (67, 3), (1, 9), (5, 7)]

# Large enough that a missed step or decay is far outside the tolerance.
SETTINGS = {"lr": 0.05, "weight_decay": 0.1}


def noise(shape, seed, device="cpu", dtype=torch.float32):
    """Normal numbers that every floating type holds exactly, so that twins get equal values."""
    generator = torch.Generator().manual_seed(seed)
    pairs = torch.randn(*shape, 2, generator=generator).bfloat16().half().float()
    values = torch.view_as_complex(pairs) if dtype.is_complex else pairs[..., 0]
    return values.to(device, dtype).clone(memory_format=torch.contiguous_format)


def new_params(device="cpu", dtype=torch.float32, shapes=SHAPES):
    return [
        torch.nn.Parameter(noise(shape, seed, device, dtype)) for seed, shape in enumerate(shapes)
    ]


def shapes_for(rule):
    return MATRICES if rule in (Muon, ORACLES[Muon], getattr(torch.optim, "Muon", None)) else SHAPES


def settings_for(rule):
    """Without momentum, SGD has no state; without dampening, its first step is like any other."""
    return SETTINGS | ({"momentum": 0.9, "dampening": 0.25} if rule in (SGD, ORACLES[SGD]) else {})


def new_optimizer(rule, device="cpu", dtype=torch.float32, **options):
    return rule(new_params(device, dtype, shapes_for(rule)), **settings_for(rule) | options)


def new_pair(rule, device="cpu", dtype=torch.float32, **options):
    """Ours and its oracle, each on its own parameters."""
    return [new_optimizer(kind, device, dtype, **options) for kind in (rule, ORACLES[rule])]


def move_all_memory(optimizer):
    """The weights and the state, each to a new address."""
    for param in params_of(optimizer):
        for tensor in (param, *optimizer.state[param].values()):
            if torch.is_tensor(tensor):
                tensor.data = tensor.data.clone()


def in_two_groups(params):
    return [{"params": params[:2]}, {"params": params[2:]}]


def params_of(optimizer):
    return [param for group in optimizer.param_groups for param in group["params"]]


def grads_of(optimizer):
    return [param.grad for param in params_of(optimizer)]


def gradient(param, index, step):
    return noise(param.shape, 1000 * (step + 1) + index, param.device, param.dtype)


def set_grads(optimizer, step=0, scale=1.0):
    for index, param in enumerate(params_of(optimizer)):
        param.grad = gradient(param, index, step) * scale if param.requires_grad else None


def spoil_last_grad(optimizer, value=float("inf")):
    grads_of(optimizer)[-1].view(-1)[-1] = value


def train(*optimizers, steps=range(3), clip=None):
    """Equal step numbers give equal gradients. `clip` is a norm for torch's own clipping."""
    for optimizer in optimizers:
        for step in steps:
            set_grads(optimizer, step)
            if clip is not None:
                torch.nn.utils.clip_grad_norm_(params_of(optimizer), clip)
            optimizer.step()


def step_counts(optimizer):
    return [int(optimizer.state.get(param, {}).get("step", 0)) for param in params_of(optimizer)]


def snapshot(optimizer):
    """A copy of every weight and its state."""
    return [
        copy.deepcopy({"weight": param.detach(), **optimizer.state.get(param, {})})
        for param in params_of(optimizer)
    ]


def saved(optimizer, map_location=None, **options):
    file = io.BytesIO()
    torch.save(optimizer.state_dict(**options), file)
    file.seek(0)
    return torch.load(file, map_location, weights_only=True)


def resume(kind, source, checkpoint, device=None):
    """A new optimizer on copies of the weights, with nothing but the checkpoint for settings."""
    weights = [param.detach().to(device, copy=True) for param in params_of(source)]
    optimizer = kind([torch.nn.Parameter(weight) for weight in weights])
    optimizer.load_state_dict(checkpoint)
    return optimizer


def assert_identical(actual, expected):
    """Tensors, or nested collections of them, have equal types and values."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_device=False)


def assert_same_training(optimizer, twin):
    assert_identical(snapshot(optimizer), snapshot(twin))


def assert_follows(optimizer, oracle):
    """Counts agree, and so do weights and moments up to rounding."""
    if not isinstance(oracle, torch.optim.SGD):  # which doesn't count
        assert step_counts(optimizer) == step_counts(oracle)
    for ours, theirs in zip(snapshot(optimizer), snapshot(oracle), strict=True):
        in_f64 = theirs["weight"].dtype.to_real() == torch.float64
        atol = 1e-12 if in_f64 and not isinstance(optimizer, Muon) else 1e-6  # it iterates in f32
        names = theirs.keys() - {"step"}
        torch.testing.assert_close(
            {name: ours[name] for name in names},
            {name: theirs[name] for name in names},
            rtol=10 * atol,
            atol=atol,
            check_device=False,
        )
