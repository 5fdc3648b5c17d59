/* The accuracy check as the header words it, one element at a time in long double, which holds
 * every 64-bit integer and the square of every f64. */
#ifndef TESTS_REPORT_H
#define TESTS_REPORT_H

#include "inputs.h"

evs_compare_options tolerances(double rtol, double atol);

/* The library's report, with nothing checked but the status. */
evs_compare_report report_of(evs_tensor actual, evs_tensor expected, evs_compare_options options);

/* The library's report, once it and the mask have been found equal to the reference's, and the
 * same with a mask as without. */
evs_compare_report checked_report(evs_tensor actual, evs_tensor expected,
                                  evs_compare_options options);

/* Over every field but the message. */
uint64_t hash_report(const evs_compare_report *report);

/* Random tensors whose elements are equal, close or far apart, and a tolerance between those. */
typedef struct pair {
    evs_tensor actual, expected;
    evs_compare_options options;
} pair;

pair new_pair(evs_dtype actual_type, evs_dtype expected_type, dims shape, double amplitude);

#endif
