/* A step's options, and all that is checked before it writes anything. */
#include <inttypes.h>

#include "base/sizes.h"
#include "core/optimizer/muon/muon.h"

static bool has_grad_scale(const evs_step_options *options) {
    return options->grad_scale.pointer || options->grad_scale.value != 1;
}

bool evs_needs_norm(const evs_optimizer *optimizer, const evs_step_options *options) {
    return options->skip_nonfinite || is_finite(options->max_grad_norm) ||
           has_grad_scale(options) || optimizer->loss_scale.struct_size ||
           optimizer->skip_spikes != 0;
}

static evs_status check_options(const evs_optimizer *optimizer, const evs_step_options *options) {
    EVS_REQUIRE(
        options->max_grad_norm > 0,
        "max_grad_norm: is %g, but must be positive (INFINITY, or EVS_NO_CLIP, for no clip)",
        options->max_grad_norm);
    EVS_REQUIRE(options->step >= 0, "step: %" PRId64 " is negative", options->step);

    const evs_dtypes numbers = EVS_ONLY(EVS_F32) | EVS_ONLY(EVS_F64) | EVS_ONLY(EVS_I32);
    const evs_scalar scale = options->grad_scale;
    if (scale.pointer)
        EVS_TRY_AT(evs_check_pointer(scale.pointer, scale.dtype, numbers), "grad_scale: ");
    else
        EVS_REQUIRE(scale.value > 0 && is_finite(scale.value),
                    "grad_scale: is %g, but must be positive and finite", scale.value);
    EVS_REQUIRE(!has_grad_scale(options) || !optimizer->loss_scale.struct_size,
                "grad_scale: is given, but the optimizer has a dynamic loss scale of its own");

    EVS_REQUIRE(
        !options->sum_squares_given || !optimizer->loss_scale.struct_size,
        "sum_squares_given: is set, but a dynamic loss scale needs the optimizer's own measure");

    EVS_REQUIRE(!options->skip_single_tensors ||
                    !(evs_needs_norm(optimizer, options) || options->sum_squares_given),
                "skip_single_tensors: is set, but so is a clip, a scale, skip_nonfinite, "
                "skip_spikes or sum_squares_given, which decide for all tensors");

    const evs_scalar flag = options->found_inf;
    if (flag.pointer)
        EVS_TRY_AT(evs_check_pointer(flag.pointer, flag.dtype,
                                     numbers | EVS_ONLY(EVS_I64) | EVS_ONLY(EVS_BOOL)),
                   "found_inf: ");
    return EVS_OK;
}

evs_status evs_read_step_options(const evs_optimizer *optimizer, const evs_step_options *given,
                                 evs_step_options *options) {
    *options = (evs_step_options)EVS_STEP_OPTIONS_INIT;
    if (given)
        EVS_TRY_AT(
            evs_read_struct(options, given, EVS_FIRST_STEP_OPTIONS_SIZE, "EVS_STEP_OPTIONS_INIT"),
            "options.");
    EVS_TRY_AT(check_options(optimizer, options), "options.");
    return EVS_OK;
}

evs_status evs_check_applying(evs_optimizer *optimizer, const evs_step_options *options) {
    EVS_REQUIRE(!options->zero_grads || !optimizer->grads_on_host,
                "options.zero_grads: is set, but a collected gradient is not zeroed; take it away "
                "after the step");
    if (options->zero_grads)
        EVS_TRY_AT(evs_check_grads_writable(optimizer), "options.zero_grads: ");
    EVS_TRY_AT(evs_check_workspace(optimizer, options->workspace), "options.workspace: ");
    EVS_TRY(evs_check_train_mode(optimizer));
    return evs_check_reducing(optimizer, options);
}
