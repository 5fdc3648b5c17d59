"""Norm, matrix product, fill and random numbers, as Python calls them."""

import math

import numpy as np
import pytest
import torch
from libraries import every_library, every_writable_library, f32, to_numpy

import evenstep

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]

every_distribution = pytest.mark.parametrize("draw", [evenstep.uniform, evenstep.normal])


@every_library
def test_norm_of_an_array_and_of_a_list(array):
    first, second = array(f32([[3, 0], [0, 4]])), array(f32([12]))
    assert type(evenstep.norm(first)) is float
    assert evenstep.norm(first) == 5
    assert evenstep.norm([first, second]) == evenstep.norm((first, second)) == 13


@every_library
def test_per_tensor_norms_keep_their_places(array):
    ones, empty = np.ones(90_000, np.float32), array(f32([]))
    arrays = [array(ones), empty, empty, array(2 * ones)]
    assert evenstep.norm(arrays, per_tensor=True) == [300, 0, 0, 600]


def test_norm_of_nothing():
    assert evenstep.norm([]) == 0
    assert evenstep.norm([], per_tensor=True) == []


def test_norm_over_mixed_types(device):
    assert evenstep.norm([torch.tensor(1.5, dtype=dtype, device=device) for dtype in FLOATS]) == 3


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([1e20, 1, 1], torch.float32, 1e20),
        ([3e-30, 4e-30], torch.float32, 5e-30),
        ([300, 400], torch.float16, 500),
        ([3e200, 4e200], torch.float64, 5e200),
        ([1, math.inf], torch.float32, math.inf),
    ],
)
def test_norm_outlasts_the_range_of_the_squares(device, values, dtype, expected):
    norm = evenstep.norm(torch.tensor(values, dtype=dtype, device=device))
    assert norm == pytest.approx(expected, rel=1e-6, abs=0)


@every_writable_library
@pytest.mark.parametrize("trans_a", [False, True])
@pytest.mark.parametrize("trans_b", [False, True])
def test_matmul_with_every_option(array, trans_a, trans_b):
    generator = np.random.default_rng(0)
    a, b, c = (f32(generator.integers(-9, 9, shape)) for shape in [(3, 5), (5, 4), (3, 4)])
    left, right = array(a.T.copy() if trans_a else a), array(b.T.copy() if trans_b else b)
    out = array(c)
    returned = evenstep.matmul(left, right, out, trans_a, trans_b, alpha=2.0, beta=-0.5)
    assert returned is out
    np.testing.assert_array_equal(to_numpy(out), 2 * a @ b - 0.5 * c)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_matmul_of_a_batch_overwrites_nan(device, dtype):
    a, b = torch.randint(-4, 4, (2, 3, 5)), torch.randint(-4, 4, (5, 4))
    out = torch.full((2, 3, 4), math.nan, dtype=dtype, device=device)
    evenstep.matmul(a.to(out), b.to(out), out)
    assert torch.equal(out, (a @ b).to(out))


def test_matmul_over_an_empty_sum_only_scales(device):
    out = torch.ones(3, 4, device=device)
    evenstep.matmul(out.new_empty(3, 0), out.new_empty(0, 4), out, beta=2.0)
    assert (out == 2).all()


@every_writable_library
def test_fill_returns_its_output(array):
    out = array(np.zeros((2, 3), np.float32))
    assert evenstep.fill(out, 0.5) is out
    assert (to_numpy(out) == 0.5).all()


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, torch.complex64, torch.complex128], ids=str)
def test_fill_knows_every_type(device, dtype):
    out = evenstep.fill(torch.zeros(9, dtype=dtype, device=device), 1)
    assert torch.equal(out, torch.ones_like(out))


def test_fill_never_rounds_an_integer():
    out = np.zeros(1, np.int64)
    with pytest.raises(ValueError, match="value"):
        evenstep.fill(out, 2**53 + 1)
    assert out[0] == 0


@every_writable_library
@every_distribution
def test_random_numbers_are_the_same_in_every_library(array, draw):
    out = array(np.zeros((7, 9), np.float32))
    assert draw(out, seed=5) is out
    np.testing.assert_array_equal(to_numpy(out).ravel(), draw(np.empty(63, np.float32), seed=5))


@every_distribution
def test_a_shard_is_a_slice_of_the_whole(draw):
    whole = draw(np.empty(16), seed=1)
    np.testing.assert_array_equal(draw(np.empty(9), seed=1, offset=7), whole[7:])


