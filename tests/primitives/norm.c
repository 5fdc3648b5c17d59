/* evs_norm against a compensated sum in long double, whose range holds the square of any f64. */
#include "inputs.h"
#include "optimizer/model.h"

#include <float.h>
#include <math.h>

/* Relative. The promise is one f32 ULP, which sums in f64 keep with much to spare. */
static const double TOLERANCE = 1e-12;

static long double exact_sum_squares(evs_tensor tensor) {
    const double *values = read_values(tensor);
    long double sum = 0;
    long double excess = 0;
    for (int64_t i = 0, count = count_elements(tensor); i < count; i++) {
        long double term = (long double)values[i] * values[i] - excess;
        long double next = sum + term;
        excess = (next - sum) - term;
        sum = next;
    }
    return sum;
}

static void assert_accurate(double found, long double exact) {
    double rounded = (double)exact;
    bool is_certain = rounded == 0 || isinf(rounded);
    assert_near(found, rounded, is_certain ? 0 : TOLERANCE * rounded + DBL_TRUE_MIN);
}

/* The results lie in one array. */
enum { NORM, SUM_SQUARES, PER_TENSOR };

static evs_norm_outputs outputs_in(double *results, bool on_device) {
    return (evs_norm_outputs){sizeof(evs_norm_outputs), on_device,
                              results + NORM,           results + SUM_SQUARES,
                              results + PER_TENSOR,     NULL};
}

/* Asserts that the host and the device get the same bits. */
static const double *all_results(const evs_tensor *tensors, int64_t count) {
    double *results = scratch_array(double, PER_TENSOR + count);
    evs_tensor on_device = new_tensor(EVS_F64, DIMS(PER_TENSOR + count));
    evs_norm_outputs outputs = outputs_in(on_device.data, true);
    assert_ok(evs_norm(test_context(), tensors, count, &outputs));
    outputs = outputs_in(results, false);
    assert_ok(evs_norm(test_context(), tensors, count, &outputs));
    evs_tensor from_host = new_vector(EVS_F64, results, (int)(PER_TENSOR + count));
    assert_holds(on_device, from_host);
    return results;
}

static void check_norms(const evs_tensor *tensors, int64_t count) {
    scope temporaries = begin_scope();
    const double *results = all_results(tensors, count);
    long double total = 0;
    for (int64_t i = 0; i < count; i++) {
        long double sum = exact_sum_squares(tensors[i]);
        assert_accurate(results[PER_TENSOR + i], sqrtl(sum));
        total += sum;
    }
    assert_accurate(results[NORM], sqrtl(total));
    if (total >= DBL_MIN || total == 0) /* the sum itself may underflow */
        assert_accurate(results[SUM_SQUARES], total);
    assert_exactly(norm_of(tensors, count), results[NORM]);
    end_scope(temporaries);
}

static void check_norm(evs_tensor tensor) {
    check_norms(&tensor, 1);
}

TEST(every_type_and_length) {
    const int64_t lengths[] = {0, 1, 7, 33, 1025, TILE, TILE + 1, 19 * TILE + 77};
    FOR_EACH_FLOAT(dtype) {
        for (int i = 0; i < COUNT_OF(lengths) - is_quick_run(); i++) {
            name_case("%lld %s", (long long)lengths[i], evs_dtype_name(dtype));
            check_norm(new_random(dtype, DIMS(lengths[i]), 1, 100));
        }
    }
}

TEST(squares_that_leave_the_range_of_the_type) {
    const evs_tensor cases[] = {VECTOR(EVS_F32, 1e20, 1, 1), VECTOR(EVS_F32, 3e-30, 4e-30),
                                VECTOR(EVS_F16, 300, 400), VECTOR(EVS_F64, 3e200, -4e200),
                                VECTOR(EVS_F64, 3e-200, 4e-200)};
    const double norms[] = {1e20, 5e-30, 500, 5e200, 5e-200};
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_near(norm_of(&cases[i], 1), norms[i], norms[i] * epsilon_of(cases[i].dtype));
    FOR_EACH_FLOAT(dtype) {
        name_case("%s", evs_dtype_name(dtype));
        check_norm(new_random(dtype, DIMS(1000), 1, largest_of(dtype)));
        check_norm(new_random(dtype, DIMS(1000), 2, smallest_normal_of(dtype)));
        check_norm(VECTOR(dtype, 0, -largest_of(dtype)));
        check_norm(VECTOR(dtype, smallest_normal_of(dtype) * epsilon_of(dtype), -0.0));
    }
}

/* Whatever thresholds the rescaling has, some of these straddle them. */
TEST(f64_of_every_magnitude) {
    for (int exponent = -1070; exponent <= 1010; exponent += is_quick_run() ? 260 : 5) {
        name_case("2^%d", exponent);
        scope of_case = begin_scope();
        evs_tensor pair[] = {new_random(EVS_F64, DIMS(67), 1, ldexp(1, exponent)),
                             new_random(EVS_F64, DIMS(9), 2, ldexp(1, exponent + 6))};
        check_norms(pair, 2);
        end_scope(of_case);
    }
}

