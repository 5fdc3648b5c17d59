"""Half-precision weights and gradients."""

import pytest
import torch
from oracles import every_rule
from training import (
    SETTINGS,
    assert_identical,
    assert_same_training,
    grads_of,
    new_optimizer,
    new_params,
    params_of,
    snapshot,
    step_counts,
    train,
)

from evenstep.torch import AdamW

every_half = pytest.mark.parametrize("half", [torch.bfloat16, torch.float16], ids=str)


def ones_with_grad(dtype, device, grad):
    param = torch.nn.Parameter(torch.ones(4, dtype=dtype, device=device))
    param.grad = torch.full_like(param, grad)
    return param


@every_rule
@every_half
def test_a_master_takes_the_path_of_an_f32_weight(device, rule, half):
    ours, full = new_optimizer(rule, device, half, weights="master"), new_optimizer(rule, device)
    train(ours, full, steps=range(8))
    expected = [
        state | {"master": state["weight"], "weight": state["weight"].to(half)}
        for state in snapshot(full)
    ]
    assert_identical(snapshot(ours), expected)


def test_each_group_chooses_its_format(device):
    nearest, master = (ones_with_grad(torch.bfloat16, device, 1) for _ in range(2))
    groups = [{"params": [nearest]}, {"params": [master], "weights": "master", "moments": "f32"}]
    optimizer = AdamW(groups, lr=1e-3, weight_decay=0, weights="nearest")
    for _ in range(100):
        optimizer.step()
    assert "master" not in optimizer.state[nearest]
    assert nearest.tolist() == [1] * 4
    assert master.tolist() == pytest.approx([0.9] * 4, abs=2**-8)


def test_one_optimizer_mixes_types(device):
    dtypes = [torch.bfloat16, torch.float64, torch.complex64, torch.float16]
    mixed = AdamW([new_params(device, dtype)[i] for i, dtype in enumerate(dtypes)], **SETTINGS)
    uniform = [new_optimizer(AdamW, device, dtype) for dtype in dtypes]
    train(mixed, *uniform)
    assert_identical(snapshot(mixed), [snapshot(each)[i] for i, each in enumerate(uniform)])


def test_f16_survives_gradients_whose_squares_underflow(device):
    param = ones_with_grad(torch.float16, device, 0)
    optimizer = AdamW([param], lr=1e-3, weight_decay=0)
    optimizer.step()
    assert param.tolist() == [1] * 4
    param.grad.fill_(1e-4)
    optimizer.step()
    assert optimizer.state[param]["master"].tolist() == pytest.approx([1 - 0.744e-3] * 4, abs=1e-6)


@every_half
def test_weights_loaded_later_win_over_the_master(device, half):
    model = torch.nn.ParameterList([ones_with_grad(half, device, 1)])
    optimizer = AdamW(model.parameters(), weights="master")
    optimizer.step()
    model.load_state_dict({"0": torch.full((4,), 5.0)})
    optimizer.param_groups[0]["lr"] = 0.0
    optimizer.step()
    assert model[0].tolist() == [5] * 4


@pytest.fixture
def default_dtype_bf16():
    torch.set_default_dtype(torch.bfloat16)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.usefixtures("default_dtype_bf16")
def test_the_count_passes_256_under_a_bf16_default(device):
    optimizer = AdamW([ones_with_grad(None, device, 1)])
    for _ in range(300):
        optimizer.step()
    assert step_counts(optimizer) == [300]
    optimizer.step()  # bf16 holds 300, but not 301
    assert optimizer.state_dict()["state"][0]["step"].item() == 301


@pytest.mark.skipif(not hasattr(torch.Tensor, "grad_dtype"), reason="PyTorch before 2.10")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_gradients_of_another_type_than_the_weight(device, dtype):
    ours, twin = (new_optimizer(AdamW, device, dtype, max_grad_norm=1.0) for _ in range(2))
    for step, grad_dtype in enumerate([torch.float32, torch.bfloat16, torch.float16]):
        train(twin, steps=[step])
        ours.zero_grad()
        for param, grad in zip(params_of(ours), grads_of(twin), strict=True):
            param.grad_dtype = grad_dtype
            param.grad = grad.to(grad_dtype)
        ours.step()
    assert_same_training(ours, twin)
