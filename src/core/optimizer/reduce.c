/* The reduce pass over the optimizer's bucket, and its gaps for the sums of other shards.
 * tasks/reduce_order.h has the stages. */
#include <inttypes.h>

#include "core/optimizer/offload/staging.h"

static evs_status check_one_distance(const evs_optimizer *optimizer) {
    const evs_group *first = &optimizer->groups[optimizer->distance_group];
    const evs_options whole = evs_schema_of(first->rule).whole_options;
    for (const evs_group *g = first + 1; g < optimizer->groups + optimizer->num_groups; g++) {
        const evs_options other =
            g->rule == first->rule ? evs_first_difference(first, g, whole) : 0;
        EVS_REQUIRE(!other,
                    "groups[%td].%s: is %g, but %g in group %" PRId64
                    ", and Prodigy has one estimate for all",
                    g - optimizer->groups, evs_option_name(other), evs_option_value(g, other),
                    evs_option_value(first, other), optimizer->distance_group);
    }
    return EVS_OK;
}

evs_status evs_check_reducing(const evs_optimizer *optimizer, const evs_step_options *options) {
    if (optimizer->distance_group >= 0)
        EVS_TRY(check_one_distance(optimizer));
    if (!optimizer->reduces || options->share_sums)
        return EVS_OK;
    EVS_EACH_PARAM (param, &optimizer->bucket)
        EVS_REQUIRE(!optimizer->grads[param] || !evs_shares_sums(&optimizer->records[param]),
                    "options.share_sums: is not set, but %s is a shard with sums to share",
                    evs_path_of(optimizer, param, -1).text);
    return EVS_OK;
}

static evs_status conclude(evs_optimizer *optimizer, bool shares) {
    evs_prepare_task *task = &optimizer->tables->prepare;
    task->shares = shares;
    task->decides = !shares && optimizer->distance_group >= 0;
    for (int64_t next = 0;
         evs_next_ranges(&optimizer->bucket, &next, NULL, &task->params) || task->decides;
         task->decides = false)
        EVS_TRY(optimizer->context->backend->conclude(optimizer->context, task));
    return EVS_OK;
}

/* Each parameter's part has its place, and those outside the bucket add nothing. */
static evs_status sum_distance(evs_optimizer *optimizer) {
    enum { SUMS = EVS_TOTALS - EVS_TOTAL_D_SUMS };
    double *parts = optimizer->tables->prepare.distance_parts;
    const int64_t count = optimizer->num_params;
    EVS_TRY(evs_clear_sums(optimizer, parts, SUMS * count));
    EVS_TRY(conclude(optimizer, true));
    for (int i = 0; i < SUMS; i++)
        EVS_TRY(evs_fold_into(optimizer, optimizer->totals[EVS_TOTAL_D_SUMS + i], parts + i * count,
                              count));
    return EVS_OK;
}

/* From the gap before, or from the start. */
static evs_status run_up_to(evs_optimizer *optimizer, evs_gap gap, bool shares) {
    if (gap == EVS_GAP_ROWS) {
        EVS_TRY(evs_reach_host_state(optimizer));
        EVS_TRY(evs_run_stage(optimizer, EVS_STAGE_PATCHES, false));
        return shares ? evs_run_stage(optimizer, EVS_STAGE_ROWS, true) : EVS_OK;
    }
    if (gap == EVS_GAP_COLUMNS) {
        EVS_TRY(evs_run_stage(optimizer, EVS_STAGE_ROWS, false));
        EVS_TRY(evs_run_stage(optimizer, EVS_STAGE_TOTALS, false));
        return shares ? evs_run_stage(optimizer, EVS_STAGE_COLUMNS, true) : EVS_OK;
    }
    EVS_TRY(evs_run_stage(optimizer, EVS_STAGE_COLUMNS, false));
    EVS_TRY(evs_run_stage(optimizer, EVS_STAGE_TILES, false));
    if (optimizer->distance_group >= 0)
        return sum_distance(optimizer);
    return shares ? conclude(optimizer, true) : EVS_OK;
}

static evs_status finish(evs_optimizer *optimizer, evs_workspace workspace) {
    EVS_TRY(conclude(optimizer, false));
    return evs_update_phase(optimizer, workspace);
}

evs_status evs_reduce_phase(evs_optimizer *optimizer, const evs_step_options *options) {
    if (options->share_sums) {
        EVS_TRY(run_up_to(optimizer, EVS_GAP_ROWS, true));
        optimizer->gaps_left = EVS_GAPS;
        optimizer->paused_with = options->workspace;
        return EVS_OK;
    }
    for (int gap = 0; gap < EVS_GAPS; gap++)
        EVS_TRY(run_up_to(optimizer, (evs_gap)gap, false));
    return finish(optimizer, options->workspace);
}

evs_status evs_optimizer_continue(evs_optimizer *optimizer) {
    EVS_REQUIRE_POINTER(optimizer);
    if (optimizer->gaps_left == 0)
        return EVS_OK;
    if (--optimizer->gaps_left)
        return run_up_to(optimizer, (evs_gap)(EVS_GAPS - optimizer->gaps_left), true);
    EVS_TRY(finish(optimizer, optimizer->paused_with));
    return optimizer->open.phase == EVS_CLOSED ? evs_end_round(optimizer) : EVS_OK;
}
