#include "core/report.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "core/tensor.h"

__attribute__((format(printf, 2, 3))) static void say(evs_compare_report *report,
                                                      const char *format, ...) {
    const size_t length = strlen(report->message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(report->message + length, sizeof report->message - length, format, arguments);
    va_end(arguments);
}

static evs_shape_text format_index(const evs_tensor *tensor, int64_t flat) {
    int64_t index[EVS_MAX_DIMS] = {0};
    for (int32_t d = tensor->ndim - 1; d >= 0; d--) {
        index[d] = flat % tensor->shape[d];
        flat /= tensor->shape[d];
    }
    return evs_format_shape(tensor->ndim, index);
}

/* With enough digits to tell any two numbers of the type apart. */
static void say_value(evs_compare_report *report, evs_element value, evs_dtype dtype) {
    const int digits = dtype == EVS_F64 || dtype == EVS_COMPLEX128 ? 17 : 9;
    if (evs_is(dtype, EVS_FLOATS))
        say(report, "%.*g", digits, value.real);
    else if (evs_is(dtype, EVS_COMPLEXES))
        say(report, "%.*g%+.*gi", digits, value.real, digits, value.imag);
    else if (dtype == EVS_U64)
        say(report, "%" PRIu64, (uint64_t)value.integer);
    else
        say(report, "%" PRId64, value.integer);
}

static void say_largest(evs_compare_report *report, const char *kind, evs_max_error largest,
                        const evs_tensor *tensor) {
    if (largest.index >= 0)
        say(report, "; max %s %.3g at %s", kind, largest.error,
            format_index(tensor, largest.index).text);
}

static void say_counts(evs_compare_report *report, const char *kind, int64_t actual,
                       int64_t expected) {
    if (actual || expected)
        say(report, "; %s: %" PRId64 " in actual, %" PRId64 " in expected", kind, actual, expected);
}

void evs_word_report(evs_compare_report *report, const evs_tensor *actual,
                     const evs_tensor *expected, const evs_compare_options *options) {
    report->message[0] = '\0';
    if (options->name)
        say(report, "%.300s: ", options->name);
    if (report->ok)
        say(report, "all %" PRId64 " elements are close", report->count);
    else
        say(report, "%" PRId64 " of %" PRId64 " elements differ", report->mismatches,
            report->count);
    say(report, " (rtol %g, atol %g)", options->rtol, options->atol);
    if (!report->ok) {
        say(report, "; first at index %" PRId64, report->first_index);
        if (actual->ndim > 1)
            say(report, " = %s", format_index(actual, report->first_index).text);
        say(report, ": got ");
        say_value(report, report->first_actual, actual->dtype);
        say(report, ", expected ");
        say_value(report, report->first_expected, expected->dtype);
    }
    say_largest(report, "abs", report->max_abs, actual);
    say_largest(report, "rel", report->max_rel, actual);
    say_largest(report, "ulp", report->max_ulp, actual);
    if (report->rms > 0)
        say(report, "; rms %.3g", report->rms);
    say_counts(report, "NaN", report->actual_nans, report->expected_nans);
    say_counts(report, "inf", report->actual_infs, report->expected_infs);
}