TEST(lists_that_mix_types_and_magnitudes) {
    const evs_tensor list[] = {new_random(EVS_F64, DIMS(TILE + 5), 1, 1e200),
                               new_random(EVS_F32, DIMS(TILE + 9), 2, 1e30),
                               new_random(EVS_F16, DIMS(100), 3, 1),
                               new_random(EVS_F64, NO_DIMS, 4, 1),
                               new_random(EVS_BF16, DIMS(77), 5, 1e-30),
                               new_random(EVS_F64, DIMS(2 * TILE + 1), 6, 1e-200),
                               new_filled(EVS_F32, DIMS(5), 0),
                               new_random(EVS_F64, DIMS(31), 7, 1e-320)};
    for (int first = 0; first < COUNT_OF(list); first++) {
        name_case("from tensor %d", first);
        check_norms(list + first, COUNT_OF(list) - first);
    }
    name_case("one huge element among tiny ones");
    write_value(list[5], TILE + 3, 1e200);
    check_norm(list[5]);
}

TEST(empty_tensors_keep_their_places) {
    evs_tensor empty = evs_tensor_view(test_device(), NULL, EVS_F32, 1, (int64_t[]){0});
    const evs_tensor list[] = {new_random(EVS_F32, DIMS(5 * TILE + 1), 1, 1), empty,
                               new_tensor(EVS_F16, DIMS(3, 0)),
                               new_random(EVS_F32, DIMS(3, TILE), 2, 7)};
    check_norms(list, 4);
    check_norms(list, 3);
    check_norms(list + 1, 3);
    check_norms(list + 1, 2);
    check_norms(NULL, 0);
}

TEST(a_list_of_25000_tensors) {
    const int count = is_quick_run() ? 1100 : 25000;
    evs_tensor twos = new_filled(EVS_BF16, DIMS(101), 2);
    evs_tensor *list = scratch_array(evs_tensor, count);
    for (int i = 0; i < count; i++)
        list[i] = slice(twos, 0, i % 101);
    const double *results = all_results(list, count);
    double total = 0;
    for (int i = 0; i < count; i++) {
        assert_exactly(results[PER_TENSOR + i], sqrt(4 * (i % 101)));
        total += 4 * (i % 101);
    }
    assert_exactly(results[SUM_SQUARES], total);
}

TEST(every_layout) {
    FOR_EACH_FLOAT(dtype) {
        name_case("%s", evs_dtype_name(dtype));
        evs_tensor plain = new_random(dtype, DIMS(3, is_quick_run() ? 5 : 173, 67), 1, 1);
        evs_tensor list[NUM_LAYOUTS];
        for (layout kind = 0; kind < NUM_LAYOUTS; kind++)
            list[kind] = copy_in_layout(plain, kind);
        check_norms(list, NUM_LAYOUTS);
        check_norm(strided_view(plain, 1, DIMS(5, 40, 7), DIMS(0, 1, 2)));
        /* These have the same memory order, and so the same bits. */
        assert_exactly(norm_of(&list[MISALIGNED], 1), norm_of(&plain, 1));
        assert_exactly(norm_of(&list[PADDED_ROWS], 1), norm_of(&plain, 1));
        assert_exactly(norm_of(&list[EVERY_OTHER], 1), norm_of(&plain, 1));
    }
}

static void check_spoiled(const evs_tensor list[3], bool with_nan) {
    const double *results = all_results(list, 3);
    const int spoiled[] = {NORM, SUM_SQUARES, PER_TENSOR + 1};
    for (int i = 0; i < COUNT_OF(spoiled); i++)
        assert_true(with_nan ? isnan(results[spoiled[i]]) : results[spoiled[i]] == INFINITY);
    assert_exactly(results[PER_TENSOR], 5);
    assert_exactly(results[PER_TENSOR + 2], 5);
}

TEST(nan_and_infinity_reach_the_total_but_not_the_neighbours) {
    const int64_t places[] = {0, 1000, TILE + 2};
    FOR_EACH_FLOAT(dtype) {
        for (int i = 0; i < COUNT_OF(places); i++) {
            name_case("%s at %lld", evs_dtype_name(dtype), (long long)places[i]);
            evs_tensor sound = VECTOR(dtype, 3, 4);
            const evs_tensor list[] = {sound, new_random(dtype, DIMS(TILE + 3), 1, 1), sound};
            write_value(list[1], places[i], -INFINITY);
            check_spoiled(list, false);
            write_value(list[1], 5, NAN);
            check_spoiled(list, true);
            write_value(list[1], places[i], largest_of(dtype));
            check_spoiled(list, true);
        }
    }
}

