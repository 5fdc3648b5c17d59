/* evs_compare on cases with known answers, its message, and what it refuses. */
#include "report.h"

#include <float.h>
#include <math.h>
#include <string.h>

static evs_compare_report compare_numbers(evs_dtype dtype, double a, double b, double rtol,
                                          double atol) {
    return checked_report(VECTOR(dtype, a), VECTOR(dtype, b), tolerances(rtol, atol));
}

static evs_compare_report compare_words(evs_dtype dtype, uint64_t a, uint64_t b, double atol) {
    evs_tensor both = new_tensor(dtype, DIMS(2));
    write_bytes(both, (uint64_t[]){a, b});
    return checked_report(slice(both, 0, 1), slice(both, 1, 1), tolerances(0, atol));
}

TEST(a_report_worked_out_on_paper) {
    evs_compare_report r =
        report_of(VECTOR(EVS_F16, 1, 11, 0.5, NAN, INFINITY, 2),
                  VECTOR(EVS_F32, 1, 8, 0.25, 5, INFINITY, 2), tolerances(0, 0.25));
    assert_false(r.ok);
    assert_int_equal(r.mismatches, 2);
    assert_int_equal(r.first_index, 1);
    assert_exactly(r.first_actual.real, 11);
    assert_exactly(r.first_expected.real, 8);
    assert_exactly(r.max_abs.error, 3);
    assert_exactly(r.max_rel.error, 1);
    assert_exactly(r.max_ulp.error, 1024);
    assert_near(r.rms, sqrt((9 + 0.0625) / 6) / 11, 1e-15);
    assert_int_equal(r.actual_nans, 1);
    assert_int_equal(r.expected_infs, 1);
}

TEST(an_infinity_passes_only_against_itself_at_any_tolerance) {
    FOR_EACH_FLOAT(dtype) {
        name_case("%s", evs_dtype_name(dtype));
        assert_false(compare_numbers(dtype, 1, INFINITY, 1e-5, 1e-8).ok);
        assert_false(compare_numbers(dtype, -INFINITY, INFINITY, 1e-5, 1e-8).ok);
        assert_false(compare_numbers(dtype, INFINITY, 2, DBL_MAX, DBL_MAX).ok);
        assert_true(compare_numbers(dtype, -INFINITY, -INFINITY, 0, 0).ok);
    }
}

TEST(the_bound_is_inclusive_has_no_slack_and_scales_with_expected) {
    FOR_EACH_FLOAT(dtype) {
        name_case("%s", evs_dtype_name(dtype));
        assert_true(compare_numbers(dtype, 5.5, 4, 0.25, 0.5).ok);
        assert_false(compare_numbers(dtype, 5.5, 4, 0.25, 0.5 - 0x1p-50).ok);
        assert_true(compare_numbers(dtype, 1, 2, 0.5, 0).ok);
        assert_false(compare_numbers(dtype, 2, 1, 0.5, 0).ok);
        assert_true(compare_numbers(dtype, -0.0, 0, 0, 0).ok);
        assert_exactly(compare_numbers(dtype, 1 + epsilon_of(dtype), 1, 0, 0).max_ulp.error, 1);

        double tiniest = smallest_normal_of(dtype) * epsilon_of(dtype);
        evs_compare_report against_zero = compare_numbers(dtype, tiniest, 0, 1, 0);
        assert_false(against_zero.ok);
        assert_exactly(against_zero.max_rel.error, INFINITY);
        assert_exactly(against_zero.max_ulp.error, 1);
    }
}

TEST(a_difference_that_overflows_f64) {
    evs_compare_report report = compare_numbers(EVS_F64, DBL_MAX, -DBL_MAX, 1.5, 0);
    assert_false(report.ok);
    assert_exactly(report.max_rel.error, 2);
    assert_true(compare_numbers(EVS_F64, DBL_MAX, -DBL_MAX, 2, 0).ok);
}

TEST(a_modulus_that_overflows_f64) {
    evs_tensor expected = VECTOR(EVS_COMPLEX128, DBL_MAX, DBL_MAX);
    assert_false(
        checked_report(VECTOR(EVS_COMPLEX128, DBL_MAX, DBL_MAX / 2), expected, tolerances(1e-5, 0))
            .ok);
}

