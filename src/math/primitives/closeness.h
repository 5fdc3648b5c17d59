/* How close one pair of elements is, for every type. Compiled in f64. */
#ifndef EVS_MATH_PRIMITIVES_CLOSENESS_H
#define EVS_MATH_PRIMITIVES_CLOSENESS_H

#include "base/element.h"
#include "simd/simd.h"
#include "tasks/compare_task.h"

/* A candidate that is NaN loses. */
EVS_INLINE double larger(double candidate, double best) {
    return candidate > best ? candidate : best;
}

/* These two take |a - b| and |b| of finite pairs, both multiplied by the power of two `unit`. */
EVS_INLINE vmask too_far(const evs_compare_task *task, vreal distance, vreal expected,
                         double unit) {
    return distance > task->atol * unit + task->rtol * expected;
}

EVS_INLINE vreal in_ulps(const evs_compare_task *task, vreal distance, vreal expected,
                         double unit) {
    const uint64_t exponent_bits = (uint64_t)0x7ff << 52;
    const double least = unit > 1 ? task->least_normal * unit : task->least_normal;
    const vbits exponent = vbits_of(vlarger(expected, vsplat(least))) & exponent_bits;
    /* 2^(1 - e) is a normal number for every finite exponent e, which 2^-e is not. */
    return distance * vfrom_bits(exponent ^ exponent_bits) * (task->ulps_per_binade / 2);
}

/* What a pair adds to a tally. One that isn't finite has no errors and no magnitude. */
typedef struct evs_judgement {
    double errors[EVS_ERRORS];
    double distance;  /* times the task's scale */
    double magnitude; /* times that scale, if it is below 1 */
    bool counts[EVS_COUNTS];
} evs_judgement;

/* The modulus, without overflow or underflow on the way. */
EVS_INLINE double modulus(double x, double y) {
    if (y == 0)
        return fabs(x);
    const double most = larger(fabs(x), fabs(y));
    const double scale = most > 0x1p500 ? 0x1p-600 : most < 0x1p-500 ? 0x1p600 : 1;
    return sqrt(fma(x * scale, x * scale, y * scale * (y * scale))) / scale;
}

EVS_INLINE void judge_finite(const evs_compare_task *task, double distance, double actual,
                             double expected, double unit, evs_judgement *result) {
    const vreal d = vsplat(distance);
    result->errors[EVS_ERROR_ABS] = distance / unit;
    result->errors[EVS_ERROR_REL] = distance > 0 ? distance / expected : 0;
    result->errors[EVS_ERROR_ULP] = in_ulps(task, d, vsplat(expected), unit)[0];
    result->distance = distance * (task->scale / unit);
    result->magnitude = larger(actual, expected) * ((task->scale < 1 ? task->scale : 1) / unit);
    result->counts[EVS_COUNT_MISMATCHES] = too_far(task, d, vsplat(expected), unit)[0] != 0;
}

/* At the ends of f64's range a difference or modulus would overflow, or a modulus lose digits. */
EVS_INLINE double safe_unit(evs_element a, evs_element b) {
    const double imag = larger(fabs(a.imag), fabs(b.imag));
    const double most = larger(larger(fabs(a.real), fabs(b.real)), imag);
    return most > 0x1p1021 ? 0.25 : most < 0x1p-900 && imag > 0 ? 0x1p200 : 1;
}

EVS_INLINE void judge_integers(const evs_compare_task *task, evs_element a, evs_element b,
                               evs_judgement *result) {
    const uint64_t x = (uint64_t)a.integer;
    const uint64_t y = (uint64_t)b.integer;
    const bool greater = task->actual.dtype == EVS_U64 ? x > y : a.integer > b.integer;
    const uint64_t distance = greater ? x - y : y - x;
    judge_finite(task, (double)distance, fabs(a.real), fabs(b.real), 1, result);
    const double bound = task->atol + task->rtol * fabs(b.real);
    result->errors[EVS_ERROR_ULP] = (double)distance;
    result->counts[EVS_COUNT_MISMATCHES] = bound < 0x1p64 && distance > (uint64_t)bound;
}

EVS_INLINE void judge_floats(const evs_compare_task *task, evs_element a, evs_element b,
                             evs_judgement *result) {
    const bool a_finite = is_finite(a.real) && is_finite(a.imag);
    const bool b_finite = is_finite(b.real) && is_finite(b.imag);
    if (a_finite && b_finite) {
        const double unit = safe_unit(a, b);
        a.real *= unit;
        a.imag *= unit;
        b.real *= unit;
        b.imag *= unit;
        judge_finite(task, modulus(a.real - b.real, a.imag - b.imag), modulus(a.real, a.imag),
                     modulus(b.real, b.imag), unit, result);
        return;
    }
    const bool a_nan = isnan(a.real) || isnan(a.imag);
    const bool b_nan = isnan(b.real) || isnan(b.imag);
    const bool equal =
        (a.real == b.real && a.imag == b.imag) || (task->equal_nan && a_nan && b_nan);
    result->counts[EVS_COUNT_MISMATCHES] = !equal;
    result->counts[EVS_COUNT_ACTUAL_NANS] = a_nan;
    result->counts[EVS_COUNT_EXPECTED_NANS] = b_nan;
    result->counts[EVS_COUNT_ACTUAL_INFS] = !a_finite && !a_nan;
    result->counts[EVS_COUNT_EXPECTED_INFS] = !b_finite && !b_nan;
}

/* Where a walk over consecutive elements stands in each tensor. Starts as zeros. */
typedef struct evs_walk {
    evs_run actual, expected, mask;
} evs_walk;

EVS_INLINE evs_element next_value(const evs_view *view, int64_t index, evs_run *run) {
    return read_element(view->data, view->dtype,
                        next_offset(view_operand(view).layout, index, run));
}

EVS_INLINE evs_judgement judge_element(const evs_compare_task *task, int64_t index,
                                       evs_walk *walk) {
    const evs_element a = next_value(&task->actual, index, &walk->actual);
    const evs_element b = next_value(&task->expected, index, &walk->expected);
    evs_judgement result = {{0}, 0, 0, {false}};
    if (task->actual.dtype >= EVS_BOOL)
        judge_integers(task, a, b, &result);
    else
        judge_floats(task, a, b, &result);
    result.errors[EVS_ERROR_FAILED] = result.counts[EVS_COUNT_MISMATCHES];
    return result;
}

#endif
