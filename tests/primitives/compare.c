/* evs_compare's whole report and mask, on random tensors, against the reference. */
#include "report.h"

#include <math.h>

static evs_compare_report check_pair(pair p) {
    return checked_report(p.actual, p.expected, p.options);
}

static void for_each_pair_of_types(void (*check)(evs_dtype actual, evs_dtype expected)) {
    FOR_EACH_TYPE(actual) {
        FOR_EACH_TYPE(expected) {
            bool same_kind = !is_integer(actual) && !is_integer(expected) &&
                             is_complex(actual) == is_complex(expected);
            if (actual != expected && !same_kind)
                continue;
            name_case("%s against %s", evs_dtype_name(actual), evs_dtype_name(expected));
            scope of_case = begin_scope();
            check(actual, expected);
            end_scope(of_case);
        }
    }
}

static void check_lengths(evs_dtype actual, evs_dtype expected) {
    const int64_t longest = is_quick_run() ? 1100 : 2 * TILE + 1077;
    pair p = new_pair(actual, expected, DIMS(longest), 100);
    assert_in_range(check_pair(p).mismatches, longest / 20, longest - longest / 20);
    const int64_t lengths[] = {0, 1, 7, 64, 1025};
    for (int i = 0; i < COUNT_OF(lengths) && !is_quick_run(); i++)
        checked_report(slice(p.actual, i, lengths[i]), slice(p.expected, 7, lengths[i]), p.options);
}

TEST(every_pair_of_types_at_several_lengths) {
    for_each_pair_of_types(check_lengths);
}

static void check_passing(evs_dtype actual, evs_dtype expected) {
    pair p = new_pair(actual, expected, DIMS(is_quick_run() ? 300 : 5000), 100);
    assert_true(checked_report(p.actual, p.expected, tolerances(0.5, 7)).ok);
    evs_compare_report identical = checked_report(p.actual, p.actual, tolerances(0, 0));
    assert_true(identical.ok);
    assert_int_equal(identical.max_abs.index, -1);
}

TEST(close_and_identical_tensors_pass_with_their_errors_reported) {
    for_each_pair_of_types(check_passing);
}

static void check_unrelated(evs_dtype actual, evs_dtype expected) {
    pair p = new_pair(actual, expected, DIMS(1500), 100);
    evs_tensor backwards = strided_view(p.expected, 1499, DIMS(1500), DIMS(-1));
    assert_false(checked_report(p.actual, new_clone(backwards), tolerances(0.75, 0)).ok);
}

TEST(unrelated_tensors_with_differences_that_overflow_their_type) {
    for_each_pair_of_types(check_unrelated);
}

static void check_layouts(evs_dtype actual, evs_dtype expected) {
    bool crosses_tiles = !is_quick_run() && actual == EVS_F32;
    dims shape = DIMS(3, crosses_tiles ? 173 : 5, 67);
    pair p = new_pair(actual, expected, shape, 1);
    evs_compare_report plain = report_of(p.actual, p.expected, p.options);
    for (layout kind = 0; kind < NUM_LAYOUTS; kind++) {
        if (is_quick_run() && kind != actual % NUM_LAYOUTS)
            continue;
        evs_tensor mask = new_in_layout(EVS_BOOL, shape, (kind + 3) % NUM_LAYOUTS);
        p.options.mask = &mask;
        evs_compare_report found =
            checked_report(copy_in_layout(p.actual, kind),
                           copy_in_layout(p.expected, (kind + 1) % NUM_LAYOUTS), p.options);
        assert_int_equal(hash_report(&found), hash_report(&plain));
    }
}

TEST(layouts_of_the_tensors_and_the_mask_change_no_bit) {
    for_each_pair_of_types(check_layouts);
}

TEST(a_broadcast_row_and_tensors_of_no_dimensions) {
    pair p = new_pair(EVS_F32, EVS_F64, DIMS(9, 50), 1);
    p.expected.strides[0] = 0;
    assert_false(check_pair(p).ok);
    assert_int_equal(check_pair(new_pair(EVS_F16, EVS_F32, NO_DIMS, 1)).count, 1);
}

static void check_non_finite(evs_dtype actual, evs_dtype expected) {
    if (is_integer(actual))
        return;
    const double specials[] = {NAN, INFINITY, -INFINITY, 1, 0};
    pair p = new_pair(actual, expected, DIMS(3000), 1);
    const evs_tensor sides[] = {parts_of(p.actual), parts_of(p.expected)};
    for (int side = 0; side < 2; side++) {
        double *values = read_values(sides[side]);
        for (int i = 1000; i < 2000; i++)
            values[i] = specials[random_bits((uint64_t)side, i) % COUNT_OF(specials)];
        write_values(sides[side], values);
    }
    int64_t strict = check_pair(p).mismatches;
    p.options.equal_nan = true;
    assert_true(check_pair(p).mismatches < strict);
}

