/* evs_fill: every type, alignment and layout, and the values that a type can or cannot hold. */
#include "inputs.h"

#include <math.h>
#include <string.h>

/* Its bytes differ from each other, so that a shifted pattern shows. */
static double uneven_value(evs_dtype dtype) {
    if (!is_integer(dtype))
        return -1.2345678901234567;
    if (dtype == EVS_BOOL)
        return 1;
    uint64_t magnitude = UINT64_C(0x7162534435261800) >> (64 - 8 * evs_dtype_size(dtype));
    return is_signed_integer(dtype) ? -(double)magnitude : (double)magnitude;
}

static void check_fill(evs_tensor out, double value) {
    assert_ok(evs_fill(test_context(), &out, value));
    double element[2] = {0}; /* room for any type, with a zero imaginary part */
    store_number(part_type(out.dtype), element, 0, value);
    size_t size = evs_dtype_size(out.dtype);
    const char *found = read_bytes(out);
    for (size_t i = 0, count = (size_t)count_elements(out); i < count; i++)
        expect(memcmp(found + i * size, element, size) == 0, "element %zu is not %g", i, value);
}

TEST(every_type_length_and_alignment) {
    const int64_t lengths[] = {0, 1, 2, 7, 16, 17, 63, 65, 129, 1031};
    FOR_EACH_TYPE(dtype) {
        for (int offset = 0; offset < 16; offset += is_quick_run() ? 15 : 1) {
            for (int i = offset % 2; i < COUNT_OF(lengths); i += 2) {
                name_case("%lld %s at %d", (long long)lengths[i], evs_dtype_name(dtype), offset);
                scope of_case = begin_scope();
                check_fill(new_misaligned(dtype, lengths[i], offset), uneven_value(dtype));
                end_scope(of_case);
            }
        }
    }
}

TEST(every_type_and_layout) {
    FOR_EACH_TYPE(dtype) {
        for (layout kind = 0; kind < NUM_LAYOUTS; kind++) {
            name_case("%s, layout %d", evs_dtype_name(dtype), kind);
            scope of_case = begin_scope();
            dims shape = DIMS(3, is_quick_run() ? 5 : 173, 67);
            check_fill(new_in_layout(dtype, shape, kind), uneven_value(dtype));
            end_scope(of_case);
        }
    }
}

TEST(no_dimensions_eight_dimensions_and_no_memory) {
    check_fill(new_tensor(EVS_F16, NO_DIMS), 3);
    check_fill(new_in_layout(EVS_I16, DIMS(2, 3, 1, 2, 3, 2, 2, 3), PADDED_ROWS), -3);
    check_fill(evs_tensor_view(test_device(), NULL, EVS_F32, 2, (int64_t[]){4, 0}), 3);
}

TEST(complex_numbers_aligned_only_to_their_parts) {
    for (evs_dtype dtype = EVS_COMPLEX64; dtype <= EVS_COMPLEX128; dtype++) {
        name_case("%s", evs_dtype_name(dtype));
        evs_tensor parts = new_misaligned(part_type(dtype), 202, 1);
        parts.dtype = dtype;
        check_fill(strided_view(parts, 0, DIMS(51), DIMS(2)), 0.7);
        check_fill(slice(parts, 0, 101), 0.1);
    }
}

/* Large fills may take another path, one that bypasses the caches. */
TEST(many_megabytes_at_an_odd_address) {
    check_fill(new_misaligned(EVS_F64, is_quick_run() ? 3 * TILE + 5 : 5000001, 1), 0.1);
}

TEST(floating_values_are_rounded_once_to_nearest_even) {
    FOR_EACH_FLOAT(dtype) {
        const double half_ulp = epsilon_of(dtype) / 2;
        const double tiniest = smallest_normal_of(dtype) * epsilon_of(dtype);
        const double values[] = {1 + half_ulp,
                                 1 + 3 * half_ulp,
                                 1 + half_ulp + 0x1p-50, /* a tie, if it passed through f32 */
                                 -0.0,
                                 tiniest,
                                 tiniest / 2,
                                 -1.5 * tiniest,
                                 largest_of(dtype),
                                 -INFINITY};
        evs_tensor out = new_tensor(dtype, DIMS(37));
        for (int i = 0; i < COUNT_OF(values); i++) {
            name_case("%s, %a", evs_dtype_name(dtype), values[i]);
            check_fill(out, values[i]);
        }
        assert_ok(evs_fill(test_context(), &out, NAN));
        assert_holds(out, new_filled(dtype, DIMS(37), NAN));
    }
}

TEST(integers_take_their_whole_range_and_nothing_else) {
    for (evs_dtype dtype = EVS_BOOL; dtype <= EVS_U64; dtype++) {
        name_case("%s", evs_dtype_name(dtype));
        int bits = dtype == EVS_BOOL ? 1 : 8 * (int)evs_dtype_size(dtype);
        double past_most = ldexp(1, bits - is_signed_integer(dtype));
        double least = is_signed_integer(dtype) ? -past_most : 0;
        evs_tensor out = new_tensor(dtype, DIMS(5));
        check_fill(out, floor(nextafter(past_most, 0)));
        check_fill(out, least);
        const double bad[] = {past_most, floor(nextafter(least, -INFINITY)), 0.5, NAN, INFINITY};
        for (int i = 0; i < COUNT_OF(bad); i++)
            assert_refused(evs_fill(test_context(), &out, bad[i]), "value", evs_dtype_name(dtype));
        assert_all(out, least);
    }
}

TEST(a_value_that_overflows_is_refused) {
    evs_tensor half = new_tensor(EVS_F16, DIMS(5));
    check_fill(half, 65519);
    assert_refused(evs_fill(test_context(), &half, 65520), "value", "overflows");
    assert_all(half, 65504);
    const evs_dtype others[] = {EVS_BF16, EVS_F32, EVS_COMPLEX64};
    for (int i = 0; i < COUNT_OF(others); i++) {
        evs_tensor out = new_tensor(others[i], DIMS(5));
        assert_refused(evs_fill(test_context(), &out, -1e39), "value", "overflows");
    }
}

TEST(bad_tensors_are_refused) {
    evs_tensor out = new_filled(EVS_F32, DIMS(6), 7);
    evs_tensor overlapping = strided_view(out, 0, DIMS(2, 3), DIMS(2, 1));
    evs_tensor elsewhere = on_another_device(out);
    assert_refused(evs_fill(test_context(), &overlapping, 1), "out", "overlaps");
    assert_refused(evs_fill(test_context(), &elsewhere, 1), "out", "device");
    assert_refused(evs_fill(test_context(), NULL, 1), "out", "NULL");
    assert_refused(evs_fill(NULL, &out, 1), "context", "NULL");
    assert_all(out, 7);
}
