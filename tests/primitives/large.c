/* Tensors past the reach of f32 sums and of 32-bit indices, and the memory that they take. */
#include "report.h"
#include "support/ledger.h"

#include <math.h>

TEST(the_norm_of_two_to_the_29_ones) {
    const int64_t count = INT64_C(1) << (is_quick_run() ? 19 : 29);
    evs_tensor ones = huge_or_skip(EVS_F32, count, 1);
    const int32_t threads[] = {1, 7};
    for (int i = 0; i < COUNT_OF(threads); i++) {
        assert_exactly(norm_in(context_with_threads(threads[i]), &ones, 1),
                       sqrt((double)count)); /* 23170.475 */
    }
}

static int64_t huge_count(void) {
    return (is_quick_run() ? TILE : INT64_C(1) << 31) + 8;
}

/* Read backwards, a tensor takes the strided variant. */
static evs_tensor in_direction(evs_tensor vector, int64_t stride) {
    int64_t count = count_elements(vector);
    return strided_view(vector, stride < 0 ? count - 1 : 0, DIMS(count), DIMS(stride));
}

enum { WINDOW = 16 }; /* at the end, it reaches to both sides of element 2^31 */

static evs_tensor window(evs_tensor vector, int64_t first) {
    return strided_view(vector, first * vector.strides[0], DIMS(WINDOW), DIMS(vector.strides[0]));
}

TEST_ON(GPUS, fill_and_random_numbers_past_two_to_the_31) {
    evs_context *context = test_context();
    const int64_t count = huge_count();
    const int64_t firsts[] = {0, count / 2, count - WINDOW};
    evs_tensor memory = huge_or_skip(EVS_F32, count, 0);
    evs_tensor small = new_tensor(EVS_F32, DIMS(WINDOW));
    for (int64_t stride = 1; stride >= -1; stride -= 2) {
        name_case("stride %lld", (long long)stride);
        evs_tensor out = in_direction(memory, stride);
        assert_ok(evs_fill(context, &out, 3));
        for (int i = 0; i < COUNT_OF(firsts); i++)
            assert_all(window(out, firsts[i]), 3);
        for (int normal = 0; normal <= 1; normal++) {
            assert_ok((normal ? evs_normal : evs_uniform)(context, &out, 0, 1, 5, 1));
            for (int i = 0; i < COUNT_OF(firsts); i++) {
                uint64_t offset = 1 + (uint64_t)firsts[i];
                assert_ok((normal ? evs_normal : evs_uniform)(context, &small, 0, 1, 5, offset));
                assert_holds(window(out, firsts[i]), small);
            }
        }
    }
}

TEST_ON(GPUS, a_norm_past_two_to_the_31) {
    const int64_t count = huge_count();
    evs_tensor x = huge_or_skip(EVS_F32, count, 1);
    write_value(x, 0, 2);
    write_value(x, count - 9, 3);
    write_value(x, count - 8, 5);
    write_value(x, count - 1, 7);
    const double sum_squares = (double)count - 4 + (4 + 9 + 25 + 49);
    assert_exactly(norm_of(&x, 1), sqrt(sum_squares));
    evs_tensor twice = strided_view(x, 0, DIMS(2, count), DIMS(0, 1));
    assert_exactly(norm_of(&twice, 1), sqrt(2 * sum_squares));
}

TEST_ON(GPUS, a_comparison_past_two_to_the_31) {
    const int64_t count = huge_count();
    evs_tensor actual = huge_or_skip(EVS_BF16, count, 1);
    evs_tensor expected = huge_or_skip(EVS_F32, count, 1);
    evs_tensor mask = huge_or_skip(EVS_BOOL, count, 0);
    evs_compare_options options = tolerances(0, 0.5);
    options.mask = &mask;
    write_value(actual, 0, 1.25);
    write_value(actual, count - 8, 2);
    write_value(actual, count - 1, 5);
    for (int64_t stride = 1; stride >= -1; stride -= 2) {
        name_case("stride %lld", (long long)stride);
        evs_compare_report report = report_of(actual, in_direction(expected, stride), options);
        assert_int_equal(report.count, count);
        assert_int_equal(report.mismatches, 2);
        assert_int_equal(report.first_index, count - 8);
        assert_exactly(report.first_actual.real, 2);
        assert_int_equal(report.max_abs.index, count - 1);
        assert_near(report.rms, sqrt(17.0625 / (double)count) / 5, 1e-15);
        assert_all(window(mask, 0), 1);
        assert_holds(slice(mask, count - 9, 9), VECTOR(EVS_BOOL, 1, 0, 1, 1, 1, 1, 1, 1, 0));
    }
    assert_ok(evs_fill(test_context(), &actual, NAN));
    evs_compare_report all_wrong = report_of(actual, expected, tolerances(0, 0));
    assert_int_equal(all_wrong.mismatches, count);
    assert_int_equal(all_wrong.actual_nans, count);
}

enum { MEMORY_LIMIT = 16000000 };

/* The pool never reuses memory, so all the calls together must fit in the limit. A copy of any
 * argument would not. */
static void check_footprint(void (*work)(evs_context *context)) {
    ledger *book = new_ledger(MEMORY_LIMIT);
    scope of_context = begin_scope();
    work(new_context(options_with(book)));
    end_scope(of_context);
    assert_int_equal(book->frees, book->allocations);
}

static void use_elementwise_primitives(evs_context *context) {
    const bool on_gpu = test_device().type != EVS_CPU;
    const int64_t count = is_quick_run() || on_gpu ? huge_count() : MEMORY_LIMIT + 1;
    evs_tensor x = huge_or_skip(EVS_F32, count, 0);
    evs_tensor backwards = in_direction(x, -1);
    evs_compare_report report = EVS_COMPARE_REPORT_INIT;
    assert_ok(evs_uniform(context, &x, 0, 1, 0, 0));
    assert_ok(evs_normal(context, &x, 0, 1, 0, 0));
    assert_ok(evs_fill(context, &backwards, 1));
    assert_ok(evs_compare(context, &x, &backwards, NULL, &report));
    assert_true(report.ok);
    assert_exactly(norm_in(context, &x, 1), sqrt((double)count));
}

TEST(elementwise_primitives_take_under_16_mb) {
    check_footprint(use_elementwise_primitives);
}

/* Broadcasting makes 2^34 elements of few, and f64 needs the most partial sums. */
static void take_a_vast_norm(evs_context *context) {
    const int64_t side = is_quick_run() ? 256 : 1 << 17;
    evs_tensor x =
        strided_view(new_filled(EVS_F64, DIMS(side), 1), 0, DIMS(side, side), DIMS(0, 1));
    assert_exactly(norm_in(context, &x, 1), (double)side);
}

TEST_ON(GPUS, a_norm_of_two_to_the_34_elements_takes_under_16_mb) {
    check_footprint(take_a_vast_norm);
}

/* In f32, any one of these matrices would take more than the limit. */
static void multiply_halves(evs_context *context) {
    const int64_t side = is_quick_run() ? 64 : 2048;
    evs_tensor a =
        strided_view(huge_or_skip(EVS_BF16, side * side, 1), 0, DIMS(side, side), DIMS(side, 1));
    evs_tensor c = a;
    c.data = huge_or_skip(EVS_BF16, side * side, 0).data;
    assert_ok(evs_matmul(context, &a, &a, &c, NULL));
    assert_all(window(slice(c, 0, side * side), side * side - WINDOW), (double)side);
}

TEST(a_product_of_halves_takes_under_16_mb) {
    check_footprint(multiply_halves);
}
