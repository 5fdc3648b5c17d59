/* Two elements meet if sum(step[i] x[i]) = distance has a solution with 0 <= x[i] <= bound[i].
 * With the largest steps tried first, real layouts leave one or two candidates at each level. */
#include "core/overlap.h"

#include <stdlib.h>

#include "base/error.h"
#include "core/tensor.h"

enum { MAX_TERMS = 2 * EVS_MAX_DIMS + 1, MAX_TRIES = 1 << 20 };

typedef struct equation {
    int terms;
    int64_t step[MAX_TERMS], bound[MAX_TERMS]; /* by falling step; equal steps are merged */
    int64_t tries;
} equation;

static void add_term(equation *e, int64_t step, int64_t bound) {
    if (step == 0 || bound == 0)
        return;
    int at = 0;
    while (at < e->terms && e->step[at] > step)
        at++;
    if (at < e->terms && e->step[at] == step) {
        e->bound[at] += bound;
        return;
    }
    for (int i = e->terms++; i > at; i--) {
        e->step[i] = e->step[i - 1];
        e->bound[i] = e->bound[i - 1];
    }
    e->step[at] = step;
    e->bound[at] = bound;
}

static int64_t gcd(int64_t a, int64_t b) {
    while (b != 0) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* NOLINTNEXTLINE(misc-no-recursion): at most MAX_TERMS deep */
static bool solvable(equation *e, int term, int64_t distance) {
    if (term == e->terms || distance < 0)
        return distance == 0;
    const int64_t step = e->step[term];
    int64_t divisor = step;
    int64_t rest = 0; /* the most that the later terms can add */
    for (int i = term + 1; i < e->terms; i++) {
        divisor = gcd(divisor, e->step[i]);
        rest += e->step[i] * e->bound[i];
    }
    if (distance % divisor != 0)
        return false;
    int64_t x = distance / step < e->bound[term] ? distance / step : e->bound[term];
    for (; x >= 0 && distance - x * step <= rest; x--)
        if (++e->tries > MAX_TRIES || solvable(e, term + 1, distance - x * step))
            return true;
    return false;
}

evs_extent evs_tensor_extent(const evs_tensor *tensor) {
    if (evs_count(tensor) == 0)
        return (evs_extent){0, 0};
    const int64_t size = (int64_t)evs_dtype_size(tensor->dtype);
    evs_extent extent = {(uintptr_t)tensor->data, (uintptr_t)tensor->data + (uintptr_t)size};
    for (int32_t d = 0; d < tensor->ndim; d++) {
        const int64_t reach = (tensor->shape[d] - 1) * size * tensor->strides[d];
        *(reach < 0 ? &extent.begin : &extent.end) += (uintptr_t)reach;
    }
    return extent;
}

static void add_dimensions(equation *e, const evs_tensor *tensor, int64_t unit) {
    const int64_t size = (int64_t)evs_dtype_size(tensor->dtype) / unit;
    add_term(e, 1, size - 1);
    for (int32_t d = 0; d < tensor->ndim; d++)
        if (tensor->shape[d] > 1)
            add_term(e, llabs(tensor->strides[d]) * size, tensor->shape[d] - 1);
}

bool evs_overlap(const evs_tensor *a, const evs_tensor *b) {
    const evs_extent first = evs_tensor_extent(a);
    const evs_extent second = evs_tensor_extent(b);
    if (first.begin >= second.end || second.begin >= first.end)
        return false;
    /* a is counted up from its start and b down from its end, so that every step is positive. */
    const int64_t distance = (int64_t)(second.end - first.begin);
    const int64_t unit =
        gcd(distance, gcd((int64_t)evs_dtype_size(a->dtype), (int64_t)evs_dtype_size(b->dtype)));
    equation e = {0};
    add_dimensions(&e, a, unit);
    add_dimensions(&e, b, unit);
    return solvable(&e, 0, distance / unit - 1);
}

/* Whether two indices that first differ in dimension `first` can meet. */
static bool meets_itself(const evs_tensor *tensor, int32_t first) {
    equation e = {0};
    int64_t distance = -llabs(tensor->strides[first]);
    add_term(&e, -distance, tensor->shape[first] - 2);
    for (int32_t d = first + 1; d < tensor->ndim; d++) {
        if (tensor->shape[d] == 1)
            continue;
        add_term(&e, llabs(tensor->strides[d]), 2 * (tensor->shape[d] - 1));
        distance += llabs(tensor->strides[d]) * (tensor->shape[d] - 1);
    }
    return solvable(&e, 0, distance);
}

evs_status evs_check_writable(const evs_tensor *tensor) {
    if (evs_count(tensor) == 0)
        return EVS_OK;
    for (int32_t d = 0; d < tensor->ndim; d++)
        EVS_REQUIRE(tensor->shape[d] == 1 || !meets_itself(tensor, d),
                    "is written, but overlaps itself: shape %s with strides %s",
                    evs_format_shape(tensor->ndim, tensor->shape).text,
                    evs_format_shape(tensor->ndim, tensor->strides).text);
    return EVS_OK;
}

bool evs_same_elements(const evs_tensor *a, const evs_tensor *b) {
    bool same = a->data == b->data && a->dtype == b->dtype;
    for (int32_t d = 0; d < a->ndim; d++)
        same = same && (a->shape[d] == 1 || a->strides[d] == b->strides[d]);
    return same;
}
