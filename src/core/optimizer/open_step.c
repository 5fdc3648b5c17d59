/* A step in buckets: the order of its calls, and that each gradient is taken once. */
#include "core/optimizer/offload/staging.h"

static evs_status check_phase(const evs_optimizer *optimizer, evs_phase first, evs_phase last) {
    static const char *const STATES[] = {
        [EVS_CLOSED] = "has no open step; call evs_step_begin first",
        [EVS_BEGUN] = "its step has only begun; it must be measured, folded or decided next",
        [EVS_MEASURING] = "its step is being measured; evs_step_fold ends that",
        [EVS_FOLDED] = "its step is folded; evs_step_decide comes next",
        [EVS_DECIDED] = "its step is decided; only evs_step_apply and evs_step_end can follow"};
    EVS_REQUIRE_POINTER(optimizer);
    EVS_REQUIRE(!optimizer->gaps_left, EVS_WAITS_FOR_SUMS);
    const evs_phase phase = optimizer->open.phase;
    EVS_REQUIRE(phase >= first && phase <= last, "optimizer: %s", STATES[phase]);
    return EVS_OK;
}

static evs_status check_measuring(const evs_optimizer *optimizer) {
    EVS_TRY(check_phase(optimizer, EVS_BEGUN, EVS_MEASURING));
    EVS_REQUIRE(!optimizer->open.options.sum_squares_given,
                "optimizer: its step began with sum_squares_given, so it measures nothing");
    EVS_REQUIRE(!optimizer->open.options.skip_single_tensors,
                "optimizer: its step began with skip_single_tensors, so evs_step_apply measures");
    return EVS_OK;
}

static evs_status check_measured(const evs_optimizer *optimizer, int64_t param) {
    const evs_param_record *record = &optimizer->records[param];
    EVS_REQUIRE(!optimizer->grads[param] || record->summed ||
                    record->measured_in == optimizer->open.number,
                "%s: is bound, but was not measured, so the norm lacks it",
                evs_path_of(optimizer, param, EVS_SLOT_GRAD).text);
    return EVS_OK;
}

evs_status evs_step_begin(evs_optimizer *optimizer, const evs_step_options *options) {
    evs_step_options checked;
    EVS_TRY(evs_check_between_steps(optimizer));
    EVS_REQUIRE(optimizer->distance_group < 0, "optimizer: Prodigy needs all gradients before its "
                                               "first update, so it takes no step in buckets");
    EVS_TRY(evs_read_step_options(optimizer, options, &checked));
    EVS_TRY(evs_ensure_tables(optimizer));
    evs_select_none(optimizer);
    EVS_TRY(evs_check_applying(optimizer, &checked));
    EVS_TRY(evs_send_bindings(optimizer, true));
    EVS_TRY(evs_end_round(optimizer));
    optimizer->measured = false;
    evs_drop_stale_sums(optimizer);
    if (checked.skip_single_tensors) {
        optimizer->sums = EVS_SUMS_UNDECIDED;
        EVS_TRY(evs_clear_tensor_sums(optimizer));
    }
    optimizer->open = (evs_open_step){EVS_BEGUN, optimizer->open.number + 1, false, checked};
    return EVS_OK;
}

static evs_status measure(evs_optimizer *optimizer) {
    EVS_TRY(evs_ensure_tables(optimizer));
    EVS_TRY(evs_send_bindings(optimizer, false));
    EVS_TRY(evs_measure_phase(optimizer, optimizer->open.phase == EVS_BEGUN));
    EVS_EACH_PARAM (param, &optimizer->bucket)
        optimizer->records[param].measured_in =
            optimizer->grads[param] ? optimizer->open.number : 0;
    optimizer->open.phase = EVS_MEASURING;
    return EVS_OK;
}

evs_status evs_step_measure(evs_optimizer *optimizer, const int64_t *bucket, int64_t count) {
    EVS_TRY(check_measuring(optimizer));
    EVS_TRY_AT(evs_select_listed(optimizer, bucket, count), "bucket: ");
    return measure(optimizer);
}

evs_status evs_step_fold(evs_optimizer *optimizer) {
    EVS_TRY(check_measuring(optimizer));
    for (int64_t param = 0; param < optimizer->num_params; param++)
        EVS_TRY(check_measured(optimizer, param));
    evs_select_none(optimizer);
    EVS_TRY(measure(optimizer)); /* if nothing else was, this clears the sums */
    EVS_TRY(evs_fold_phase(optimizer, &optimizer->open.options));
    optimizer->open.phase = EVS_FOLDED;
    optimizer->open.folded = true;
    return EVS_OK;
}

