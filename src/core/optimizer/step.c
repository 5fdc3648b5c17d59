/* One step: send the bindings, measure (sum, fold), apply (prepare, one update for each path,
 * and Muon's matrices). */
#include <inttypes.h>

#include "core/optimizer/optimizer.h"

static const evs_step_options DEFAULTS = EVS_STEP_OPTIONS_INIT;

static bool has_grad_scale(const evs_step_options *options) {
    return options->grad_scale.pointer || options->grad_scale.value != 1;
}

static bool needs_norm(const evs_optimizer *optimizer, const evs_step_options *options) {
    return options->skip_nonfinite || is_finite(options->max_grad_norm) ||
           has_grad_scale(options) || optimizer->loss_scale.struct_size;
}

static evs_status check_options(const evs_optimizer *optimizer, const evs_step_options *options) {
    EVS_REQUIRE_SIZE(options, "", EVS_STEP_OPTIONS_INIT);
    EVS_REQUIRE(options->max_grad_norm > 0,
                "max_grad_norm: is %g, but must be positive (INFINITY for no clip)",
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

    const evs_scalar flag = options->found_inf;
    if (flag.pointer)
        EVS_TRY_AT(evs_check_pointer(flag.pointer, flag.dtype,
                                     numbers | EVS_ONLY(EVS_I64) | EVS_ONLY(EVS_BOOL)),
                   "found_inf: ");
    return EVS_OK;
}

/* Everything that can refuse a step comes before the first write. */
static evs_status check_step(evs_optimizer *optimizer, const evs_step_options **options) {
    EVS_REQUIRE_POINTER(optimizer);
    EVS_REQUIRE(!optimizer->matrices.unfinished,
                "optimizer: its last step waits for evs_optimizer_apply_directions");
    if (!*options)
        *options = &DEFAULTS;
    EVS_TRY_AT(check_options(optimizer, *options), "options.");
    if ((*options)->zero_grads)
        EVS_TRY_AT(evs_check_grads_writable(optimizer), "options.zero_grads: ");
    return EVS_OK;
}

static evs_status send_bindings(evs_optimizer *optimizer) {
    EVS_TRY(evs_ensure_tables(optimizer));
    evs_context *context = optimizer->context;
    if (optimizer->bindings_bytes == 0)
        return EVS_OK;
    return context->backend->send(context, optimizer->plan->bindings, optimizer->groups,
                                  optimizer->bindings_bytes);
}

static evs_status measure(evs_optimizer *optimizer, const evs_step_options *options) {
    evs_context *context = optimizer->context;
    evs_step_tables *plan = optimizer->plan;
    if (plan->sum.tiling.tiles > 0)
        EVS_TRY(context->backend->sum(context, &plan->sum));
    plan->fold.found_inf = options->found_inf;
    EVS_TRY(context->backend->fold(context, &plan->fold));
    optimizer->measured = true;
    return EVS_OK;
}

static evs_status apply(evs_optimizer *optimizer, const evs_step_options *options) {
    evs_context *context = optimizer->context;
    evs_step_tables *plan = optimizer->plan;
    plan->prepare.options = *options;
    if (plan->fold.loss_scale)
        plan->prepare.options.grad_scale =
            (evs_scalar)EVS_DEVICE_SCALAR(plan->fold.loss_scale_copy, EVS_F32);
    plan->prepare.measured = optimizer->measured || options->sum_squares_given;
    plan->prepare.groups_to_check = evs_has_device_lr(optimizer) ? optimizer->num_groups : 0;
    optimizer->measured = false;
    EVS_TRY(context->backend->prepare(context, &plan->prepare));
    for (int variant = 0; variant < EVS_VARIANTS; variant++)
        if (plan->updates[variant].tiling.tiles > 0)
            EVS_TRY(context->backend->update(context, &plan->updates[variant]));
    return evs_step_matrices(optimizer);
}

evs_status evs_optimizer_measure(evs_optimizer *optimizer, const evs_step_options *options) {
    EVS_TRY(check_step(optimizer, &options));
    EVS_TRY(send_bindings(optimizer));
    return measure(optimizer, options);
}

evs_status evs_optimizer_apply(evs_optimizer *optimizer, const evs_step_options *options) {
    EVS_TRY(check_step(optimizer, &options));
    EVS_REQUIRE(optimizer->measured || options->sum_squares_given ||
                    !needs_norm(optimizer, options),
                "options: a clip, a scale or skip_nonfinite needs the norm; call "
                "evs_optimizer_measure after binding the gradients and before each apply");
    EVS_TRY(send_bindings(optimizer));
    return apply(optimizer, options);
}

evs_status evs_optimizer_step(evs_optimizer *optimizer, const evs_step_options *options) {
    EVS_TRY(check_step(optimizer, &options));
    EVS_REQUIRE(!options->sum_squares_given,
                "options.sum_squares_given: is for evs_optimizer_apply alone");
    EVS_TRY(send_bindings(optimizer));
    optimizer->measured = false;
    if (needs_norm(optimizer, options))
        EVS_TRY(measure(optimizer, options));
    return apply(optimizer, options);
}
