/* The phases of a step, over the optimizer's bucket: send the bindings, measure, fold, and apply
 * (prepare, any reduce pass, an update for each kernel, and Muon's matrices). */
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
    const evs_tensor view = evs_tensor_view(optimizer->context->device, sums, EVS_F64, 1, &count);
    return evs_fill(optimizer->context, &view, 0);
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

static void set_up_decision(const evs_optimizer *optimizer, const evs_step_options *options,
                            bool measured, evs_prepare_task *task) {
    const evs_fold_task *fold = &optimizer->tables->fold;
    task->measured = measured;
    task->max_grad_norm = options->max_grad_norm;
    task->found_inf = options->found_inf;
    task->grad_scale = fold->loss_scale
                           ? (evs_scalar)EVS_DEVICE_SCALAR(fold->loss_scale_copy, EVS_F32)
                           : options->grad_scale;
    task->groups_to_check = 0;
    for (int64_t i = 0; i < optimizer->num_groups; i++)
        if (optimizer->hypers[i].lr.pointer)
            task->groups_to_check = optimizer->num_groups;
}

/* A step that judges each tensor decides a second time, at its end. */
static evs_status begin_decision(evs_optimizer *optimizer, const evs_step_options *options,
                                 bool measured) {
    if (options->skip_single_tensors && measured)
        return EVS_OK;
    const bool has_folded = measured && optimizer->sums == EVS_SUMS_UNDECIDED;
    optimizer->sums =
        has_folded || options->skip_single_tensors ? EVS_SUMS_OF_LAST_STEP : EVS_SUMS_NOT_TAKEN;
    optimizer->step_number++;
    optimizer->zeroed_grads = options->zero_grads;
    optimizer->tables->has_steps = true;
    if (optimizer->skip_spikes == 0 || has_folded)
        return EVS_OK;
    const evs_fold_task limit = {.journal = optimizer->journal,
                                 .spikes = optimizer->tables->fold.spikes};
    return optimizer->context->backend->fold(optimizer->context, &limit);
}

/* The decision rides in the first launch, so that a whole step needs none for it. */
static evs_status prepare(evs_optimizer *optimizer, const evs_step_options *options,
                          evs_deciding deciding) {
    evs_prepare_task *task = &optimizer->tables->prepare;
    task->t = options->step;
    task->advance_counts = options->step == 0 || options->advance_counts;
    task->zero_grads = options->zero_grads;
    task->judges_tensors = options->skip_single_tensors;
    task->decides = deciding != EVS_DECIDED_BEFORE;
    if (task->decides) {
        EVS_TRY(begin_decision(optimizer, options, deciding == EVS_WITH_NORM));
        set_up_decision(optimizer, options, deciding == EVS_WITH_NORM, task);
    }
    task->has_sums = optimizer->sums == EVS_SUMS_OF_LAST_STEP;
    for (int64_t next = 0;
         evs_next_ranges(&optimizer->bucket, &next, NULL, &task->params) || task->decides;
         task->decides = false)
        EVS_TRY(optimizer->context->backend->prepare(optimizer->context, task));
    return EVS_OK;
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

evs_status evs_apply_phase(evs_optimizer *optimizer, const evs_step_options *options,
                           evs_deciding deciding) {
    EVS_TRY(evs_await_collected(optimizer, false));
    EVS_TRY(prepare(optimizer, options, deciding));
    EVS_TRY(optimizer->reduces ? evs_reduce_phase(optimizer, options)
                               : evs_update_phase(optimizer, options->workspace));
    EVS_EACH_PARAM (param, &optimizer->bucket)
        if (optimizer->grads[param])
            optimizer->records[param].stepped_in = optimizer->step_number;
    return EVS_OK;
}
