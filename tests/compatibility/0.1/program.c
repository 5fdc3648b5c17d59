/* A program of release 0.1. It is compiled against the copy of that release's header beside it, and
 * linked with today's library. */
#include "evenstep.h"

#include <stdio.h>
#include <stdlib.h>

enum { NUM_RULES = EVS_MUON + 1 };

static void check(bool holds, const char *what) {
    if (!holds) {
        (void)fprintf(stderr, "%s failed: %s\n", what, evs_last_error());
        exit(EXIT_FAILURE);
    }
}

#define CALL(call) check((call) == EVS_OK, #call)

int main(void) {
    const evs_context_options on_cpu = EVS_CONTEXT_OPTIONS_INIT;
    evs_context *context = NULL;
    CALL(evs_context_create(&on_cpu, &context));

    float weights[NUM_RULES] = {0};
    evs_group groups[NUM_RULES];
    evs_param params[NUM_RULES];
    for (int i = 0; i < NUM_RULES; i++) {
        groups[i] = (evs_group)EVS_GROUP_INIT((evs_rule)i);
        params[i] = (evs_param)EVS_PARAM_INIT;
        params[i].group = i;
        params[i].weight =
            evs_tensor_view(on_cpu.device, &weights[i], EVS_F32, 2, (int64_t[]){1, 1});
    }
    evs_optimizer_options options = EVS_OPTIMIZER_OPTIONS_INIT;
    options.groups = groups;
    options.params = params;
    options.num_groups = options.num_params = NUM_RULES;
    evs_optimizer *optimizer = NULL;
    CALL(evs_optimizer_create(context, &options, &optimizer));

    float four = 4;
    const evs_tensor grad = evs_tensor_view(on_cpu.device, &four, EVS_F32, 2, (int64_t[]){1, 1});
    groups[EVS_MUON].ns_steps = 0;
    for (int i = 0; i < NUM_RULES; i++) {
        groups[i].lr.value = i + 1;
        CALL(evs_optimizer_set_group(optimizer, i, &groups[i]));
        CALL(evs_optimizer_set_grad(optimizer, i, &grad));
    }
    evs_step_options step = EVS_STEP_OPTIONS_INIT;
    step.grad_scale.value = 4;
    CALL(evs_optimizer_step(optimizer, &step));

    /* On a gradient of 1, every rule's first step is its learning rate. */
    for (int i = 0; i < NUM_RULES; i++)
        check(weights[i] > -1.001 * (i + 1) && weights[i] < -0.999 * (i + 1), "a weight");
    evs_optimizer_destroy(optimizer);
    evs_context_destroy(context);
    return EXIT_SUCCESS;
}