TEST(nan_and_infinity_in_every_combination) {
    for_each_pair_of_types(check_non_finite);
}

static void check_extremes(evs_dtype actual, evs_dtype expected) {
    if (is_integer(actual))
        return;
    /* The larger of the two types' limits also lies beyond the other's range. */
    const double amplitudes[] = {largest_of(part_type(expected)) / 2,
                                 smallest_normal_of(part_type(actual)) * 4,
                                 smallest_normal_of(part_type(expected)) * 4};
    for (int i = 0; i < COUNT_OF(amplitudes); i++) {
        name_case("%s against %s near %g", evs_dtype_name(actual), evs_dtype_name(expected),
                  amplitudes[i]);
        check_pair(new_pair(actual, expected, DIMS(is_quick_run() ? 100 : 1100), amplitudes[i]));
    }
}

TEST(the_largest_and_the_subnormal_numbers_of_each_type) {
    for_each_pair_of_types(check_extremes);
}

TEST(f64_and_complex128_of_every_magnitude) {
    for (int exponent = -980; exponent <= 1020; exponent += is_quick_run() ? 500 : 20) {
        for (evs_dtype dtype = EVS_F64; dtype <= EVS_COMPLEX128; dtype += 2) {
            name_case("%s near 2^%d", evs_dtype_name(dtype), exponent);
            scope of_case = begin_scope();
            assert_false(check_pair(new_pair(dtype, dtype, DIMS(150), ldexp(1, exponent))).ok);
            end_scope(of_case);
        }
    }
}

/* The same error twice, in places that different lanes, warps or threads meet in either order. */
TEST(ties_go_to_the_first_index) {
    const int64_t count = 3 * TILE + 5;
    const int64_t places[][2] = {
        {0, count - 1},        {7, 8},           {31, 1024},
        {1023, 1024},          {TILE - 1, TILE}, {TILE + 900, 2 * TILE + 1},
        {count - 2, count - 1}};
    FOR_EACH_FLOAT(dtype) {
        evs_tensor expected = new_filled(dtype, DIMS(count), 4);
        for (int i = 0; i < COUNT_OF(places); i += is_quick_run() ? 5 : 1) {
            name_case("%s, tie %d", evs_dtype_name(dtype), i);
            evs_tensor actual = new_filled(dtype, DIMS(count), 4.25);
            write_value(actual, places[i][0], 3);
            write_value(actual, places[i][1], 5);
            evs_compare_report report = checked_report(actual, expected, tolerances(0, 0.5));
            assert_int_equal(report.max_ulp.index, places[i][0]);
        }
    }
}

/* Each error is a new record, by less than f32 can tell, or is just short of the record. */
TEST(errors_that_creep_up_or_down) {
    const int64_t count = is_quick_run() ? 3000 : 2 * TILE + 9;
    double *values = scratch_array(double, count);
    evs_tensor ones = new_filled(EVS_F32, DIMS(count), 1);
    for (evs_dtype dtype = EVS_F32; dtype <= EVS_F64; dtype++) {
        for (int direction = -1; direction <= 1; direction += 2) {
            name_case("%s, direction %d", evs_dtype_name(dtype), direction);
            for (int64_t i = 0; i < count; i++)
                values[i] = 0x1p-20 + (double)(direction * i) * 0x1p-42;
            evs_tensor ramp = new_vector(dtype, values, (int)count);
            evs_compare_report report = checked_report(ones, ramp, tolerances(0, 1 - 0x1p-20));
            assert_int_equal(report.max_abs.index, direction > 0 ? 0 : count - 1);
            checked_report(ramp, ones, tolerances(1 - 0x1p-20, 0));
        }
    }
}

TEST(each_finding_in_its_own_tile_among_many) {
    const int64_t count = (is_quick_run() ? 4 : 70) * TILE + 11;
    pair p = new_pair(EVS_F32, EVS_F32, DIMS(count), 1);
    const struct {
        int64_t index;
        double actual, expected;
    } planted[] = {{count / 4, NAN, 1},
                   {count / 2, 1100, 1000},
                   {count / 4 * 3, 0x4p-20, 0x1p-20},
                   {count - 1, 0x5.fp-20, 0x1.fp-20}};
    for (int i = 0; i < COUNT_OF(planted); i++) {
        write_value(p.actual, planted[i].index, planted[i].actual);
        write_value(p.expected, planted[i].index, planted[i].expected);
    }
    evs_compare_report report = checked_report(p.actual, p.expected, tolerances(1e-3, 0));
    assert_int_equal(report.mismatches, COUNT_OF(planted));
    assert_int_equal(report.first_index, planted[0].index);
    assert_int_equal(report.max_abs.index, planted[1].index);
    assert_int_equal(report.max_rel.index, planted[2].index);
    assert_int_equal(report.max_ulp.index, planted[3].index);
}
