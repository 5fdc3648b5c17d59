"""The accuracy check and its report."""

import math
import pickle

import numpy as np
import pytest
import torch
from libraries import every_library, every_writable_library, f32, to_numpy

import evenstep


@every_library
def test_report_of_equal_arrays(array):
    report = evenstep.compare(array(f32([[1, 2, 3]])), array(f32([[1, 2, 3]])))
    assert report.ok is True
    assert (report.count, report.mismatches, report.first_index) == (3, 0, None)
    assert (report.max_abs, report.max_rel, report.max_ulp, report.rms) == (0, 0, 0, 0)
    assert report.max_abs_index is report.max_rel_index is report.max_ulp_index is None


@every_library
def test_report_places_each_error(array):
    actual, expected = f32([[1, 2, 4.5], [68, 0.5, 8]]), f32([[1, 2, 4], [64, 0.25, 8]])
    report = evenstep.compare(array(actual), array(expected))
    assert report.ok is False
    assert (report.count, report.mismatches) == (6, 3)
    assert (report.first_index, report.first_actual, report.first_expected) == ((0, 2), 4.5, 4)
    assert (report.max_abs, report.max_abs_index) == (4, (1, 0))
    assert (report.max_rel, report.max_rel_index) == (1, (1, 1))
    assert (report.max_ulp, report.max_ulp_index) == (2**23, (1, 1))
    assert report.rms == pytest.approx(np.sqrt(np.mean((actual - expected) ** 2)) / 68)
    assert "4.5" in report.message


def test_a_scalar_has_the_empty_index():
    assert evenstep.compare(np.array(1.0), np.array(2.0)).first_index == ()


def test_report_counts_nans_and_infinities():
    nan, inf = math.nan, math.inf
    report = evenstep.compare(f32([nan, inf, -inf, inf, 0, 0]), f32([nan, nan, inf, inf, inf, inf]))
    assert (report.actual_nans, report.expected_nans) == (1, 2)
    assert (report.actual_infs, report.expected_infs) == (3, 4)
    assert report.mismatches == 5


@pytest.mark.parametrize(
    ("actual", "expected"), [(2**53, 2**53 + 1), (2**64 - 1, 2**64 - 2), (-3, 3), (1 + 2j, 1 - 2j)]
)
def test_first_values_are_exact(actual, expected):
    report = evenstep.compare(np.array([actual]), np.array([expected]), rtol=0, atol=0)
    assert (report.first_actual, report.first_expected) == (actual, expected)


@pytest.mark.parametrize(
    ("actual", "expected", "options", "ok"),
    [
        (1 + 0.9e-5, 1.0, {}, True),
        (1 + 1.1e-5, 1.0, {}, False),
        (0.9e-8, 0.0, {}, True),
        (1.1e-8, 0.0, {}, False),
        (1.0, 2.0, {"rtol": 0.5}, True),
        (2.0, 1.0, {"rtol": 0.5}, False),
        (0.5, 0.0, {"atol": 0.5}, True),
        (math.nan, math.nan, {}, False),
        (math.nan, math.nan, {"equal_nan": True}, True),
        (1.0, math.inf, {}, False),
        (1.25 + 1.25j, 1 + 1j, {"atol": 0.3, "rtol": 0}, False),
        ([], [], {}, True),
    ],
)
def test_verdicts(actual, expected, options, ok):
    assert evenstep.compare(np.array(actual), np.array(expected), **options).ok is ok


def test_floating_types_may_differ(device):
    expected = torch.randn(100, device=device)
    report = evenstep.compare(expected.bfloat16(), expected, rtol=2**-8)
    assert report.ok
    assert 0.25 < report.max_ulp <= 0.5


def test_libraries_may_differ():
    assert evenstep.compare(torch.tensor([1.0, 2.0]), f32([1, 3])).first_index == (1,)


@every_writable_library
def test_mask_marks_what_passes(array):
    mask = array(np.array([False, True, False]))
    evenstep.compare(array(f32([1, 2, 3])), array(f32([1, 5, 3])), mask=mask)
    assert to_numpy(mask).tolist() == [True, False, True]


def test_assert_close_raises_with_the_name_and_the_report():
    actual, expected = f32([1, 2, math.nan]), f32([1, 2.5, math.nan])
    evenstep.assert_close(actual, expected, atol=0.5, equal_nan=True)
    with pytest.raises(AssertionError, match=r"^layer norm") as caught:
        evenstep.assert_close(actual, expected, name="layer norm")
    assert caught.value.report.mismatches == 2
    assert caught.value.report.message in str(caught.value)


def test_a_failure_can_be_sent_to_another_process():
    with pytest.raises(AssertionError) as caught:
        evenstep.assert_close(f32([1]), f32([2]))
    assert pickle.loads(pickle.dumps(caught.value)).report.first_index == (0,)


@pytest.mark.parametrize(
    ("expected", "options", "cause"),
    [
        (np.ones((1, 3)), {}, "shape"),
        (np.ones(3, np.int32), {}, "i32"),
        (np.ones(3), {"rtol": -1.0}, "rtol"),
        (np.ones(3), {"atol": math.nan}, "atol"),
        (np.ones(3), {"mask": np.ones(3)}, "mask"),
        (np.ones(3), {"mask": np.ones(4, bool)}, "mask"),
    ],
)
def test_refusals_name_their_cause(expected, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        evenstep.compare(np.ones(3), expected, **options)
