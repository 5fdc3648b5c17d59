/* Every target, thread count and floating-point mode of the caller gives the recorded bits. */
#include "report.h"
#include "support/modes.h"

/* The calls are apart from the checks, since another thread may make them. Each is made on
 * ordinary numbers and on tiny ones, where flushing to zero would show. */
enum { ORDINARY, TINY, NUM_SCALES };

static const char *const scale_names[NUM_SCALES] = {"", "tiny "};

typedef struct workload {
    evs_context *context;
    double amplitude;
    pair inputs;
    evs_tensor filled, uniform, normal, mask;
    double sums[4];
    evs_compare_report report;
} workload;

static bool is_real_float(evs_dtype dtype) {
    return !is_integer(dtype) && !is_complex(dtype);
}

static workload new_workload(evs_dtype dtype, int scale) {
    /* Enough tiles for seven threads. The quick run must keep the size, so it drops cases. */
    dims shape = DIMS(scale == TINY ? 2 * TILE + 5 : 7 * TILE + 13);
    workload w = {.amplitude = scale == TINY ? smallest_normal_of(part_type(dtype)) * 2.3 : 2.3,
                  .mask = new_tensor(EVS_BOOL, shape),
                  .report = EVS_COMPARE_REPORT_INIT};
    w.inputs = new_pair(dtype, dtype == EVS_BF16 ? EVS_F32 : dtype, shape, w.amplitude);
    if (is_real_float(dtype)) {
        w.filled = new_tensor(dtype, DIMS(5));
        w.uniform = new_tensor(dtype, shape);
        w.normal = new_tensor(dtype, shape);
    }
    return w;
}

static evs_status run_workload(void *argument) {
    workload *w = argument;
    evs_compare_options options = w->inputs.options;
    options.mask = &w->mask;
    const evs_tensor list[] = {w->inputs.actual, w->inputs.expected};
    evs_status status = evs_compare(w->context, &list[0], &list[1], &options, &w->report);
    if (status != EVS_OK || !is_real_float(list[0].dtype))
        return status;

    const evs_norm_outputs outputs = {sizeof outputs, false,       w->sums,
                                      w->sums + 1,    w->sums + 2, NULL};
    const double size = w->amplitude;
    const evs_status others[] = {
        evs_norm(w->context, list, COUNT_OF(list), &outputs),
        evs_fill(w->context, &w->filled, size),
        evs_uniform(w->context, &w->uniform, -size, size, 0x0123456789abcdef, 3),
        evs_normal(w->context, &w->normal, size, size, 42, (UINT64_C(1) << 34) - 1001)};
    for (int i = 0; i < COUNT_OF(others) && status == EVS_OK; i++)
        status = others[i];
    return status;
}

static void check_recorded(const char *what, const workload *w, int scale, uint64_t hash) {
    name_case("%s: %s%s", what, scale_names[scale], evs_dtype_name(w->inputs.actual.dtype));
    assert_recorded_hash(hash);
}

static void check_results(const workload *w, int scale) {
    check_recorded("report", w, scale, hash_tensor(hash_report(&w->report), w->mask));
    if (!is_real_float(w->inputs.actual.dtype))
        return;
    check_recorded("norm", w, scale, hash_numbers(0, EVS_F64, w->sums, COUNT_OF(w->sums)));
    check_recorded("uniform", w, scale, hash_tensor(0, w->uniform));
    check_recorded("normal", w, scale, hash_tensor(0, w->normal));
    assert_all(w->filled, round_to(w->filled.dtype, w->amplitude));
}

static void for_each_workload(void (*check)(workload *w, int scale)) {
    FOR_EACH_TYPE(dtype) {
        for (int scale = 0; scale < (is_integer(dtype) ? 1 : NUM_SCALES); scale++) {
            if (is_quick_run() && scale != TINY)
                continue;
            scope of_case = begin_scope();
            workload w = new_workload(dtype, scale);
            check(&w, scale);
            end_scope(of_case);
        }
    }
}

static void check_thread_counts(workload *w, int scale) {
    const int32_t threads[] = {1, 2, 3, 7};
    for (int i = 0; i < (test_device().type == EVS_CPU ? COUNT_OF(threads) : 1); i++) {
        w->context = context_with_threads(threads[i]);
        assert_ok(run_workload(w));
        check_results(w, scale);
    }
}

TEST(recorded_hashes_at_any_thread_count) {
    for_each_workload(check_thread_counts);
}

static void check_modes(workload *w, int scale) {
    const evs_compare_report plain =
        report_of(w->inputs.actual, w->inputs.expected, w->inputs.options);
    w->context = context_with_threads(3);
    for (int modes = 0; modes < NUM_ODD_MODES; modes++) {
        run_in_odd_modes(modes, run_workload, w);
        check_results(w, scale);
        assert_string_equal(w->report.message, plain.message);
    }
}

TEST(floating_point_modes_neither_matter_nor_change) {
    for_each_workload(check_modes);
}