TEST(integers_of_64_bits_never_pass_through_a_float) {
    const uint64_t edge = UINT64_C(1) << 53;
    for (evs_dtype dtype = EVS_I64; dtype <= EVS_U64; dtype += EVS_U64 - EVS_I64) {
        name_case("%s", evs_dtype_name(dtype));
        assert_false(compare_words(dtype, edge, edge + 1, 0).ok);
        assert_true(compare_words(dtype, edge, edge + 1, 1).ok);
        assert_false(compare_words(dtype, edge + 2, 1, 0x1p53).ok);
        assert_true(compare_words(dtype, edge + 1, 1, 0x1p53).ok);
        assert_exactly(compare_words(dtype, UINT64_MAX, UINT64_MAX - 1, 0).max_abs.error, 1);
    }
    assert_exactly(compare_words(EVS_I64, INT64_MAX, (uint64_t)INT64_MIN, 0).max_abs.error, 0x1p64);
    assert_false(compare_words(EVS_U64, 0, UINT64_MAX, 0x1p63).ok);
    assert_true(compare_words(EVS_U64, 0, UINT64_MAX, 0x1p64).ok);
}

TEST(complex_numbers_use_the_modulus) {
    for (evs_dtype dtype = EVS_COMPLEX64; dtype <= EVS_COMPLEX128; dtype++) {
        name_case("%s", evs_dtype_name(dtype));
        evs_tensor actual = VECTOR(dtype, 1.25, 1.25);
        evs_tensor expected = VECTOR(dtype, 1, 1);
        assert_false(checked_report(actual, expected, tolerances(0, 0.3)).ok);
        assert_true(checked_report(actual, expected, tolerances(0, 0.36)).ok);
        assert_true(checked_report(actual, expected, tolerances(0.26, 0)).ok);
    }
}

TEST(two_empty_tensors_pass) {
    evs_tensor empty = evs_tensor_view(test_device(), NULL, EVS_F32, 2, (int64_t[]){3, 0});
    assert_true(checked_report(empty, empty, tolerances(0, 0)).ok);
}

TEST(null_options_mean_the_defaults) {
    evs_tensor actual = VECTOR(EVS_F64, 1 + 0.9e-5, 0.9e-8, 1 + 1.1e-5, 1.1e-8, NAN);
    evs_tensor expected = VECTOR(EVS_F64, 1, 0, 1, 0, NAN);
    evs_compare_report report = EVS_COMPARE_REPORT_INIT;
    assert_ok(evs_compare(test_context(), &actual, &expected, NULL, &report));
    assert_int_equal(report.first_index, 2);
    assert_int_equal(report.mismatches, 3);
}

static void assert_says(evs_compare_report report, const char *words) {
    assert_non_null(memchr(report.message, '\0', sizeof report.message));
    assert_null(strchr(report.message, '\n'));
    expect(strstr(report.message, words), "no \"%s\" in \"%s\"", words, report.message);
}

TEST(the_message_starts_with_the_name_and_gives_the_first_index) {
    evs_tensor expected = new_filled(EVS_F32, DIMS(40, 50), 3);
    evs_tensor actual = new_clone(expected);
    evs_compare_options options = EVS_COMPARE_OPTIONS_INIT;
    options.name = "layer 100%s";
    assert_says(report_of(actual, expected, options), "close");

    write_value(actual, 1234, 3.625);
    write_value(actual, 1500, 9);
    evs_compare_report report = report_of(actual, expected, options);
    assert_ptr_equal(strstr(report.message, options.name), report.message);
    assert_says(report, "2 of 2000");
    assert_says(report, "index 1234");
    assert_says(report, "[24, 34]");
    assert_says(report, "3.625");

    options.name = memset(scratch(5000), 'x', 4999);
    assert_says(report_of(actual, expected, options), "index 1234");
}

TEST(the_message_tells_neighbouring_values_apart) {
    assert_says(compare_words(EVS_U64, UINT64_MAX, UINT64_MAX - 1, 0), "18446744073709551615");
    assert_says(compare_words(EVS_I64, (uint64_t)INT64_MIN, 0, 0), "-9223372036854775808");
    assert_says(compare_numbers(EVS_F64, 1 + DBL_EPSILON, 1, 0, 0), "1.0000000000000002");
    assert_says(compare_numbers(EVS_F32, 1 + FLT_EPSILON, 1, 0, 0), "1.00000012");
}

