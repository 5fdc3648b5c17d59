/* A user of the installed library, in what C and C++ have in common: one step of SGD. */
#include <evenstep.h>
#include <stdio.h>
#include <string.h>

enum { COUNT = 1 << 17 }; /* enough to start threads */

static float weights[COUNT], grads[COUNT];

static bool step(evs_context *context) {
    const evs_device cpu = {EVS_CPU, 0};
    const int64_t shape[] = {COUNT};
    const evs_tensor grad = evs_tensor_view(cpu, grads, EVS_F32, 1, shape);
    evs_group group = EVS_GROUP_INIT(EVS_SGD);
    group.lr.value = 0.25;
    evs_param param = EVS_PARAM_INIT;
    param.weight = evs_tensor_view(cpu, weights, EVS_F32, 1, shape);
    evs_optimizer_options options = EVS_OPTIMIZER_OPTIONS_INIT;
    evs_loss_scale loss_scale = EVS_LOSS_SCALE_INIT;
    loss_scale.initial = 1;
    options.loss_scale = &loss_scale;
    options.groups = &group;
    options.params = &param;
    options.num_groups = options.num_params = 1;
    const evs_step_options step_options = EVS_STEP_OPTIONS_INIT;

    evs_optimizer *optimizer = NULL;
    const bool ok = evs_fill(context, &grad, 2) == EVS_OK &&
                    evs_optimizer_create(context, &options, &optimizer) == EVS_OK &&
                    evs_optimizer_set_grad(optimizer, 0, &grad) == EVS_OK &&
                    evs_optimizer_step(optimizer, &step_options) == EVS_OK;
    evs_optimizer_destroy(optimizer);
    return ok;
}

int main(void) {
    const evs_context_options options = EVS_CONTEXT_OPTIONS_INIT;
    evs_context *context = NULL;
    const bool ok = evs_context_create(&options, &context) == EVS_OK && step(context);
    if (!ok)
        fprintf(stderr, "%s\n", evs_last_error());
    evs_context_destroy(context);
    return !ok || weights[COUNT - 1] != -0.5F || strcmp(evs_version(), EVS_VERSION) != 0;
}
