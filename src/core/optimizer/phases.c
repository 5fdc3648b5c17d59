/* The passes of a step, over the optimizer's bucket: send the bindings, measure, fold, and update
 * (a launch for each kernel, and Muon's matrices). */
#include "core/fill.h"
#include "core/optimizer/muon/muon.h"
#include "core/optimizer/offload/staging.h"

/* Bytes between two runs of the bindings that are sent along, to save a launch. */
enum { LARGEST_GAP_SENT = 4000 };

static evs_status send_bytes(evs_optimizer *optimizer, size_t begin, size_t end) {
    evs_context *context = optimizer->context;
    return begin == end
               ? EVS_OK
               : context->backend->send(context, optimizer->tables->bindings + begin,
                                        (const char *)optimizer->hypers + begin, end - begin);
}

evs_status evs_send_bindings(evs_optimizer *optimizer, bool with_groups) {
    size_t begin = 0;
    size_t end = with_groups ? evs_bindings_bytes(optimizer, 0) : 0;
    for (int64_t i = 0; i < optimizer->bucket.num_runs; i++) {
        const size_t next = evs_bindings_bytes(optimizer, optimizer->bucket.runs[i].first);
        if (begin == end || next - end > LARGEST_GAP_SENT) {
            EVS_TRY(send_bytes(optimizer, begin, end));
            begin = next;
        }
        end = evs_bindings_bytes(optimizer, optimizer->bucket.runs[i].end);
    }
    return send_bytes(optimizer, begin, end);
}

evs_status evs_clear_sums(evs_optimizer *optimizer, double *sums, int64_t count) {
    return evs_clear(optimizer->context, sums, (size_t)count * sizeof *sums);
}

/* The tiles that no bucket measures must add nothing. */
static evs_status clear_other_tiles(evs_optimizer *optimizer) {
    const evs_step_tables *tables = optimizer->tables;
    const int32_t *firsts = tables->first_sum_tiles;
    evs_ranges ranges;
    evs_next_ranges(&optimizer->bucket, &(int64_t){0}, firsts, &ranges);
    if (ranges.total == tables->sum.tiling.tiles)
        return EVS_OK;
    const evs_bucket all = {&(evs_param_run){0, (int32_t)optimizer->num_params}, 1, 0};
    const evs_bucket *stale = evs_unsummed_in(optimizer, &all);
    for (const evs_param_run *run = stale->runs; run < stale->runs + stale->num_runs; run++)
        EVS_TRY(evs_clear_sums(optimizer, tables->sum.tile_sums + firsts[run->first],
                               firsts[run->end] - firsts[run->first]));
    return EVS_OK;
}

evs_status evs_measure_phase(evs_optimizer *optimizer, bool first) {
    evs_context *context = optimizer->context;
    evs_sum_task *sum = &optimizer->tables->sum;
    if (first)
        EVS_TRY(clear_other_tiles(optimizer));
    EVS_TRY(evs_await_collected(optimizer, true));
    const evs_bucket *bucket = evs_unsummed_in(optimizer, &optimizer->bucket);
    sum->elements = bucket->elements;
    for (int64_t next = 0;
         evs_next_ranges(bucket, &next, optimizer->tables->first_sum_tiles, &sum->tiles);)
        EVS_TRY(context->backend->sum(context, sum));
    return EVS_OK;
}

evs_status evs_fold_phase(evs_optimizer *optimizer, const evs_step_options *options) {
    optimizer->tables->fold.found_inf = options->found_inf;
    optimizer->sums = EVS_SUMS_UNDECIDED;
    return optimizer->context->backend->fold(optimizer->context, &optimizer->tables->fold);
}

evs_status evs_fold_into(evs_optimizer *optimizer, double *result, const double *sums,
                         int64_t count) {
    evs_fold_task task = {.tile_sums = sums, .tiles = count};
    task.result = result;
    return optimizer->context->backend->fold(optimizer->context, &task);
}

evs_status evs_clear_tensor_sums(evs_optimizer *optimizer) {
    return evs_clear_sums(optimizer, optimizer->journal.sums, optimizer->num_params);
}

evs_status evs_measure_tensors(evs_optimizer *optimizer) {
    const evs_step_tables *tables = optimizer->tables;
    evs_fold_task task = {.tile_sums = tables->sum.tile_sums,
                          .first_tiles = tables->fold.first_tiles,
                          .journal = optimizer->journal};
    EVS_TRY(evs_measure_phase(optimizer, false));
    for (int64_t next = 0; evs_next_ranges(&optimizer->bucket, &next, NULL, &task.tensors);)
        EVS_TRY(optimizer->context->backend->fold(optimizer->context, &task));
    return EVS_OK;
}

evs_status evs_fold_tensor_sums(evs_optimizer *optimizer) {
    return evs_fold_into(optimizer, optimizer->totals[EVS_TOTAL_SUM_SQUARES],
                         optimizer->journal.sums, optimizer->num_params);
}

evs_status evs_run_stage(evs_optimizer *optimizer, evs_stage stage, bool shares) {
    evs_context *context = optimizer->context;
    const bool updates = stage == EVS_STAGE_UPDATE;
    bool any = false;
    for (int32_t k = 0; k < optimizer->tables->num_kernels; k++) {
        evs_update_kernel *kernel = &optimizer->tables->kernels[k];
        evs_update_task *task = &kernel->task;
        if (task->stage != stage || kernel->staged)
            continue;
        task->elements = min_i64(kernel->elements, optimizer->bucket.elements);
        task->shares = shares;
        for (int64_t next = 0;
             evs_next_ranges(&optimizer->bucket, &next, kernel->first_tiles, &task->tiles);
             any = true) {
            task->follows_update = any && updates;
            EVS_TRY((updates ? context->backend->update : context->backend->reduce)(context, task));
        }
    }
    return EVS_OK;
}

evs_status evs_update_phase(evs_optimizer *optimizer, evs_workspace workspace) {
    EVS_TRY(evs_run_stage(optimizer, EVS_STAGE_UPDATE, false));
    EVS_TRY(evs_update_staged(optimizer));
    return optimizer->matrices ? evs_step_matrices(optimizer, workspace) : EVS_OK;
}
