"""Muon's step: against torch's and against f64, on every kind of matrix."""

import copy
import weakref

import pytest
import torch
from decoders import assert_next_step_is_right
from formats import SMALL, Format, permuted, row_major, trained_in
from oracles import PlainMuon
from scripts import muon_accuracy
from training import (
    SETTINGS,
    assert_follows,
    assert_identical,
    assert_same_training,
    new_pair,
    new_params,
    params_of,
    resume,
    saved,
    set_grads,
    snapshot,
    step_counts,
    train,
)

from evenstep.torch import Muon

# A GPU iterates in f16 where both sides are above 64. Far from square, the Gram matrix is used.
SHAPES = [(24, 40), (64, 64), (16, 100), (65, 65), (72, 200), (200, 72), (24, 40), (72, 200)]

# Each iteration rounds thrice, and the later ones magnify that. f16 has three more bits than bf16.
BF16_ERROR = 16 * 2**-8
F16_ERROR = BF16_ERROR / 8
F32_ERROR = 1e-4

OPTIONS = [
    {},
    {"nesterov": False, "momentum": 0.5},
    {"momentum": 0, "weight_decay": 0},
    {"ns_steps": 0},
    {"ns_steps": 3},
    {"ns_steps": 8, "ns_coefficients": (1.875, -1.25, 0.375)},
    {"eps": 100.0},
    {"adjust_lr_fn": "original"},
    {"adjust_lr_fn": "match_rms_adamw"},
    {"adjust_lr_fn": "spectral_unclamped"},
]


def on_matrices(kind, device, shapes=SHAPES, **options):
    return kind(new_params(device, shapes=shapes), **SETTINGS | options)


def our_error(param):
    return F16_ERROR if param.is_cuda and min(param.shape) > 64 else F32_ERROR


def assert_moves_alike(optimizer, oracle, error, steps=range(3)):
    """The error is relative to the orthogonalised updates, beside which the decay is large."""
    group = oracle.param_groups[0]
    decay = (1 - group["lr"] * group["weight_decay"]) ** len(steps)
    decayed = [param.detach() * decay for param in params_of(oracle)]
    train(optimizer, oracle, steps=steps)
    for ours, theirs, start in zip(snapshot(optimizer), snapshot(oracle), decayed, strict=True):
        weight = theirs["weight"]
        assert (ours["weight"] - weight).norm() <= error(weight) * (weight - start).norm()
        if group["momentum"]:
            torch.testing.assert_close(ours["momentum_buffer"], theirs["momentum_buffer"])


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_follows_torch(device, options):
    try:
        theirs = on_matrices(torch.optim.Muon, device, **options)
    except ValueError as error:
        if "spectral_unclamped is not supported" not in str(error):
            raise
        pytest.skip("this PyTorch lacks the option")
    assert_moves_alike(on_matrices(Muon, device, **options), theirs, lambda _: BF16_ERROR)


@pytest.mark.parametrize("options", [*OPTIONS, {"maximize": True}], ids=str)
def test_follows_f64(device, options):
    pair = (on_matrices(kind, device, **options) for kind in (Muon, PlainMuon))
    assert_moves_alike(*pair, our_error)


def test_f64_weights(device):
    ours, oracle = new_pair(Muon, device, torch.float64)
    train(ours, oracle)
    assert_follows(ours, oracle)


@pytest.mark.parametrize(("source", "target"), [(Muon, torch.optim.Muon), (torch.optim.Muon, Muon)])
def test_checkpoints_go_both_ways(device, source, target):
    original = on_matrices(source, device, momentum=0.8, adjust_lr_fn="match_rms_adamw")
    train(original)
    resumed = resume(target, original, saved(original, "cpu"))
    assert_moves_alike(resumed, original, lambda _: BF16_ERROR, steps=range(3, 6))


@pytest.mark.parametrize("kind", [kind for kind in muon_accuracy.KINDS if kind != "constant"])
@pytest.mark.parametrize(
    "shape",
    [(1, 1), (2, 3), (1, 300), (300, 1), (64, 64), (64, 256), (65, 65), (80, 320), (320, 80)],
    ids=str,
)
def test_the_error_is_no_larger_than_torchs(device, kind, shape):
    ours, theirs = muon_accuracy.errors(kind, shape, device)
    assert ours <= theirs


@pytest.mark.parametrize("shape", [(24, 40), (80, 320)], ids=str)
def test_values_whose_squares_leave_f32(device, shape):
    """There torch's result is zero, which is easy to beat."""
    ours, _ = muon_accuracy.errors("normal x 1e30", shape, device)
    assert ours <= our_error(torch.empty(shape, device=device))


def test_the_accuracy_table(device, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["muon_accuracy.py", "--device", device, "--size", "small"])
    muon_accuracy.main()
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[5:]]
    assert [row[0] for row in rows] == [f"| {kind}" for kind in muon_accuracy.KINDS]
    assert {len(row) for row in rows} == {1 + len(muon_accuracy.SIZES["small"])}


def test_a_bf16_buffer_averages_and_the_gradient_stays(device):
    param = torch.ones(8, 5, dtype=torch.bfloat16, device=device)
    param.grad = torch.ones_like(param)
    optimizer = Muon([param], lr=0, momentum=0.9)
    optimizer.step()
    buffer = optimizer.state[param]["momentum_buffer"].float()
    torch.testing.assert_close(buffer, torch.full_like(buffer, 0.1), rtol=2**-7, atol=0)
    assert_identical([param, param.grad], [torch.ones_like(param)] * 2)


