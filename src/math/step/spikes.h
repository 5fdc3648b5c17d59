/* A spike is a norm more than k deviations above the mean of the recent ones.
 *
 * Counted in, one spike would widen the deviation and hide the next. Left out, a lasting rise would
 * be skipped forever. So spikes are kept with a minus sign, and count only once there are many. */
#ifndef EVS_MATH_STEP_SPIKES_H
#define EVS_MATH_STEP_SPIKES_H

#include "tasks/journal.h"

/* From the oldest on, so that the sums don't depend on where the ring began. */
EVS_INLINE double recent_norm(evs_spike_rule rule, uint64_t count, int i) {
    return rule.norms[(count + (uint64_t)i) % EVS_RECENT_NORMS];
}

typedef struct evs_tally_of_norms {
    double count, sum;
} evs_tally_of_norms;

EVS_INLINE double find_spike_limit(evs_spike_rule rule) {
    const uint64_t count = (uint64_t)*rule.count;
    evs_tally_of_norms usual = {0, 0};
    evs_tally_of_norms spikes = {0, 0};
    for (int i = 0; i < EVS_RECENT_NORMS; i++) {
        const double norm = recent_norm(rule, count, i);
        usual.count += norm > 0;
        usual.sum += norm > 0 ? norm : 0;
        spikes.count += norm < 0;
        spikes.sum -= norm < 0 ? norm : 0;
    }
    const bool with_spikes = spikes.count > EVS_MOST_OUTLIERS;
    const double counted = usual.count + (with_spikes ? spikes.count : 0);
    if (counted < EVS_SPIKE_WARMUP)
        return INFINITY;
    const double mean = (usual.sum + (with_spikes ? spikes.sum : 0)) / counted;
    double squares = 0;
    for (int i = 0; i < EVS_RECENT_NORMS; i++) {
        const double norm = recent_norm(rule, count, i);
        const double distance = norm > 0 || (norm < 0 && with_spikes) ? fabs(norm) - mean : 0;
        squares = fma(distance, distance, squares);
    }
    /* Where all are equal, rounding alone must not make a spike. */
    return mean + rule.deviations * fmax(sqrt(squares / counted), 0x1p-20 * mean);
}

/* A step without gradients says nothing of their size. */
EVS_INLINE void remember_norm(evs_spike_rule rule, double norm, bool is_spike) {
    const uint64_t count = (uint64_t)*rule.count;
    if (norm == 0)
        return;
    rule.norms[count % EVS_RECENT_NORMS] = is_spike ? -norm : norm;
    *rule.count = (int64_t)((count + 1) & INT64_MAX);
}

#endif