@every_distribution
def test_seed_and_offset_have_64_bits(draw):
    keys = [(0, 0), (2**32, 0), (2**64 - 1, 0), (0, 2**32), (0, 2**63)]
    firsts = {draw(np.empty(1), seed=seed, offset=offset)[0] for seed, offset in keys}
    assert len(firsts) == len(keys)


@pytest.mark.parametrize(
    ("draw", "arguments", "mean", "std"),
    [
        (evenstep.uniform, {}, 0.5, 12**-0.5),
        (evenstep.uniform, {"low": -1.0, "high": 5.0}, 2, 3**0.5),
        (evenstep.normal, {}, 0, 1),
        (evenstep.normal, {"mean": 3.0, "std": 0.5}, 3, 0.5),
    ],
)
def test_distributions_take_their_arguments(draw, arguments, mean, std):
    sample = draw(np.empty(50_000), **arguments, seed=2)
    assert (sample.mean(), sample.std()) == pytest.approx((mean, std), abs=0.02 * std)


def test_uniform_bf16_stays_below_high(device):
    sample = evenstep.uniform(torch.empty(10_000, dtype=torch.bfloat16, device=device), seed=3)
    assert 0 <= sample.min() < sample.max() < 1


SQUARE = np.ones((2, 2), np.float32)

BAD_CALLS = {
    "value is text": (TypeError, lambda out: evenstep.fill(out, "1")),
    "value overflows": (ValueError, lambda out: evenstep.fill(out, 1e39)),
    "fraction in an integer": (ValueError, lambda out: evenstep.fill(out.view(np.int32), 0.5)),
    "no seed": (TypeError, lambda out: evenstep.uniform(out)),
    "fractional seed": (TypeError, lambda out: evenstep.uniform(out, seed=0.5)),
    "negative seed": (ValueError, lambda out: evenstep.uniform(out, seed=-1)),
    "seed of 65 bits": (ValueError, lambda out: evenstep.normal(out, seed=2**64)),
    "negative offset": (ValueError, lambda out: evenstep.normal(out, seed=0, offset=-1)),
    "low above high": (ValueError, lambda out: evenstep.uniform(out, 1.0, 0.0, seed=0)),
    "negative std": (ValueError, lambda out: evenstep.normal(out, std=-1.0, seed=0)),
    "inner sizes differ": (ValueError, lambda out: evenstep.matmul(SQUARE, SQUARE[:1], out)),
    "types differ": (TypeError, lambda out: evenstep.matmul(SQUARE, np.ones((2, 2)), out)),
    "output is an input": (ValueError, lambda out: evenstep.matmul(out, SQUARE, out)),
    "norm of integers": (TypeError, lambda out: evenstep.norm(out.view(np.int32))),
}


@pytest.mark.parametrize(("error", "call"), BAD_CALLS.values(), ids=BAD_CALLS)
def test_bad_arguments_are_refused_before_any_write(error, call):
    out = np.full((2, 2), 7, np.float32)
    with pytest.raises(error):
        call(out)
    assert (out == 7).all()


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_norm_can_stay_on_the_device_in_any_type(device, dtype):
    values = torch.tensor([3, 4, 12], dtype=dtype, device=device)
    for shape in ((), (1,)):
        out = torch.empty(shape, dtype=dtype, device=device)
        assert evenstep.norm([values[:2], values[2:]], out=out) is out
        assert out.item() == 13
    with pytest.raises(ValueError, match="one element"):
        evenstep.norm(values, out=torch.empty_like(values))
    with pytest.raises(ValueError, match="per_tensor"):
        evenstep.norm(values, per_tensor=True, out=out)


@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_halves_multiply_into_f32(device, dtype):
    ones = torch.ones(1, 4099, dtype=dtype, device=device)
    assert evenstep.matmul(ones, ones.T, torch.empty(1, 1, device=device)).item() == 4099


def test_a_masked_array_is_refused():
    masked = np.ma.masked_array(f32([[3, 4]]), [[False, True]])
    calls = [
        lambda: evenstep.norm(masked),
        lambda: evenstep.compare(masked.data, masked),
        lambda: evenstep.matmul(masked, masked.data.T, f32([[0]])),
        lambda: evenstep.fill(masked, 0),
    ]
    for call in calls:
        with pytest.raises(TypeError, match="masked array"):
            call()


def test_numpys_scalars_are_read():
    values = f32([3, 4])
    evenstep.assert_close(values.sum(), np.float64(7))
    assert not evenstep.compare(np.int8(1), np.int8(2))
    assert evenstep.norm(values[1]) == 4
