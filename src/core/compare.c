/* evs_compare: from tensors to a task, and from its findings to a report. */
#include <stdlib.h>

#include "base/element.h"
#include "base/float_env.h"
#include "base/sizes.h"
#include "core/order.h"
#include "core/overlap.h"
#include "core/report.h"
#include "core/scratch.h"
#include "core/tables.h"
#include "core/tensor.h"
#include "tasks/backend.h"

static evs_status check_mask(const evs_context *context, const evs_tensor *mask,
                             const evs_tensor *actual, const evs_tensor *expected) {
    EVS_TRY(evs_check_tensor(context->device, mask, EVS_ONLY(EVS_BOOL)));
    EVS_TRY(evs_check_same_shape(mask, actual->ndim, actual->shape, "actual"));
    EVS_REQUIRE(!evs_overlap(mask, actual), "overlaps actual");
    EVS_REQUIRE(!evs_overlap(mask, expected), "overlaps expected");
    return evs_check_writable(mask);
}

static evs_status check_inputs(const evs_context *context, const evs_tensor *actual,
                               const evs_tensor *expected, const evs_compare_options *options) {
    EVS_REQUIRE_SIZE(options, "options.", EVS_COMPARE_OPTIONS_INIT);
    EVS_TRY_AT(evs_check_amount(options->rtol), "options.rtol: ");
    EVS_TRY_AT(evs_check_amount(options->atol), "options.atol: ");
    EVS_TRY_AT(evs_check_tensor(context->device, actual, EVS_ANY_DTYPE), "actual: ");
    const evs_dtypes comparable = evs_is(actual->dtype, EVS_FLOATS)      ? EVS_FLOATS
                                  : evs_is(actual->dtype, EVS_COMPLEXES) ? EVS_COMPLEXES
                                                                         : EVS_ONLY(actual->dtype);
    EVS_TRY_AT(evs_check_tensor(context->device, expected, comparable), "expected: ");
    EVS_TRY_AT(evs_check_same_shape(expected, actual->ndim, actual->shape, "actual"), "expected: ");
    if (options->mask)
        EVS_TRY_AT(check_mask(context, options->mask, actual, expected), "options.mask: ");
    return EVS_OK;
}

/* Of the type with fewer digits. */
static void set_ulp(evs_compare_task *task) {
    const evs_dtypes both = EVS_ONLY(task->actual.dtype) | EVS_ONLY(task->expected.dtype);
    const bool bf16 = evs_is(EVS_BF16, both);
    const bool f16 = !bf16 && evs_is(EVS_F16, both);
    const bool f32 = evs_is(EVS_F32, both) || evs_is(EVS_COMPLEX64, both);
    task->ulps_per_binade = bf16 ? 0x1p7 : f16 ? 0x1p10 : f32 ? 0x1p23 : 0x1p52;
    task->least_normal = f16 ? 0x1p-14 : bf16 || f32 ? FLT_MIN : DBL_MIN;
}

static size_t place_results(evs_compare_task *task, evs_tables tables) {
    task->findings = evs_add_scratch(&tables, 1, sizeof *task->findings);
    task->tallies = evs_add_scratch(&tables, task->tiles, sizeof *task->tallies);
    task->tile_sums = evs_add_scratch(&tables, task->tiles, sizeof *task->tile_sums);
    return tables.bytes;
}

/* Few, long tiles: a tally is large, and one block merges them all. */
static evs_status cut_tiles(evs_context *context, evs_compare_task *task) {
    enum { MOST_TILES = 4096 };
    task->tile_size = 16 * (int64_t)EVS_SUM_COLUMNS;
    while (task->tile_size * MOST_TILES < task->actual.count)
        task->tile_size *= 2;
    task->tiles = divide_up(task->actual.count, task->tile_size);
    evs_tables tables = {0};
    EVS_TRY(evs_get_scratch(context, place_results(task, tables), &tables.device));
    place_results(task, tables);
    return EVS_OK;
}

static evs_status run(evs_context *context, evs_compare_task *task, evs_findings *findings) {
    task->screen = evs_is(task->actual.dtype, EVS_FLOATS) && task->scale == 1 &&
                   !task->actual.layout.ndim && !task->expected.layout.ndim;
    EVS_TRY(context->backend->compare(context, task));
    return evs_download(context, findings, task->findings, sizeof *findings);
}

