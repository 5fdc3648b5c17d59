#include "train.h"

#include "check.h"
#include "demo/recipe.h"
#include "shards.h"

#include <stdio.h>

enum { PROGRESS_LINES = 10 };

/* It sees only this rank's shards, and so allocates only their moments. */
static evs_optimizer *create_optimizer(evs_context *context, const shards *own,
                                       const evs_group *group) {
    evs_param params[PARAMETERS];
    for (int i = 0; i < PARAMETERS; i++) {
        params[i] = (evs_param)EVS_PARAM_INIT;
        params[i].weight = own->of[i].weight;
        /* With these two, a format that rounds stochastically treats a shard as the whole. */
        params[i].id = i;
        params[i].offset = own->of[i].offset;
    }
    evs_optimizer_options options = EVS_OPTIMIZER_OPTIONS_INIT;
    options.groups = group;
    options.num_groups = 1;
    options.params = params;
    options.num_params = PARAMETERS;

    evs_optimizer *optimizer = NULL;
    check(evs_optimizer_create(context, &options, &optimizer));
    for (int i = 0; i < PARAMETERS; i++)
        check(evs_optimizer_set_grad(optimizer, i, &own->of[i].grad));
    return optimizer;
}

/* An address in the device's memory. */
static double *state_named(const evs_optimizer *optimizer, const char *name) {
    evs_tensor state;
    check(evs_optimizer_get_state(optimizer, EVS_WHOLE_OPTIMIZER, name, &state));
    return state.data;
}

/* With one sum of squares, all ranks clip by the same factor, and skip the same steps. */
static void step_together(evs_optimizer *optimizer, const shards *own) {
    evs_step_options clipped = EVS_STEP_OPTIONS_INIT;
    clipped.max_grad_norm = 1;

    team_reduce_scatter(own->whole, own->grads, own->slice_size);
    check(evs_optimizer_measure(optimizer, &clipped));
    team_all_reduce(state_named(optimizer, "sum_squares"));
    check(evs_optimizer_apply(optimizer, &clipped));
    team_all_gather(own->weights, own->whole, own->slice_size);
}

/* All ranks draw the same batch and deal it out, so their number doesn't change the training. */
static batch own_part(batch examples, const team *ranks) {
    batch part = {.count = 0};
    for (int i = ranks->rank; i < examples.count; i += ranks->size)
        part.windows[part.count++] = examples.windows[i];
    return part;
}

static double sum_over_ranks(evs_context *context, double number) {
    void *on_device = NULL;
    check(evs_alloc(context, sizeof number, &on_device));
    check(evs_upload(context, on_device, &number, sizeof number));
    team_all_reduce(on_device);
    check(evs_download(context, &number, on_device, sizeof number));
    evs_free(context, on_device);
    return number;
}

static void print_progress(const team *ranks, const evs_optimizer *optimizer, int step, int steps,
                           double own_loss) {
    double loss = sum_over_ranks(ranks->context, own_loss), norm = 0;
    if (ranks->rank != 0)
        return;
    check(evs_download(ranks->context, &norm, state_named(optimizer, "grad_norm"), sizeof norm));
    printf("step %5d/%d  loss %.5f  gradient norm %.5f\n", step, steps, loss, norm);
    fflush(stdout);
}

void train_sharded(model *net, const team *ranks, text training, int steps) {
    const evs_group peak = recipe_group(EVS_ADAMW);
    shards own = shards_create(net, ranks);
    evs_optimizer *optimizer = create_optimizer(net->context, &own, &peak);

    matrix draws = matrix_create(net->context, 1, BATCH_SIZE);
    for (int step = 1; step <= steps; step++) {
        batch examples = own_part(recipe_draw_batch(training, &draws, step), ranks);
        double own_loss = model_loss_and_gradients(net, &examples);

        evs_group group = recipe_group_at(peak, step, steps);
        check(evs_optimizer_set_group(optimizer, 0, &group));
        shards_pack_grads(&own, net);
        step_together(optimizer, &own);
        shards_unpack_weights(&own, net);

        if (step * PROGRESS_LINES % steps < PROGRESS_LINES)
            print_progress(ranks, optimizer, step, steps, own_loss);
    }
    matrix_destroy(&draws);
    evs_optimizer_destroy(optimizer);
    shards_destroy(&own, net->context);
}
