/* The last phase of a step, over the optimizer's bucket: decide, prepare, any reduce pass, and the
 * update. */
#include "core/optimizer/offload/staging.h"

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

evs_status evs_apply_phase(evs_optimizer *optimizer, const evs_step_options *options,
                           evs_deciding deciding) {
    EVS_TRY(evs_await_collected(optimizer, false));
    EVS_TRY(prepare(optimizer, options, deciding));
    EVS_TRY(optimizer->reduces ? evs_reduce_phase(optimizer, options)
                               : evs_update_phase(optimizer, options->workspace));
    EVS_EACH_PARAM (param, &optimizer->bucket)
        if (optimizer->grads[param])
            optimizer->records[param].stepped_in = optimizer->step_number;
    optimizer->outputs_newest = true;
    return EVS_OK;
}