TEST(the_sum_has_the_bits_of_the_optimizers) {
    const dims shapes[] = {DIMS(7, TILE + 3), DIMS(1), DIMS(0), DIMS(33, 31)};
    for (evs_dtype widest = EVS_F16; widest <= EVS_F64; widest++) {
        name_case("types up to %s", evs_dtype_name(widest));
        model *m = new_model(lively_group(EVS_ADAMW));
        for (evs_dtype dtype = EVS_F16; dtype <= widest; dtype++)
            for (int i = 0; i < COUNT_OF(shapes); i++)
                add_random_param(m, new_in_layout(dtype, shapes[i], i ? COLUMN_MAJOR : ROW_MAJOR),
                                 new_in_layout(dtype, shapes[i], i ? COLUMN_MAJOR : PADDED_ROWS));
        assert_ok(evs_optimizer_measure(optimizer_of(m), NULL));
        assert_exactly(all_results(m->grads, m->num_params)[SUM_SQUARES],
                       state_value(m, WHOLE, "sum_squares"));
    }
}

TEST(each_output_can_be_asked_for_alone) {
    evs_tensor x = VECTOR(EVS_F32, 3, 4);
    evs_tensor results = new_filled(EVS_F64, DIMS(2), -1);
    evs_norm_outputs outputs = EVS_NORM_OUTPUTS_INIT;
    assert_ok(evs_norm(test_context(), &x, 1, &outputs));
    outputs.on_device = true;
    outputs.sum_squares = results.data;
    assert_ok(evs_norm(test_context(), &x, 1, &outputs));
    assert_holds(results, VECTOR(EVS_F64, 25, -1));
    outputs.sum_squares = NULL;
    outputs.per_tensor = (double *)results.data + 1;
    assert_ok(evs_norm(test_context(), &x, 1, &outputs));
    assert_holds(results, VECTOR(EVS_F64, 25, 5));
}

/* The norm lies just above a tie of bf16, to which a detour through f32 would round it. */
TEST(the_norm_is_rounded_once_to_any_type_on_the_device) {
    const evs_tensor list[] = {VECTOR(EVS_F32, 1 + 0x1p-8), VECTOR(EVS_F16, 0x1p-14)};
    evs_norm_outputs outputs = EVS_NORM_OUTPUTS_INIT;
    FOR_EACH_FLOAT(dtype) {
        const evs_tensor rounded = new_tensor(dtype, NO_DIMS);
        outputs.rounded = &rounded;
        assert_ok(evs_norm(test_context(), list, 2, &outputs));
        assert_all(rounded, round_to(dtype, norm_of(list, 2)));
        assert_ok(evs_norm(test_context(), list, 0, &outputs));
        assert_all(rounded, 0);
    }
    const evs_tensor large = VECTOR(EVS_F16, 60000, 60000);
    const evs_tensor half = new_misaligned(EVS_F16, 1, 1);
    double on_host = 0;
    outputs.rounded = &half;
    outputs.norm = &on_host;
    assert_ok(evs_norm(test_context(), &large, 1, &outputs));
    assert_all(half, INFINITY);
    assert_near(on_host, 60000 * sqrt(2), 1e-9);

    outputs.rounded = &large;
    assert_refused(evs_norm(test_context(), list, 1, &outputs), "outputs.rounded", "one element");
    outputs.rounded = list;
    assert_refused(evs_norm(test_context(), list, 1, &outputs), "outputs.rounded", "overlaps");
    outputs.struct_size = offsetof(evs_norm_outputs, rounded); /* as of release 0.1 */
    assert_ok(evs_norm(test_context(), list, 1, &outputs));
}

TEST(bad_calls_are_refused) {
    evs_context *context = test_context();
    evs_tensor list[] = {VECTOR(EVS_F64, 3, 4), new_tensor(EVS_I32, DIMS(2))};
    evs_tensor results = new_filled(EVS_F64, DIMS(PER_TENSOR + 2), -1);
    evs_norm_outputs outputs = outputs_in(results.data, true);
    assert_refused(evs_norm(context, list, 2, &outputs), "tensors[1]", "i32");
    list[1] = on_another_device(list[0]);
    assert_refused(evs_norm(context, list, 2, &outputs), "tensors[1]", "device");
    assert_refused(evs_norm(context, list, -1, &outputs), "count", "-1");
    assert_refused(evs_norm(context, list, EVS_MAX_PARAMS + 1, &outputs), "count", "limit");
    assert_refused(evs_norm(context, NULL, 1, &outputs), "tensors", "NULL");
    assert_refused(evs_norm(context, list, 1, NULL), "outputs", "NULL");
    assert_refused(evs_norm(NULL, list, 1, &outputs), "context", "NULL");
    outputs.per_tensor = list[0].data;
    assert_refused(evs_norm(context, list, 1, &outputs), "per_tensor", "overlaps");
    outputs.struct_size = 0;
    assert_refused(evs_norm(context, list, 1, &outputs), "outputs.struct_size",
                   "EVS_NORM_OUTPUTS_INIT");
    assert_all(results, -1);
}