static evs_status find(evs_context *context, evs_compare_task *task, evs_findings *findings) {
    EVS_TRY(cut_tiles(context, task));
    EVS_TRY(run(context, task, findings));
    /* Only f64 differences can be so extreme that their squares leave f64's range. */
    const double largest = findings->tally.errors[EVS_ERROR_ABS];
    if (largest == 0 || (largest > 0x1p-400 && largest < 0x1p400))
        return EVS_OK;
    task->scale = largest > 1 ? 0x1p-600 : 0x1p600;
    return run(context, task, findings);
}

static evs_status fetch_value(evs_context *context, const evs_view *view, int64_t index,
                              evs_element *value) {
    const size_t size = evs_dtype_size(view->dtype);
    evs_run row = {0, 0};
    const int64_t offset = next_offset(view_operand(view).layout, index, &row);
    /* Allocated memory has no type of its own, so it may be read as any. */
    void *element = evs_host_alloc(1, 16);
    const evs_status status =
        !element
            ? EVS_OUT_OF_MEMORY
            : evs_download(context, element, (char *)view->data + offset * (int64_t)size, size);
    if (status == EVS_OK)
        *value = read_element(element, view->dtype, 0);
    free(element);
    return status;
}

static evs_max_error largest_of(const evs_findings *findings, int kind) {
    const double error = findings->tally.errors[kind];
    return (evs_max_error){error, error > 0 ? findings->indices[kind] : -1};
}

static void fill_report(const evs_compare_task *task, const evs_findings *findings,
                        evs_compare_report *report) {
    const int64_t *counts = findings->tally.counts;
    report->count = task->actual.count;
    report->mismatches = counts[EVS_COUNT_MISMATCHES];
    report->ok = report->mismatches == 0;
    report->first_index = largest_of(findings, EVS_ERROR_FAILED).index;
    report->max_abs = largest_of(findings, EVS_ERROR_ABS);
    report->max_rel = largest_of(findings, EVS_ERROR_REL);
    report->max_ulp = largest_of(findings, EVS_ERROR_ULP);
    report->actual_nans = counts[EVS_COUNT_ACTUAL_NANS];
    report->expected_nans = counts[EVS_COUNT_EXPECTED_NANS];
    report->actual_infs = counts[EVS_COUNT_ACTUAL_INFS];
    report->expected_infs = counts[EVS_COUNT_EXPECTED_INFS];
    if (findings->sum_squares > 0)
        report->rms = sqrt(findings->sum_squares / (double)report->count) /
                      findings->tally.magnitude / fmax(task->scale, 1);
}

__attribute__((noinline)) static evs_status compare(evs_context *context, const evs_tensor *actual,
                                                    const evs_tensor *expected,
                                                    const evs_compare_options *options,
                                                    evs_compare_report *report) {
    EVS_TRY(check_inputs(context, actual, expected, options));
    const evs_order order = evs_row_major_order(actual->ndim);
    evs_compare_task task = {.actual = evs_make_view(actual, order),
                             .expected = evs_make_view(expected, order),
                             .rtol = options->rtol,
                             .atol = options->atol,
                             .equal_nan = options->equal_nan,
                             .scale = 1};
    if (options->mask)
        task.mask = evs_make_view(options->mask, order);
    set_ulp(&task);
    evs_findings findings = {0};
    if (task.actual.count > 0)
        EVS_TRY(find(context, &task, &findings));

    evs_compare_report result = EVS_COMPARE_REPORT_INIT;
    fill_report(&task, &findings, &result);
    if (!result.ok) {
        EVS_TRY(fetch_value(context, &task.actual, result.first_index, &result.first_actual));
        EVS_TRY(fetch_value(context, &task.expected, result.first_index, &result.first_expected));
    }
    evs_word_report(&result, actual, expected, options);
    *report = result;
    return EVS_OK;
}

evs_status evs_compare(evs_context *context, const evs_tensor *actual, const evs_tensor *expected,
                       const evs_compare_options *options, evs_compare_report *report) {
    EVS_REQUIRE_POINTER(context);
    EVS_REQUIRE_POINTER(report);
    EVS_REQUIRE_SIZE(report, "report.", EVS_COMPARE_REPORT_INIT);
    EVS_REQUIRE(!context->backend->capturing(context),
                "context: a comparison waits for its result, so no graph can capture it");
    const evs_compare_options defaults = EVS_COMPARE_OPTIONS_INIT;
    const fenv_t callers = evs_enter_default_floats();
    const evs_status status =
        compare(context, actual, expected, options ? options : &defaults, report);
    evs_leave_default_floats(&callers);
    return status;
}
