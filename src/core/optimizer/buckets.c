#include <inttypes.h>
#include <stdlib.h>

#include "core/optimizer/optimizer.h"
#include "core/tables.h"

/* Kernels pass over parameters without a gradient. Over this many tiles of the sum, that takes a
 * GPU as long as the launch that it may cost to leave them out. */
enum { LEAST_GAP = 256 };

void evs_select_none(evs_optimizer *optimizer) {
    optimizer->bucket.num_runs = optimizer->bucket.elements = 0;
}

static void add_run(evs_bucket *bucket, int64_t first, int64_t end) {
    if (bucket->num_runs && bucket->runs[bucket->num_runs - 1].end == first)
        bucket->runs[bucket->num_runs - 1].end = (int32_t)end;
    else if (first < end)
        bucket->runs[bucket->num_runs++] = (evs_param_run){(int32_t)first, (int32_t)end};
}

void evs_select_also(evs_optimizer *optimizer, int64_t param) {
    add_run(&optimizer->bucket, param, param + 1);
    optimizer->bucket.elements += optimizer->grads[param] ? optimizer->records[param].count : 0;
}

static int by_first(const void *a, const void *b) {
    return ((const evs_param_run *)a)->first - ((const evs_param_run *)b)->first;
}

evs_status evs_select_listed(evs_optimizer *optimizer, const int64_t *params, int64_t count) {
    EVS_REQUIRE(count >= 0 && count <= optimizer->num_params,
                "count: is %" PRId64 ", but there are %" PRId64 " parameters", count,
                optimizer->num_params);
    EVS_REQUIRE(params || count == 0, "the list is NULL");
    evs_param_run *runs = optimizer->bucket.runs;
    bool sorted = true;
    for (int64_t i = 0; i < count; i++) {
        EVS_REQUIRE(params[i] >= 0 && params[i] < optimizer->num_params,
                    "has %" PRId64 ", but there are %" PRId64 " parameters", params[i],
                    optimizer->num_params);
        runs[i].first = (int32_t)params[i];
        sorted = sorted && (i == 0 || params[i - 1] < params[i]);
    }
    if (!sorted)
        qsort(runs, (size_t)count, sizeof *runs, by_first);
    evs_select_none(optimizer);
    for (int64_t i = 0, last = -1; i < count; i++) { /* no run is written before it is read */
        EVS_REQUIRE(runs[i].first != last, "has %" PRId64 " twice", last);
        last = runs[i].first;
        evs_select_also(optimizer, last);
    }
    return EVS_OK;
}

static void bridge_if_short(evs_optimizer *optimizer, int64_t first, int64_t end) {
    const int32_t *tiles = optimizer->tables->first_sum_tiles;
    if (first < end && tiles[end] - tiles[first] < LEAST_GAP)
        add_run(&optimizer->bucket, first, end);
}

void evs_select_whole(evs_optimizer *optimizer) {
    evs_select_none(optimizer);
    int64_t gap = 0;
    for (int64_t i = 0; i < optimizer->num_params; i++)
        if (optimizer->grads[i] || optimizer->records[i].outputs ||
            evs_shares_sums(&optimizer->records[i])) {
            bridge_if_short(optimizer, gap, i);
            evs_select_also(optimizer, i);
            gap = i + 1;
        }
    bridge_if_short(optimizer, gap, optimizer->num_params);
}

const evs_bucket *evs_unsummed_in(evs_optimizer *optimizer, const evs_bucket *bucket) {
    if (!optimizer->grads_on_host)
        return bucket;
    evs_bucket *part = &optimizer->unsummed;
    part->num_runs = 0;
    part->elements = bucket->elements;
    EVS_EACH_PARAM (param, bucket)
        if (!optimizer->records[param].summed)
            add_run(part, param, param + 1);
    return part;
}

bool evs_next_ranges(const evs_bucket *bucket, int64_t *next, const int32_t *firsts,
                     evs_ranges *ranges) {
    ranges->count = ranges->total = 0;
    for (; *next < bucket->num_runs; ++*next) {
        const evs_param_run run = bucket->runs[*next];
        if (!evs_add_range(ranges, firsts ? firsts[run.first] : run.first,
                           firsts ? firsts[run.end] : run.end))
            break;
    }
    return ranges->total > 0;
}