/* Only evs_step_apply stops for the sums of other shards. */
static evs_step_options unshared(const evs_optimizer *optimizer) {
    evs_step_options options = optimizer->open.options;
    options.share_sums = false;
    return options;
}

static evs_status decide(evs_optimizer *optimizer, evs_deciding deciding) {
    const evs_step_options options = unshared(optimizer);
    evs_select_none(optimizer);
    return evs_apply_phase(optimizer, &options, deciding);
}

evs_status evs_step_decide(evs_optimizer *optimizer) {
    EVS_TRY(check_phase(optimizer, EVS_BEGUN, EVS_FOLDED));
    evs_open_step *open = &optimizer->open;
    if (open->phase != EVS_BEGUN)
        EVS_TRY(check_phase(optimizer, EVS_FOLDED, EVS_FOLDED));
    const bool measured = open->folded || open->options.sum_squares_given;
    EVS_REQUIRE(measured || !evs_needs_norm(optimizer, &open->options),
                "optimizer: a clip, a scale, skip_nonfinite or skip_spikes needs the norm; call "
                "evs_step_measure and evs_step_fold first");
    EVS_TRY(evs_ensure_tables(optimizer));
    EVS_TRY(decide(optimizer, measured ? EVS_WITH_NORM : EVS_WITHOUT_NORM));
    open->phase = EVS_DECIDED;
    return EVS_OK;
}

static evs_status apply(evs_optimizer *optimizer, evs_step_options options) {
    EVS_TRY(evs_check_applying(optimizer, &options));
    EVS_TRY(evs_ensure_tables(optimizer));
    EVS_TRY(evs_send_bindings(optimizer, false));
    EVS_EACH_PARAM (param, &optimizer->bucket)
        optimizer->records[param].applied_in = optimizer->open.number;
    if (options.skip_single_tensors)
        EVS_TRY(evs_measure_tensors(optimizer));
    return evs_apply_phase(optimizer, &options, EVS_DECIDED_BEFORE);
}

static evs_status count_skipped_tensors(evs_optimizer *optimizer) {
    EVS_TRY(evs_ensure_tables(optimizer));
    EVS_TRY(evs_fold_tensor_sums(optimizer));
    return decide(optimizer, EVS_WITH_NORM);
}

evs_status evs_step_apply(evs_optimizer *optimizer, const int64_t *bucket, int64_t count) {
    EVS_TRY(check_phase(optimizer, EVS_DECIDED, EVS_DECIDED));
    EVS_TRY_AT(evs_select_listed(optimizer, bucket, count), "bucket: ");
    EVS_EACH_PARAM (param, &optimizer->bucket) {
        EVS_REQUIRE(optimizer->records[param].applied_in != optimizer->open.number,
                    "%s: has been applied in this step already",
                    evs_path_of(optimizer, param, -1).text);
        if (optimizer->open.folded)
            EVS_TRY(check_measured(optimizer, param));
    }
    return apply(optimizer, optimizer->open.options);
}

/* Outputs are written in every step, with or without a gradient. */
evs_status evs_step_end(evs_optimizer *optimizer) {
    EVS_TRY(check_phase(optimizer, EVS_DECIDED, EVS_DECIDED));
    evs_select_none(optimizer);
    for (int64_t param = 0; param < optimizer->num_params; param++) {
        if (optimizer->records[param].applied_in == optimizer->open.number)
            continue;
        EVS_REQUIRE(!optimizer->grads[param], "%s: is bound, but was not applied",
                    evs_path_of(optimizer, param, EVS_SLOT_GRAD).text);
        if (optimizer->records[param].outputs)
            evs_select_also(optimizer, param);
    }
    if (optimizer->bucket.num_runs)
        EVS_TRY(apply(optimizer, unshared(optimizer)));
    if (optimizer->open.options.skip_single_tensors)
        EVS_TRY(count_skipped_tensors(optimizer));
    return evs_step_cancel(optimizer);
}

evs_status evs_step_set_workspace(evs_optimizer *optimizer, evs_workspace workspace) {
    EVS_TRY(check_phase(optimizer, EVS_BEGUN, EVS_DECIDED));
    optimizer->open.options.workspace = workspace;
    return EVS_OK;
}

evs_status evs_step_cancel(evs_optimizer *optimizer) {
    EVS_REQUIRE_POINTER(optimizer);
    optimizer->open.phase = EVS_CLOSED;
    optimizer->gaps_left = 0;
    return evs_end_round(optimizer);
}