def test_zero_gradients_move_nothing(device):
    for eps in (1e-7, 0):
        optimizer = on_matrices(Muon, device, weight_decay=0, eps=eps)
        set_grads(optimizer, scale=0)
        optimizer.step()
        assert_identical(params_of(optimizer), new_params(device, shapes=SHAPES))


def test_without_a_guard_nan_stays_in_its_matrix(device):
    optimizer = on_matrices(Muon, device)
    set_grads(optimizer)
    for index in (0, 4):
        params_of(optimizer)[index].grad[0, 0] = torch.nan
    for _ in range(2):
        optimizer.step()
    spoiled = [index for index, param in enumerate(params_of(optimizer)) if param.isnan().any()]
    assert spoiled == [0, 4]


def reordered(*order):
    """A layout with these dimensions from the outermost inward."""
    return lambda t: torch.empty_permuted(t.shape, order, dtype=t.dtype, device=t.device).copy_(t)


def with_gaps(tensor):
    return torch.stack([tensor, tensor], dim=-1)[..., 1]


LAYOUTS = {
    "stack": ((3, 32, 64), row_major),
    "stack of tall": ((3, 40, 8), row_major),
    "stack of one": ((1, 8, 32), row_major),
    "stack of odd": ((3, 5, 7), row_major),
    "stack whose groups span rows": ((3, 4, 24), row_major),
    "stack of transposes": ((3, 32, 64), reordered(0, 2, 1)),
    "stack, interleaved": ((3, 32, 64), reordered(1, 0, 2)),
    "stack, innermost": ((32, 8, 4), reordered(1, 2, 0)),
    "conv2d": ((8, 32, 3, 3), row_major),
    "conv2d, tall": ((40, 2, 2, 2), row_major),
    "conv2d, channels_last": ((8, 32, 3, 3), permuted),
    "conv2d, 1x1 and channels_last": ((8, 32, 1, 1), permuted),
    "conv2d, outputs innermost": ((32, 4, 3, 3), reordered(2, 3, 1, 0)),
    "conv2d, outputs in between": ((8, 4, 2, 2), reordered(1, 0, 2, 3)),
    "conv3d": ((8, 4, 2, 2, 2), row_major),
    "matrix with gaps": ((8, 32), with_gaps),
}


@pytest.mark.parametrize(("shape", "layout"), LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("form", [Format(torch.float32, "nearest", "f32"), SMALL], ids=str)
def test_stacks_and_kernels(device, shape, layout, form):
    for flatten in (False, True):
        optimizer = trained_in(form, device, layout, Muon, shapes=[shape] * 2, flatten=flatten)
        assert_next_step_is_right(optimizer, form)


def test_empty_matrices_among_others(device):
    shapes = [(5, 7), (0, 7), (5, 0), (0, 5, 7), (2, 0, 7)]
    ours, oracle = on_matrices(Muon, device, shapes), on_matrices(PlainMuon, device, shapes[:1])
    train(ours, oracle)
    assert step_counts(ours) == [3] * 5
    torch.testing.assert_close(params_of(ours)[0], params_of(oracle)[0])


def test_equal_shapes_keep_the_iterations_of_their_groups(device):
    def build(kind):
        options = [{}, {"ns_steps": 2}, {"ns_coefficients": (1.5, -0.5, 0)}, {"eps": 9.0}, {}]
        params = new_params(device, shapes=[(6, 20)] * len(options))
        groups = [{"params": [param], **own} for param, own in zip(params, options, strict=True)]
        return kind(groups, **SETTINGS)

    ours, oracle = build(Muon), build(PlainMuon)
    train(ours, oracle)
    for optimizer in (ours, oracle):
        optimizer.param_groups[1].update(ns_steps=5, adjust_lr_fn="match_rms_adamw")
    train(ours, oracle)
    assert_follows(ours, oracle)


@pytest.mark.parametrize("limit", [0, 400_000, 1e12])
def test_any_workspace_limit(device, limit):
    """The second holds two of the large matrices."""
    shapes = [(72, 200)] * 5 + [(7, 6, 20), (6, 20)]
    ours = on_matrices(Muon, device, shapes, workspace_limit=limit)
    assert_moves_alike(ours, on_matrices(PlainMuon, device, shapes), our_error)


def test_the_workspace_is_torchs_for_one_step_and_within_the_limit_of_a_copy_too(monkeypatch):
    taken = []

    def empty(*args, original=torch.empty, **kwargs):
        tensor = original(*args, **kwargs)
        taken.append((tensor.nbytes, weakref.ref(tensor)))
        return tensor

    def workspace(**options):
        optimizer = copy.deepcopy(Muon(new_params(shapes=[(96, 64, 1024)]), momentum=0, **options))
        train(optimizer, steps=[0])
        taken.clear()
        optimizer.step()
        [(size, tensor)] = taken
        assert tensor() is None
        return size

    monkeypatch.setattr(torch, "empty", empty)
    assert workspace() > 10e6
    assert workspace(workspace_limit=4e6) <= 4e6


@pytest.mark.cuda
def test_optimizers_hold_no_workspace_between_their_steps():
    optimizers = [Muon(new_params("cuda", shapes=[(1024, 1024)] * 8), momentum=0) for _ in range(9)]
    for optimizer in optimizers:
        set_grads(optimizer)
    optimizers[0].step()  # cuBLAS takes its own memory once
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    for optimizer in optimizers:
        optimizer.step()
    assert torch.cuda.memory_allocated() - before < 1e6
    assert 50e6 < torch.cuda.max_memory_allocated() - before < 100e6


def test_the_same_bits_from_run_to_run(device):
    first, second = (on_matrices(Muon, device, max_grad_norm=1.0) for _ in range(2))
    train(first, second)
    assert_same_training(first, second)
