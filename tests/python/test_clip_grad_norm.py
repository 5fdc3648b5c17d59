"""clip_grad_norm_ against torch's."""

import inspect
import math

import pytest
import torch
from training import assert_identical, gradient, new_params

from evenstep.torch import clip_grad_norm_


def with_grads(device="cpu", dtype=torch.float32):
    params = new_params(device, dtype)
    for index, param in enumerate(params):
        param.grad = gradient(param, index, step=0)
    return params


def assert_clips_as_torch(make_params, *arguments, select=list, **options):
    def outcome(clip):
        params = make_params()
        return [clip(select(params), *arguments, **options), *(param.grad for param in params)]

    ours, torchs = outcome(clip_grad_norm_), outcome(torch.nn.utils.clip_grad_norm_)
    torch.testing.assert_close(ours, torchs, equal_nan=True)


def test_signature_is_torchs():
    ours, torchs = (
        [(name, each.default) for name, each in inspect.signature(clip).parameters.items()]
        for clip in (clip_grad_norm_, torch.nn.utils.clip_grad_norm_)
    )
    assert ours == torchs


@pytest.mark.parametrize("max_norm", [0, 0.5, 1000, math.inf, torch.tensor(2.0)], ids=str)
def test_every_limit(device, max_norm):
    assert_clips_as_torch(lambda: with_grads(device), max_norm)


@pytest.mark.parametrize("norm_type", [2, 1, 3.5, math.inf, "inf"], ids=repr)
def test_every_order_of_norm(device, norm_type):
    assert_clips_as_torch(lambda: with_grads(device), 0.5, norm_type)


@pytest.mark.parametrize("foreach", [False, True])
def test_foreach_is_accepted(foreach):
    assert_clips_as_torch(with_grads, 0.5, foreach=foreach)


@pytest.mark.parametrize(
    "dtype", [torch.float64, torch.complex64, torch.bfloat16, torch.float16], ids=str
)
def test_every_type(device, dtype):
    params, exact = (
        with_grads(device, dtype),
        with_grads(device, torch.promote_types(dtype, torch.float64)),
    )
    norm = clip_grad_norm_(params, 0.5)
    expected = torch.nn.utils.clip_grad_norm_(exact, 0.5)
    torch.testing.assert_close(norm, expected.to(norm.dtype))
    for param, twin in zip(params, exact, strict=True):
        torch.testing.assert_close(param.grad, twin.grad.to(dtype))


SELECTIONS = {
    "one tensor": lambda params: params[0],
    "generator": lambda params: (param for param in params),
    "tuple": tuple,
    "empty": lambda params: [],
}


@pytest.mark.parametrize("select", SELECTIONS.values(), ids=SELECTIONS)
def test_every_form_of_parameters(device, select):
    assert_clips_as_torch(lambda: with_grads(device), 0.5, select=select)


def test_an_exhausted_generator_warns():
    with pytest.warns(UserWarning, match="empty generator"):
        clip_grad_norm_((param for param in []), 1.0)


@pytest.mark.parametrize("absent", [[1], [0, 1, 2, 3]], ids=["one", "all"])
def test_absent_gradients(device, absent):
    def make_params():
        params = with_grads(device)
        for index in absent:
            params[index].grad = None
        return params

    assert_clips_as_torch(make_params, 0.5)


def test_strided_gradients(device):
    def make_params():
        params = with_grads(device)
        params[0].grad = params[0].grad.t().contiguous().t()
        params[1].grad = params[1].grad.repeat(2)[::2]
        return params

    assert_clips_as_torch(make_params, 0.5)


@pytest.mark.parametrize("value", [math.inf, math.nan])
def test_a_nonfinite_norm_spreads_or_raises(device, value):
    def make_params():
        params = with_grads(device)
        params[-1].grad[0, 0, 0] = value
        return params

    assert_clips_as_torch(make_params, 0.5)
    params = make_params()
    with pytest.raises(RuntimeError, match="non-finite"):
        clip_grad_norm_(params, 0.5, error_if_nonfinite=True)
    assert_identical(params[0].grad, make_params()[0].grad)


@pytest.mark.parametrize(("dtype", "size"), [(torch.float32, 1e30), (torch.float16, 1e4)], ids=str)
def test_gradients_whose_squares_overflow_are_clipped(device, dtype, size):
    param = torch.zeros(2, dtype=dtype, device=device, requires_grad=True)
    param.grad = param.new_tensor([3 * size, 4 * size])
    assert clip_grad_norm_(param, 10.0).item() == pytest.approx(5 * size, rel=1e-3)
    assert param.grad.tolist() == pytest.approx([6, 8], rel=1e-3)


def test_clipping_raises_the_gradients_versions(device):
    params = with_grads(device)
    version = params[0].grad._version
    clip_grad_norm_(params, 0.5)
    assert params[0].grad._version > version


def test_each_call_returns_its_own_norm(device):
    params = with_grads(device)
    first, second = clip_grad_norm_(params, 0.5), clip_grad_norm_(params, 0.5)
    assert first > 1
    assert second.item() == pytest.approx(0.5)


def test_a_norm_that_overflows_f32_is_nonfinite(device):
    param = torch.nn.Parameter(torch.ones(4, device=device))
    param.grad = torch.full_like(param, 3e38)
    with pytest.raises(RuntimeError, match="non-finite"):
        clip_grad_norm_(param, 1.0, error_if_nonfinite=True)
