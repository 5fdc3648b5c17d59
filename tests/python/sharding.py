"""Meshes, and sharded optimizers beside unsharded twins. All of this runs within a rank."""

import contextlib
import functools
import math
from unittest import mock

import torch
import torch.distributed as dist
from formats import Format
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from training import assert_identical, gradient, new_params, noise, params_of, settings_for

from evenstep.torch import AdamW, Muon, muon_groups

F32 = Format(torch.float32, "nearest", "f32")
ROWS, COLUMNS, REPLICAS = [Shard(0)], [Shard(1)], [Replicate()]
HYBRID = [Replicate(), Shard(0)]

# On 2, 3 and 4 ranks, some shards of rows are uneven, some are single rows and some are empty.
MATRICES = [(12, 64), (5, 32), (1, 96), (7, 5), (2, 32, 2, 3)]
SHAPES = [*MATRICES, (67,)]


@functools.cache
def line(world):
    return init_device_mesh(world.device, (world.size,))


@functools.cache
def grid(world):
    """2 x 2, or 1 x 1."""
    return init_device_mesh(world.device, 2 * (math.isqrt(world.size),), mesh_dim_names=("y", "x"))


def spread(whole, mesh, placements):
    if torch.__version__ < "2.7":  # it always scatters, which gloo can't do with i16
        wide = whole.detach().to(torch.int32 if whole.dtype == torch.int16 else None, copy=True)
        return distribute_tensor(wide, mesh, placements).to(whole.dtype)
    return distribute_tensor(whole.detach().clone(), mesh, placements, src_data_rank=None)


def like(param, whole):
    """Cut as the parameter is: by torch, and without communication."""
    if not isinstance(param, DTensor):
        return whole.detach().clone()
    return spread(whole, param.device_mesh, param.placements)


def local(value):
    return value.detach().to_local() if isinstance(value, DTensor) else value


def twins(world, places, form=F32, rule=AdamW, shapes=None, **options):
    """A sharded optimizer and a plain one. The parameters take turns at `places`, each of which
    is a mesh with placements, or None."""
    shapes = shapes or (MATRICES if rule is Muon else SHAPES)
    wholes = new_params(world.device, form.dtype, shapes)
    parts = [
        nn.Parameter(spread(whole, *place) if place else whole.detach().clone())
        for whole, place in zip(wholes, len(shapes) * places, strict=False)
    ]
    options = settings_for(rule) | form.options | options
    return rule(parts, **options), rule(wholes, **options | {"norm_process_group": None})


def give_grads(sharded, plain, step=0):
    for index, (part, whole) in enumerate(zip(params_of(sharded), params_of(plain), strict=True)):
        whole.grad = gradient(whole, index, step)
        part.grad = like(part, whole.grad)


def train_both(sharded, plain, steps=range(2)):
    for step in steps:
        give_grads(sharded, plain, step)
        sharded.step()
        plain.step()


def local_snapshot(optimizer):
    """A copy of this rank's part of every weight and its state."""
    states = ({"weight": p.detach(), **optimizer.state.get(p, {})} for p in params_of(optimizer))
    return [{key: local(value).clone() for key, value in state.items()} for state in states]


def assert_is_part(sharded, plain, compare=assert_identical):
    """Of every weight and its state, this rank has what torch would cut from the plain ones."""
    expected = [
        {
            key: value if key == "step" else local(like(part, value))
            for key, value in {"weight": whole, **plain.state.get(whole, {})}.items()
        }
        for part, whole in zip(params_of(sharded), params_of(plain), strict=True)
    ]
    compare(local_snapshot(sharded), expected)


def assert_near(actual, expected):
    """For f32 after a clip, whose norm was summed in another order."""
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-6, check_device=False)


def norm_of(tensors):
    return math.sqrt(sum(float(tensor.double().square().sum()) for tensor in tensors))


def assert_norm(optimizer, grads):
    assert math.isclose(optimizer.grad_norm, norm_of(grads), rel_tol=1e-6)


def assert_same_on_all_ranks(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    assert_identical(values, len(values) * [value])


@contextlib.contextmanager
def collectives():
    """Lists the calls of all_reduce and all_to_all_single, by name."""
    calls = []

    def spy(name, real):
        return lambda *args, **kwargs: (calls.append(name), real(*args, **kwargs))[1]

    spies = {name: spy(name, getattr(dist, name)) for name in ("all_reduce", "all_to_all_single")}
    with mock.patch.multiple(dist, **spies):
        yield calls


def new_model(world, dtype=torch.float32, seed=0):
    """Its last layer has fewer rows than most worlds have ranks."""
    torch.manual_seed(seed)
    layers = [nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 32), nn.LayerNorm(32), nn.Linear(32, 2)]
    return nn.Sequential(*layers).to(world.device, dtype)


def fully_sharded(model, mesh, **options):
    fully_shard(model[0], mesh=mesh, **options)
    return fully_shard(model, mesh=mesh, **options)


def optimizer_for(model, form=F32, rule=AdamW, **options):
    params = muon_groups(model) if rule is Muon else model.parameters()
    return rule(params, **settings_for(rule) | form.options | options)


def loss_of(world, model, seed, dtype=torch.float32):
    return model(noise((4, 32), seed, world.device, dtype)).float().square().mean()