/* Also asserts that a refusal leaves the report as it was. */
static evs_status try_compare(evs_tensor actual, evs_tensor expected, evs_compare_options options) {
    evs_compare_report report = EVS_COMPARE_REPORT_INIT;
    report.count = -7;
    evs_status status = evs_compare(test_context(), &actual, &expected, &options, &report);
    assert_true(status == EVS_OK || report.count == -7);
    return status;
}

TEST(tensors_that_cannot_be_compared_are_refused) {
    evs_tensor mask = new_filled(EVS_BOOL, DIMS(2, 3), 0);
    evs_compare_options options = EVS_COMPARE_OPTIONS_INIT;
    options.mask = &mask;
    evs_tensor x = new_tensor(EVS_F32, DIMS(2, 3));
    assert_refused(try_compare(x, new_tensor(EVS_F32, DIMS(3, 2)), options), "expected", "shape");
    assert_refused(try_compare(x, slice(x, 0, 6), options), "expected", "shape");
    assert_refused(try_compare(on_another_device(x), x, options), "actual", "device");
    assert_refused(try_compare(x, on_another_device(x), options), "expected", "device");
    const evs_dtype unlike[][2] = {{EVS_F32, EVS_I32}, {EVS_F32, EVS_COMPLEX64},
                                   {EVS_I32, EVS_I64}, {EVS_I8, EVS_U8},
                                   {EVS_BOOL, EVS_U8}, {EVS_COMPLEX128, EVS_F64}};
    for (int i = 0; i < COUNT_OF(unlike); i++)
        assert_refused(try_compare(new_tensor(unlike[i][0], DIMS(2, 3)),
                                   new_tensor(unlike[i][1], DIMS(2, 3)), options),
                       "expected", evs_dtype_name(unlike[i][1]));
    assert_all(mask, 0);
}

TEST(bad_masks_are_refused) {
    evs_tensor x = new_filled(EVS_BOOL, DIMS(6), 0);
    evs_tensor y = new_clone(x);
    const struct {
        evs_tensor mask;
        const char *cause;
    } bad[] = {{new_tensor(EVS_U8, DIMS(6)), "bool"},
               {new_tensor(EVS_BOOL, DIMS(5)), "shape"},
               {on_another_device(new_clone(x)), "device"},
               {new_strided(EVS_BOOL, DIMS(6), DIMS(0)), "overlaps itself"},
               {x, "overlaps actual"},
               {y, "overlaps expected"}};
    evs_compare_options options = EVS_COMPARE_OPTIONS_INIT;
    for (int i = 0; i < COUNT_OF(bad); i++) {
        options.mask = &bad[i].mask;
        assert_refused(try_compare(x, y, options), "mask", bad[i].cause);
    }
    assert_all(x, 0);
    assert_all(y, 0);
}

TEST(bad_tolerances_sizes_and_null_pointers_are_refused) {
    evs_tensor x = new_tensor(EVS_F32, DIMS(3));
    const double bad[] = {-1e-300, NAN, INFINITY};
    for (int i = 0; i < COUNT_OF(bad); i++) {
        assert_refused(try_compare(x, x, tolerances(bad[i], 0)), "rtol", "finite");
        assert_refused(try_compare(x, x, tolerances(0, bad[i])), "atol", "finite");
    }
    assert_refused(try_compare(x, x, (evs_compare_options){0}), "options.struct_size", "INIT");
    evs_compare_report report = EVS_COMPARE_REPORT_INIT;
    assert_refused(evs_compare(NULL, &x, &x, NULL, &report), "context", "NULL");
    assert_refused(evs_compare(test_context(), NULL, &x, NULL, &report), "actual", "NULL");
    assert_refused(evs_compare(test_context(), &x, NULL, NULL, &report), "expected", "NULL");
    assert_refused(evs_compare(test_context(), &x, &x, NULL, NULL), "report", "NULL");
    report.struct_size = 0;
    assert_refused(evs_compare(test_context(), &x, &x, NULL, &report), "report.struct_size",
                   "INIT");
}
