/* The parameters that one call takes, as runs of neighbours. */
#ifndef EVS_CORE_OPTIMIZER_BUCKETS_H
#define EVS_CORE_OPTIMIZER_BUCKETS_H

#include "tasks/layout.h"

typedef struct evs_param_run {
    int32_t first, end;
} evs_param_run;

typedef struct evs_bucket {
    evs_param_run *runs; /* in rising order; there is room for one a parameter */
    int64_t num_runs;
    int64_t elements; /* of those that have a gradient */
} evs_bucket;

/* NOLINTBEGIN(bugprone-macro-parentheses): param is being declared */
#define EVS_EACH_PARAM(param, bucket)                                                              \
    for (const evs_param_run *run = (bucket)->runs; run < (bucket)->runs + (bucket)->num_runs;     \
         run++)                                                                                    \
        for (int64_t param = run->first; (param) < run->end; (param)++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* These three fill the optimizer's bucket. For the last, its tables must be current. */
void evs_select_none(evs_optimizer *optimizer);
evs_status evs_select_listed(evs_optimizer *optimizer, const int64_t *params, int64_t count);
void evs_select_whole(evs_optimizer *optimizer);

/* It comes after all that are there. */
void evs_select_also(evs_optimizer *optimizer, int64_t param);

/* Those of a bucket whose gradients were not measured while they were collected. */
const evs_bucket *evs_unsummed_in(evs_optimizer *optimizer, const evs_bucket *bucket);

/* What the next launch takes, from the run `*next` on; false once nothing is left. `firsts` turns
 * parameters into their tiles, unless it is NULL. */
bool evs_next_ranges(const evs_bucket *bucket, int64_t *next, const int32_t *firsts,
                     evs_ranges *ranges);

#endif
