/* A step in one call, or in two halves: the case of one bucket. */
#include "core/optimizer/offload/staging.h"

static evs_status begin(evs_optimizer *optimizer, const evs_step_options *given,
                        evs_step_options *options) {
    EVS_TRY(evs_check_between_steps(optimizer));
    EVS_TRY(evs_read_step_options(optimizer, given, options));
    EVS_REQUIRE(!options->skip_single_tensors,
                "options.skip_single_tensors: is for an open step; call evs_step_begin");
    EVS_TRY(evs_ensure_tables(optimizer));
    evs_select_whole(optimizer);
    return EVS_OK;
}

static evs_status measure(evs_optimizer *optimizer, const evs_step_options *options) {
    EVS_TRY(evs_measure_phase(optimizer, true));
    EVS_TRY(evs_fold_phase(optimizer, options));
    optimizer->measured = true;
    return EVS_OK;
}

static evs_status apply(evs_optimizer *optimizer, const evs_step_options *options) {
    const bool measured = optimizer->measured || options->sum_squares_given;
    evs_drop_stale_sums(optimizer);
    optimizer->measured = false;
    EVS_TRY(evs_end_round(optimizer));
    EVS_TRY(evs_apply_phase(optimizer, options, measured ? EVS_WITH_NORM : EVS_WITHOUT_NORM));
    return evs_end_round(optimizer);
}

evs_status evs_optimizer_measure(evs_optimizer *optimizer, const evs_step_options *options) {
    evs_step_options checked;
    EVS_TRY(begin(optimizer, options, &checked));
    if (checked.zero_grads)
        EVS_TRY_AT(evs_check_grads_writable(optimizer), "options.zero_grads: ");
    EVS_TRY(evs_send_bindings(optimizer, true));
    return measure(optimizer, &checked);
}

evs_status evs_optimizer_apply(evs_optimizer *optimizer, const evs_step_options *options) {
    evs_step_options checked;
    EVS_TRY(begin(optimizer, options, &checked));
    EVS_REQUIRE(optimizer->measured || checked.sum_squares_given ||
                    !evs_needs_norm(optimizer, &checked),
                "options: a clip, a scale, skip_nonfinite or skip_spikes needs the norm; call "
                "evs_optimizer_measure after binding the gradients and before each apply");
    EVS_TRY(evs_check_applying(optimizer, &checked));
    EVS_TRY(evs_send_bindings(optimizer, true));
    return apply(optimizer, &checked);
}

evs_status evs_optimizer_step(evs_optimizer *optimizer, const evs_step_options *options) {
    evs_step_options checked;
    EVS_TRY(begin(optimizer, options, &checked));
    EVS_REQUIRE(!checked.sum_squares_given,
                "options.sum_squares_given: is for evs_optimizer_apply alone");
    EVS_TRY(evs_check_applying(optimizer, &checked));
    EVS_TRY(evs_send_bindings(optimizer, true));
    optimizer->measured = false;
    if (evs_needs_norm(optimizer, &checked))
        EVS_TRY(measure(optimizer, &checked));
    return apply(optimizer, &checked);
}
